"""Match anchors a tile at a time, against the truths that meet the tile's envelope.

Promotion needs each truth's best IoU with any anchor. So where an image has several tiles it takes two passes:
the first notes that peak and the range of tiles that reach it, and the second looks again only at those.
"""

from typing import Any, NamedTuple

import numpy as np

from boxwise.core.threads import MAX_WORK
from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN
from boxwise.geometry.overlap import IOU, apart
from boxwise.ops.assign.formula import BACKGROUND, beats, promotes, verdict
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, cast, maximum, minimum, where
from boxwise.spatial.cpu.table import (
    ALL_WORDS,
    DENSE,
    TILE,
    WORD,
    bounds,
    envelope_at,
    figure_at,
    fill_tile,
    hide_if_empty,
    near_bits,
    new_run,
    new_tile,
    prefetch_box,
    prefetch_value,
    put_envelope,
    put_figure,
    ratios_among,
    read_figure,
    whole_vectors,
)
from boxwise.spatial.cpu.tree import Tree, search

MATCH, JUDGE = 1, 2
"""The steps that a pass may take: find each anchor's best truth, and give the verdicts."""

_PEAK, _FIRST_TILE, _LAST_TILE = range(3)  # the columns of `peaks`, which has a row for each truth

_new_envelopes = on_stack(4, WORD)


class Index(NamedTuple):
    """The truths of one image that take part, and the order in which its anchors meet them."""

    tree: Tree
    lowest: int
    """The lowest index among them, or BACKGROUND."""
    turns: np.ndarray
    """The anchors in spatial order. Empty if they lie together as they are."""


def _tabulate_truths(table: np.ndarray, truths: np.ndarray, valid: np.ndarray, image: int, fmt: int) -> int:
    """Fill the table, with a left side of NaN for truths that take no part. Returns the first that does."""
    count, first = truths.shape[1], BACKGROUND
    for j in range(count):
        put_figure(table, j, read_figure(truths, image, j, fmt, table[0, j]))
        if len(valid) and not valid[image * count + j]:
            table[0, j] = NAN
        if first < 0 and table[0, j] == table[0, j]:
            first = j
    return first


def _improve(
    best: np.ndarray, winners: np.ndarray, count: int, truth: int, hits: int, found: np.ndarray, values: np.ndarray
) -> Real:
    """Give a truth the anchors at which it beats all before it. Returns its best IoU."""
    peak = np.int64(0)  # as bits, whose maximum vectorises
    for k in range(count if hits == DENSE else 0):
        iou = cast(values[k], best[k])
        winners[k], best[k] = where(beats(iou, truth, best[k], winners[k]), truth, winners[k]), maximum(iou, best[k])
        peak = maximum(peak, np.float64(maximum(iou, 0.0)).view(np.int64))
    top = cast(np.int64(peak).view(np.float64), best[0])
    for k in range(hits):
        iou, at = cast(values[k], top), np.uint64(found[k])
        winners[at] = where(beats(iou, truth, best[at], winners[at]), truth, winners[at])
        best[at], top = maximum(iou, best[at]), maximum(iou, top)
    return top


def new_peaks(truths: int) -> np.ndarray:
    return np.zeros((truths, 3))


def _note_peak(peak: np.ndarray, iou: Real, tile: int) -> None:
    if iou > peak[_PEAK]:
        peak[_PEAK], peak[_FIRST_TILE], peak[_LAST_TILE] = iou, tile, tile
    elif iou == peak[_PEAK]:
        peak[_FIRST_TILE], peak[_LAST_TILE] = minimum(peak[_FIRST_TILE], tile), maximum(peak[_LAST_TILE], tile)


def _may_peak(peak: np.ndarray, tile: int) -> bool:
    return (peak[_PEAK] > 0.0) & (peak[_FIRST_TILE] <= tile) & (tile <= peak[_LAST_TILE])


def merged_peaks(peaks: list[np.ndarray]) -> np.ndarray:
    """The peaks of all threads together."""
    merged = peaks[0]
    for other in peaks[1:]:
        higher, tied = other[:, _PEAK] > merged[:, _PEAK], other[:, _PEAK] == merged[:, _PEAK]
        np.copyto(merged, other, where=higher[:, None])
        np.minimum(merged[:, _FIRST_TILE], other[:, _FIRST_TILE], out=merged[:, _FIRST_TILE], where=tied)
        np.maximum(merged[:, _LAST_TILE], other[:, _LAST_TILE], out=merged[:, _LAST_TILE], where=tied)
    return merged


def _fill_in_turns(
    tile: np.ndarray, anchors: np.ndarray, turns: np.ndarray, first: int, size: int, fmt: int,
    matches: np.ndarray, best: np.ndarray,
) -> None:  # fmt: skip
    """As `fill_tile`, for `size` turns from `first`. Memory meanwhile fetches later anchors and their results."""
    for k in range(whole_vectors(size)):
        i = first + minimum(k, size - 1)
        if len(turns):
            prefetch_box(anchors, turns, i)
            prefetch_value(matches, turns, i)
            prefetch_value(best, turns, i)
            i = turns[i]
        put_figure(tile, k, read_figure(anchors, 0, i, fmt, tile[0, 0]))
        hide_if_empty(tile, k)


def _enclose_words(tile: np.ndarray, size: int, envelopes: np.ndarray) -> int:
    """Put down the envelope of each word of a tile, and return how many there are."""
    words = (size + WORD - 1) // WORD
    for word in range(words):
        put_envelope(envelopes, word, bounds(tile, word * WORD, minimum((word + 1) * WORD, size)))
    return words


def match_tiles(
    start: int, stop: int, steps: int, table: np.ndarray, peaks: np.ndarray, index: Index | None, places: Any,
    anchors: np.ndarray, truths: np.ndarray, valid: np.ndarray, matches: np.ndarray, best: np.ndarray,
    anchor_fmt: int, truth_fmt: int, low: float, high: float, least: float,
) -> int:  # fmt: skip
    """An item is one tile of one image's anchors. `valid` is flat, or empty. Returns the item at which to go on.

    With an `index`, `table` is its tree's, and `places` is scratch for a search.
    """
    like, total, count = table[0, 0], anchors.shape[1], truths.shape[1]
    tile, found, values, near, promoted = new_tile(like), new_run(0), new_run(like), new_tile(like), new_run(False)
    tiles, envelopes, lowest, work = (total + TILE - 1) // TILE, _new_envelopes(like), BACKGROUND, 0
    for item in range(start, stop):
        if work > 4 * MAX_WORK:  # most of these pairs are skipped
            return item
        image, first = item // tiles, item % tiles * TILE
        size, wanted, listed = minimum(TILE, total - first), steps != JUDGE, count
        winners, own_best, own_peaks = matches[image, first:], best[image, first:], peaks[image * count :]
        if index is not None:
            lowest, wanted = index.lowest, True
            _fill_in_turns(tile, anchors, index.turns, first, size, anchor_fmt, matches[0], best[0])
            if len(index.turns):
                winners, own_best = new_run(0), new_run(best[0, 0])
                for k in range(0 if steps & MATCH else size):
                    winners[k], own_best[k] = matches[0, index.turns[first + k]], best[0, index.turns[first + k]]
        if index is None:
            if item == start or first == 0:
                lowest = _tabulate_truths(table, truths, valid, image, truth_fmt)
            for j in range(0 if wanted else count):
                wanted |= _may_peak(own_peaks[j], item)
        for k in range(size):
            promoted[k] = False
        if wanted:
            if index is None:
                fill_tile(tile, anchors, image if len(anchors) > 1 else 0, first, size, anchor_fmt, like)
            words = _enclose_words(tile, size, envelopes)
            region = bounds(envelopes, 0, words)
            for k in range(size if steps & MATCH else 0):
                own_best[k], winners[k] = 0.0 * shape.size(figure_at(tile, k)), lowest
            if index is not None:
                listed = search(index.tree, region, 0, places)[0]
            for n in range(listed):
                j, truth, among = n, n, ALL_WORDS
                if index is not None:
                    j, truth = places[n], index.tree.indices[places[n]]
                    among = near_bits(envelope_at(table, j), envelopes, 0, words)
                if steps == JUDGE and not _may_peak(own_peaks[j], item):
                    continue
                if not among or table[0, j] != table[0, j] or apart(envelope_at(table, j), region):
                    continue
                hits, work = ratios_among(figure_at(table, j), tile, size, among, IOU, found, values, near), work + size
                if steps & MATCH:
                    peak = _improve(own_best, winners, size, truth, hits, found, values)
                else:
                    peak = cast(own_peaks[j, _PEAK], own_best[0])
                if steps == MATCH:
                    _note_peak(own_peaks[j], peak, item)
                elif promotes(peak, peak, least):
                    for k in range(size if hits == DENSE else hits):
                        promoted[k if hits == DENSE else found[k]] |= cast(values[k], peak) == peak
        for k in range(size if steps & JUDGE else 0):
            winners[k] = verdict(winners[k], own_best[k], promoted[k], low, high)
        if index is not None:
            for k in range(size if len(index.turns) else 0):
                matches[0, index.turns[first + k]], best[0, index.turns[first + k]] = winners[k], own_best[k]
    return stop
