"""The spatial indices miss nothing, and their work for a box does not grow with the scene."""

import tracemalloc

import numpy as np
import pytest

import boxwise
from benchmarks.sweep.layouts import SCENES, truths_of
from boxwise.core.formats import OBB
from boxwise.geometry import shape
from boxwise.geometry.shapes import RECTANGLES, SHAPES
from boxwise.ops.assign import cpu as assign_cpu
from boxwise.runtime.numba.compiler import compiled
from boxwise.spatial.cpu.table import envelope_at
from boxwise.spatial.cpu.tree import build, group_at, search
from boxwise.spatial.curve import descend
from tests.assign.reference import match
from tests.backends import with_peak_bytes

LIMITS = {"low": 0.3, "high": 0.7, "low_quality": 0.0}


def shuffled(layout, count):
    return np.random.default_rng(0).permutation(SCENES[layout](count))


def spoilt(boxes):
    """With outliers at many scales, boxes that are not finite, and padding."""
    boxes = boxes.copy()
    boxes[:30, :2] = np.outer(10.0 ** np.arange(8, 38), [1, -1])
    boxes[30::50, 0], boxes[31::50] = np.nan, 0
    return boxes


def test_the_curve_visits_every_cell_and_never_jumps():
    cells = np.indices((32, 32)).reshape(2, -1)
    (x, y), distance = cells, 0
    for level in reversed(range(5)):
        x, y, distance = descend(x, y, distance, level)
    assert sorted(distance) == list(range(1024))
    assert (abs(np.diff(cells[:, distance.argsort()])).sum(0) == 1).all()


def _work_in_vain(tree, places, found):
    total = 0
    for place in places:
        count, work = search(tree, envelope_at(tree.table, place), group_at(tree, place), found)
        total += work - count
    return total


def work_for_a_box(boxes, groups=None):
    """A search counts 4 for each word of envelopes that it tests. The least is one word for each level."""
    tree, real = build(boxes, groups, OBB, RECTANGLES, False), (boxes[:, 2] > 0) & ~np.isnan(boxes[:, 0])
    places = np.flatnonzero(real[tree.indices])[::37].copy()
    kernel = compiled(_work_in_vain, (shape, SHAPES[RECTANGLES]))
    return kernel(tree, places, np.empty(len(boxes), np.int64)) / len(places) / 4


@pytest.mark.parametrize("layout", SCENES)
def test_a_search_tests_a_few_words_whatever_the_layout(layout):
    boxes = shuffled(layout, 200_000)  # four levels, and the curve's detours add a few nodes to each
    assert (clean := work_for_a_box(boxes)) < 4 * 4
    # Outliers stretch a node or two of each level. Beside the oblique road, they also bring the detours back.
    assert work_for_a_box(spoilt(boxes)) < (4 * 4 if layout == "oblique road" else clean + 2 * 4)


@pytest.mark.parametrize("layout", ["diagonal road", "oblique road"])
def test_a_slanting_road_is_searched_as_quickly_as_a_level_one(layout):
    assert work_for_a_box(shuffled(layout, 200_000)) < work_for_a_box(shuffled("horizontal road", 200_000)) + 2


@pytest.mark.parametrize("step", [1, 2**47])
def test_a_search_keeps_to_its_group(rng, step):
    boxes = np.tile(SCENES["grid"](20), (10_000, 1))
    assert work_for_a_box(boxes, (np.arange(len(boxes)) // 20 - 5000) * step) < 6


def with_a_line(count):
    """A grid, in which every other box is one long line of no height across the rest."""
    boxes = SCENES["grid"](count)
    boxes[::2] = 0, 0, 1e4, 0, 0.7
    return boxes


def test_a_search_finds_no_empty_box():
    tree, found = build(with_a_line(2000), None, OBB, RECTANGLES, False), np.empty(2000, np.int64)
    count, _ = compiled(search)(tree, (np.float32(-1e5),) * 2 + (np.float32(1e5),) * 2, 0, found)
    assert sorted(tree.indices[found[:count]]) == list(range(1, 2000, 2))


def gpu_nodes(triton, boxes):
    from boxwise.spatial.gpu import order, table, tree

    given, count = triton.put(boxes), len(boxes)
    size, dtype = table.table_room(given, count, RECTANGLES, False)
    figures, nodes = given.new_empty(size), given.new_empty(tree.nodes_room(count, dtype)[0])
    table.tabulate(figures, given, count, OBB, RECTANGLES, False)
    tree.build(nodes, figures, order.spatial_order(given, figures, count), RECTANGLES)
    return triton.get(nodes).reshape(4, -1)


def test_the_gpu_tree_holds_no_empty_box(triton):
    left, _, right, _ = gpu_nodes(triton, with_a_line(200))
    assert (left <= right)[:200].sum() == 100
    assert (right - left).max() < 200


@pytest.mark.parametrize("layout", [*SCENES, "sides that round to nothing"])
def test_the_gpu_order_keeps_the_leaves_apart(triton, layout):
    boxes = spoilt(shuffled(layout if layout in SCENES else "lines of text", 4000 if triton.interpreted else 1_000_000))
    if layout not in SCENES:
        boxes[:, 1] += 2**28 * (boxes[:, 2] > 0)
    nodes = gpu_nodes(triton, boxes)
    own, leaves = nodes[:, : len(boxes) : len(boxes) // 100, None], nodes[:, None, len(boxes) :]
    met = (own[:2] <= leaves[2:]).all(0) & (own[2:] >= leaves[:2]).all(0)
    assert met[met.any(1)].sum(1).mean() < 6 * 4  # a few at each of up to four levels


def early_returns(monkeypatch):
    """For each call of `assign`'s kernel, whether it ended early, as after 65,000 pairs of a tile and a truth."""
    returns, in_order = [], assign_cpu.in_order

    def counting(kernel, *arguments):
        def turn(start, stop, *rest):
            returns.append((reached := kernel(start, stop, *rest)) < stop)
            return reached

        in_order(turn, *arguments)

    monkeypatch.setattr(assign_cpu, "in_order", counting)
    return returns


@pytest.mark.parametrize("layout", SCENES)
@pytest.mark.parametrize("low_quality", [None, 0.0])
def test_assign_pairs_a_tile_with_few_truths(monkeypatch, set_threads, layout, low_quality):
    """All pairs of a tile and a truth would be 8 million."""
    returns = early_returns(monkeypatch)
    set_threads(1)
    anchors = shuffled(layout, 200_000)
    truths = truths_of(anchors)
    boxwise.assign(anchors[:9], truths[:9], low=0.3, high=0.7, fmt="obb")  # compiles
    boxwise.assign(anchors[:9000], truths[:900], low=0.3, high=0.7, fmt="obb")
    tracemalloc.start()
    try:
        boxwise.assign(anchors, truths, low=0.3, high=0.7, low_quality=low_quality, fmt="obb")
        assert tracemalloc.get_traced_memory()[1] < 45 * len(anchors)
    finally:
        tracemalloc.stop()
    assert returns
    assert not any(returns)


def test_assign_pairs_no_padding_with_padding(monkeypatch, set_threads):
    """Zeros pad both sets, so that a million pairs of a tile and a truth would meet at the origin."""
    early = early_returns(monkeypatch)
    set_threads(1)
    anchors = shuffled("grid", 150_000)
    anchors[::2] = 0
    matches, iou = boxwise.assign(anchors, anchors[:15_000], low=0.0, high=0.0, low_quality=0.0, fmt="obb")
    assert not any(early)
    assert (matches[::2].any(), iou[::2].any()) == (False, False)  # at an IoU of 0, the first truth wins the tie
    np.testing.assert_array_equal(matches[1:15_000:2], np.arange(1, 15_000, 2))


def test_assign_on_a_gpu_takes_memory_in_step_and_never_waits(cuda):
    torch = pytest.importorskip("torch")
    anchors = shuffled("oblique road", 300_000)
    truths = np.stack([truths_of(anchors), truths_of(anchors[::-1])])
    valid = np.arange(truths.shape[1]) < np.array([[truths.shape[1]], [1000]])
    expected = boxwise.assign(anchors, truths, valid=valid, fmt="obb", **LIMITS)
    scores = np.random.default_rng(0).random((1, len(anchors)), np.float32)
    expected_kept = boxwise.nms_padded(anchors[None], scores, 0.3, len(anchors), fmt="obb")
    anchors, truths, valid, scores = map(cuda.put, (anchors, truths, valid, scores))

    def call():
        kept = boxwise.nms_padded(anchors[None], scores, 0.3, len(anchors), fmt="obb")
        return *boxwise.assign(anchors, truths, valid=valid, fmt="obb", **LIMITS), *kept

    assert with_peak_bytes(call)[1] < 200 * len(anchors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()
    graph.replay()
    for part, wanted in zip(results, (*expected, *expected_kept), strict=True):
        np.testing.assert_array_equal(cuda.get(part), wanted)


@pytest.fixture
def real(backend):
    if backend.name == "torch" or backend.interpreted:
        pytest.skip("the same kernels run in another case")
    return backend


def crowded(layout, count):
    """Each box of a layout about three times, a little moved."""
    rng = np.random.default_rng(1)
    boxes = SCENES[layout](count // 3)[rng.integers(0, count // 3, count)]
    boxes[:, :2] += rng.normal(0, 0.3, (count, 2)) * boxes[:, 2:4]
    return spoilt(boxes)


@pytest.mark.parametrize("layout", SCENES)
def test_pairs_and_suppression_through_four_levels(real, rng, layout):
    """The greedy answer is the one in which a box is kept just if no better kept box suppresses it."""
    boxes = crowded(layout, 40_000)
    rows, cols, values = real.run(boxwise.overlapping_pairs, boxes, boxes, min_iou=0.3, fmt="obb")
    assert (np.diff(rows * len(boxes) + cols) > 0).all()
    overlaps, sampled = boxwise.iou(boxes[::397], boxes, fmt="obb"), rows % 397 == 0
    np.testing.assert_array_equal((rows[sampled] // 397, cols[sampled]), (overlaps > 0.3).nonzero())
    np.testing.assert_array_equal(values[sampled], overlaps[overlaps > 0.3])
    for scores in rng.integers(0, 1000, len(boxes)).astype(np.float32), np.nan_to_num(boxes[:, 0] + boxes[:, 1]):
        kept, order = real.run(boxwise.nms, boxes, scores, 0.3, fmt="obb"), np.argsort(-scores, kind="stable")
        beaten = cols[np.isin(rows, kept) & (order.argsort()[rows] < order.argsort()[cols])]
        np.testing.assert_array_equal(kept, order[~np.isin(order, beaten) & ~np.isnan(boxes[order, 0])])
        for most in 9000, 11_000:  # in score order, and by regions
            np.testing.assert_array_equal(
                real.run(boxwise.nms, boxes, scores, 0.3, max_keep=most, fmt="obb"), kept[:most]
            )


def test_a_thin_scene_goes_from_the_bitset_index_to_the_tree(rng, monkeypatch):
    from boxwise.ops.nms import cpu

    trees, by_tree = [], cpu.greedy_by_tree
    monkeypatch.setattr(cpu, "greedy_by_tree", lambda *arguments: trees.append(1) or by_tree(*arguments))
    boxes, scores = SCENES["oblique road"](15_000), rng.random(15_000, np.float32)
    expected = boxwise.nms(boxes, scores, 0.1, fmt="obb").tolist()
    assert expected[:200] == boxwise.nms(boxes, scores, 0.1, max_keep=200, fmt="obb").tolist()  # by bitsets alone
    indices, counts = boxwise.nms_padded(boxes[None], scores[None], 0.1, 15_000, fmt="obb")
    assert (indices[0].tolist(), counts[0]) == (expected + [-1] * (15_000 - len(expected)), len(expected))
    limits = {"min_score": 0.1, "top_k": 12_000, "fmt": "obb"}  # the tree takes over the ranking
    best = set(np.argsort(-scores, kind="stable")[:12_000].tolist())
    assert boxwise.nms(boxes, scores, 0.1, **limits).tolist() == [i for i in expected if i in best]
    assert len(trees) == 3


@pytest.mark.parametrize("layout", SCENES)
@pytest.mark.parametrize("in_order", [True, False])
def test_assign_through_the_tree(real, set_threads, monkeypatch, layout, in_order):
    if real.name == "triton":
        monkeypatch.setattr("boxwise.ops.assign.gpu._FEW_PAIRS", 0)
    set_threads(2)
    anchors = SCENES[layout](2600).round() if in_order else crowded(layout, 2600)
    truths = np.tile(truths_of(np.tile(anchors, (3, 1))), (2, 1))[::-1]  # each twice, so that they tie
    anchors.flags.writeable = in_order or real.name != "numpy" or layout != "grid"
    matches, iou = real.run(boxwise.assign, anchors, truths, fmt="obb", **LIMITS)
    finite, usable = ~np.isnan(anchors[:, 0]), np.flatnonzero(~np.isnan(truths[:, 0]))
    overlaps = boxwise.iou(truths[usable], anchors[finite], fmt="obb").T
    expected = np.array(match(overlaps, **LIMITS))
    np.testing.assert_array_equal(matches[finite], np.where(expected < 0, expected, usable[expected]))
    np.testing.assert_array_equal(iou[finite], overlaps.max(1))
    assert (matches[~finite] == -2).all()


@pytest.mark.parametrize("index", ["bitsets", "tree"])
def test_a_finite_box_is_kept_though_its_area_overflows_to_nan(index, monkeypatch):
    if index == "tree":
        monkeypatch.setattr("boxwise.ops.nms.cpu._FEW", 0)
    boxes = np.float32([[0, 0, 2, 2], [-3e38, 1, 3e38, 1], [0, 0, np.inf, 2]])
    assert boxwise.nms(boxes, np.float32([3, 2, 1]), 0.5).tolist() == [0, 1]
