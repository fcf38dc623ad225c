"""The kernels as `torch.library` operators: fake kernels and backward rules. Importing this registers them all."""

from boxwise.autograd import draw, flip, gradient, match, overlap, propose, roi, rows, soften, suppress

__all__ = ["draw", "flip", "gradient", "match", "overlap", "propose", "roi", "rows", "soften", "suppress"]
