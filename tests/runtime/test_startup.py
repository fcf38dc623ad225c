"""Lazy imports, first calls, and the cache of kernels."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import boxwise
from boxwise.ops import families
from boxwise.runtime import status
from boxwise.runtime.numba import cache, compiler, sources, target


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


def _full(*_):
    raise OSError("No space left on device")


def test_a_full_disk_fails_no_call(fresh, monkeypatch, tmp_path):
    monkeypatch.setattr(Path, "write_bytes", _full)
    monkeypatch.setattr(cache, "UNWRITABLE", set())
    assert not loads(fresh(), 1)
    assert {str(tmp_path)} == cache.UNWRITABLE


def test_a_cache_that_cannot_be_written_is_still_read(fresh, monkeypatch):
    fresh()(1)
    monkeypatch.setattr(Path, "mkdir", _full)
    monkeypatch.setattr(Path, "write_bytes", _full)
    assert loads(fresh(), 1)


def test_only_the_earlier_editions_of_a_kernel_are_removed(fresh, tmp_path, monkeypatch):
    fresh()(1)
    (old,) = tmp_path.glob("*/*")
    other = old.with_name(old.name.replace("_double", "_triple"))
    other.touch()
    monkeypatch.setattr(compiler, "digest", lambda *modules: "0" * 12)
    fresh()(1)
    assert (old.exists(), other.exists(), loads(fresh(), 1)) == (False, True, True)


def test_a_compilation_is_announced_once_and_a_load_never(fresh, monkeypatch, caplog):
    caplog.set_level("INFO", "boxwise")
    monkeypatch.setattr(status, "_announced", set())
    assert [loads(fresh(), value) for value in (1, 0.25)] == [False, False]
    status._announced.clear()
    assert loads(fresh(), 1)
    assert [re.search("compiling .* CPU.*boxwise warmup", message) is not None for message in caplog.messages] == [True]


_COMPILED = (
    "import logging, sys, boxwise\n"
    "logging.basicConfig(level='INFO', stream=sys.stdout, format='%(message)s')\n"
    "assert boxwise.area([[0, 0, 2, 3]]) == 6 and boxwise.flip(None, [[0, 0, 2, 3]], sizes=(9, 9)).boxes[0, 0] == 7"
)


def test_a_warm_cache_serves_a_copy_on_another_host_and_an_edit_recompiles_one_family(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    shutil.copytree(Path(boxwise.__file__).parent, first / "boxwise", ignore=shutil.ignore_patterns("__pycache__"))

    def compiled_in(folder, **environment):
        environment |= {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path)}
        return re.findall(r"compiling its (\w+)", run(_COMPILED, **environment))

    assert compiled_in(first) == ["boxes", "flip"]
    shutil.copytree(first, second, copy_function=shutil.copyfile)  # with new times
    other_host = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": target.level_of(target.host()[2])[1]}
    assert compiled_in(second, **other_host) == []
    with (second / "boxwise/ops/flip/formula.py").open("a") as file:
        file.write("# edited\n")
    assert compiled_in(second) == ["flip"]


def test_a_process_that_outlives_an_edit_leaves_no_stale_kernel(tmp_path):
    shutil.copytree(Path(boxwise.__file__).parent, tmp_path / "boxwise", ignore=shutil.ignore_patterns("__pycache__"))
    edit = (
        "import pathlib, boxwise.ops.boxes.formula as formula\n"
        "path = pathlib.Path(formula.__file__)\n"
        "path.write_bytes(path.read_bytes().replace(b'w * h', b'2.0 * w * h'))\n"
    )
    call = "import boxwise; print(*boxwise.area([[0, 0, 2, 3]]))"
    environment = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert [run(script, **environment) for script in (edit + call, call)] == ["6.0", "12.0"]


def test_a_kernel_depends_on_all_that_it_uses_and_on_no_other_family():
    builds_on = {"pairs": "iou", "multiclass": "nms", "warp": "boxes"}
    for family in families():
        borrowed = {f"boxwise.ops.{base}" for name, base in builds_on.items() if family == f"boxwise.ops.{name}"}
        used = sources.sources_of([f"{family}.cpu", compiler.__name__])
        assert {".".join(module.split(".")[:3]) for module in used if ".ops." in module} - borrowed == {family}
        assert "boxwise.runtime.numba.trigonometry" in used
        if not family.endswith(".deform"):  # it reads no boxes
            assert {"boxwise.core.formats", "boxwise.geometry.boxes"} <= set(used)


def test_a_level_has_none_of_the_features_beyond_it():
    v3 = "64bit cmov cx8 fxsr mmx sse sse2 crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3 avx avx2 bmi bmi2 f16c fma"
    listed = ",".join(f"+{feature}" for feature in [*v3.split(), "lzcnt", "movbe", "xsave"])
    assert target.level_of(f"{listed},+sse4a,+avx512f,-avx512vl") == (
        "x86-64-v3",
        f"{listed},-sse4a,-avx512f,-avx512vl",
    )
    assert target.level_of(listed.replace("+fma", "-fma"))[0] == "x86-64-v2"
    assert target.level_of("+neon,+sve") == ("+neon,+sve", "+neon,+sve")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("moment", ["'llvmlite' in sys.modules", "compiling.is_set()"], ids=["importing", "compiling"])
def test_a_fork_while_another_thread_makes_its_first_call(tmp_path, moment):
    script = f"""
import os, signal, sys, threading, time, boxwise
compiling = threading.Event()
if "compiling" in {moment!r}:
    from numba.core import event
    hooks = dict(on_start=lambda *_: compiling.set(), on_end=lambda *_: None)
    event.register("numba:compile", type("Listener", (event.Listener,), hooks)())
threading.Thread(target=lambda: boxwise.area([[0, 0, 2, 3]])).start()
while not {moment}:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(120)
    os._exit(int(boxwise.flip(None, [[0, 0, 2, 3]], sizes=(9, 9)).boxes[0, 0]))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run(script, NUMBA_CACHE_DIR=str(tmp_path)) == "7"


def test_numba_turned_off_is_named(fresh, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="unset NUMBA_DISABLE_JIT"):
        fresh()
