"""Tell the files of an earlier result from the other things that a folder of labels may hold."""

import re
from collections.abc import Sequence
from pathlib import Path

from boxwise.labels.class_lists import CLASS_LIST
from boxwise.labels.files import blaming
from boxwise.labels.locating import may_hold_labels
from boxwise.labels.output import Part

SUFFIXES = {"text": ".txt", "xml": ".xml"}
"""For each syntax that is written as a folder."""

_HEAD_BYTES = 4096
_VOC = b"<annotation>\n  <filename>"
_LINE = re.compile(
    # DOTA's labels, its results, and YOLO's boxes or corners with or without a score; N stands for a number.
    rb"N(?: N){7} \S+ -?\d+|\S+(?: N){9}|\d+(?:(?: N){4}){1,2}(?: N)?".replace(b"N", rb"-?[\d.]+(?:e[-+]?\d+)?")
)


def _is_ours(path: Path) -> bool:
    """Tell whether a file begins as those that Boxwise writes do."""
    with blaming(path), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if path.suffix.lower() == ".xml":
        return head.startswith(_VOC)
    lines = head.splitlines()
    if len(head) == _HEAD_BYTES and len(lines) > 1:
        del lines[-1]
    return path.name == CLASS_LIST or all(map(_LINE.fullmatch, lines))


def label_folder(folder: Path, names: Sequence[str]) -> Part:
    """Return the part of a result that puts the label files `names` into `folder`.

    A list of classes says nothing about labels that name theirs, so it goes only from a folder that is cleared.
    """

    def passes_for_it(path: Path) -> bool:
        if path.name == CLASS_LIST:
            return not names
        return path.suffix.lower() in SUFFIXES.values() and may_hold_labels(path)

    return Part(folder, names, passes_for_it, _is_ours)
