"""Importing Boxwise, and each function's first call, in processes of their own."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.calls import CALLS

IMPORT = "import time, numpy; started = time.perf_counter(); import boxwise; print(time.perf_counter() - started)"
IMPORT_TARGETS, CALL_TARGETS = {"later": 0.05}, {"ever": 5, "later": 1.2}  # seconds


class Start(NamedTuple):
    name: str
    measure: Callable


def _seconds(*arguments, **variables):
    """What a new Python process prints."""
    root, environment = Path(__file__).parent.parent, os.environ | variables
    return float(subprocess.check_output([sys.executable, *arguments], cwd=root, env=environment))


def _import(device, seconds):
    median = statistics.median(_seconds("-c", IMPORT) for _ in range(5))
    return {"seconds": {"later": median}, "targets": IMPORT_TARGETS}


def _first_call(function, device, seconds):
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: str(Path(folder, name)) for name in ("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR")}
        times = {when: _seconds("-m", "benchmarks.first_call", function, device, **caches) for when in CALL_TARGETS}
    return {"seconds": times, "targets": CALL_TARGETS}


def rows(device):
    yield Start("import boxwise, after NumPy", _import)
    for function in CALLS:
        yield Start(f"first call of {function}()", functools.partial(_first_call, function))
