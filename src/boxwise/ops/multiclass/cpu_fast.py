"""Fast NMS: walk in score order, and let every box, kept or not, act on the live ones that the bitset index finds."""

import numpy as np

from boxwise.core.threads import indivisible
from boxwise.geometry import shape
from boxwise.geometry.overlap import exceeds
from boxwise.ops.nms.cpu_candidates import (
    BOX_NS,
    NO_GROUPS,
    as_lists,
    bitset_scratch,
    greedy_kernel,
    index_image,
    window_at,
)
from boxwise.spatial.cpu.bitset_index import VALUES, clear, new_edges, next_live, search_bitsets
from boxwise.spatial.cpu.table import figure_at, found_ratios, new_tile


def _fast(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, kept: np.ndarray,
    table: np.ndarray, bits: np.ndarray, integers: np.ndarray,
    fmt: int, threshold: float, min_score: float, top_k: int,
) -> int:  # fmt: skip
    values, lists = table[VALUES], as_lists(integers)
    found, tile, edges, taken = lists.found, new_tile(values[0]), new_edges(np.float32(0)), 0
    count = index_image(boxes, scores, groups, 0, fmt, min_score, top_k, table, edges, bits, lists, threshold)
    for rank in range(count):
        live = next_live(bits, rank, count)
        if live == count or taken == len(kept):
            break
        kept[taken], figure, group = lists.order[rank], figure_at(table, rank), lists.groups[rank]
        taken += live == rank
        clear(bits, rank, True)
        if threshold < 1.0 and shape.size(figure) > 0.0:
            window, sizes = window_at(table, rank, threshold)
            near, _ = search_bitsets(table, edges, bits, live, count, window, sizes, group, found, True)
            found_ratios(figure, table, found, near, tile, values)
            for k in range(near):
                goes = (lists.groups[np.uint64(found[k])] == group) & exceeds(values[k], threshold, boxes[0, 0, 0])
                clear(bits, found[k], goes)
    return taken


def fast_nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int, mode: int,
) -> np.ndarray:  # fmt: skip
    """As `boxwise.ops.nms.cpu.nms`."""
    kept, groups = np.empty(max_keep, np.int64), NO_GROUPS if groups is None else groups

    def suppress() -> int:
        return greedy_kernel(_fast, shape_code, mode)(
            boxes[None], scores, groups, kept, *bitset_scratch(boxes, wide), fmt, threshold, min_score, top_k
        )

    return kept[: indivisible(suppress, BOX_NS * len(scores) + min(len(scores), top_k) ** 2)]
