"""What the table says about a format."""

import dataclasses
import enum
from collections.abc import Callable

from boxwise.labels.source import Source
from boxwise.labels.table import Labels
from boxwise.labels.target import Files, Target


class Holds(enum.Flag):
    """What a format's files can say. `write` reports all else as lost."""

    NOTHING = 0
    ROTATION = enum.auto()
    NAMES = enum.auto()
    """An object's class is a name. Without this it is a number, and the order of the classes matters."""
    UNUSED_CLASSES = enum.auto()
    DIFFICULTY = enum.auto()
    CROWDS = enum.auto()
    SIZES = enum.auto()
    IDS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Format:
    syntax: str
    """`text`, `json` or `xml`. Recognition asks only the formats of a file's syntax."""
    summary: str
    """Tells this format from others that fit the same files."""
    fits: Callable[[Source], bool] | None
    """Weighs the files. None for a format that nothing in them could show."""
    read: Callable[[Source], Labels]
    write: Callable[[Labels, Target], Files] | None = None
    holds: Holds = Holds.NOTHING
    file_holds: str = "image"
    """One file holds an `image`, a `class`, a whole `set`, or any number of `scenes`."""
    must_be_named: bool = False
    """Its files look too much like other things to be read on their looks."""
    results: str | None = None
    """The format that takes detections in its place."""
    for_trainers: bool = False
    protocol: str = "dota"
    """How its ground truth is scored by default."""
