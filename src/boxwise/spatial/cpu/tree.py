"""A spatial index: a packed tree, WORD wide, with as many levels as its boxes need.

The tree is one table. Level 0 holds the figures in spatial order, and a figure's column is its place. Each further
level holds an envelope for each WORD columns of the one below. The boxes of one group lie together, so a search keeps
to a range of places.
"""

import itertools
from typing import NamedTuple

import numpy as np

from boxwise.core.threads import parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import lowest_bit, on_stack
from boxwise.runtime.primitives import maximum, minimum
from boxwise.spatial.cpu.order import grouped_order
from boxwise.spatial.cpu.table import (
    TABLE_ROWS,
    WORD,
    bounds,
    envelope_at,
    hide_if_empty,
    list_bits,
    near_bits,
    precision,
    prefetch_box,
    put_envelope,
    put_figure,
    read_figure,
)

_SHIFT = 5  # WORD is 2 to this power
_WORD_WORK = 4  # testing a word of envelopes takes about as long as so many IoUs
_NO_GROUPS = np.empty(0, np.int64)

_new_pending, _new_envelopes, _new_leaves = on_stack(64 // _SHIFT), on_stack(4, WORD), on_stack(WORD)


class Tree(NamedTuple):
    table: np.ndarray
    levels: np.ndarray
    """The first column of each level, a multiple of WORD, and then the end of the last."""
    live: np.ndarray
    """A bit for each column, in words of WORD: whether a search may find anything there."""
    indices: np.ndarray
    """For each place, the index of its box among those that the tree was built of."""
    edges: np.ndarray
    """The first place of each group, in rising order of the groups, and then the end of the last."""
    groups: np.ndarray
    """For each place, the position of its group in `edges`. Empty if there is only one."""


class Nearby(NamedTuple):
    """The leaves, each a word of level 0, that meet a region. Searches within it skip the levels above them."""

    envelopes: np.ndarray
    leaves: np.ndarray
    size: int
    """How many they are, or -1 if they exceed a word."""


def _words(count: int) -> int:
    return (count + WORD - 1) >> _SHIFT


def _fill(start: int, stop: int, tree: Tree, boxes: np.ndarray, fmt: int) -> None:
    """An item is a word of figures."""
    table, indices = tree.table, tree.indices
    for word in range(start, stop):
        first, bits = word * WORD, np.int64(0)
        for place in range(first, minimum(first + WORD, len(indices))):
            prefetch_box(boxes, indices, place)
            figure = read_figure(boxes, 0, indices[place], fmt, table[0, 0])
            put_figure(table, place, figure)
            hide_if_empty(table, place)
            left = shape.envelope(figure)[0]  # NaN unless the box is finite; its size may overflow to NaN anyway
            bits |= np.int64(left == left) << (place - first)
        tree.live[word] = bits


def _enclose(start: int, stop: int, table: np.ndarray, below: int, count: int, above: int) -> None:
    """An item is a word of the level that has `count` columns from `below`."""
    for word in range(start, stop):
        put_envelope(table, above + word, bounds(table, below + word * WORD, below + minimum((word + 1) * WORD, count)))


def build(
    boxes: np.ndarray, groups: np.ndarray | None, fmt: int, shape_code: int, wide: bool, among: np.ndarray | None = None
) -> Tree:
    """Index (N, D) boxes, or those whose indices are `among`. Only finite ones that have an area are ever found."""
    indices, edges = grouped_order(boxes, groups, fmt, among)
    counts = [len(indices)]
    while counts[-1] > WORD:
        counts.append(_words(counts[-1]))
    levels = [0, *itertools.accumulate(WORD * _words(count) for count in counts)]
    table = np.empty((TABLE_ROWS, levels[-1] + 16), precision(boxes, wide).dtype)
    own_groups = np.arange(len(edges) - 1).repeat(np.diff(edges)) if len(edges) > 2 else _NO_GROUPS
    tree = Tree(table, np.array(levels), np.full(levels[-1] // WORD, -1), indices, edges, own_groups)
    parallel(compiled(_fill, (shape, SHAPES[shape_code])), _words(len(indices)), 30 * WORD, tree, boxes[None], fmt)
    enclose(tree)
    return tree


def enclose(tree: Tree) -> None:
    """Fill the further levels from the envelopes of level 0."""
    count = len(tree.indices)
    for below, above in itertools.pairwise(tree.levels[:-1].tolist()):
        parallel(compiled(_enclose), _words(count), 2 * WORD, tree.table, below, count, above)
        count = _words(count)


def search(tree: Tree, envelope: Extent, group: int, found: np.ndarray) -> tuple[int, int]:
    """List the live places of a group, by its position, that meet `envelope`.

    Returns how many there are, and the work that it took, counted as `MAX_WORK` is, with an IoU for each of them.
    """
    return _search_down_to(0, tree, envelope, group, found)


def _search_down_to(lowest: int, tree: Tree, envelope: Extent, group: int, found: np.ndarray) -> tuple[int, int]:
    """`search` for the columns of level `lowest`."""
    start, last = tree.edges[group], tree.edges[group + 1] - 1
    if last < start:
        return 0, 0
    pending, top, count, words = _new_pending(0), lowest, 0, 0
    while (start ^ last) >> _SHIFT * (top + 1):  # up to the level at which one word holds the group
        top += 1
    level, word = top, start >> _SHIFT * (top + 1)
    while True:
        first, column = word * WORD, tree.levels[np.uint64(level)] + word * WORD
        low, high = (start >> _SHIFT * level) - first, (last >> _SHIFT * level) - first
        bits = tree.live[np.uint64(column >> _SHIFT)] & -1 << maximum(low, 0) & (2 << minimum(high, WORD - 1)) - 1
        if bits:
            bits &= near_bits(envelope, tree.table, column, column + WORD)
        words += 1
        if level == lowest:
            count, bits = list_bits(bits, first, found, count), 0
        while not bits:
            if level == top:
                return count, count + _WORD_WORK * words
            level, word = level + 1, word >> _SHIFT
            bits = pending[np.uint64(level)]
        pending[np.uint64(level)] = bits & bits - 1
        level, word = level - 1, word * WORD + lowest_bit(bits)


def nearby_leaves(tree: Tree, region: Extent, found: np.ndarray) -> Nearby:
    """For a tree of one group. The result lies on the stack; `found` is scratch."""
    envelopes, leaves = _new_envelopes(region[0]), _new_leaves(0)
    count = _search_down_to(1, tree, region, 0, found)[0] if len(tree.indices) > WORD else WORD + 1
    for k in range(count if count <= WORD else 0):
        leaves[k] = found[k]
        put_envelope(envelopes, k, envelope_at(tree.table, tree.levels[1] + found[k]))
    return Nearby(envelopes, leaves, count if count <= WORD else -1)


def search_nearby(tree: Tree, nearby: Nearby, envelope: Extent, found: np.ndarray) -> tuple[int, int]:
    """`search` for an envelope within the region of `nearby`."""
    if nearby.size < 0:
        return search(tree, envelope, 0, found)
    bits, count, words = near_bits(envelope, nearby.envelopes, 0, nearby.size), 0, 1
    while bits:
        leaf, bits = nearby.leaves[lowest_bit(bits)], bits & bits - 1
        near = near_bits(envelope, tree.table, leaf * WORD, (leaf + 1) * WORD) & tree.live[np.uint64(leaf)]
        count, words = list_bits(near, leaf * WORD, found, count), words + 1
    return count, count + _WORD_WORK * words


def group_at(tree: Tree, place: int) -> int:
    return tree.groups[place] if len(tree.groups) else 0


def is_live(tree: Tree, place: int) -> bool:
    return tree.live[np.uint64(place >> _SHIFT)] >> (place & WORD - 1) & 1 != 0


def remove(tree: Tree, place: int) -> None:
    """A node goes with the last live column below it."""
    for level in range(len(tree.levels) - 1):
        word = np.uint64((tree.levels[level] + place) >> _SHIFT)
        tree.live[word] &= ~(1 << (place & WORD - 1))
        if tree.live[word]:
            return
        place >>= _SHIFT
