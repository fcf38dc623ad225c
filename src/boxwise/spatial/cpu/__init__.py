"""Tables and indices for Numba."""
