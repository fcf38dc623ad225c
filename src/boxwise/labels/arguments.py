"""The kinds of argument that `read`, `write` and `tile` share."""

import os
import reprlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

PathLike = str | os.PathLike[str]
Progress = Callable[[int, int], object]
T = TypeVar("T")


def as_path(name: str, value: PathLike) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, got {reprlib.repr(value)}")
    return Path(value)


def check_progress(progress: Progress | None) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of the number done and the total, or None, got {progress!r}")


def reporting(items: Sequence[T], progress: Progress | None) -> Iterator[T]:
    for done, item in enumerate(items, 1):
        yield item
        if progress:
            progress(done, len(items))
