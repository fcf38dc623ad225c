"""Arguments that are neither NumPy arrays nor plain tensors, one file a kind.

Each `take_*` replaces its kind among the arguments of a call, and returns the way to give a result that kind again.
"""

import sys
from collections.abc import Callable
from typing import Any

Restore = Callable[[Any], Any]


def is_a(kind: type, module: str, name: str) -> bool:
    """Test for a class of another library, without importing that."""
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name))


def unchanged(value: Any) -> Any:
    return value


def each(convert: Restore, value: Any) -> Any:
    """Convert an argument, or each array of one that is a list of levels or a pair."""
    if type(value) in (list, tuple) and any(hasattr(item, "shape") for item in value[:2]):
        return [convert(item) for item in value]
    return convert(value)
