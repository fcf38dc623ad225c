"""Each anchor's best truth, with no matrix.

A few truths are scanned for each tile of anchors. Many are searched for in a tree; and unless the anchors of a tile
lie together already, they take their turns in spatial order, so that it meets few truths.
"""

from typing import Any

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import in_order, indivisible, parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.assign.cpu_tiles import JUDGE, MATCH, Index, match_tiles, merged_peaks, new_peaks
from boxwise.ops.assign.formula import BACKGROUND
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import cast, maximum, minimum, wide
from boxwise.spatial.cpu.boxes import as_images
from boxwise.spatial.cpu.order import centre, spatial_order
from boxwise.spatial.cpu.scratch import PerThread
from boxwise.spatial.cpu.table import PAIR_NS, TABLE_ROWS, TILE, precision
from boxwise.spatial.cpu.tree import Tree, build, search

_FEW_TRUTHS = 384  # testing a tile against so many costs as much as sorting its anchors
_FEW_ANCHORS = 4 * TILE  # so few tiles scan the truths sooner than a tree of them is built
_BRIEF = 1 << 14  # pairs of a call that is over before threads or Ctrl-C matter
_ALL_VALID, _NO_PEAKS = np.empty(0, bool), new_peaks(0)
_AS_THEY_ARE = np.empty(0, np.int64)


def _in_passes(
    kernel: Any, index: Index | None, dtype: np.dtype, truth_ns: float,
    anchors: np.ndarray, truths: np.ndarray, *rest: Any,
) -> None:  # fmt: skip
    """Share `match_tiles` among threads. `rest` are its last arguments; `truth_ns` is what truths cost an anchor."""
    (batch, count, _), total, (*_, least) = truths.shape, anchors.shape[1], rest
    tables = PerThread(lambda: np.empty((TABLE_ROWS, count + 1), dtype) if index is None else index.tree.table)
    places = PerThread(lambda: None if index is None else np.empty(count, np.int64))

    def run(steps: int, peaks: PerThread[np.ndarray], anchor_ns: float) -> None:
        def chunk(start: int, stop: int) -> None:
            scratch = tables.own(), peaks.own(), index, places.own()
            in_order(kernel, start, stop, 1, steps, *scratch, anchors, truths, *rest)

        parallel(chunk, batch * -(-total // TILE), min(total, TILE) * anchor_ns)

    if least > 1 or total <= TILE or not batch:
        run(MATCH | JUDGE, PerThread(lambda: _NO_PEAKS), 20 + truth_ns)
    else:
        peaks = PerThread(lambda: new_peaks(batch * count))
        run(MATCH, peaks, 20 + truth_ns)
        merged = merged_peaks(list(peaks.by_thread.values()))
        run(JUDGE, PerThread(lambda: merged), 10 + truth_ns / 20)


def _lowest_finite(tree: Tree) -> int:
    finite = tree.indices[~np.isnan(tree.table[0, : len(tree.indices)])]
    return int(finite.min()) if len(finite) else BACKGROUND


def _is_scattered(anchors: np.ndarray, fmt: int, tree: Tree, found: np.ndarray, most: int) -> bool:
    """Whether more than `most` truths lie among the centres of a tile, on average."""
    total, like = anchors.shape[1], tree.table[0, 0]
    allowed = most * ((total + TILE - 1) // TILE)
    for first in range(0, total, TILE):
        left = top = wide(INFINITY)
        right = bottom = -left
        for i in range(first, minimum(first + TILE, total)):
            x, y = centre(anchors, i, fmt)
            left, top, right, bottom = minimum(x, left), minimum(y, top), maximum(x, right), maximum(y, bottom)
        region = cast(left, like), cast(top, like), cast(right, like), cast(bottom, like)
        allowed -= search(tree, region, 0, found)[0]
        if allowed < 0:
            return True
    return False


def _by_tree(
    kernel: Any, anchors: np.ndarray, truths: np.ndarray, valid: np.ndarray | None,
    matches: np.ndarray, best: np.ndarray, shape_code: int, wide: bool, anchor_fmt: int, truth_fmt: int, *limits: float,
) -> None:  # fmt: skip
    """One image after another. Anchors that they share are put in order at most once."""
    turns, found = _AS_THEY_ARE, np.empty(truths.shape[1], np.int64)
    for image in range(len(truths)):
        among = None if valid is None else np.flatnonzero(valid[image])
        tree = build(truths[image], None, truth_fmt, shape_code, wide, among)
        if image < len(anchors):
            own, turns = anchors[image][None], _AS_THEY_ARE
        check = compiled(_is_scattered)
        if not len(turns) and indivisible(check, 5 * own.shape[1], own, anchor_fmt, tree, found, _FEW_TRUTHS):
            turns = spatial_order(own[0], anchor_fmt)
        index = Index(tree, _lowest_finite(tree), turns)
        arrays = own, truths[image][None], _ALL_VALID, matches[image][None], best[image][None]
        _in_passes(kernel, index, tree.table.dtype, 50, *arrays, anchor_fmt, truth_fmt, *limits)


def assign(
    anchors: np.ndarray, truths: np.ndarray, valid: np.ndarray | None,
    anchor_fmt: int, truth_fmt: int, shape_code: int, wide: bool, low: float, high: float, least: float,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(N, D) or (..., N, D) anchors and (..., M, D') truths to (..., N) matches and IoUs.

    A `least` above 1 promotes none.
    """
    lead, anchors, truths = truths.shape[:-2], as_images(anchors), as_images(truths)
    (batch, count, _), total = truths.shape, anchors.shape[1]
    if batch * total > LARGE:
        require(f"Matching {batch:,} × {total:,} anchors", batch * total * (8 + anchors.itemsize))
    matches, best = np.empty((batch, total), np.int64), np.empty((batch, total), anchors.dtype)
    kernel, dtype = compiled(match_tiles, (shape, SHAPES[shape_code])), precision(anchors, wide).dtype
    flat_valid = _ALL_VALID if valid is None else valid.ravel()
    arguments = anchors, truths, flat_valid, matches, best, anchor_fmt, truth_fmt, low, high, least
    if 0 < total <= TILE and batch * total * (count + 1) <= _BRIEF:
        kernel(0, batch, MATCH | JUDGE, np.empty((TABLE_ROWS, count + 1), dtype), _NO_PEAKS, None, None, *arguments)
    elif count <= _FEW_TRUTHS or total <= _FEW_ANCHORS:
        _in_passes(kernel, None, dtype, count * PAIR_NS[shape_code], *arguments)
    else:
        arrays = anchors, truths, None if valid is None else valid.reshape(batch, count), matches, best
        _by_tree(kernel, *arrays, shape_code, wide, anchor_fmt, truth_fmt, low, high, least)
    return (matches.reshape(*lead, total), best.reshape(*lead, total)) if lead else (matches[0], best[0])
