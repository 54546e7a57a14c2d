"""Processes for benchmarks that train and score many small things."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def single_threaded_pool(processes: int) -> ProcessPoolExecutor:
    """One thread each, so that the figures do not depend on the number of cores."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
