"""Python runs this as it starts, if `boxwise run` or `boxwise.patch` has put this folder on PYTHONPATH.

That may be any Python on the machine, also one without Boxwise.
"""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_hidden_one() -> None:
    """Leave the path, and give this module's name to the `sitecustomize` that would have had it."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec(__name__)
    if spec and spec.loader:
        module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _patch() -> None:
    names = [name for name in os.environ.get("BOXWISE_PATCH", "").split(",") if name]
    if not names:
        return
    try:
        from boxwise import patch
    except ImportError as error:
        if found := ", ".join(filter(importlib.util.find_spec, names)):
            print(f"Boxwise leaves {found} as it is, since {sys.executable} lacks it: {error}", file=sys.stderr)
    else:
        patch(*names)


if __name__ == "sitecustomize":
    try:
        _run_the_hidden_one()  # first, since it may be what puts Boxwise on the path
    finally:
        _patch()
