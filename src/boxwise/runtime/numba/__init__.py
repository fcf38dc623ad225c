"""Numba, for CPU kernels. Those take and return NumPy arrays that are already checked."""
