"""The operators, one folder a family."""

import importlib
import pkgutil
from types import ModuleType


def import_each(name: str) -> list[ModuleType]:
    """Import the module `name` of every family."""
    families = pkgutil.iter_modules(__path__, f"{__name__}.")
    return [importlib.import_module(f"{family.name}.{name}") for family in families]
