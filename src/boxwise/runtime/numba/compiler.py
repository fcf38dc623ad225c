"""Compile plain Python loops, and the formulas that they call, with Numba."""

import functools
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from boxwise.core.loading import LOADING
from boxwise.runtime import primitives
from boxwise.runtime.binding import Binder
from boxwise.runtime.numba import primitives as cpu_primitives
from boxwise.runtime.numba.sources import digest, short_hash
from boxwise.runtime.status import GIVEN_UP, NUMBA_COMPILER, PORTABLE_CACHE, give_up

try:
    from boxwise.runtime.numba.shortcuts import helper_jit, kernel_jit
except ImportError as error:  # a Numba that is laid out differently
    give_up(NUMBA_COMPILER, error)
    give_up(PORTABLE_CACHE, error)
    helper_jit = numba.njit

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


def _meaning(value: Any) -> Any:
    """A key that is equal for two bound globals only if they compile alike."""
    if isinstance(value, ModuleType) and value.__name__.startswith("boxwise."):  # a copy, of the names in use
        return tuple(sorted((name, _meaning(each)) for name, each in vars(value).items()))
    return repr(value) if isinstance(value, int | float | np.floating) else id(value)


_helpers: dict[Any, Any] = {}


def _inline(function: FunctionType) -> Any:
    """Kernels with different substitutes still share each helper that none of those reaches."""
    key = id(function.__code__), tuple(sorted((name, _meaning(each)) for name, each in function.__globals__.items()))
    if key not in _helpers:
        options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
        _helpers[key] = function.__code__, helper_jit(_with_narrow_literals(function), **options)
    return _helpers[key][1]


@functools.cache
def _binder(substitutes: tuple[tuple[Any, Any], ...]) -> Binder:
    return Binder(_inline, _narrow, {primitives: cpu_primitives, **dict(substitutes)})


@functools.cache
def inlined(function: Any, *substitutes: tuple[Any, Any]) -> Any:
    """Return `function` with substitutes of its own, to be a substitute in a kernel that has others."""
    with LOADING:
        return _inline(_binder(substitutes).copy(function))


@functools.cache
def compiled(function: Any, *substitutes: tuple[Any, Any]) -> Any:
    """Return `function` as a `nogil` kernel that compiles at its first call and is cached on disk.

    It may call any plain function of the package, and must not allocate arrays.
    Each substitute pairs a module or function with the one that takes its place.
    """
    if numba.config.DISABLE_JIT:
        raise RuntimeError("Boxwise's CPU kernels cannot run as plain Python: unset NUMBA_DISABLE_JIT")
    parts = [function, *(stand_in for _, stand_in in substitutes)]
    variant = [part.__name__ for part in parts[1:]] + ["checked"] * bool(numba.config.BOUNDSCHECK)
    name = function.__name__ + f"_{short_hash(variant)[:8]}" * bool(variant)  # Windows limits the length of a path
    with LOADING:
        edition = digest(__name__, *(getattr(part, "__module__", part.__name__) for part in parts))
        twin = _with_narrow_literals(_binder(substitutes).copy(function))
        twin.__qualname__ = f"{name}_{edition}"  # its symbol, and its name in Numba's own cache
        return _kernel(twin, name, edition)


def _kernel(function: FunctionType, name: str, edition: str) -> Any:
    if PORTABLE_CACHE not in GIVEN_UP:
        try:
            return kernel_jit(function, name, edition, nogil=True, **_OPTIONS)
        except (AttributeError, TypeError) as error:
            give_up(PORTABLE_CACHE, error)
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder for the cache can be written
        return numba.njit(function, nogil=True, **_OPTIONS)
