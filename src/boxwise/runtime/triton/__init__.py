"""Triton, for GPU kernels."""
