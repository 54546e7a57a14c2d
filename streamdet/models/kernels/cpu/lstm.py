"""One step of an LSTM for a few rows, small enough to stay in the nearest cache.

An LSTM's output lies within ±1, so the recurrent product needs no floating point. In int16 it runs
twice as fast on x86, as bf16 would, with a small part of bf16's rounding error.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.jit import inlined
from streamdet.models.executor import Floats
from streamdet.models.kernels.cpu.codegen import DEPTH, LANES, ROWS
from streamdet.models.kernels.cpu.matrices import blank, linear, padded, whole
from streamdet.models.kernels.cpu.simd import (
    Tile,
    accumulate,
    at_least,
    at_most,
    fma,
    load,
    store,
    zeros,
)

ONE = 2.0**13  # an output of 1, in int16

# A minimax fit, within 6e-5: tanh(x) = u (s² + P1 s + P0) / (s² + Q0), for u = K x, s = u² + SHIFT.
# It levels off just short of 1, so that a forget gate can never make a cell grow.
_K = 0.05109357273832167
_LIMIT = 5.2 * _K
_SHIFT, _Q0 = 0.045508521060801145, -0.0015231886030654812
_P1, _P0 = 0.3239990113809657, -0.006096026868047732
_TO_U = np.array([_K / 2, _K / 2, _K, _K / 2])  # gates i, f, g, o: sigmoid(x) = ½ + ½ tanh(x / 2)


class Lstm(NamedTuple):
    """Weights that give u for each gate, with `units` padded to whole tiles."""

    inward: Floats  # [inputs + 1, 4 * units] for `affine`
    recurrent: NDArray[np.int16]  # [tile and DEPTH inputs, gate and lane and DEPTH], as used
    scales: Floats  # [4, units] what one unit of an integer sum is worth


class Cells(NamedTuple):
    gates: Floats  # [rows, 4 * units] u
    h: Floats  # [rows, units]
    c: Floats  # [rows, units]
    rounded: NDArray[np.int16]  # [rows, units] h, times ONE


def quantise(weight: NDArray[Any]) -> tuple[NDArray[np.int16], NDArray[np.float64]]:
    """[outputs, inputs] weights for rounded h, and what one unit of each output's sum is worth.

    They are as fine as they can be while a weight fits int16 and any sum fits int32.
    """
    sizes = np.abs(weight, dtype=np.float64)
    room = 2**31 / ONE - weight.shape[1]  # less what rounding may add
    quantum = np.maximum(sizes.max(1) / (2**15 - 1), sizes.sum(1) / room)
    integers = np.rint(weight / np.where(quantum > 0, quantum, 1)[:, None])
    return integers.astype(np.int16), quantum / ONE


def pack_lstm(weights: dict[str, Floats], name: str, input_scale: float = 1.0) -> Lstm:
    hidden = weights[f"{name}.weight_hh_l0"].shape[1]
    units = whole(hidden)

    def by_gate(part: str) -> NDArray[np.float64]:
        values = weights[f"{name}.{part}_l0"].reshape(4, hidden, -1) * _TO_U[:, None, None]
        return np.pad(values, ((0, 0), (0, units - hidden), (0, 0))).reshape(4 * units, -1)

    bias = (by_gate("bias_ih") + by_gate("bias_hh"))[:, 0]
    recurrent = np.pad(by_gate("weight_hh"), ((0, 0), (0, units - hidden)))
    integers, scales = quantise(recurrent)
    tiled = integers.reshape(4, -1, LANES, units // DEPTH, DEPTH).transpose(1, 3, 0, 2, 4)
    return Lstm(
        linear(by_gate("weight_ih") * input_scale, bias),
        padded(tiled.reshape(-1, 4 * LANES * DEPTH), np.int16),
        padded(scales.reshape(4, units)),
    )


def blank_cells(lstm: Lstm, rows: int) -> Cells:
    units = lstm.scales.shape[1]
    h, c = blank(rows, units), blank(rows, units)
    return Cells(blank(rows, 4 * units), h, c, blank(rows, units, np.int16))


@inlined
def recur(lstm: Lstm, drive: Floats, cells: Cells, rows: int, fresh: bool) -> None:
    """Half a step: `gates = drive + rounded @ recurrent`. A `fresh` step takes h to be zero."""
    _, w, scales = lstm
    gates, _, _, x = cells
    units = x.shape[1]
    depth = 0 if fresh else units // DEPTH
    for j in range(0, units, LANES):
        first = j // LANES * depth
        for row in range(0, rows, ROWS):
            i = f = g = o = zeros(x, ROWS)
            for k in range(depth):
                i = accumulate(i, x, row, k * DEPTH, w, first + k, 0)
                f = accumulate(f, x, row, k * DEPTH, w, first + k, LANES * DEPTH)
                g = accumulate(g, x, row, k * DEPTH, w, first + k, 2 * LANES * DEPTH)
                o = accumulate(o, x, row, k * DEPTH, w, first + k, 3 * LANES * DEPTH)
            _settle(i, load(scales, 0, j, 1), drive, gates, row, j)
            _settle(f, load(scales, 1, j, 1), drive, gates, row, units + j)
            _settle(g, load(scales, 2, j, 1), drive, gates, row, 2 * units + j)
            _settle(o, load(scales, 3, j, 1), drive, gates, row, 3 * units + j)


@inlined
def _settle(sums: Tile, scale: Tile, drive: Floats, gates: Floats, row: int, j: int) -> None:
    store(gates, row, j, fma(sums, scale, load(drive, row, j, ROWS)))


@inlined
def activate(cells: Cells, rows: int, fresh: bool) -> None:
    """The other half: c, then h. Two short loops overlap better in the CPU than one long one."""
    gates, h, c, rounded = cells
    units = h.shape[1]
    for j in range(0, units, LANES):
        for row in range(0, rows, 2):
            ui, pi, qi = _tanh(load(gates, row, j, 2))
            uf, pf, qf = _tanh(load(gates, row, units + j, 2))
            ug, pg, qg = _tanh(load(gates, row, 2 * units + j, 2))
            written = fma(ui, pi, qi) * (ug * pg) / (qi * qg)  # 2 sigmoid(i) tanh(g)
            before = zeros(c, 2) if fresh else load(c, row, j, 2)
            store(c, row, j, fma(fma(uf, pf, qf) / qf, before, written) * 0.5)
    for j in range(0, units, LANES):
        for row in range(0, rows, 2):
            uo, po, qo = _tanh(load(gates, row, 3 * units + j, 2))
            uc, pc, qc = _tanh(load(c, row, j, 2) * _K)
            output = fma(uo, po, qo) * (uc * pc) / (qo * (qc + qc))
            store(h, row, j, output)
            store(rounded, row, j, output * ONE)


@inlined
def _tanh(u: Tile) -> tuple[Tile, Tile, Tile]:
    """tanh as `u * p / q`, left undivided so that two gates can share a division."""
    u = at_most(at_least(u, -_LIMIT), _LIMIT)
    s = fma(u, u, _SHIFT)
    return u, fma(s + _P1, s, _P0), fma(s, s, _Q0)
