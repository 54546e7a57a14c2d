"""The executors: fused kernels for CPUs and GPUs, and the torch modules for the rest."""
