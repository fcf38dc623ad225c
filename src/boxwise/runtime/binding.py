"""Rebuild a plain Python function, and all that it calls, for one back end.

Formulas import one another in the ordinary way. Binding copies each function with new globals, in which
Boxwise's functions are compiled and interface modules (`runtime.primitives`, for one) are replaced.
"""

import dis
import functools
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

_Substitutes = Mapping[Any, Any]
"""Maps a module to the module that implements its names, or a function to the one that stands in for it."""


def _is_ours(module_name: str) -> bool:
    return module_name.startswith("boxwise.")


@functools.cache
def _global_names(function: FunctionType) -> set[str]:
    loads = {step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_GLOBAL"}
    return loads & function.__globals__.keys()


class Binder:
    """Binds functions with one way to compile, one way to spell constants, and one set of substitutes."""

    def __init__(
        self, compile_: Callable[[FunctionType], Any], constant: Callable[[Any], Any], substitutes: _Substitutes
    ) -> None:
        self._compile = compile_
        self._constant = constant
        self._substitutes = substitutes
        self._compiled: dict[FunctionType, Any] = {}

    def copy(self, function: Any) -> FunctionType:
        """Return `function` uncompiled, with everything that it names bound."""
        names = set(function.__code__.co_names)
        scope = {name: self._bind(function.__globals__[name], names) for name in _global_names(function)}
        scope |= {"__name__": function.__module__, "__builtins__": function.__builtins__}
        twin = FunctionType(function.__code__, scope, function.__name__, function.__defaults__)
        twin.__annotations__ = function.__annotations__
        return twin

    def _bind(self, value: Any, names: set[str]) -> Any:
        if isinstance(value, ModuleType):
            source = self._substitutes.get(value, value)
            if not _is_ours(value.__name__):
                return source
            module = ModuleType(source.__name__)
            for name in names & vars(value).keys():
                if not isinstance(getattr(value, name), ModuleType):
                    setattr(module, name, self._bind(getattr(source, name), names))
            return module
        if isinstance(value, FunctionType) and _is_ours(value.__module__):
            stand_in = getattr(self._substitutes.get(sys.modules[value.__module__]), value.__name__, None)
            stand_in = self._substitutes.get(value, stand_in)
            if stand_in is not None and stand_in is not value:
                return self._bind(stand_in, names)
            if value not in self._compiled:
                self._compiled[value] = self._compile(self.copy(value))
            return self._compiled[value]
        return self._constant(value) if isinstance(value, (int, float)) else value
