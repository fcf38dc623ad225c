"""Zeros for a kernel to add to. On autograd's thread, `zero_` takes several times as long to launch as this."""

import triton.language as tl
from torch import Tensor

from boxwise.runtime.triton.compiler import Int, Pointer, blocks, compiled

_BLOCK = 4096


def _clear(target: Pointer, count: Int) -> None:
    """The end goes first, so that the beginning is still in the cache for the next kernel."""
    first = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64) * _BLOCK
    lane = tl.arange(0, _BLOCK)
    if first + _BLOCK <= count:
        tl.store(target + first + lane, 0)
    else:
        tl.store(target + first + lane, 0, first + lane < count)


def cleared(tensor: Tensor) -> Tensor:
    """Fill a tensor that is dense in any order of its axes with zeros, and return it."""
    count = tensor.numel()
    compiled(_clear)(blocks(count, _BLOCK), tensor, count, warps=8)
    return tensor
