"""The kernels as `torch.library` operators: fake kernels and backward rules."""
