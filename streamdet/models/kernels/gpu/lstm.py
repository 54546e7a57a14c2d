# mypy: disable-error-code="import-untyped, untyped-decorator"
"""An LSTM's weights and its step, for Triton. Every size is padded to a power of two."""

import triton
import triton.language as tl


@triton.jit
def load_matrix(pointer: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.load(pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def load_lstm(lstm: tl.tuple, INPUTS: tl.constexpr, UNITS: tl.constexpr) -> tl.tuple:
    """The gates i, f, g and o, which stay on the chip for all steps."""
    return (
        _load_gate(lstm, 0, INPUTS, UNITS),
        _load_gate(lstm, 1, INPUTS, UNITS),
        _load_gate(lstm, 2, INPUTS, UNITS),
        _load_gate(lstm, 3, INPUTS, UNITS),
    )


@triton.jit
def _load_gate(
    lstm: tl.tuple, GATE: tl.constexpr, INPUTS: tl.constexpr, UNITS: tl.constexpr
) -> tl.tuple:
    inward, recurrent, bias = lstm
    return (
        load_matrix(inward + GATE * INPUTS * UNITS, INPUTS, UNITS),
        load_matrix(recurrent + GATE * UNITS * UNITS, UNITS, UNITS),
        load_matrix(bias + GATE * UNITS, 1, UNITS),
    )


@triton.jit
def product(x: tl.tensor, weights: tl.tensor, plus: tl.tensor) -> tl.tensor:
    """`x @ weights + plus` on the tensor cores, in the weights' precision, summed in float32."""
    plus = tl.broadcast_to(plus, (x.shape[0], weights.shape[1]))
    if weights.dtype == tl.float16:
        return tl.dot(x.to(tl.float16), weights, plus)
    else:
        return tl.dot(x, weights, plus, input_precision="tf32x3")


@triton.jit
def _tanh(x: tl.tensor, FAST: tl.constexpr) -> tl.tensor:
    if FAST:  # one instruction, about as precise as float16; Triton's interpreter lacks it
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return 1 - 2 / (1 + tl.exp(2 * tl.minimum(x, 20.0)))


@triton.jit
def _gate(gate: tl.tuple, x: tl.tensor, h: tl.tensor, FAST: tl.constexpr) -> tl.tensor:
    inward, recurrent, bias = gate
    return _tanh(product(h, recurrent, product(x, inward, bias)), FAST)


@triton.jit
def advance(
    gates: tl.tuple, x: tl.tensor, h: tl.tensor, c: tl.tensor, FAST: tl.constexpr
) -> tl.tuple:
    """The next h and c. The weights of i, f and o are halved: sigmoid(x) = ½ + ½ tanh(x / 2)."""
    i = 0.5 + 0.5 * _gate(gates[0], x, h, FAST)
    written = i * _gate(gates[2], x, h, FAST)
    c = (0.5 + 0.5 * _gate(gates[1], x, h, FAST)) * c + written
    return (0.5 + 0.5 * _gate(gates[3], x, h, FAST)) * _tanh(c, FAST), c
