"""A request that memory cannot hold fails at once, and says what would serve."""

import tracemalloc

import numpy as np
import pytest
import torch

import boxwise
from boxwise.core import memory
from boxwise.ops.pairs import cpu as match

FAR = 2**20  # so many by so many exceed any machine
BOX = np.float32([0, 0, 2, 2])
TOO_LARGE = (MemoryError, torch.OutOfMemoryError)


@pytest.fixture
def real(backend):
    if backend.interpreted:
        pytest.skip("the interpreter has no memory of its own")
    return backend


@pytest.fixture
def small_machine(machine):
    machine({"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": 2**24})


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/memory.max": "max", "sys/fs/cgroup/a/memory.max": 4096},
        {"proc/self/cgroup": "5:cpu:/\n4:memory:/a\n0::/", "sys/fs/cgroup/memory/a/memory.limit_in_bytes": 4096},
        {"proc/self/cgroup": "4:memory:/outside/the/container", "sys/fs/cgroup/memory/memory.limit_in_bytes": 4096},
    ],
)
def test_a_container_has_its_own_limit(machine, files):
    machine({})
    assert 2**28 < memory.host_bytes() < 2**50
    machine(files)
    assert memory.host_bytes() == 4096


def test_a_matrix(real):
    boxes = real.put(np.tile(BOX, (FAR, 1)))
    with pytest.raises(TOO_LARGE, match=r"(?s)(?=.*(4\.0 TiB|4096\.00 GiB)).*overlapping_pairs.*assign"):
        boxwise.iou(boxes, boxes)


@pytest.mark.parametrize(
    "call", [lambda a, b: boxwise.iou(a, b, paired=True), boxwise.iou_loss, boxwise.encode, boxwise.decode]
)
def test_broadcast_copies(real, call):
    boxes = real.put(np.tile(BOX, (FAR, 1)))
    with pytest.raises(TOO_LARGE, match=r"16\.0 TiB.*overlapping_pairs"):
        call(boxes[:, None], boxes[None])


def test_crops(real):
    images, boxes = real.put(np.ones((1, 1, 1, 1), np.float32)), real.put(np.tile(BOX, (1024, 1)))
    with pytest.raises(TOO_LARGE, match=r"4\.0 TiB|4096\.00 GiB"):
        boxwise.roi_sample(images, boxes, None, 2**15)


@pytest.mark.parametrize(
    ("max_keep", "size"), [(FAR**2, r"8\.0 TiB"), (10**400, "over 1,024 EiB")], ids=["huge", "absurd"]
)
def test_padding(real, max_keep, size):
    boxes, scores = real.put(BOX[None, None]), real.put([[1.0]])
    with pytest.raises(TOO_LARGE, match=f"max_keep.*{size}"):
        boxwise.nms_padded(boxes, scores, 0.5, max_keep)
    with pytest.raises(TOO_LARGE, match=f"max_keep.*{size}"):
        boxwise.propose(scores, boxes, boxes[0], (9, 9), max_keep=max_keep)


def test_matches_of_shared_anchors(small_machine):
    with pytest.raises(MemoryError, match=r"3,000 × 3,000 anchors would take 103\.0 MiB, .* may use 16\.0 MiB"):
        boxwise.assign(np.tile(BOX, (3000, 1)), np.tile(BOX, (3000, 1, 1)), low=0.3, high=0.5)


def test_pairs_of_half_the_rows_are_refused_before_they_are_stored(small_machine, set_threads):
    set_threads(1)
    boxes = np.tile(BOX, (3000, 1))
    boxwise.overlapping_pairs(boxes[:20], boxes)  # compiles
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"At least 5\d\d,000 pairs .* assign"):
            boxwise.overlapping_pairs(np.vstack([boxes[:1500], boxes[:1500] + 5]), boxes)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_pairs_of_boxes_that_all_coincide_are_refused_at_once():
    boxes = np.tile(BOX, (FAR // 4, 1))
    with pytest.raises(MemoryError, match=rf"About {FAR * len(boxes):,} pairs .* assign"):
        boxwise.overlapping_pairs(np.tile(BOX, (FAR, 1)), boxes)


def test_padding_among_the_rows_does_not_delay_the_refusal(small_machine):
    boxes = np.tile(BOX, (9000, 1))
    with pytest.raises(MemoryError, match=r"About .* pairs"):
        boxwise.overlapping_pairs(boxes * (np.arange(9000) % 5 > 0)[:, None], boxes)


def test_pairs_that_the_sample_misses_are_refused_by_their_count(small_machine):
    boxes = np.tile(BOX, (3000, 1))
    rows = boxes.copy()
    rows[np.random.default_rng(0).integers(0, 3000, match._SAMPLE)] += 5
    with pytest.raises(MemoryError, match=r"At least .* pairs would take"):
        boxwise.overlapping_pairs(rows, boxes)


def test_pairs_that_fit_are_not_refused_for_a_few_rich_rows(small_machine):
    boxes = np.tile(BOX, (3000, 1))
    rows = boxes + 5
    rows[np.random.default_rng(0).integers(0, 3000, match._SAMPLE)[:9]] = BOX
    assert len(boxwise.overlapping_pairs(rows, boxes).rows) == 27_000


def test_pairs_on_a_gpu(cuda):
    boxes = cuda.put(np.tile(BOX, (int((torch.cuda.mem_get_info()[1] / 40) ** 0.5), 1)))
    with pytest.raises(torch.OutOfMemoryError, match=r"pairs would take .* assign"):
        boxwise.overlapping_pairs(boxes, boxes)
