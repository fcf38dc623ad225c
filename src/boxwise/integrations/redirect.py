"""Change what a function does, in place.

The function object stays, and only its code changes. So the change reaches every name that it was imported under,
and every model that holds it. A pickle still names the framework's own function. `inspect` and TorchScript, which
follow `__wrapped__`, still read the framework's own source.
"""

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any


def _detour(*args: Any, _to: Callable[..., Any], **kwargs: Any) -> Any:
    return _to(*args, **kwargs)


def _detour_with_a_cell(cell: object = None) -> CodeType:
    """New code must have as many cells as the old, and a method that calls `super()` has one."""

    def detour(*args: Any, _to: Callable[..., Any], **kwargs: Any) -> Any:
        _ = cell
        return _to(*args, **kwargs)

    return detour.__code__


_DETOURS = (_detour.__code__, _detour_with_a_cell())


def can_redirect(function: object) -> bool:
    return isinstance(function, FunctionType) and len(function.__code__.co_freevars) < len(_DETOURS)


def redirect(function: FunctionType, to: Callable[..., Any]) -> FunctionType:
    """Send each call of `function` to `to`. Return a function that does what it did until now."""
    code = function.__code__
    original = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(original, function)
    del vars(original)["__wrapped__"]
    vars(function).update(__wrapped__=original, __signature__=inspect.signature(original))
    function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), "_to": to}
    detour = _DETOURS[len(code.co_freevars)]
    function.__code__ = detour.replace(co_name=code.co_name, co_freevars=code.co_freevars)
    return original


def restore(function: FunctionType) -> None:
    original = vars(function).pop("__wrapped__")
    function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
    del vars(function)["__signature__"]
