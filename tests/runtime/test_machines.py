"""Machines on which the GPU kernels cannot run, containers, and the streams of other libraries."""

import importlib
import os
import sys
import warnings

import pytest
import torch

import boxwise
from boxwise.runtime import declare, devices
from tests.calls import CALLS, DIFFERENTIABLE, assert_same, parts
from tests.records import inputs


def _rocm(monkeypatch):
    if torch.cuda.is_available():
        torch.cuda.init()  # or PyTorch would look for AMD's libraries
    monkeypatch.setattr(torch.version, "hip", "6.4")


def _windows_without_triton(monkeypatch):
    def load(module):
        raise ModuleNotFoundError(name="triton")

    monkeypatch.setattr(devices, "load", load)
    monkeypatch.setattr(devices, "sys", type(sys)("sys"))
    vars(devices.sys).update(platform="win32", modules=sys.modules)


def _no_compiler(monkeypatch):
    def fail(device):
        raise RuntimeError("Triton could not build its driver. Install a C compiler")

    monkeypatch.setattr("boxwise.runtime.triton.probe.try_kernel", fail)


OBSTACLES = {"ROCm": _rocm, "pip install triton-windows": _windows_without_triton, "a C compiler": _no_compiler}


@pytest.fixture
def obstruct(monkeypatch):
    def put_in_the_way(words):
        OBSTACLES[words](monkeypatch)
        monkeypatch.setattr(devices, "_warned", set())
        devices.gpu_obstacle.cache_clear()
        declare.forget_plans()

    yield put_in_the_way
    devices.gpu_obstacle.cache_clear()


@pytest.mark.parametrize("words", OBSTACLES)
def test_an_obstacle_names_its_fix_once(triton, obstruct, words):
    obstruct(words)
    device = torch.device(triton.device)
    assert not devices.runs_on_gpu(device)
    with pytest.warns(UserWarning, match=f"computes .* on the CPU .*{words}") as caught:
        devices.warn_of_copies(device), devices.warn_of_copies(device)
    assert len(caught) == 1


@pytest.mark.parametrize("name", CALLS)
def test_without_gpu_kernels_every_function_computes_on_the_cpu(cuda, obstruct, name, monkeypatch):
    def results(put):
        given = inputs(put)
        if name not in DIFFERENTIABLE:
            return parts(CALLS[name](given))
        leaf = getattr(given, DIFFERENTIABLE[name]).requires_grad_()
        found = parts(CALLS[name](given))
        return [*found, *torch.autograd.grad(found[0].square().sum(), leaf)]

    obstruct("ROCm")
    monkeypatch.setattr("boxwise.runtime.triton.compiler.Kernel.load", None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = results(cuda.put)
    assert [part.device.type for part in found] == ["cuda"] * len(found)
    assert_same(found, results(torch.from_numpy))
    assert len([each for each in caught if "ROCm" in str(each.message)]) == 1


@pytest.mark.filterwarnings("ignore:.*ROCm")
def test_without_gpu_kernels_out_halves_and_operators_still_work(cuda, obstruct):
    obstruct("ROCm")
    given, on_host = inputs(cuda.put), inputs(torch.from_numpy)
    images, boxes = given.images.bfloat16(), given.anchors
    expected = boxwise.flip(images.cpu(), on_host.anchors, on_host.index)
    assert boxwise.flip(images, boxes, given.index, out=(images, boxes)).images is images
    assert_same((images, boxes), expected)
    pooled = boxwise.roi_align(images, boxes, given.index, 2)
    assert_same(pooled, boxwise.roi_align(*expected, on_host.index, 2))

    class Stage(torch.nn.Module):
        def forward(self, images, boxes):
            return boxwise.draw(images, boxes), boxwise.area(boxes)

    program = torch.export.export(Stage(), (on_host.images[0], on_host.anchors)).module()
    assert_same(Stage()(given.images[0], on_host.anchors.cuda()), program(on_host.images[0], on_host.anchors))
    importlib.import_module("boxwise.ops.iou.torch_ops")  # which registers the operator
    rows = torch.ops.boxwise.iou_paired(boxes, boxes, 0, 0, 0, False, 0)
    assert (rows.device.type, rows.tolist()) == ("cuda", [1] * len(boxes))


@pytest.mark.parametrize("name", CALLS)
def test_a_device_with_no_kernels_gets_its_results_back(name, monkeypatch):
    """Here the host stands in for that device, once for each call."""
    expected, answers = CALLS[name](inputs(torch.from_numpy)), iter([False])
    declare.forget_plans()
    monkeypatch.setattr(declare, "has_kernels", lambda device: next(answers, True))
    monkeypatch.setattr(devices, "_warned", set())
    with pytest.warns(UserWarning, match="copies them back"):
        assert_same(CALLS[name](inputs(torch.from_numpy)), expected)


def test_info_names_the_obstacle(cuda, obstruct, command):
    assert "gpu back end works" in command("info")[1]
    obstruct("ROCm")
    assert "gpu back end unavailable (its tensors are computed on the CPU" in command("info")[1]


def test_a_kernel_that_does_not_compile_is_an_obstacle(cuda, obstruct, monkeypatch):
    def refuse(*_):
        raise ValueError("no such instruction")

    monkeypatch.setattr("triton.compile", refuse)
    devices.gpu_obstacle.cache_clear()
    assert "cannot compile for the NVIDIA" in devices.gpu_obstacle("cuda:0")


def test_another_librarys_stream_waits_for_out(cuda):
    cupy = pytest.importorskip("cupy")
    image, boxes = cupy.zeros((3, 64, 64), cupy.uint8), cupy.asarray([[0.0, 0, 64, 64]])
    boxwise.draw(image.copy(), boxes, colors="white", fill=1.0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        image.min().get()
        torch.cuda._sleep(200_000_000)
        assert boxwise.draw(image, boxes, colors="white", fill=1.0, out=image) is image
        assert image.min().get() == 255


def test_a_result_is_exported_while_its_device_is_current(cuda, monkeypatch):
    cupy, entered, seen = pytest.importorskip("cupy"), [], []

    class Noting(torch.cuda.device):
        def __enter__(self):
            entered.append(self.idx)
            return super().__enter__()

        def __exit__(self, *error):
            entered.pop()
            return super().__exit__(*error)

    export = cupy.from_dlpack
    monkeypatch.setattr(torch.cuda, "device", Noting)
    monkeypatch.setattr(cupy, "from_dlpack", lambda tensor: seen.append(list(entered)) or export(tensor))
    assert boxwise.area(cupy.asarray([[0.0, 0, 2, 3]])).tolist() == [6]
    assert seen == [[0]]


@pytest.mark.parametrize(
    ("files", "variable", "expected"),
    [
        ({}, "", 64),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, "many", 64),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000"}, "0", 3),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "20000 100000"}, "8", 1),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/a",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1,
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
                "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us": 400000,
                "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us": 100000,
            },
            "",
            4,
        ),
        ({}, "5", 5),
        ({}, "6,2", 6),
    ],
)
def test_the_thread_count_heeds_the_quota_and_openmp(machine, monkeypatch, set_threads, files, variable, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    machine(files)
    assert boxwise.get_num_threads() == expected
    set_threads(7)
    assert boxwise.get_num_threads() == 7
