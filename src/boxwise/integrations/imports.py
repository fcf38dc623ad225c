"""Act on a module as soon as it has been imported, without importing it."""

import importlib
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_actions: dict[str, list[Callable[[ModuleType], None]]] = {}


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


class _Finder(threading.local):
    """Lets the other finders find a module, and wraps the loader that they chose."""

    asking = False

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> Any:
        if name not in _actions or self.asking:  # another hook of this kind asks every finder too
            return None
        self.asking = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.asking = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)
        return spec


_FINDER = _Finder()


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with the module now, if it is there, and after each later import or reload of it."""
    actions = _actions.setdefault(name, [])
    if action not in actions:
        actions.append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if sys.modules.get(name) is not None:
        action(importlib.import_module(name))  # which waits for a thread that is still importing it


def forget() -> None:
    _actions.clear()
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
