"""Fused Triton kernels for the LSTM networks on CUDA."""
