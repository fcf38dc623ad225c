"""Lazy imports, and the shortcuts through Numba, and the cache of kernels."""

import gc
import os
import subprocess
import sys

import numba
import pytest

import boxwise
from boxwise.runtime.numba import cache, compiler, shortcuts


def run(script, **environment):
    return subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ | environment).strip()


def test_every_public_name_is_found_and_imports_nothing_heavy():
    heavy = {"torch", "triton", "numba", "typer", "PIL"}
    assert run(f"import sys; from boxwise import *; print(sorted({heavy} & set(sys.modules)))") == "[]"
    assert set(boxwise.__all__) <= set(dir(boxwise))
    with pytest.raises(AttributeError, match="no attribute 'nmss'"):
        _ = boxwise.nmss


def test_a_later_process_loads_a_kernel_without_the_compiler(tmp_path):
    script = "import sys, boxwise; print(*boxwise.area([[0, 0, 2, 3]]), 'numba.np.linalg' in sys.modules)"
    assert [run(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["6.0 True", "6.0 False"]


@pytest.mark.parametrize("changed", [False, True])
def test_helpers_compile_whether_or_not_numba_is_as_expected(changed, monkeypatch):
    if changed:
        monkeypatch.setattr(shortcuts._HelperLibrary, "_optimize_functions", lambda self: None)
    helper = shortcuts.helper_jit(lambda x: 2 * x, forceinline=True, no_cpython_wrapper=True)
    assert shortcuts.kernel_jit(lambda x: helper(x) + helper(1))(3) == 8
    (result,) = helper.overloads.values()
    assert isinstance(result.library, shortcuts._HelperLibrary) != changed
    assert gc.isenabled()


def _double(x):
    return x + x


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Make a kernel as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: compiler.compiled.__wrapped__(_double)


def loads(kernel, value):
    """Tell whether the kernel for this value came from the disk."""
    assert kernel(value) == 2 * value
    return not kernel.stats.cache_misses


def test_a_damaged_kernel_is_compiled_again(fresh, tmp_path):
    assert [loads(fresh(), value) for value in (1, 0.25, 1, 0.25)] == [False, False, True, True]
    first, second = tmp_path.glob("*/*")
    second.write_bytes(first.read_bytes())
    first.write_bytes(b"")
    assert [loads(fresh(), value) for value in (1, 0.25, 1, 0.25)] == [False, False, True, True]
    for path in first, second:
        stored = path.read_bytes()
        path.write_bytes(stored[:600] + bytes(256) + stored[856:])  # within the machine code
    assert [loads(fresh(), value) for value in (1, 0.25, 1, 0.25)] == [False, False, True, True]


def test_a_full_disk_fails_no_call(fresh, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(cache._Files, "_open_for_write", full)
    assert not loads(fresh(), 1)


def test_only_the_kernels_of_other_sources_are_removed(fresh, tmp_path, monkeypatch):
    fresh()(1)
    (old,) = tmp_path.glob("*/*")
    foreign = old.with_name("module.function-1.py311.1.nbc")
    foreign.touch()
    monkeypatch.setattr(compiler, "_source_digest", lambda: "0" * 12)
    fresh()(1)
    assert (old.exists(), foreign.exists(), loads(fresh(), 1)) == (False, True, True)


def test_numba_turned_off_is_named(fresh, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="unset NUMBA_DISABLE_JIT"):
        fresh()
