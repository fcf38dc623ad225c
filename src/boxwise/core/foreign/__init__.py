"""Arguments that the kernels cannot take as they are, one file a kind.

Each `take_*` replaces its kind among the arguments of a call, and returns the way to give a part of the result that
kind again.
"""

import sys
from collections.abc import Callable
from typing import Any

from boxwise.core.roles import Role

Roles = dict[str, Role]
Restore = Callable[[Any, Role], Any]
"""Takes a part of the result, and its role."""


def is_a(kind: type, module: str, name: str) -> bool:
    """Test for a class of another library, without importing that."""
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name))


def unchanged(part: Any, role: Role) -> Any:
    return part


def each(convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert an argument, or each array of one that is a list of levels or a pair."""
    if type(value) in (list, tuple) and any(hasattr(item, "shape") for item in value[:2]):
        return [convert(item) for item in value]
    return convert(value)
