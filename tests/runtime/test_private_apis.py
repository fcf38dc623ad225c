"""Each use of a private API: one test fails once that API changes, and another shows the way round it."""

import gc
import inspect
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numba
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import boxwise
import boxwise.nn
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime import status
from boxwise.runtime.numba import compiler, shortcuts, target
from boxwise.runtime.torch.state import eager_state, has_data
from tests.calls import CALLS, assert_same
from tests.records import inputs


@pytest.fixture(autouse=True)
def given_up():
    """What a test makes Boxwise give up is on again afterwards."""
    before = dict(status.GIVEN_UP)
    yield status.GIVEN_UP
    status.GIVEN_UP.clear()
    status.GIVEN_UP.update(before)


def test_only_the_runtime_reaches_into_the_libraries():
    private = re.compile(
        r"\b(torch|triton|numba|tl|xp)(\.\w+)*\._[a-zA-Z]|numba\.core|tl\.core|triton\.runtime|\._schema"
    )
    package = Path(boxwise.__file__).parent
    reaching = {
        path.relative_to(package).parts[0] for path in package.rglob("*.py") if private.search(path.read_text())
    }
    assert reaching == {"runtime"}


def test_no_shortcut_is_given_up(backend, given_up):
    for name in "iou", "nms", "roi_align":
        CALLS[name](inputs(backend.put, 3))
    assert given_up == {}


def _double(x):
    return x + x


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: compiler.compiled.__wrapped__(_double)


def test_a_kernel_is_compiled_for_its_level_and_kept_in_our_cache(fresh, tmp_path, given_up):
    kernel = fresh()
    assert kernel(2) == 4
    (result,) = kernel.overloads.values()
    assert result.library.codegen.magic_tuple()[2] == target.level_of(target.host()[2])[1]
    assert [path.suffix for path in tmp_path.glob("*/*")] == [".kernel"]
    assert given_up == {}


def test_numbas_own_cache_serves_if_ours_cannot_take_its_place(fresh, tmp_path, monkeypatch, given_up):
    monkeypatch.setattr(shortcuts, "NullCache", int)
    assert fresh()(2) == 4
    assert ".nbi" in {path.suffix for path in tmp_path.glob("*/*")}
    assert list(given_up) == [status.PORTABLE_CACHE]


@pytest.mark.parametrize("changed", [False, True])
def test_helpers_compile_whether_or_not_numba_is_as_expected(changed, monkeypatch, tmp_path, given_up):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    if changed:
        monkeypatch.setattr(shortcuts._HelperLibrary, "_optimize_functions", lambda self: None)
    helper = shortcuts.helper_jit(lambda x: 2 * x, forceinline=True, no_cpython_wrapper=True)
    assert shortcuts.kernel_jit(lambda x: helper(x) + helper(1), "name", "edition")(3) == 8
    (result,) = helper.overloads.values()
    assert isinstance(result.library, shortcuts._HelperLibrary) != changed
    assert list(given_up) == [status.NUMBA_COMPILER] * changed
    assert gc.isenabled()


class _Watching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args, kwargs=None):
        return operator(*args, **kwargs or {})


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_pytorch_tells_of_each_kind_of_tracing(given_up):
    seen = []

    def look(x):
        seen.append(eager_state())
        return x + 1

    one = torch.ones(1)
    for context in _Watching(), forward_ad.dual_level():
        with context:
            look(one)
    torch.vmap(look)(one)
    torch.jit.trace(look, one, check_trace=False)
    assert seen == [None] * 4
    assert (eager_state(), torch.no_grad()(eager_state)()) == (True, False)
    assert (has_data(one), has_data(one.to_sparse())) == (True, False)
    assert given_up == {}


def test_calls_go_through_the_dispatcher_if_pytorch_no_longer_tells(monkeypatch, given_up):
    given = inputs(torch.from_numpy)
    expected = CALLS["iou"](given)
    monkeypatch.delattr(torch._C, "_is_tracing")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert_same(CALLS["iou"](given), expected)
    assert "boxwise::iou_matrix" in [event.name for event in profile.events()]
    assert list(given_up) == [status.EAGER_CALLS]


def test_a_saved_program_holds_the_name_of_its_result():
    file = io.BytesIO()
    torch.export.save(torch.export.export(boxwise.nn.RandomFlip(1.0), (torch.ones(1, 1, 2, 2),)), file)
    assert b"boxwise.RandomlyFlipped" in file.getvalue()


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    pytest.importorskip("triton")
    compiling = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    command = [sys.executable, "-c", "from tests.runtime.ptx import main; main()"]
    return json.loads(subprocess.check_output(command, env=compiling, cwd=Path(__file__).parents[2]))


def _float_instructions(ptx):
    return set(re.findall(r"^\s*((?!ld\.|st\.|mov\.)\w[\w.]*\.f(?:32|64))\s", ptx, re.MULTILINE))


def test_gpu_kernels_keep_denormals_and_round_correctly(ptx):
    found = _float_instructions(ptx["primitives"])
    assert {"fma.rn.f32", "div.rn.f32", "sqrt.rn.f32", "cvt.rmi.f32.f32", "cvt.sat.f32.f32"} <= found
    assert [name for name in found if "ftz" in name or "approx" in name] == []


def test_llvm_is_left_no_question_about_denormals(ptx):
    """The pass that answers them can crash."""
    ir = ptx["primitives, as LLVM gets them"]
    assert "llvm.nvvm.floor" in ir or "llvm.floor" in ir
    for name in re.findall(r"^(@\S+) = .*__CUDA_FTZ", ir, re.MULTILINE):
        assert f"{name})" not in ir


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_gpu_kernels_fuse_no_product_with_a_sum(ptx, kind):
    """The assembler may fuse only instructions that name no rounding."""
    assert _float_instructions(ptx[f"a * b + c, {kind}"]) == {f"mul.rn.{kind}", f"add.rn.{kind}"}


@pytest.mark.parametrize("when", ["meanwhile", "afterwards"])
def test_other_triton_kernels_still_flush_denormals(ptx, when):
    assert _float_instructions(ptx[f"foreign, {when}"]) == {"fma.rn.ftz.f32"}


def test_tritons_cache_tells_apart_kernels_that_differ_only_in_a_modules_constant(ptx):
    stored = [int(re.search(r"mov\.[bu]32\s+%r\d+, (\d+);", ptx[shape.__name__])[1]) for shape in SHAPES]
    assert stored == [shape.FIELDS for shape in SHAPES]
    assert len(set(stored)) > 1


def test_new_tensors_are_those_of_new_empty(triton, given_up):
    from boxwise.runtime.triton import allocation

    like = triton.put([1.0])
    assert (allocation._allocate is not None) == bool(torch.version.cuda)
    for shape, dtype in ((), None), ((3,), torch.bool), ((2, 0, 5), torch.int32), ((2, 1, 5), None):
        found, expected = (
            (each.shape, each.stride(), each.dtype, each.device)
            for each in (allocation.empty(like, shape, dtype), like.new_empty(shape, dtype=dtype))
        )
        assert found == expected
    with pytest.raises(RuntimeError, match="negative"):
        allocation.empty(like, (-1,))
    assert given_up == {}


def test_new_tensors_come_through_the_dispatcher_if_the_allocator_has_changed(monkeypatch, given_up):
    from boxwise.runtime.triton import allocation

    monkeypatch.setattr(torch.Tensor, "get_device", lambda self: 0)
    monkeypatch.setattr(allocation, "_current_device", lambda: 0)
    monkeypatch.setattr(allocation, "_allocate", lambda: None)
    assert allocation.empty(torch.ones(1), (2, 3), strides=(1, 2)).stride() == (1, 2)
    assert list(given_up) == [status.EAGER_CALLS]


class _Loaded:
    """A compiled kernel of a Triton whose own launcher takes other arguments."""

    function = packed_metadata = None

    def __init__(self):
        self.launches = []

    def run(self):
        pass

    def __getitem__(self, grid):
        return lambda *values, stream: self.launches.append((grid, values, stream))


def test_a_launch_falls_back_to_the_public_one_and_runs_once(given_up):
    launch, loaded = pytest.importorskip("boxwise.runtime.triton.launch"), _Loaded()
    run, middle = launch._first_launch(loaded, 3, 1, 1, 7, "value")
    run(4, 1, 1, 7, *middle, "other")
    assert loaded.launches == [((3, 1, 1), ("value",), 7), ((4, 1, 1), ("other",), 7)]
    assert list(given_up) == [status.DIRECT_LAUNCH]


def test_the_direct_launch_passes_on_what_tritons_own_python_would():
    launch, driver = map(pytest.importorskip, ("boxwise.runtime.triton.launch", "triton.backends.nvidia.driver"))
    own, passed = object.__new__(driver.CudaLauncher), []
    fields = inspect.getsource(driver.CudaLauncher.__init__)
    vars(own).update(dict.fromkeys(re.findall(r"self\.(\w+) =", fields), 0), launch=lambda *args: passed.append(args))
    with mock.patch.object(driver.triton.runtime, "driver"):  # there may be no card to ask
        run, middle = launch._direct(SimpleNamespace(run=own, function=11, packed_metadata=(4, 1)))
        run(3, 2, 1, 7, *middle, "a", "b")
        own(3, 2, 1, 7, 11, (4, 1), None, None, None, "a", "b")
    assert len(passed) == 2
    assert passed[0] == passed[1]


def _forget_launches():
    """Each family's GPU modules import `compiled`, and some keep launches in caches of their own."""
    for name, module in list(sys.modules.items()):
        if re.fullmatch(r"boxwise\.ops\.\w+\.gpu\w*", name):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


@pytest.mark.parametrize("name", CALLS)
def test_the_public_launch_gives_the_same_results(cuda, name, monkeypatch, given_up):
    from boxwise.runtime.triton import launch

    expected = CALLS[name](inputs(cuda.put))
    monkeypatch.setattr(launch, "_direct", lambda loaded: loaded.moved)
    monkeypatch.setattr(launch, "torch", SimpleNamespace(cuda=torch.cuda, Tensor=torch.Tensor))
    _forget_launches()
    try:
        for _ in range(2):
            assert_same(CALLS[name](inputs(cuda.put)), expected)
    finally:
        _forget_launches()
    assert list(given_up) == [status.DIRECT_LAUNCH]


def test_info_says_which_shortcuts_are_on(command, given_up):
    assert f"{status.NUMBA_COMPILER}: on" in command("info")[1]
    status.give_up(status.NUMBA_COMPILER, TypeError("it moved"))
    assert f"{status.NUMBA_COMPILER}: off (TypeError: it moved)" in command("info")[1]
