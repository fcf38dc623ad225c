"""An image's scratch. Kernels find its parts themselves: to pass each would be a tenth of a small call."""

from typing import Any

import triton.language as tl

from boxwise.ops.multiclass.gpu_tasks import TASK_WORDS
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer
from boxwise.runtime.triton.primitives import zero_for

Layout = Any
"""In int32: the length of an image's scratch, and where its table, its places and its lists start."""

_VALUES = 2 * TASK_WORDS  # the counters of the tasks come first
_LINE = 32


def layout_of(room: int, double_scores: bool, table_words: int, list_words: int) -> Layout:
    """For `room` candidates. The parts that may hold float64 start at even places."""
    table = _VALUES + (2 * room if double_scores else room + room % 2)
    lists = table + table_words + room
    return (lists + list_words + _LINE - 1) // _LINE * _LINE, table, table + table_words, lists


def _holding(part: Pointer, like: Block) -> Pointer:
    return part.to(tl.pointer_type(like.dtype))


def tasks_of(scratch: Pointer, layout: Ints, image: Int) -> Pointer:
    return (scratch + image * layout[0]).to(tl.pointer_type(tl.int64))


def candidates_of(scratch: Pointer, layout: Ints, image: Int, scores: Pointer) -> tuple[Pointer, Pointer]:
    """Their scores, in float64 if `scores` are and else in float32, and their places."""
    own = scratch + image * layout[0]
    return _holding(own + _VALUES, zero_for(scores)), own + layout[2]


def table_and_lists(scratch: Pointer, layout: Ints, image: Int, like: Block) -> tuple[Pointer, Pointer]:
    own = scratch + image * layout[0]
    return _holding(own + layout[1], like), own + layout[3]
