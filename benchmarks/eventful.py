"""The fault trial with reloads, silences and a retraining, against a replay of the same controls.

python -m benchmarks.eventful [--faults 20] [--seed 0]
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl
from kafka import errors

from benchmarks import fault_worker, faults, stream
from benchmarks.markdown import print_table
from benchmarks.rig import Rig, train_model, wait_for
from docker.broker import Cluster
from streamdet.detection.controls import Control, SwitchModel
from streamdet.detection.detector import Detector
from streamdet.kafka import topics
from streamdet.kafka.history import decode
from streamdet.kafka.partition import Partition
from streamdet.kafka.transactions import Transactions
from streamdet.records import Batch, Decoder

RELOAD = "the config is edited"
SILENCE, RETURN = "most sensors fall silent", "they return"
DRIFT, SWITCH = "the stream drifts until retraining begins", "the new model is stored"
STEADY, DRIFTED = 1500, 2000  # seconds of readings that are sent at once, to make a model stale
CONFIG = """
training: {{steps: 60}}
threshold: {{false_alert_every: {budget}}}
alerts: {{accept_after: 100, silence_after: 2s, resolve_after: {resolve_after}}}
"""


def _worker(*arguments) -> None:
    """Also copies its controls to a topic, in the same transaction: the journal is trimmed."""
    checkpoint, journal, unsent = Partition.checkpoint, Transactions._journal, {}

    def noting(partition):
        unsent[partition.number] = partition._controls
        return checkpoint(partition)

    def copying(self, checkpoint):
        topic, number = f"{self._kafka.group}.controls", checkpoint.partition
        copies = map(msgspec.json.encode, unsent.pop(number))
        sends = journal(self, checkpoint)
        return sends + [self._producer.send(topic, copy, partition=number) for copy in copies]

    Partition.checkpoint, Transactions._journal = noting, copying
    fault_worker.main(*arguments)


class EventfulTrial(faults.Trial):
    """Its schedule may also hold the events above. Faults follow them without a pause."""

    _main = staticmethod(_worker)

    def __init__(self, cluster: Cluster, rig: Rig, seed: int, model: Path) -> None:
        super().__init__(cluster, rig, seed)
        self.controls: Counter[str] = Counter()  # that were committed, by kind
        self._silent, self._pace, self._bursts = False, 1, []
        del rig.settings["alerts.silence_after"]
        topics.ensure_topic(rig.admin, f"{rig.name}.controls", faults.PARTITIONS)
        self._edit()
        self._first_config = rig.config()
        rig.shelve(model)

    def _inflict(self, fault: str) -> None:
        if fault == RELOAD:
            wait_for(lambda: len(self._rig.committed()) == faults.PARTITIONS, "every journal")
            self._edit()
        elif fault == SILENCE:
            since, self._silent = time.time(), True
            wait_for(lambda: self._silence_opened(since), "a silence")
        elif fault == RETURN:
            self._silent = False
        elif fault == DRIFT:
            self._bursts += [(STEADY, 1), (DRIFTED, 4)]
            wait_for(lambda: "retraining on" in self._log(), "a retraining")
        elif fault == SWITCH:
            wait_for(self._retrained, "a new model")
        else:
            super()._inflict(fault)

    def _edit(self) -> None:
        budget, calm = self._random.randrange(10**4, 10**6), self._random.randrange(8, 40)
        self._rig.configure(CONFIG.format(budget=budget, resolve_after=calm))

    def _log(self) -> str:
        return self._rig.log.read_text()

    def _silence_opened(self, since: float) -> bool:
        """Asks the topic, since a busy worker logs only some of its alerts."""
        with suppress(errors.KafkaError):
            records = self._rig.records(self._rig.kafka.alert_topic)
            new = [msgspec.json.decode(one.value) for one in records if one.timestamp > since * 1e3]
            return any((alert["kind"], alert["status"]) == ("silence", "open") for alert in new)
        return False

    def _retrained(self) -> bool:
        with suppress(errors.KafkaError):
            return len(self._rig.generations()) > 1
        return False

    def _readings(self, second: int) -> pl.DataFrame:
        length, self._pace = self._bursts.pop(0) if self._bursts else (4, self._pace)
        keys = range(faults.KEYS * 3 // 5 if self._silent else 0, faults.KEYS)
        every = 1000 if length > 4 else 200
        return stream.readings(keys, range(second, second + length), 3, every, pace=self._pace)

    def _oracle(self) -> list[dict]:
        """One new Detector for each partition, given all its records and controls in one step."""
        rig, config, alerts = self._rig, self._first_config, []
        models = rig.generations()
        decoder, journals = Decoder(config.input, models[0].layout), {}
        for record in rig.records(f"{rig.name}.controls"):
            control = msgspec.json.decode(record.value, type=Control)
            journals.setdefault(record.partition, []).append(control)
            self.controls[type(control).__name__] += 1
        for number, end in rig.input.ends(range(faults.PARTITIONS)).items():
            detector, controls = Detector(models[0], config), journals.get(number, [])
            switches = {each.model for each in controls if isinstance(each, SwitchModel)}
            for model in filter(lambda model: model.id in switches, models):
                detector.offer(model)
            batches = [decode(decoder, each).batch for each in rig.input.read(number, 0, end)]
            alerts += detector.step(Batch.join(batches), controls).alerts
        return msgspec.json.decode(msgspec.json.encode(alerts))


def schedule(count: int, seed: int) -> list[str]:
    """The faults, with an event after each. Nothing may kill the workers while they retrain."""
    cycle = [RELOAD, SILENCE, RELOAD, RETURN] * count
    steps = [
        step for pair in zip(faults.schedule(count, seed), cycle, strict=False) for step in pair
    ]
    middle = count // 8 * 8
    return [*steps[:middle], DRIFT, SWITCH, *steps[middle:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Cluster(3, settings=faults.BROKER) as cluster:
        model = train_model(stream.readings(8, range(600), channels=3), Path(scratch))
        with (
            Rig(cluster.servers(), Path(scratch)) as rig,
            EventfulTrial(cluster, rig, options.seed, model) as trial,
        ):
            result = trial.run(schedule(options.faults, options.seed))
            silences = sum(alert["kind"] == "silence" for alert in rig.alerts())
    kinds = ["Reload", "Tick", "SwitchModel"]
    outcomes = ["Alerts", "Lost", "Duplicated", "Unexpected", "Orphaned", "Silence alerts"]
    row = options.faults, *map(trial.controls.get, kinds), *result, silences
    print_table(["Faults", *kinds, *outcomes], [row])
    sys.exit(not result.exact)


if __name__ == "__main__":
    main()
