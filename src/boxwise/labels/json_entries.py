"""Values in JSON label files, checked a column at a time where there are many."""

import collections
import itertools
import operator
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from boxwise.labels.fields import MAX_COORDINATE, clean_name, number
from boxwise.labels.files import FileError

_REQUIRED: Any = object()


def as_number(value: Any, key: str) -> float:
    if type(value) not in (int, float) or not abs(value) <= MAX_COORDINATE:
        raise ValueError(f"{key} must be a finite number, at most {MAX_COORDINATE:g}, got {reprlib.repr(value)}")
    return float(value)


def as_flag(value: Any, key: str) -> int:
    """Return a whole number, for which true stands too. Null and false are 0."""
    if not (flag := as_number(int(value is True) if value is None or type(value) is bool else value, key)).is_integer():
        raise ValueError(f"{key} must be a whole number, got {flag:g}")
    return int(flag)


def as_points(points: Any, key: str, heights: bool = False) -> list[float]:
    """Return x and y in turn from a list of points. If `heights`, a point may have further numbers."""
    if type(points) is not list or not all(
        type(point) is list and (len(point) == 2 or (heights and len(point) > 2)) for point in points
    ):
        raise ValueError(f"{key} must be a list of [x, y], got {reprlib.repr(points)}")
    return [as_number(value, key) for point in points for value in point[:2]]


def floats(values: list[Any], quoted: bool = False) -> np.ndarray | None:
    """Return finite numbers as an array, or None for anything else. If `quoted`, they may stand in strings."""
    kinds = set(map(type, values))
    if quoted and str in kinds:
        return floats([number(value) if type(value) is str else value for value in values])
    if kinds - {float, int, bool}:
        return None
    try:
        array = np.fromiter(values, np.float64, len(values))
    except OverflowError:
        return None
    return array if (np.abs(array) <= MAX_COORDINATE).all() else None


def float_rows(values: list[Any], width: int) -> np.ndarray | None:
    """Return lists of `width` numbers as an array, or None for anything else."""
    if set(map(type, values)) - {list, tuple} or set(map(len, values)) - {width}:
        return None
    array = floats(list(itertools.chain.from_iterable(values)), quoted=True)
    return None if array is None else array.reshape(-1, width)


class Entries:
    """A JSON list of objects, read a column at a time. Only a bad column is walked, to find the entry to blame."""

    def __init__(self, path: Path, name: str, entries: Any) -> None:
        if not isinstance(entries, list):
            raise FileError(path, f'"{name}" must be a list, got {reprlib.repr(entries)}')
        self.path, self.name, self.entries = path, name, entries
        if set(map(type, entries)) - {dict}:
            raise self.blame("each entry", entries, lambda entry: type(entry) is dict, "an object")
        self.keys: set[str] = set().union(*entries)

    def __len__(self) -> int:
        return len(self.entries)

    def blame(self, key: str, values: list[Any], good: Callable[[Any], bool], expected: str) -> FileError:
        at = next(at for at, value in enumerate(values) if not good(value))
        got = "nothing" if values[at] is _REQUIRED else reprlib.repr(values[at])
        return FileError(self.path, f"{self.name}[{at}]: {key} must be {expected}, got {got}")

    def values(self, key: str, default: Any = _REQUIRED) -> list[Any]:
        try:
            return list(map(operator.itemgetter(key), self.entries))
        except KeyError:
            return [entry.get(key, default) for entry in self.entries]

    def numbers(self, key: str, default: Any = _REQUIRED) -> np.ndarray:
        """With a `default`, for which null stands too, the column is a loose one whose numbers may be quoted."""
        is_loose = default is not _REQUIRED
        if key not in self.keys and is_loose:
            return np.full(len(self), default, np.float64)
        values = self.values(key, default)
        if is_loose and None in values:
            values = [default if value is None else value for value in values]
        if (array := floats(values, is_loose)) is None:
            expected = f"a finite number, at most {MAX_COORDINATE:g}"
            raise self.blame(key, values, lambda value: floats([value], is_loose) is not None, expected)
        return array

    def integers(self, key: str, default: Any = _REQUIRED) -> np.ndarray:
        if ((array := self.numbers(key, default)) != np.rint(array)).any():
            raise self.blame(key, array.tolist(), float.is_integer, "a whole number")
        return array.astype(np.int64)

    def ids(self, key: str) -> list[Any]:
        """Return whole numbers and strings."""
        values = self.values(key)
        if set(map(type, values)) - {int, str}:
            values = [int(value) if type(value) is float and value.is_integer() else value for value in values]
            if set(map(type, values)) - {int, str}:
                raise self.blame(key, values, lambda value: type(value) in (int, str), "a whole number or a string")
        return values

    def own_ids(self) -> list[Any]:
        ids = self.ids("id")
        if len(counts := collections.Counter(ids)) < len(ids):
            raise self.blame("id", ids, lambda value: counts[value] == 1, "unique")
        return ids

    def positions(self, key: str, known: list[Any], where: str) -> np.ndarray:
        """Return where each entry's id stands in `known`. It may be quoted on one side and not on the other."""
        values, position = self.ids(key), {value: at for at, value in enumerate(known)}
        if not position.keys() >= set(values):
            spelled = {str(value): at for value, at in position.items()}
            position = {value: spelled[str(value)] for value in set(values) if str(value) in spelled} | position
        try:
            return np.fromiter(map(position.__getitem__, values), np.int64, len(values))
        except KeyError:
            raise self.blame(key, values, position.__contains__, f'an id listed under "{where}"') from None

    def names(self, key: str, ids: list[Any]) -> list[str]:
        """An id stands in for a missing name."""
        names = []
        for at, (entry, entry_id) in enumerate(zip(self.entries, ids, strict=True)):
            name = entry.get(key, entry_id)
            try:
                if type(name) not in (str, int) or not str(name).strip():
                    raise ValueError(f"{key} must be a name, got {reprlib.repr(name)}")
                names.append(clean_name(str(name), key).strip())
            except ValueError as error:
                raise FileError(self.path, f"{self.name}[{at}]: {error}") from None
        return names
