"""Kernels as graphs of standard ONNX operators, for `torch.onnx.export`."""
