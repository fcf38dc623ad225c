"""The operators, one folder a family."""

import importlib
import pkgutil
import sys
from types import ModuleType


def import_each(name: str) -> list[ModuleType]:
    """Import the module `name` of every family."""
    families = pkgutil.iter_modules(__path__, f"{__name__}.")
    return [importlib.import_module(f"{family.name}.{name}") for family in families]


# A pickle holds a function by the path of its module. These are the paths that release 0.1.0 wrote.
for _stored in "coding", "geometry", "match", "overlap", "propose", "suppress":
    sys.modules[f"{__name__}.{_stored}"] = sys.modules["boxwise"]
