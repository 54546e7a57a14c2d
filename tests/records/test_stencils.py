"""A record that fits a stencil reads as it does when it is parsed."""

import json
import math
import random

import numpy as np
import pytest

from streamdet.config.input import InputConfig
from streamdet.records import Spans, stencils
from streamdet.records.decoded import Malformed
from streamdet.records.flatten import readings_of
from streamdet.records.stencils import NUMBER, UNKNOWN, Stencils
from streamdet.records.wire import Wire

WIRE = Wire(InputConfig(), lambda _: None, bare_text=False)


def parse(record):
    return readings_of(WIRE.value(record), InputConfig())


def taught(fields, *examples):
    known = Stencils(fields, parse)
    for example in examples:
        known.learn(example, 0)
    return known


def rows_of(cells):
    return [
        [
            number if token < 0 else cells.values[cells.value_of[token]]
            for number, token in zip(*row, strict=True)
        ]
        for row in zip(cells.numbers.T.tolist(), cells.token.T.tolist(), strict=True)
    ]


def test_every_number_is_the_nearest_float():
    rng = random.Random(0)
    texts = [repr(rng.gauss(0, 1) * 10 ** rng.randint(-4, 9)) for _ in range(50_000)]
    for _ in range(50_000):
        digits = str(rng.randrange(10 ** rng.randint(1, 21)))
        cut = rng.randint(1, len(digits))
        fraction = f".{digits[cut:]}" if digits[cut:] else ""
        texts.append(digits[:cut] + fraction + rng.choice(["", f"e{rng.randint(-30, 30)}", "E+2"]))
    for power in range(-12, 54):  # floats are twice as far apart on one side of these
        texts += [f"{2.0**power * (1 + step * 2**-53):.18g}" for step in range(-3, 5)]
    texts += ["-0", "-0.0", "0.000000000000000000000001", "9007199254740993", "9007199254740993.0"]
    cells = taught(["value"], b"1").read(Spans.of([text.encode() for text in texts]))
    assert (cells.token[0, :50_000] == NUMBER).mean() > 0.99
    for text, (found,) in zip(texts, rows_of(cells), strict=True):
        expected = json.loads(text)
        assert (found, math.copysign(1, found)) == (expected, math.copysign(1, expected)), text


NO_NUMBERS = [*b"01 1. .5 - +1 1e 1e+ 1e999 1, tru nul [1]".split(), b"", b"1 1", b"1" * 5000]
NO_STRINGS = [b'"a', b'"a\\"', b'"\\x"', b'"\n"', b'"\xff"', b'"\\ud800"']


@pytest.mark.parametrize("value", NO_NUMBERS + NO_STRINGS, ids=lambda value: repr(value[:9]))
def test_what_is_not_a_plain_value_fits_no_hole_wanted_or_not(value):
    for fields in ["a"], ["other"]:
        cells = taught(fields, b'{"a":1}').read(Spans.of([b'{"a":%b}' % value]))
        assert cells.sizes.tolist() == [UNKNOWN]


def test_damaged_records_fit_only_if_they_parse_alike():
    fields, rng = ["id", "m.a", "m.b.1", "ok"], random.Random(1)
    examples = [
        b'{"id":"p\\"7","m":{"a":-21.5e1,"b":[1,null]},"unit":"\xc2\xb0C","ok":true}',
        b'[{"id": 7, "ok": 0.25}, {"id": "x", "m.a": NaN, "id": 12}]\n',
    ]
    known, fitted = taught(fields, *examples), 0
    for _ in range(4000):
        record = bytearray(rng.choice(examples))
        at = rng.randrange(len(record))
        record[at : at + rng.randrange(2)] = rng.choices(
            b'019.e-"\\,:{}]u \xb0', k=rng.randrange(2)
        )
        cells = known.read(Spans.of([bytes(record)]))
        if cells.sizes[0] != UNKNOWN:
            fitted += 1
            try:
                expected = [[*map(reading.get, fields)] for reading in parse(bytes(record))]
            except Malformed:
                pytest.fail(f"{record} fits a stencil")
            expected = [[math.nan if cell is None else cell for cell in row] for row in expected]
            np.testing.assert_equal(rows_of(cells), expected, str(record))
    assert 1000 < fitted < 3000


@pytest.mark.parametrize("padding", [0, 3000])
def test_endless_shapes_take_bounded_memory_and_the_newest_is_known(padding):
    known = taught(["a"])
    shapes = [b'{"a":%d,"x%d%b":0}' % (n, n, b"_" * padding) for n in range(stencils._STENCILS + 9)]
    for shape in shapes:
        known.learn(shape, 0)
    cells = known.read(Spans.of([shapes[0], shapes[-1]]))
    assert (cells.sizes.tolist(), rows_of(cells)) == ([UNKNOWN, 1], [[len(shapes) - 1]])


def test_spans_keep_none_apart_from_empty_when_condensed_and_concatenated():
    items = [b"a", None, b"", b"ab", b"a", None]
    spans = Spans.concatenate(
        [Spans.of(items)[1:4], Spans.of([]), Spans.of([None]), Spans.of(items)]
    )
    assert [*spans] == [*items[1:4], None, *items]
    distinct, index = spans.condensed()
    assert [*distinct[index]] == [*spans]
    assert len(distinct) < len(spans)
