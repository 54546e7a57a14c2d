"""The fused kernels against the same network on other runtimes, side by side.

    python -m benchmarks.networks [--threads 1] [--tables reference shapes heads accuracy gpu]

Weights are random, since no timing depends on them. Contenders take turns, and each one's best
round counts. Every contender's output is first checked against the torch modules in float64.
"""

import argparse
from functools import partial

import numpy as np
import torch

from benchmarks.limits import best_seconds, peak, window_limit
from benchmarks.markdown import print_table
from benchmarks.runtimes import PEERS, in_chunks, torch_graph
from streamdet.models.executor import Estimate, Network
from streamdet.models.executors import make_executor
from streamdet.models.kernels.cpu.executor import CpuExecutor
from tests.kernels.oracle import (
    assert_close,
    fresh_state,
    random_network,
    random_rows,
    true_estimate,
)

REFERENCE = random_network("bottleneck", 8, 32, 32, backwards=True)
SHAPES = {  # network, and whether its score is Bayesian
    "forecast or shifted mode": (random_network("bottleneck", 8, 32, 32), True),
    "standard score": (REFERENCE, False),
    "aligned": (random_network("aligned", 8, 32, 32), True),
    "hidden 64": (random_network("bottleneck", 8, 64, 32, backwards=True), True),
    "64 channels": (random_network("bottleneck", 64, 32, 32, backwards=True), True),
    "window 256": (random_network("bottleneck", 8, 32, 256, backwards=True), True),
}
CHUNKS = (1, 4, 16, 64)  # windows that a peer may take at once
AGREEMENT = 2e-2  # loose enough for bf16
TANH_UNITS = 16  # results a cycle on one multiprocessor, for compute capabilities 8.0 to 9.0


def tuned(build, network: Network, bayesian: bool, x: np.ndarray, threads: int):
    """The peer with its fastest chunk."""
    chunks = [chunk for chunk in CHUNKS if chunk <= len(x)]
    peers = [in_chunks(build(network, bayesian, chunk, threads), chunk) for chunk in chunks]
    seconds = best_seconds({peer: partial(peer, x[: CHUNKS[-1]]) for peer in peers}, rounds=3)
    return min(seconds, key=seconds.get)


def race(network: Network, bayesian: bool, windows: int, threads: int) -> list[str]:
    x = random_rows(network, windows)
    contenders = {"ours": CpuExecutor(network, bayesian, threads).estimate}
    contenders |= {name: tuned(peer, network, bayesian, x, threads) for name, peer in PEERS.items()}
    true = true_estimate(network, x[: CHUNKS[-1]], bayesian)
    for estimate in contenders.values():
        assert_close(estimate(x[: CHUNKS[-1]]), true, AGREEMENT)
    calls = {name: partial(estimate, x) for name, estimate in contenders.items()}
    ours, *peers = (s / windows for s in best_seconds(calls, 3 if windows > 64 else 5).values())
    share = window_limit(network, bayesian) / min(threads, windows) / ours
    return [
        *(f"{s * 1e6:.1f}" for s in (ours, *peers)),
        f"{min(peers) / ours:.1f}x",
        f"{share:.0%}",
    ]


def reference(threads: int) -> None:
    rates = ", ".join(f"{peak(t) / 1e9:.0f} G in {t.__name__}" for t in (np.int16, np.float32))
    print(f"Peak multiply-adds a second of one core: {rates}\n")
    print_table(
        ["Windows; µs a window", "streamdet", *PEERS, "Lead", "Of the limit"],
        ([f"{count:,}", *race(REFERENCE, True, count, threads)] for count in (1, 64, 4096)),
    )


def shapes(threads: int) -> None:
    print_table(
        ["64 windows; µs a window", "streamdet", *PEERS, "Lead", "Of the limit"],
        ([name, *race(*shape, 64, threads)] for name, shape in SHAPES.items()),
    )


def heads(threads: int) -> None:
    def timings(network: Network, keys: int = 0) -> list[str]:
        executor, calls = CpuExecutor(network, True, threads), {}
        for rows in (1, 64, 4096):
            x = random_rows(network, rows)
            calls[rows] = partial(executor.estimate, x)
            if keys:
                slots = np.arange(rows, dtype=np.int32) % keys
                calls[rows] = partial(executor.forecast, x, slots, fresh_state(network, keys))
        return [f"{seconds / rows * 1e6:.2f}" for rows, seconds in best_seconds(calls).items()]

    forecaster = random_network("forecaster", 8, 32)
    widths = [(13 * channels, 32, 16, 32, 13 * channels) for channels in (8, 64)]
    print_table(
        ["µs a record", "1 record", "64", "4,096"],
        [
            ["forecaster, 1,000 keys", *timings(forecaster, 1000)],
            ["forecaster, one key", *timings(forecaster, 1)],
            ["forecaster, 64 channels", *timings(random_network("forecaster", 64, 32), 1000)],
            *([f"dense {list(w)}", *timings(random_network("dense", *w))] for w in widths),
        ],
    )


def accuracy(threads: int) -> None:
    x = random_rows(REFERENCE, 64)
    true = true_estimate(REFERENCE, x)
    contenders = {"streamdet": CpuExecutor(REFERENCE, True, threads).estimate}
    contenders |= {name: peer(REFERENCE, True, len(x), threads) for name, peer in PEERS.items()}
    errors = [np.sqrt(np.square(run(x)[0] - true.expected).mean()) for run in contenders.values()]
    noise = np.sqrt(true.variance.mean() / len(REFERENCE.masks[0]))
    print_table(
        ["", *contenders, "Monte Carlo noise"],
        [["RMS error of the mean", *(f"{error:.0e}" for error in (*errors, noise))]],
    )


def gpu(threads: int) -> None:
    """Kernels are timed as CUDA graphs on data that is already there, so launches cost neither."""
    if not torch.cuda.is_available():
        print("No CUDA device, so no GPU table.")
        return
    from triton.testing import do_bench_cudagraph

    executor = make_executor(REFERENCE, True, "cuda")
    runs = executor.launch, torch_graph(REFERENCE, True, torch.float16, "cuda")
    chip = torch.cuda.get_device_properties()
    tanh_rate = TANH_UNITS * chip.multi_processor_count * chip.clock_rate * 1e3
    passes, steps, _ = REFERENCE.masks[0].shape
    limit = 5 * 2 * passes * steps * REFERENCE.masks[-1].shape[1] / tanh_rate

    def row(windows: int) -> list[str]:
        x = random_rows(REFERENCE, windows)
        there, true = torch.tensor(x, device="cuda"), true_estimate(REFERENCE, x[:64])
        for run in runs:
            assert_close(Estimate(*(y[:64].cpu().numpy() for y in run(there))), true, AGREEMENT)
        ours, cudnn = (do_bench_cudagraph(partial(run, there)) / 1e3 for run in runs)
        whole = best_seconds({0: partial(executor.estimate, x)})[0]
        times = (f"{seconds * 1e6:,.0f}" for seconds in (whole, ours, cudnn))
        return [f"{windows:,}", *times, f"{cudnn / ours:.1f}x", f"{limit * windows / ours:.0%}"]

    header = [f"Windows; µs a call on {chip.name}", "With transfers", "Kernel", "cuDNN fp16"]
    print_table([*header, "Lead", "Of the limit"], map(row, (64, 16384)))


def main() -> None:
    tables = {table.__name__: table for table in (reference, shapes, heads, accuracy, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="for every CPU contender")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name](arguments.threads)


if __name__ == "__main__":
    main()
