# mypy: disable-error-code="import-untyped, untyped-decorator"
"""The forecaster in one launch: each program walks a few keys through all of their readings."""

import triton
import triton.language as tl

from streamdet.models.kernels.gpu.lstm import advance, load_lstm, load_matrix, product


@triton.jit(do_not_specialize=["count"])
def forecast_keys(
    x: tl.tensor,  # [rows, CHANNELS], each key's together
    expected: tl.tensor,  # [rows, CHANNELS]
    variance: tl.tensor,  # [rows]
    state: tl.tensor,  # [count, 2, HIDDEN]
    starts: tl.tensor,  # [count + 1] each key's first row
    count: tl.int32,
    encoder: tl.tuple,
    output: tl.tensor,  # [UNITS, COLUMNS]
    bias: tl.tensor,  # [COLUMNS]
    carry: tl.tensor,  # [COLUMNS]
    spread: tl.tensor,  # [UNITS, UNITS] the squares of its outputs add up to the variance
    KEYS: tl.constexpr,  # of one program
    CHANNELS: tl.constexpr,
    COLUMNS: tl.constexpr,  # the channels, padded
    HIDDEN: tl.constexpr,
    UNITS: tl.constexpr,  # the hidden size, padded
) -> None:
    key = tl.program_id(0).to(tl.int64) * KEYS + tl.arange(0, KEYS)
    column, unit = tl.arange(0, COLUMNS)[None, :], tl.arange(0, UNITS)[None, :]
    row, end = tl.load(starts + key, key < count, 0), tl.load(starts + key + 1, key < count, 0)
    state += key[:, None] * 2 * HIDDEN + unit
    held = (key[:, None] < count) & (unit < HIDDEN)
    h, c = tl.load(state, held, 0.0), tl.load(state + HIDDEN, held, 0.0)

    gates = load_lstm(encoder, COLUMNS, UNITS)
    weights, spreading = load_matrix(output, UNITS, COLUMNS), load_matrix(spread, UNITS, UNITS)
    offsets, carried = load_matrix(bias, 1, COLUMNS), load_matrix(carry, 1, COLUMNS)
    while tl.max(end - row) > 0:
        due = (row < end)[:, None]
        place, present = row[:, None] * CHANNELS + column, due & (column < CHANNELS)
        reading = tl.load(x + place, present, 0.0)
        next_h, next_c = advance(gates, reading, h, c, False)
        h, c = tl.where(due, next_h, h), tl.where(due, next_c, c)
        tl.store(expected + place, product(h, weights, offsets) + carried * reading, present)
        deviations = product(h, spreading, tl.zeros_like(h))
        tl.store(variance + row, tl.sum(deviations * deviations, 1), row < end)
        row += 1
    tl.store(state, h, held)
    tl.store(state + HIDDEN, c, held)
