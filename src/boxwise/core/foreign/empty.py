"""No boxes, as people write it: `[]`, or an array made of that, which has no axis for the columns."""

from typing import Any

import numpy as np

from boxwise.core.foreign import Roles
from boxwise.core.roles import Arguments, Boxes


def is_bare(value: Any) -> bool:
    """Tell whether `value` has the shape (0,)."""
    return not value if type(value) in (list, tuple) else getattr(value, "ndim", 0) == 1 and value.shape[0] == 0


def add_columns(roles: Roles, given: Arguments) -> None:
    """Give the bare boxes among the arguments the shape (0, D) of their format."""
    for name, role in roles.items():
        if isinstance(role, Boxes) and is_bare(given[name]):
            bare = given[name] if hasattr(given[name], "shape") else np.empty(0)
            given[name] = bare.reshape(0, role.width_in(given))
