"""`patch`: the frameworks that it knows, and the order of its steps."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from boxwise.core.loading import load
from boxwise.integrations import children, imports

if TYPE_CHECKING:
    from boxwise.integrations.replacing import Replacement

FRAMEWORKS = ("ultralytics", "transformers", "torchvision", "mmcv", "mmdet", "detectron2")

_patched: set[str] = set()


def patch(*names: str) -> None:
    """Make frameworks run their box work on Boxwise, in this process and in the Python processes that it starts.

    No framework is imported, and none needs to be installed. It does not matter whether one was imported before,
    except that an mmcv without compiled operators must be patched before anything tries to import `mmcv.ops`.
    Each replacement compares itself with its original at first use, and steps aside with a warning if they differ.

    Args:
        names: Any of `ultralytics`, `transformers`, `torchvision`, `mmcv`, `mmdet` and `detectron2`. With no names,
            all are patched.

    Returns:
        None.

    Example:
        >>> boxwise.patch("ultralytics")
    """
    for name in chosen(names):
        if name not in _patched:
            _patched.add(name)
            imports.after_import(name, functools.partial(_watch, name))
    os.environ.update(children.variables(_patched))


def chosen(names: Iterable[str]) -> Sequence[str]:
    """Return the frameworks that these names stand for."""
    names = list(names)
    for name in names:
        if not isinstance(name, str) or name not in FRAMEWORKS:
            kind = ValueError if isinstance(name, str) else TypeError
            raise kind(f"each name must be one of {', '.join(map(repr, FRAMEWORKS))}, got {name!r}")
    return names or FRAMEWORKS


def replacements(framework: str) -> Sequence["Replacement"]:
    return load(f"boxwise.integrations.{framework}").REPLACEMENTS


def _watch(framework: str, _package: object) -> None:
    for replacement in replacements(framework):
        imports.after_import(replacement.module, replacement.install)


def unpatch() -> None:
    """Leave this process as it was, but for its environment. Tests and benchmarks need that."""
    imports.forget()
    while _patched:
        for replacement in replacements(_patched.pop()):
            replacement.uninstall()
