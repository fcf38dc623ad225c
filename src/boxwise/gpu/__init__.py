"""Triton kernels. They take and return tensors that `boxwise.ops` has already checked."""
