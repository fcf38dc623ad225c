"""A spatial index: a packed tree, WORD wide, with two levels above the boxes.

Boxes are sorted by x, cut into slabs, and sorted by y within each. That uses ranks alone, so no outlier spoils it.
The tree is one table: the figures in that order, then an envelope for each leaf of WORD figures, then one for each
branch of WORD leaves. Boxes of one group lie together, so a search keeps to a range of places.
"""

import math
from typing import NamedTuple

import numpy as np

from boxwise.core.formats import CXCYWH, OBB, QUAD
from boxwise.core.threads import indivisible, parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent, extent_of
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import lowest_bit, sortable
from boxwise.runtime.primitives import Real, maximum, minimum
from boxwise.spatial.cpu.boxes import read_row
from boxwise.spatial.cpu.table import (
    TABLE_ROWS,
    WORD,
    bounds,
    list_bits,
    near_bits,
    precision,
    put_envelope,
    put_figure,
    read_figure,
)

NO_GROUPS = np.empty(0, np.int64)

_WORTH_SORTING = 16 * WORD
_BUCKET_SHIFT = 52  # a key is 12 bits of the group's hash, then a coordinate, then a position
_NO_SPANS = np.empty((2, 0), np.int64)


class Tree(NamedTuple):
    table: np.ndarray
    live: np.ndarray
    """A bit for each figure that searches may find, a word for each leaf."""
    spans: np.ndarray
    """(2, N): for each place, the range of places that holds its group. (2, 0) if that is all of them."""
    picks: np.ndarray
    """For each place, the position of its box among those that the tree was built of."""


def _words(count: int) -> int:
    return (count + WORD - 1) // WORD


def _levels(count: int) -> tuple[int, int, int]:
    """The first column of the leaves, that of the branches, and the width of the table."""
    leaves = _words(count) * WORD
    branches = leaves + _words(_words(count)) * WORD
    return leaves, branches, branches + _words(_words(_words(count))) * WORD


def _keys(
    boxes: np.ndarray, chosen: np.ndarray, groups: np.ndarray, keys: np.ndarray, fmt: int, axis: int, position_bits: int
) -> int:
    """Rewrite each key for `axis`, keeping its position. Returns how often the bucket changes from one to the next."""
    changes, previous = 0, np.uint64(0)
    for k in range(len(chosen)):
        position = np.int64(keys[k]) & ((1 << position_bits) - 1)
        i = chosen[position]
        extent = extent_of(read_row(boxes, 0, i), CXCYWH if OBB <= fmt < QUAD else fmt)  # a turn keeps the centre
        coordinate = sortable(np.float32(0.5 * extent[axis] + 0.5 * extent[axis + 2])) << (_BUCKET_SHIFT - 32)
        bucket = np.uint64(groups[i] if len(groups) else 0) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(_BUCKET_SHIFT)
        keys[k] = bucket << np.uint64(_BUCKET_SHIFT) | np.uint64(
            coordinate >> position_bits << position_bits | position
        )
        changes += bucket != previous
        previous = bucket
    return changes


def _arrange(boxes: np.ndarray, chosen: np.ndarray, groups: np.ndarray, fmt: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the tree's `spans` and `picks`."""
    count = len(chosen)
    if count < _WORTH_SORTING:
        return _NO_SPANS, np.arange(count)
    keys, position_bits = np.arange(count, dtype=np.uint64), count.bit_length()
    compiled(_keys)(boxes, chosen, groups, keys, fmt, 0, position_bits)
    keys.sort()
    buckets = compiled(_keys)(boxes, chosen, groups, keys, fmt, 1, position_bits) + 1
    slab = WORD * math.ceil(math.sqrt(count / buckets / WORD))
    whole = count - count % slab
    keys[:whole].reshape(-1, slab).sort()
    keys[whole:].sort()
    picks = (keys & np.uint64((1 << position_bits) - 1)).view(np.int64)
    if not len(groups):
        return _NO_SPANS, picks
    edges = np.r_[0, np.flatnonzero(np.diff(keys >> np.uint64(_BUCKET_SHIFT))) + 1, count]
    return np.repeat([edges[:-1], edges[1:]], np.diff(edges), axis=1), picks


def _fill(
    start: int, stop: int, table: np.ndarray, live: np.ndarray, picks: np.ndarray,
    boxes: np.ndarray, chosen: np.ndarray, fmt: int, like: Real,
) -> None:  # fmt: skip
    """An item is a branch."""
    count = len(picks)
    leaves, branches, _ = _levels(count)
    for branch in range(start, stop):
        last_leaf = minimum((branch + 1) * WORD, len(live))
        for leaf in range(branch * WORD, last_leaf):
            first, end, bits = leaf * WORD, minimum((leaf + 1) * WORD, count), np.int64(0)
            for place in range(first, end):
                figure = read_figure(boxes, 0, chosen[picks[place]], fmt, like)
                put_figure(table, place, figure)
                left = shape.envelope(figure)[0]  # NaN unless the box is finite; its size may overflow to NaN anyway
                bits |= np.int64(left == left) << (place - first)
            live[leaf] = bits
            put_envelope(table, leaves + leaf, bounds(table, first, end))
        put_envelope(table, branches + branch, bounds(table, leaves + branch * WORD, leaves + last_leaf))


def build(boxes: np.ndarray, chosen: np.ndarray, groups: np.ndarray, fmt: int, shape_code: int, wide: bool) -> Tree:
    """Index the `chosen` of (1, N, D) boxes. `groups` has one number for each box, or is empty."""
    count, like = len(chosen), precision(boxes, wide)
    spans, picks = indivisible(_arrange, 50 * count, boxes, chosen, groups, fmt)
    table, live = np.empty((TABLE_ROWS, _levels(count)[2] + 16), like.dtype), np.empty(_words(count), np.int64)
    kernel = compiled(_fill, (shape, SHAPES[shape_code]))
    parallel(kernel, _words(len(live)), 30 * min(count, WORD * WORD), table, live, picks, boxes, chosen, fmt, like)
    return Tree(table, live, spans, picks)


def _between(first: int, start: int, stop: int) -> int:
    """The bits of the word from `first` whose numbers lie in [start, stop)."""
    return -1 << maximum(start - first, 0) & ((1 << minimum(stop - first, WORD)) - 1)


def search(tree: Tree, envelope: Extent, start: int, stop: int, found: np.ndarray) -> int:
    """List the live places in [start, stop) that meet `envelope`, and return how many there are."""
    table, count = tree.table, 0
    leaves, branches, end = _levels(len(tree.picks))
    leaf_start, leaf_stop = start // WORD, _words(stop)
    branch_start, branch_stop = leaf_start // WORD, _words(leaf_stop)
    for top in range(branch_start // WORD * WORD, branch_stop, WORD):
        near_branches = near_bits(envelope, table, branches + top, end) & _between(top, branch_start, branch_stop)
        while near_branches:
            first = (top + lowest_bit(near_branches)) * WORD
            near_branches &= near_branches - 1
            near_leaves = near_bits(envelope, table, leaves + first, end) & _between(first, leaf_start, leaf_stop)
            while near_leaves:
                leaf = first + lowest_bit(near_leaves)
                near_leaves &= near_leaves - 1
                wanted = tree.live[leaf] & _between(leaf * WORD, start, stop)
                if wanted:
                    count = list_bits(near_bits(envelope, table, leaf * WORD, end) & wanted, leaf * WORD, found, count)
    return count


def is_live(tree: Tree, place: int) -> bool:
    return tree.live[place // WORD] >> (place % WORD) & 1 != 0


def remove(tree: Tree, place: int) -> None:
    tree.live[place // WORD] &= ~(1 << (place % WORD))
