"""Lazy imports, and the shortcuts through Numba."""

import gc
import os
import subprocess
import sys

import pytest

import boxwise
from boxwise.cpu import shortcuts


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
