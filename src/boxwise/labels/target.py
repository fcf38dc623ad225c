"""What a writer is given, and what it returns."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from boxwise.labels.class_lists import CLASS_LIST
from boxwise.labels.files import FileError
from boxwise.labels.spelling import as_file_name, base_name, respell
from boxwise.labels.table import Labels, rows_by

Files = dict[str, Callable[[], str]]
"""The names of the files to write, each with a function that makes its text. All checks are done by then."""


@dataclasses.dataclass(frozen=True)
class Target:
    path: Path
    notes: list[str]
    """Takes a sentence for each change that the writer makes."""
    is_file: bool = False
    """Whether `path` is the one file to write, and not a folder."""
    images: Path | None = None
    """The georeferenced scenes."""

    def respell(self, kind: str, names: Sequence[str], spell: Callable[[str], str]) -> list[str]:
        return respell(self.path, kind, names, spell, self.notes)

    def file_for_each_image(self, labels: Labels, suffix: str, text_of: Callable[[Labels, int], str]) -> Files:
        """`text_of` takes the rows of an image and its position."""
        # A trainer looks for an image's labels under its bare name, so folders go unless they tell images apart.
        bare = base_name if len(set(map(base_name, labels.images))) == len(labels.images) else str
        stems = self.respell("image", labels.images, lambda name: as_file_name(bare(name)))
        if CLASS_LIST in (f"{stem.lower()}{suffix}" for stem in stems):
            raise FileError(self.path, f"an image's labels cannot be written as {CLASS_LIST}, the list of classes")
        return divided(labels, labels.image_index, [stem + suffix for stem in stems], text_of)


def divided(labels: Labels, owners: np.ndarray, names: list[str], text_of: Callable[[Labels, int], str]) -> Files:
    """Deal the rows among files: row i goes to `names[owners[i]]`."""

    def text(rows: np.ndarray, at: int) -> str:
        return text_of(labels.select(rows), at)

    parts = enumerate(zip(names, rows_by(owners, len(names)), strict=True))
    return {name: functools.partial(text, rows, at) for at, (name, rows) in parts}
