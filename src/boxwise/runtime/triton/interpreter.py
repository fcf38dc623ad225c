"""Run kernels in Triton's interpreter, with the argument types that the compiler would give them."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from boxwise.core.arrays import is_tensor
from boxwise.runtime.triton import primitives


def _through_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*blocks: Any) -> Any:
        like = blocks[0]
        values = function(*(block.handle.data for block in blocks)).astype(like.handle.data.dtype)
        return tl.tensor(TensorHandle(values, like.handle.dtype), like.type)

    return apply


def _reciprocal(a: Any) -> Any:
    return 1.0 / a


def _least_of(values: Any, ranks: Any) -> Any:
    least = tl.min(values)
    return least, tl.min(tl.where(values == least, ranks, tl.max(ranks)))


# The interpreter has neither assembly nor libdevice, and reduces with no plain function.
SUBSTITUTES = {
    primitives.least_of: _least_of,
    primitives.reciprocal: _reciprocal,
    primitives.libdevice: SimpleNamespace(
        exp=_through_numpy(np.exp),
        fma=_through_numpy(lambda a, b, c: a.astype(np.longdouble) * b + c),
        saturatef=_through_numpy(lambda a: np.fmin(np.fmax(a, 0), 1)),
        atan2=_through_numpy(np.arctan2),
        popc=_through_numpy(lambda word: np.bitwise_count(word.view(np.uint32))),
        ffs=_through_numpy(lambda word: np.where(word == 0, 0, np.bitwise_count((word ^ (word - 1)).view(np.uint32)))),
    ),
}


@triton.jit
def _program(storages: tl.tensor, args: tl.tensor, body: tl.constexpr) -> None:
    body(args)


def _typed(value: Any, kind: Any) -> Any:
    if isinstance(kind, tuple):
        return tuple(map(_typed, value, kind))
    scalar = {"i32": tl.int32, "i64": tl.int64, "fp64": tl.float64}.get(kind)
    if scalar is None:
        return value
    return value.to(scalar) if isinstance(value, tl.tensor) else tl.full((), value, scalar)


def run(function: Any, grid: tuple[int, ...], args: Sequence[Any], kinds: Sequence[Any], constants: Any) -> None:
    """Run a bound kernel. Its helpers stay plain Python, which is many times faster than interpreting each."""
    # Of two storages at one address the interpreter keeps the first that it sees, so show it the longer.
    tensors = sorted(filter(is_tensor, args), key=lambda tensor: -tensor.untyped_storage().nbytes())
    with np.errstate(all="ignore"):
        _program[grid](tuple(tensors), tuple(args), lambda values: function(*map(_typed, values, kinds), **constants))
