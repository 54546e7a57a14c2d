"""Fused numba kernels for every network, on any CPU."""
