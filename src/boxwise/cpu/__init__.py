"""Numba kernels. They take and return NumPy arrays that `boxwise.ops` has already checked."""
