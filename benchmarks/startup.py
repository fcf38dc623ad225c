"""Importing Boxwise, and each function's first call, in processes of their own."""

import atexit
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.calls import RECORDS

IMPORT = "import time, numpy; started = time.perf_counter(); import boxwise; print(time.perf_counter() - started)"
IMPORT_TARGETS, CALL_TARGETS = {"later": 0.05}, {"ever": 5, "later": 1.2}  # seconds


class Start(NamedTuple):
    name: str
    measure: Callable


@functools.cache
def _bytecode():
    """Where Python may keep no bytecode, lend it a folder: pip compiles a package as it installs it."""
    if not sys.flags.dont_write_bytecode:
        return {}
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}


def _seconds(*arguments, **variables):
    """What a new Python process prints."""
    root, environment = Path(__file__).parent.parent, os.environ | _bytecode() | variables
    return float(subprocess.check_output([sys.executable, *arguments], cwd=root, env=environment))


def _import(device, seconds):
    times = [_seconds("-c", IMPORT) for _ in range(6)]
    return {"seconds": {"later": statistics.median(times[1:])}, "targets": IMPORT_TARGETS}


def _first_calls(function, device, turns):
    """The function's first call in each of some processes that share caches, which are empty at first."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: str(Path(folder, name)) for name in ("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR")}
        return [_seconds("-m", "benchmarks.first_call", function, device, **caches) for _ in range(turns)]


@functools.cache
def _warm_up(device):
    """Leave the compilers' own files read, and their bytecode written."""
    _first_calls("area", device, 1)


def _first_call(function, device, seconds):
    _warm_up(device)
    return {"seconds": dict(zip(CALL_TARGETS, _first_calls(function, device, 2), strict=True)), "targets": CALL_TARGETS}


def rows(device):
    yield Start("import boxwise, after NumPy", _import)
    for function in RECORDS:
        yield Start(f"first call of {function}()", functools.partial(_first_call, function))
