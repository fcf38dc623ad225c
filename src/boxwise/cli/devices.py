"""The option `--device`."""

import enum
from typing import Any


class Device(enum.StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def torch_with_cuda() -> Any:
    """Return PyTorch, or raise a `RuntimeError` that says why it has no GPU to offer."""
    try:
        import torch
    except ModuleNotFoundError:
        raise RuntimeError("PyTorch is not installed; the extra 'torch' brings it") from None
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch sees no CUDA device")
    return torch
