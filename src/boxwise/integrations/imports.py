"""Act on a module as soon as it has been imported, without importing it; or stand in for one that cannot be."""

import importlib
import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_actions: dict[str, list[Callable[[ModuleType], None]]] = {}
_stand_ins: dict[str, Callable[[ModuleType, ImportError | None], None]] = {}


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for action in _actions.get(self._spec.name, ()):
            action(module)


class _StandInLoader(importlib.abc.Loader):
    """Loads the real module if there is one that loads, and else has an empty one filled."""

    def __init__(self, real: ModuleSpec | None) -> None:
        self._real: Any = real

    def exec_module(self, module: ModuleType) -> None:
        name, failure = module.__name__, None
        if self._real is not None:
            try:
                sys.modules[name] = real = importlib.util.module_from_spec(self._real)
                self._real.loader.exec_module(real)
                return
            except ImportError as error:
                sys.modules[name], failure = module, error
        _stand_ins[name](module, failure)


class _Finder(threading.local):
    """Lets the other finders find a module, and wraps the loader that they chose."""

    asking = False

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> Any:
        wanted = name in _actions or name in _stand_ins
        if not wanted or self.asking:  # another hook of this kind asks every finder too
            return None
        self.asking = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.asking = False
        if name in _stand_ins:
            spec = ModuleSpec(name, _StandInLoader(spec))
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)
        return spec


_FINDER = _Finder()


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with the module now, if it is there, and after each later import or reload of it."""
    actions = _actions.setdefault(name, [])
    if action not in actions:
        actions.append(action)
    _hook()
    if sys.modules.get(name) is not None:
        action(importlib.import_module(name))  # which waits for a thread that is still importing it


def supply(name: str, fill: Callable[[ModuleType, ImportError | None], None]) -> None:
    """Make the module `name` importable. If it is missing or fails to load, `fill` gets an empty one and that error."""
    _stand_ins[name] = fill
    _hook()


def _hook() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def forget() -> None:
    _actions.clear()
    _stand_ins.clear()
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
