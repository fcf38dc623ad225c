"""PyTorch's dispatcher, tracers and autograd."""
