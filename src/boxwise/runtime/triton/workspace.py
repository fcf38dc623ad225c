"""All the scratch of a call in one allocation. An allocation, or a view of one, costs half as much as a launch."""

import os
from typing import Any

import torch
from torch import Tensor

from boxwise.runtime.triton import compiler
from boxwise.runtime.triton.allocation import empty

_ALIGNMENT = 256  # bytes
_UNCACHED = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"


class Part:
    """A flat stretch of a workspace, with as much of a tensor as a launch asks of a `Pointer`."""

    __slots__ = "_count", "_start", "_whole", "dtype"

    def __init__(self, whole: Tensor, start: int, count: int, dtype: torch.dtype) -> None:
        self._whole, self._start, self._count, self.dtype = whole, start, count, dtype

    def data_ptr(self) -> int:
        return self._whole.data_ptr() + self._start

    def get_device(self) -> int:
        return self._whole.get_device()

    def view(self, *shape: int) -> Tensor:
        return self._whole[self._start : self._start + self._count * self.dtype.itemsize].view(self.dtype).view(shape)


def workspace(like: Tensor, *parts: tuple[int, torch.dtype]) -> list[Any]:
    """Return a `Part` for each count and type, on the device of `like`. Nothing clears them."""
    if compiler.INTERPRETED or _UNCACHED:  # the interpreter takes only tensors, and a sanitizer sees only their ends
        return [like.new_empty(count, dtype=dtype) for count, dtype in parts]
    size, starts = 0, []
    for count, dtype in parts:
        starts.append(size)
        size += compiler.blocks(count * dtype.itemsize, _ALIGNMENT) * _ALIGNMENT
    whole = empty(like, (size,), torch.uint8)
    return [Part(whole, start, count, dtype) for start, (count, dtype) in zip(starts, parts, strict=True)]
