"""The environment through which a patch reaches other Python processes."""

import os
from collections.abc import Iterable

NAMES = "BOXWISE_PATCH"
STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def variables(frameworks: Iterable[str]) -> dict[str, str]:
    """Return what to add to this process's environment, so that Python runs `startup/sitecustomize.py`."""
    path = os.environ.get("PYTHONPATH")
    others = [entry for entry in path.split(os.pathsep) if entry != STARTUP] if path else []
    return {NAMES: ",".join(sorted(set(frameworks))), "PYTHONPATH": os.pathsep.join([STARTUP, *others])}
