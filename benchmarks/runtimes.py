# ruff: noqa: E402
"""A window network's Monte Carlo scoring on general runtimes, each used the fastest way found.

Every peer runs all passes as one time-major batch through the runtime's own fused LSTM, with the
masks and the summary inside the graph. A peer is built for a fixed number of windows, a chunk, so
that shapes are static and the caller can pick the chunk that suits the caches.
"""

import os
import sys
from functools import partial

# Both runtimes would report their use over the network as soon as they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

import numpy as np
import onnx
import onnxruntime
import openvino
import torch

from streamdet.models.executor import Estimate, Network
from streamdet.models.kernels.modules import build_module
from streamdet.models.kernels.passes import scoring_masks


def _time_major_masks(network: Network, bayesian: bool) -> list[np.ndarray]:
    """Each broadcasts against [steps, passes, windows, width]."""
    on_input, *others = scoring_masks(network, bayesian)
    return [np.ascontiguousarray(m[..., None, :]) for m in (on_input.swapaxes(0, 1), *others)]


def torch_graph(network: Network, bayesian: bool, dtype: torch.dtype, device: str = "cpu"):
    """Tensors in and out. The LSTMs run on oneDNN or cuDNN."""
    module = build_module(network).to(device, dtype)
    module.encoder.batch_first = False
    if network.kind == "bottleneck":
        module.decoder.batch_first = False
    masks = [torch.tensor(m).to(device, dtype) for m in _time_major_masks(network, bayesian)]
    (steps, runs, _, _), passes = masks[0].shape, len(network.masks[0])
    weights = (module.output.weight * masks[-1]).mT.contiguous()  # each pass's, its mask folded in

    @torch.inference_mode()
    def run(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = x.to(dtype).transpose(0, 1).contiguous()[:, None] * masks[0]
        h, (last, _) = module.encoder(inputs.flatten(1, 2))
        if network.kind == "bottleneck":
            code = last.view(runs, len(x), -1) * masks[1]
            h = module.decoder(code.flatten(0, 1).expand(steps, -1, -1))[0]
        by_pass = h.view(steps, runs, len(x), -1).transpose(0, 1).flatten(1, 2)
        y = torch.bmm(by_pass, weights).float().view(runs, steps, len(x), -1)
        mean = y[:passes].mean(0)
        variance = (y[:passes] - mean).square_().mean(0).mean((0, 2))
        expected = ((mean if bayesian else y[-1]) + module.output.bias).transpose(0, 1)
        return expected.flip(1) if network.backwards else expected, variance

    return run


def onnx_graph(network: Network, bayesian: bool, chunk: int) -> bytes:
    nodes, constants = [], []

    def op(kind, *inputs, outputs=1, **attributes):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"constant{len(constants)}")
            if not isinstance(value, str):
                constants.append(onnx.numpy_helper.from_array(np.asarray(value), names[-1]))
        results = [""] * (outputs - 1) + [f"value{len(nodes)}"]
        nodes.append(onnx.helper.make_node(kind, names, results, **attributes))
        return results[-1]

    def lstm(name, x, only_last=False):
        w, r, *biases = (
            np.concatenate([np.split(weights[f"{name}.{part}_l0"], 4)[g] for g in (0, 3, 1, 2)])
            for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        packed = w[None], r[None], np.concatenate(biases)[None]
        return op("LSTM", x, *packed, outputs=1 + only_last, hidden_size=hidden)

    weights, masks = network.weights, _time_major_masks(network, bayesian)
    (steps, runs, _, channels), hidden = masks[0].shape, masks[-1].shape[-1]
    x = op("Unsqueeze", op("Transpose", "x", perm=[1, 0, 2]), [1])
    x = op("Reshape", op("Mul", x, masks[0]), [steps, -1, channels])
    if network.kind == "bottleneck":
        code = op("Mul", op("Reshape", lstm("encoder", x, True), [runs, chunk, hidden]), masks[1])
        h = lstm("decoder", op("Expand", op("Reshape", code, [1, -1, hidden]), [steps, 1, 1]))
    else:
        h = lstm("encoder", x)
    h = op("Mul", op("Reshape", h, [steps, runs, chunk, hidden]), masks[-1])
    y = dropped = op("MatMul", h, weights["output.weight"].T)
    if not bayesian:
        dropped = op("Slice", y, [0], [runs - 1], [1])
    mean = op("ReduceMean", dropped, axes=[1])
    deviation = op("Sub", dropped, mean)
    squares = op("ReduceMean", op("Mul", deviation, deviation), axes=[0, 1], keepdims=0)
    variance = op("ReduceMean", squares, axes=[1], keepdims=0)
    expected = op("Squeeze", mean if bayesian else op("Gather", y, [runs - 1], axis=1), [1])
    if network.backwards:
        expected = op("Gather", expected, np.arange(steps)[::-1])
    expected = op("Transpose", op("Add", expected, weights["output.bias"]), perm=[1, 0, 2])

    shape = [chunk, steps, channels]
    x, *results = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dimensions)
        for name, dimensions in (("x", shape), (expected, shape), (variance, [chunk]))
    )
    graph = onnx.helper.make_graph(nodes, "network", [x], results, constants)
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def _on_torch(dtype, network, bayesian, chunk, threads):
    torch.set_num_threads(threads)
    run = torch_graph(network, bayesian, dtype)
    return lambda x: [values.numpy() for values in run(torch.from_numpy(x))]


def _on_onnx_runtime(network, bayesian, chunk, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(onnx_graph(network, bayesian, chunk), options)
    return lambda x: session.run(None, {"x": x})


def _on_openvino(precision, network, bayesian, chunk, threads):
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    model = core.read_model(onnx_graph(network, bayesian, chunk))
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda x: request.infer(x, share_inputs=True).to_tuple()


PEERS = {
    "torch fp32": partial(_on_torch, torch.float32),
    "torch bf16": partial(_on_torch, torch.bfloat16),
    "ONNX Runtime": _on_onnx_runtime,
    "OpenVINO fp32": partial(_on_openvino, "f32"),
    "OpenVINO bf16": partial(_on_openvino, "bf16"),
}


def in_chunks(run, chunk: int):
    """A peer for any multiple of its chunk."""

    def estimate(x: np.ndarray) -> Estimate:
        if len(x) == chunk:
            return Estimate(*run(x))
        parts = [run(x[start : start + chunk]) for start in range(0, len(x), chunk)]
        return Estimate(*map(np.concatenate, zip(*parts, strict=True)))

    return estimate
