"""Python sees Ctrl-C only between calls of a kernel, so even the worst input must come back to it often."""

import signal
import threading
import time

import numpy as np
import pytest

import boxwise
from boxwise import scenes
from boxwise.core import threads
from boxwise.core.threads import MAX_WORK, in_order, parallel
from boxwise.ops.assign import cpu as assign
from boxwise.ops.draw import cpu as draw
from boxwise.ops.nms import cpu_ranking as ranking
from boxwise.ops.nms import cpu_soft as soft
from boxwise.ops.nms import cpu_tree as greedy
from boxwise.ops.pairs import cpu as pairs
from boxwise.scenes import evaluation_kernels as evaluate
from boxwise.spatial.cpu import order


@pytest.fixture(autouse=True)
def two_threads(set_threads):
    set_threads(2)


@pytest.fixture
def turns(monkeypatch):
    """How many items each call of a kernel got through, wherever they are taken in order."""
    taken = []

    def noting(kernel, *args):
        def turn(start, stop, *rest):
            reached = kernel(start, stop, *rest)
            taken.append(min(reached, stop) - start)
            return reached

        in_order(turn, *args)

    for module in assign, draw, evaluate, greedy, pairs, soft:
        monkeypatch.setattr(module, "in_order", noting)
    return taken


def star(count):
    """Thin boxes about one centre: each meets all others, and suppresses none."""
    boxes = np.tile(np.float32([0, 0, 1000, 0.01, 0]), (count, 1))
    boxes[:, 4] = np.linspace(0.5, 1, count)
    return boxes, np.linspace(1, 0.5, count, dtype=np.float32)


def test_suppression_of_boxes_that_all_meet(turns):
    boxes, scores = star(12_000)
    expected = np.arange(2000)
    np.testing.assert_array_equal(boxwise.nms(boxes, scores, 0.5, max_keep=2000, fmt="obb"), expected)
    assert max(turns[:-1]) * 10_000 < 2 * MAX_WORK
    batch = np.stack([boxes, boxes]), np.stack([scores, np.where(scores < 1, np.nan, scores)])
    kept, counts = boxwise.nms_padded(*batch, 0.5, 2000, fmt="obb")
    np.testing.assert_array_equal(kept, [expected, np.where(expected, -1, 0)])
    assert counts.tolist() == [2000, 1]


def test_soft_suppression_of_boxes_that_all_meet(turns):
    assert len(boxwise.soft_nms(*star(12_000), method="linear", max_keep=2000, fmt="obb").indices) == 2000
    assert max(turns) * 10_000 < 2 * MAX_WORK


def test_pairs_that_meet_but_are_not_listed(turns):
    boxwise.set_num_threads(1)
    boxes, _ = star(12_000)
    assert boxwise.overlapping_pairs(boxes[:2000], boxes, min_iou=0.9, fmt="obb").rows.tolist() == list(range(2000))
    assert max(turns) * 10_000 < 2 * MAX_WORK


@pytest.mark.parametrize("style", [{"fill": 1.0}, {"width": 600}])
@pytest.mark.parametrize("count", [15, 40])
def test_boxes_that_cover_the_image(turns, style, count):
    boxwise.set_num_threads(1)
    greys = np.arange(count)[:, None]
    picture = boxwise.draw(np.zeros((1024, 1024), np.uint8), [[0.0, 0, 1024, 1024]] * count, colors=greys, **style)
    assert (picture == count - 1).all()
    assert max(turns) * picture.size < 2 * MAX_WORK


def test_evaluation_of_one_crowded_image(turns):
    evaluator, truths = scenes.Evaluator("coco", max_detections=10**6), np.tile([0.0, 0, 9, 9], (50_000, 1))
    evaluator.update(0, truths[:200] + 8, np.ones(200), np.zeros(200, int), truths, np.zeros(len(truths), int))
    evaluator.compute()
    assert max(turns) * len(truths) < MAX_WORK


def test_an_interrupt_ends_the_turns_of_other_threads():
    caller, busy, ended = threading.get_ident(), threading.Event(), []

    def endless(start, stop):
        busy.set()
        return start

    def kernel(start, stop):
        if threading.get_ident() == caller:
            busy.wait(60)
            raise KeyboardInterrupt
        try:
            parallel(lambda *_: in_order(endless, 0, 1, 1), 2, 1e7)
        finally:
            ended.append(start)

    with pytest.raises(KeyboardInterrupt):
        parallel(kernel, 2, 1e7)
    assert len(ended) == 1


@pytest.fixture
def ctrl_c(monkeypatch):
    """Send SIGINT to the main thread, which gives work under way no grace."""
    if not hasattr(signal, "pthread_kill") or threading.current_thread() is not threading.main_thread():
        pytest.skip("needs POSIX signals, which only the main thread sees")
    monkeypatch.setattr(threads, "_GRACE_SECONDS", 0)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_one_long_item_is_not_waited_for(ctrl_c):
    released, finished = threading.Event(), threading.Event()

    def kernel(start, stop):
        assert threading.current_thread() is not threading.main_thread()
        ctrl_c()
        released.wait(60)
        finished.set()

    try:
        with pytest.raises(KeyboardInterrupt):
            parallel(kernel, 1, 1e9)
        assert not finished.is_set()
    finally:
        released.set()


@pytest.mark.parametrize(("module", "name"), [(ranking, "_sort"), (order, "_arrange")])
def test_a_long_sort_leaves_the_main_thread_free(monkeypatch, module, name):
    boxes, scores = star(30_000)
    boxes[:, 0] = 2000 * np.arange(len(boxes))
    sort, sorters = getattr(module, name), []
    monkeypatch.setattr(module, name, lambda *args: sorters.append(threading.current_thread()) or sort(*args))
    monkeypatch.setattr(threads, "AWAITED_NS", 100_000)
    np.testing.assert_array_equal(boxwise.nms(boxes, scores, 0.5, fmt="obb"), np.arange(len(boxes)))
    assert [sorter is threading.current_thread() for sorter in sorters] == [False]


def test_no_thread_draws_on_after_an_interrupt(ctrl_c, monkeypatch):
    first, under_way = threading.Lock(), []

    def kernel(start, stop, *_):
        under_way.append(start)
        try:
            if first.acquire(blocking=False):
                ctrl_c()
            time.sleep(0.2)
            return stop
        finally:
            under_way.pop()

    monkeypatch.setattr(draw, "_kernel", lambda *_: kernel)
    image = np.zeros((8, 8), np.uint8)
    with pytest.raises(KeyboardInterrupt):
        boxwise.draw(image, np.zeros((20_000, 4)), fill=1.0, out=image)
    assert not under_way
