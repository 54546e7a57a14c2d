"""Damaged records through the decoder and the Detector: no crash, and every record accounted for.

python -m benchmarks.mutation [--records 1000000] [--seed 0]
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import forms, stream
from benchmarks.markdown import print_table
from streamdet.backtest import Backtest, train_on
from streamdet.config import Config
from streamdet.detection.verdicts import Fate
from streamdet.models.model import Model
from streamdet.records import Batch, Decoder, Record, infer_layout

KEYS, CHANNELS = 8, 3
FORMS = ["flat JSON", "ISO time with a zone", "numbers as text", "Telegraf batch", "narrow", "Avro"]
COLUMNS = [*(fate.name.lower() for fate in Fate), "dead-lettered", "tombstone"]

_VALUES = [
    *(None, True, "", " ", "NaN", "abc", "\0", "=1+1", "é" * 300, "\ud800", [], {}, [1, [2]]),
    *({"a": 1}, [{}], 0, -1, 1e308, -1e308, 1e-320, 1e38, 2**63, -(2**63), 10**400, 4e9, 1e15),
    *(float("nan"), float("inf"), "9999-12-31T23:59:59Z", "2199-12-31", "0001-01-01T00:00:00"),
]
_BYTES = [b"", b"\0", b"\xff\xfe", b'"', b"\\", b"\n", b"{", b"[" * 2000, b"e999", b"-", b"9" * 30]


def mutate(record: Record, rng: random.Random) -> Record:
    key, value, timestamp, offset = record
    assert value is not None
    at, choice = rng.randrange(len(value)), rng.random()
    if choice < 0.4 and value.startswith(b"{"):
        value = json.dumps(_change(json.loads(value), rng)).encode()
    elif choice < 0.65:
        value = value[:at] + bytes([value[at] ^ 1 << rng.randrange(8)]) + value[at + 1 :]
    elif choice < 0.8:
        value = value[:at] + rng.choice(_BYTES) + value[at + rng.randrange(4) :]
    elif choice < 0.9:
        value = rng.choice([None, value[:at], value * 2, rng.randbytes(at), b"[%s]" % value])
    else:
        key, timestamp = rng.choice([None, rng.randbytes(at)]), rng.choice([-1, 0, 2**63 - 1])
    return key, value, timestamp, offset


def _change(node: dict | list, rng: random.Random) -> dict | list:
    place = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[place], dict | list) and rng.random() < 0.8:
        _change(node[place], rng)
    elif rng.random() < 0.15:
        del node[place]
    else:
        node[place] = rng.choice(_VALUES)
    return node


def run(form: forms.Form, model: Model, count: int, seed: int) -> Counter[str]:
    """What became of `count` mutated records. Raises AssertionError if one is lost or doubled."""
    rng = random.Random(seed)
    config = Config.model_validate({"input": form.settings})
    decoder = Decoder(config.input, model.layout)
    outcomes: Counter[str] = Counter()
    settled = np.zeros(count, np.int64)

    def batches() -> Iterator[Batch]:
        done = second = 0
        while done < count:
            seconds = range(second, second := second + rng.randrange(1, 200))
            clean = forms.records(form, forms.rows_of(stream.readings(KEYS, seconds, CHANNELS)))
            records = [
                mutate((*record[:3], done + place), rng)
                for place, record in enumerate(clean[: count - done])
            ]
            done += len(records)
            decoded = decoder.decode(records)
            outcomes["dead-lettered"] += len(decoded.rejects)
            outcomes["tombstone"] += decoded.counts.tombstones
            settled[[reject.offset for reject in decoded.rejects]] += 1
            settled[[record[3] for record in records if record[1] is None]] += 1
            yield decoded.batch

    backtest = Backtest(config, model.layout, model)
    for verdicts in backtest.run(batches()):
        np.add.at(settled, verdicts.rows.offset, 1)
        assert np.isfinite(verdicts.score[verdicts.fate == Fate.JUDGED]).all()
    assert (settled == 1).all(), f"records {np.flatnonzero(settled != 1)[:5]} were not settled once"
    return outcomes + Counter({fate.name.lower(): n for fate, n in backtest.fates.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    config = Config.model_validate({"input": forms.NAMED, "training": {"steps": 40}})
    rows = forms.rows_of(stream.readings(KEYS, range(600), CHANNELS))
    clean = forms.records(forms.RECORD_FORMS["flat JSON"], rows)
    layout = infer_layout(config.input, clean).layout
    model = train_on([Decoder(config.input, layout).decode(clean).batch], config, layout)
    share = -(-arguments.records // len(FORMS))

    def table(known: dict[str, forms.Form]) -> Iterator[list[object]]:
        for name in FORMS:
            start = time.perf_counter()
            outcomes = run(known[name], model, share, arguments.seed)
            seconds = f"{time.perf_counter() - start:.0f}"
            yield [name, share, *(outcomes[column] for column in COLUMNS), seconds]

    with tempfile.TemporaryDirectory() as folder:
        known = forms.record_forms(list(layout.channels), Path(folder))
        print_table(["form", "records", *COLUMNS, "seconds"], table(known))


if __name__ == "__main__":
    main()
