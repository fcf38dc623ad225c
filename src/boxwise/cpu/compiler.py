"""Compile plain Python loops, and the formulas that they call, with Numba."""

import functools
import hashlib
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np

from boxwise.core.binding import Binder
from boxwise.cpu import primitives as cpu_primitives
from boxwise.formulas import primitives

try:
    from boxwise.cpu.shortcuts import helper_jit, kernel_jit
except ImportError:  # a Numba that is laid out differently
    helper_jit = kernel_jit = numba.njit

# Kernels allocate nothing, so they need no reference counts, which would keep loops from vectorising.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _narrow(value: Any) -> Any:
    """Make a float a float32 if that loses nothing: it then keeps float32 arithmetic narrow, and still widens."""
    if type(value) is tuple:
        return tuple(map(_narrow, value))
    if type(value) is float:
        with np.errstate(over="ignore"):
            if not abs(float(np.float32(value)) - value) > 0:
                return np.float32(value)
    return value


def _with_narrow_literals(function: FunctionType) -> FunctionType:
    function.__code__ = function.__code__.replace(co_consts=_narrow(function.__code__.co_consts))
    return function


def _inline(function: FunctionType) -> Any:
    return helper_jit(_with_narrow_literals(function), forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


@functools.cache
def _source_digest() -> str:
    """Numba's cache watches only a kernel's own file, so the kernel's name carries a digest of all others."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(numba.__version__.encode())
    for layer in ("core", "formulas", "cpu"):
        for path in sorted((package / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


@functools.cache
def _binder(substitutes: tuple[tuple[Any, Any], ...]) -> Binder:
    return Binder(_inline, _narrow, {primitives: cpu_primitives, **dict(substitutes)})


@functools.cache
def compiled(function: Any, *substitutes: tuple[Any, Any]) -> Any:
    """Return `function` as a `nogil` kernel that compiles at its first call and is cached on disk.

    It may call any plain function of the package, and must not allocate arrays.
    Each substitute pairs a module or function with the one that takes its place.
    """
    if numba.config.DISABLE_JIT:
        raise RuntimeError("Boxwise's CPU kernels cannot run as plain Python: unset NUMBA_DISABLE_JIT")
    twin = _with_narrow_literals(_binder(substitutes).copy(function))
    variant = [stand_in.__name__.rpartition(".")[2] for _, stand_in in substitutes]
    checks = ["checked"] if numba.config.BOUNDSCHECK else []
    twin.__qualname__ = "_".join([function.__name__, *variant, *checks, f"boxwise{_source_digest()}"])
    try:
        return kernel_jit(twin, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder for the cache can be written
        return kernel_jit(twin, nogil=True, **_OPTIONS)
