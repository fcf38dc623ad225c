"""Numbers and names in lines of text."""

import collections
import itertools
import math
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boxwise.labels.files import FileError, read_text, split_lines

MAX_COORDINATE = 1e15
"""No number in a label file may be larger, so that products of coordinates stay finite."""

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

_FIELD = r"(?<!\S)[-+]?\d+{}\d+(?:[eE][-+]?\d+)?(?!\S)"
_WITH_COMMA, _WITH_POINT = re.compile(_FIELD.format(",")), re.compile(_FIELD.format(r"\."))
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def with_points(text: str) -> str:
    """Turn decimal commas into points, unless a number has a point or every comma could mark thousands."""
    if "," not in text or _WITH_POINT.search(text):
        return text
    if all(_THOUSANDS.fullmatch(match[0]) for match in _WITH_COMMA.finditer(text)):
        return text
    return _WITH_COMMA.sub(lambda match: match[0].replace(",", "."), text)


def read_fields(path: Path) -> list[str]:
    """Return the lines of a file whose fields are separated by white space."""
    return split_lines(with_points(read_text(path).replace("\ufeff", "")))


def number(field: str) -> float:
    """NaN for anything but a number."""
    try:
        return math.nan if "_" in field else float(field)
    except ValueError:
        return math.nan


def numbers(fields: Sequence[str], names: Iterable[str]) -> list[float]:
    """Return a number for each name, or raise a `ValueError` that names the first field without one."""
    values = []
    for name, field in zip(names, fields, strict=False):
        values.append(number(field))
        if not abs(values[-1]) <= MAX_COORDINATE:
            limit = f", at most {MAX_COORDINATE:g}" if math.isfinite(values[-1]) else ""
            comma = "; write decimals with a point, and no comma" if _WITH_COMMA.fullmatch(field) else ""
            raise ValueError(
                f"{name} must be a finite number such as 12 or 12.5{limit}, got {reprlib.repr(field)}{comma}"
            )
    return values


def check_count(fields: Sequence[str], form: str) -> None:
    """Refuse a line without one field for each word of `form`. A word in brackets is optional."""
    most = len(form.split())
    least = most - form.count("[")
    if not least <= len(fields) <= most:
        expected, line = " or ".join(map(str, range(least, most + 1))), reprlib.repr(" ".join(fields))
        raise ValueError(f"expected {expected} fields separated by spaces ({form}), got {len(fields)}: {line}")


def clean_name(name: str, kind: str) -> str:
    """Return a name in the one Unicode form in which names are compared."""
    if CONTROL.search(name):
        raise ValueError(f"the {kind} holds a control character: {reprlib.repr(name)}")
    return unicodedata.normalize("NFC", name)


class Names:
    """Numbers names, or ids, in the order in which they are first seen."""

    def __init__(self) -> None:
        self._codes: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
        self.code = self._codes.__getitem__

    def codes(self, names: list[Any]) -> np.ndarray:
        return np.fromiter(map(self.code, names), np.int64, len(names))

    def all(self) -> list[Any]:
        return list(self._codes)


def read_block(lines: list[str], name_column: int | None = None) -> tuple[np.ndarray, list[str]] | None:
    """Read lines of equally many numbers at NumPy's speed; one column may hold names, and gets their positions.

    Return None for anything else: the caller then reads line by line, which finds the cause.
    """
    if not any(map(str.strip, lines)):
        return None
    names = Names()
    try:
        converters: Any = None if name_column is None else {name_column: names.code}
        table = np.loadtxt(lines, comments=None, converters=converters, ndmin=2)
    except ValueError:
        return None
    return (table, names.all()) if -MAX_COORDINATE <= table.min() <= table.max() <= MAX_COORDINATE else None


def read_each(path: Path, lines: list[str], parse: Callable[[list[str]], list[float] | None]) -> list[list[float]]:
    """Return what `parse` makes of the fields of each line. Its `ValueError` gains the file and the line."""
    rows = []
    for line_number, line in enumerate(lines, 1):
        try:
            if (fields := line.split()) and (row := parse(fields)) is not None:
                rows.append(row)
        except ValueError as error:
            raise FileError(path, str(error), line_number) from None
    return rows


def as_lines(form: str, *columns: Sequence[object] | np.ndarray) -> str:
    """Return a line for each row of the columns, laid out by the `%` fields of `form`."""
    lists = (column.tolist() if isinstance(column, np.ndarray) else column for column in columns)
    return "".join(map(f"{form}\n".__mod__, zip(*lists, strict=True)))


def stack(tables: list[np.ndarray], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of all tables, and for each row the position of its table."""
    owners = np.repeat(np.arange(len(tables)), np.array([len(table) for table in tables], np.int64))
    return np.concatenate([np.empty((0, width)), *tables]), owners
