# mypy: disable-error-code="import-untyped, untyped-decorator"
"""The window networks in one launch. Only the passes' summary is ever written to memory."""

import triton
import triton.language as tl

from streamdet.models.kernels.gpu.lstm import advance, load_lstm, load_matrix, product


@triton.jit(do_not_specialize=["count"])
def estimate_windows(
    x: tl.tensor,  # [count, STEPS, CHANNELS]
    expected: tl.tensor,  # [count, STEPS, CHANNELS]
    variance: tl.tensor,  # [count]
    count: tl.int32,
    encoder: tl.tuple,
    decoder: tl.tuple,  # None for an aligned network
    output: tl.tensor,  # [UNITS, COLUMNS]
    bias: tl.tensor,  # [COLUMNS]
    on_input: tl.tensor,  # [STEPS, RUNS, COLUMNS]
    on_code: tl.tensor,  # [RUNS, UNITS]
    on_output: tl.tensor,  # [RUNS, UNITS]
    WINDOWS: tl.constexpr,  # of one program, whose rows are every run of each of them
    RUNS: tl.constexpr,  # the passes, then the one without dropout if needed, then padding
    PASSES: tl.constexpr,
    STEPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    COLUMNS: tl.constexpr,  # the channels, padded
    UNITS: tl.constexpr,
    BAYESIAN: tl.constexpr,
    BACKWARDS: tl.constexpr,
    FAST: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = WINDOWS * RUNS
    first = tl.program_id(0).to(tl.int64) * WINDOWS
    column, unit = tl.arange(0, COLUMNS)[None, :], tl.arange(0, UNITS)[None, :]
    row = tl.arange(0, ROWS)[:, None]
    owner, run = first + row // RUNS, row % RUNS
    readable = (owner < count) & (column < CHANNELS)
    x += owner * STEPS * CHANNELS + column
    on_input += run * COLUMNS + column

    h, c = tl.zeros((ROWS, UNITS), tl.float32), tl.zeros((ROWS, UNITS), tl.float32)
    gates = load_lstm(encoder, COLUMNS, UNITS)
    if decoder is not None:
        for t in range(STEPS):
            reading = tl.load(x + t * CHANNELS, readable, 0.0)
            h, c = advance(gates, reading * tl.load(on_input + t * RUNS * COLUMNS), h, c, FAST)
        code = h * tl.load(on_code + run * UNITS + unit)
        h, c = tl.zeros_like(h), tl.zeros_like(c)
        gates = load_lstm(decoder, UNITS, UNITS)

    window = first + tl.arange(0, WINDOWS)
    expected += window[:, None] * STEPS * CHANNELS + column
    writable = (window[:, None] < count) & (column < CHANNELS)
    kept = tl.load(on_output + run * UNITS + unit)
    weights, offsets = load_matrix(output, UNITS, COLUMNS), load_matrix(bias, 1, COLUMNS)
    which = tl.arange(0, RUNS)[None, :, None]
    squares = tl.zeros((WINDOWS, RUNS, COLUMNS), tl.float32)
    for t in range(STEPS):
        if decoder is None:
            reading = tl.load(x + t * CHANNELS, readable, 0.0)
            h, c = advance(gates, reading * tl.load(on_input + t * RUNS * COLUMNS), h, c, FAST)
        else:
            h, c = advance(gates, code, h, c, FAST)
        y = tl.reshape(product(h * kept, weights, offsets), (WINDOWS, RUNS, COLUMNS))
        mean = tl.sum(tl.where(which < PASSES, y, 0.0), 1) * (1 / PASSES)
        deviation = tl.where(which < PASSES, y - mean[:, None, :], 0.0)
        squares += deviation * deviation
        summary = mean if BAYESIAN else tl.sum(tl.where(which == PASSES, y, 0.0), 1)
        tl.store(expected + (STEPS - 1 - t if BACKWARDS else t) * CHANNELS, summary, writable)
    total = tl.sum(tl.sum(squares, 2), 1)
    tl.store(variance + window, total / (PASSES * STEPS * CHANNELS), window < count)
