"""One step of an LSTM for a few rows, with the gates never leaving the registers.

An LSTM's output lies within ±1, so the recurrent product needs no floating point. In int16 it runs
twice as fast on x86, as bf16 would, with a small part of bf16's rounding error.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.jit import loop
from streamdet.models.executor import Floats
from streamdet.models.kernels.cpu.matrices import blank, linear, padded, whole
from streamdet.models.kernels.cpu.simd import (
    DEPTH,
    LANES,
    ROWS,
    Tile,
    accumulate,
    at_least,
    at_most,
    fma,
    load,
    store,
    zeros,
)

_ONE = 2.0**13  # an output of 1, in int16

# The minimax fit tanh(x) = u (u⁴ + P1 u² + P0) / (u⁴ + Q1 u² + Q0), with u = K x, is within 6e-5.
# It levels off just short of 1, so that a forget gate can never make a cell grow.
_K, _LIMIT = 0.05109357273832167, 5.2 * 0.05109357273832167
_P1, _P0 = 0.415016053502568, 0.010719714454203076
_Q1, _Q0 = 0.09101704212160229, 0.0005478368860759002
_TO_U = np.array([_K / 2, _K / 2, _K, _K / 2])  # gates i, f, g, o: sigmoid(x) = ½ + ½ tanh(x / 2)


class Lstm(NamedTuple):
    """Weights that give u for each gate, with `units` padded to whole tiles."""

    inward: Floats  # [inputs + 1, 4 * units] for `affine`
    recurrent: NDArray[
        np.int16
    ]  # [tile and DEPTH inputs, gate and lane and DEPTH], in order of use
    scales: Floats  # [4, units] what one unit of an integer sum is worth


class Cells(NamedTuple):
    drive: Floats  # [rows, 4 * units] the inputs' and biases' part of each gate
    h: Floats  # [rows, units]
    c: Floats  # [rows, units]
    rounded: NDArray[np.int16]  # [rows, units] h, times _ONE


def pack_lstm(weights: dict[str, Floats], name: str, input_scale: float = 1.0) -> Lstm:
    hidden = weights[f"{name}.weight_hh_l0"].shape[1]
    units = whole(hidden)

    def by_gate(part: str) -> NDArray[np.float64]:
        values = weights[f"{name}.{part}_l0"].reshape(4, hidden, -1) * _TO_U[:, None, None]
        return np.pad(values, ((0, 0), (0, units - hidden), (0, 0))).reshape(4 * units, -1)

    bias = (by_gate("bias_ih") + by_gate("bias_hh"))[:, 0]
    recurrent = np.pad(by_gate("weight_hh"), ((0, 0), (0, units - hidden)))
    sizes = np.abs(recurrent)
    # As fine as it can be while a weight fits int16 and any sum, rounding included, fits int32.
    quantum = np.maximum(sizes.max(1) / (2**15 - 1), sizes.sum(1) / (2**31 / _ONE - units))
    integers = np.rint(recurrent / np.where(quantum > 0, quantum, 1)[:, None])
    tiled = integers.reshape(4, -1, LANES, units // DEPTH, DEPTH).transpose(1, 3, 0, 2, 4)
    return Lstm(
        linear(by_gate("weight_ih") * input_scale, bias),
        padded(tiled.reshape(-1, 4 * LANES * DEPTH), np.int16),
        padded(quantum.reshape(4, units) / _ONE),
    )


def blank_cells(lstm: Lstm, rows: int) -> Cells:
    units = lstm.scales.shape[1]
    drive, rounded = blank(rows, 4 * units)[:rows], blank(rows, units, np.int16)
    return Cells(drive, blank(rows, units), blank(rows, units), rounded)


@loop
def _tanh(u: Tile) -> tuple[Tile, Tile, Tile]:
    """tanh as `u * p / q`, left undivided so that two gates can share a division."""
    u = at_most(at_least(u, -_LIMIT), _LIMIT)
    square = u * u
    return u, fma(square + _P1, square, _P0), fma(square + _Q1, square, _Q0)


@loop
def advance(lstm: Lstm, cells: Cells, rows: int, fresh: bool) -> None:
    """Step the leading rows of `h` and `c`. A `fresh` step starts from zero, whatever they hold."""
    _, w, scales = lstm
    drive, h, c, x = cells
    units = h.shape[1]
    depth = 0 if fresh else units // DEPTH
    for j in range(0, units, LANES):
        for row in range(0, rows, ROWS):
            store(x, row, j, load(h, row, j, ROWS) * _ONE)
    for j in range(0, units, LANES):
        first = j // LANES * depth
        for row in range(0, rows, ROWS):
            i = f = g = o = zeros(x, ROWS)
            for k in range(depth):
                i = accumulate(i, x, row, k * DEPTH, w, first + k, 0)
                f = accumulate(f, x, row, k * DEPTH, w, first + k, LANES * DEPTH)
                g = accumulate(g, x, row, k * DEPTH, w, first + k, 2 * LANES * DEPTH)
                o = accumulate(o, x, row, k * DEPTH, w, first + k, 3 * LANES * DEPTH)

            ui, pi, qi = _tanh(fma(i, load(scales, 0, j, 1), load(drive, row, j, ROWS)))
            ug, pg, qg = _tanh(fma(g, load(scales, 2, j, 1), load(drive, row, 2 * units + j, ROWS)))
            written = fma(ui, pi, qi) * (ug * pg) / (qi * qg)  # 2 sigmoid(i) tanh(g)
            uf, pf, qf = _tanh(fma(f, load(scales, 1, j, 1), load(drive, row, units + j, ROWS)))
            before = zeros(c, ROWS) if fresh else load(c, row, j, ROWS)
            cell = fma(fma(uf, pf, qf) / qf, before, written) * 0.5
            store(c, row, j, cell)
            uo, po, qo = _tanh(fma(o, load(scales, 3, j, 1), load(drive, row, 3 * units + j, ROWS)))
            uc, pc, qc = _tanh(cell * _K)
            store(h, row, j, fma(uo, po, qo) * (uc * pc) / (qo * qc) * 0.5)
