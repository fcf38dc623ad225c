"""The kernels as `torch.library` operators: fake kernels and backward rules. Importing this registers them all."""

# ruff: noqa: F401
from boxwise.autograd import draw, flip, flip_images, gradient, match, overlap, propose, roi, rows, soften, suppress
