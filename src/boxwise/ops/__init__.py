"""The operators, one folder a family."""

import pkgutil
import sys


def families() -> list[str]:
    """Return the package of each family."""
    return [family.name for family in pkgutil.iter_modules(__path__, f"{__name__}.") if family.ispkg]


# A pickle holds a function by the path of its module. These are the paths that release 0.1.0 wrote.
for _stored in "coding", "geometry", "match", "overlap", "propose", "suppress":
    sys.modules[f"{__name__}.{_stored}"] = sys.modules["boxwise"]
