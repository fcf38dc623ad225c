"""DOTA's label files: a line `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]` for each object."""

import math
import re
import reprlib
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boxwise.labels.files import FileError, read_lines

_FORM = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
_COORDINATES = _FORM.split()[:8]
_HEADER = re.compile(r"\s*([^\W\d_][^\d:]*):(.*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Labels(NamedTuple):
    """The objects of one image, in the order of the file."""

    quads: np.ndarray
    """(N, 8) float64 corners in pixels, as written: of either winding, perhaps flat or off the image."""
    names: list[str]
    difficulty: np.ndarray
    """(N,) int64 flags. Any but 0 means difficult."""
    headers: dict[str, str]
    """Lines such as `gsd:0.25`, by their name in lower case."""


def read_dota(path: str | Path) -> Labels:
    """Read a label file. Any line but an object, a `name:value` header or a blank one raises `FileError`."""
    path = Path(path)
    quads, names, flags, headers = [], [], [], {}
    for line_number, line in enumerate(read_lines(path), 1):
        fields = line.split()
        if not fields:
            continue
        # With as many numbers as a box has, a line is no header but perhaps an object that lost its line break.
        if (header := _HEADER.match(line)) and sum(not math.isnan(_number(field)) for field in fields) < 7:
            headers[header[1].strip().lower()] = header[2].strip()
            continue
        try:
            quad, name, flag = _object(fields)
        except ValueError as error:
            raise FileError(path, str(error), line_number) from None
        quads.append(quad)
        names.append(name)
        flags.append(flag)
    return Labels(np.array(quads, np.float64).reshape(-1, 8), names, np.array(flags, np.int64), headers)


def _number(field: str) -> float:
    """NaN for anything but a number."""
    try:
        return math.nan if "_" in field else float(field)
    except ValueError:
        return math.nan


def _object(fields: list[str]) -> tuple[list[float], str, int]:
    if not 9 <= len(fields) <= 10:
        line = reprlib.repr(" ".join(fields))
        raise ValueError(f"expected 9 or 10 fields separated by spaces ({_FORM}), got {len(fields)}: {line}")
    quad = [_number(field) for field in fields[:8]]
    for coordinate, field, value in zip(_COORDINATES, fields, quad, strict=False):
        if not math.isfinite(value):
            raise ValueError(f"{coordinate} must be a finite number such as 12 or 12.5, got {reprlib.repr(field)}")
    name = fields[8]
    if _CONTROL.search(name):
        raise ValueError(f"the class holds a control character: {reprlib.repr(name)}")
    if not name.isdecimal() and math.isfinite(_number(name)):
        raise ValueError(f"expected a class after eight coordinates, got {reprlib.repr(name)}; is this a YOLO file?")
    flag = _number(fields[9]) if len(fields) == 10 else 0.0
    if not (flag.is_integer() and abs(flag) < 2**31):
        raise ValueError(
            f"difficult must be a whole number such as 0 or 1, got {reprlib.repr(fields[9])}; "
            "a class name cannot hold spaces"
        )
    return quad, unicodedata.normalize("NFC", name), int(flag)
