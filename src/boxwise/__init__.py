"""Exact, fast box operators for object detection: upright and rotated, on CPU and GPU."""

import lazy_loader

from boxwise.core.loading import LOADING

__version__ = "0.2.0"

_find, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """Import a function of `__init__.pyi` at its first use."""
    if name not in __all__:
        hint = f"; `import boxwise.{name}` first" if name in ("compat", "labels", "nn", "scenes") else ""
        raise AttributeError(f"module 'boxwise' has no attribute {name!r}{hint}")
    with LOADING:
        function = globals()[name] = _find(name)
    return function


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
