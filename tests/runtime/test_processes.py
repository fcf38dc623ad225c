"""Threads, data loaders and distributed training."""

import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import boxwise
from boxwise.core import threads
from boxwise.core.threads import parallel
from tests.calls import CALLS, assert_same
from tests.records import inputs
from tests.references.boxes import random_boxes

MANY = random_boxes(np.random.default_rng(0), 1500, span=900)


@pytest.fixture
def three_threads(set_threads):
    set_threads(3)


def large_calls():
    scores = MANY[:, 4].copy()
    return [
        boxwise.iou(MANY, MANY[:600], fmt="obb"),
        *boxwise.assign(MANY, MANY[::7] * np.float32(1.01), low=0.3, high=0.9, low_quality=0.0, fmt="obb"),
        *boxwise.overlapping_pairs(MANY, MANY, fmt="obb"),
        *boxwise.nms_padded(np.stack([MANY] * 3), np.stack([scores, -scores, scores**2]), 0.1, 50, fmt="obb"),
        boxwise.convert(np.tile(MANY, (20, 1)), "obb", "quad"),
    ]


def test_the_thread_count_changes_no_bit(three_threads):
    assert boxwise.get_num_threads() == 3
    results = large_calls()
    boxwise.set_num_threads(1)
    for result, expected in zip(results, large_calls(), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_an_error_in_one_chunk_stops_the_rest(three_threads):
    started = []

    def kernel(start, stop):
        started.append(start)
        time.sleep(0.001)
        if start == 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        parallel(kernel, 5000, 1e9)
    assert len(started) < 5000


def test_an_error_in_a_helper_reaches_the_caller(three_threads):
    caller, failed = threading.get_ident(), threading.Event()

    def kernel(start, stop):
        if threading.get_ident() == caller:
            failed.wait(60)
        else:
            failed.set()
            raise MemoryError

    with pytest.raises(MemoryError):
        parallel(kernel, 100, 1e7)


def test_busy_helpers_neither_hold_up_a_call_nor_keep_its_arrays(three_threads, monkeypatch):
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threads._pool, "grow", lambda size: size)  # no thread ever takes a job
    array = np.zeros(100)
    parallel(lambda start, stop, out: out[start:stop].fill(1), 100, 1e9, array)
    assert array.all()
    reference = weakref.ref(array)
    del array
    assert reference() is None


def test_another_thread_may_be_importing_torch(three_threads, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.data", types.ModuleType("torch.utils.data"))
    assert boxwise.get_num_threads() == 3


@pytest.mark.parametrize(("count", "item_ns"), [(1, 1e9), (17, 1e5), (1000, 1e9), (10**6, 3)])
def test_chunks_cover_each_item_once(three_threads, count, item_ns):
    boxwise.set_num_threads(16)
    ranges = []
    parallel(lambda *own: ranges.append(own), count, item_ns)
    starts, stops = zip(*sorted(ranges), strict=True)
    assert (*starts, count) == (0, *stops)


def test_eight_threads_at_once(backend, three_threads):
    if backend.interpreted:
        pytest.skip("the interpreter runs one kernel at a time")

    def work(seed):
        return [function(inputs(backend.put, seed=seed)) for function in CALLS.values()] + large_calls()

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(work, range(8)))
    for seed, results in enumerate(together):
        for result, expected in zip(results, work(seed), strict=True):
            assert_same(result, expected)


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, seed):
        given = inputs(torch.from_numpy, seed=seed)
        return boxwise.get_num_threads(), *CALLS["flip"](given), CALLS["nms"](given), boxwise.iou(MANY, MANY, fmt="obb")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers_after_use_in_the_parent(method, three_threads):
    expected = [Augmented()[seed] for seed in range(2)]
    loader = torch.utils.data.DataLoader(Augmented(), None, num_workers=1, multiprocessing_context=method, timeout=300)
    for (count, *results), (_, *wanted) in zip(loader, expected, strict=True):
        assert count == 1
        assert_same(results, wanted)


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features, self.unused_level, self.deltas = (
            torch.nn.Conv2d(3, 2, 1),
            torch.nn.Conv2d(3, 2, 1),
            torch.nn.Linear(8, 5),
        )

    def forward(self, given):
        levels = [self.features(given.images), self.unused_level(given.images)]
        crops = boxwise.roi_align(
            levels, given.boxes, given.index, 2, scale=[1, 0.5], levels=0 * given.index, fmt="obb"
        )
        return boxwise.iou_loss(
            boxwise.decode(self.deltas(crops.flatten(1)), given.boxes, fmt="obb"), given.boxes, fmt="obb"
        )


def train_one_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(Head())
    for _ in range(2):  # a parameter with no gradient would fail the second step
        model.zero_grad()
        model(inputs(torch.from_numpy, seed=rank)).backward()
    torch.save([parameter.grad for parameter in model.parameters()], f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    model = Head()
    (sum(model(inputs(torch.from_numpy, seed=rank)) for rank in range(2)) / 2).backward()
    assert model.features.weight.grad.any()
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    for rank in range(2):
        assert_same(torch.load(tmp_path / f"{rank}.pt"), [parameter.grad for parameter in model.parameters()])
