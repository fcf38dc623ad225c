"""The numbers in a set of text files, read once for recognition and for the reader that it picks."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from boxwise.labels.fields import MAX_COORDINATE, Names, check_count, number, numbers, read_block, read_fields
from boxwise.labels.files import FileError

_BATCH = 1 << 14  # lines


class Rows:
    """The lines of some files that are not blank, up to the first with a field that is no number.

    With `classes`, the first field of each line is a name, and its value is the name's code.
    """

    def __init__(self, files: Sequence[Path], classes: Names | None = None) -> None:
        self.files, self._classes = files, classes
        self.first: list[str] = []
        """The fields of the first line."""
        self.worded: list[str] = []
        """The fields of the line at which reading stopped, if it did."""
        self._counts: list[int] = []
        parts = [(np.empty(0), np.empty(0, np.int64))]
        for lines in self._batches():
            parts.append(self._parse(lines))
            if self.worded:
                break
        self.values, self.widths = map(np.concatenate, zip(*parts, strict=True))
        self.starts = np.cumsum(self.widths) - self.widths
        self.file_index = np.repeat(np.arange(len(self._counts)), np.array(self._counts, np.int64))

    def _batches(self) -> Iterator[list[str]]:
        """The first line comes alone, since in most formats it holds a word."""
        batch: list[str] = []
        for path in self.files:
            lines = list(filter(str.strip, read_fields(path)))
            self._counts.append(len(lines))
            if lines and not self.first:
                self.first = lines[0].split()
                yield [lines.pop(0)]
            batch += lines
            if len(batch) >= _BATCH:
                yield from (batch[at : at + _BATCH] for at in range(0, len(batch), _BATCH))
                batch = []
        if batch:
            yield batch

    def _parse(self, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
        if self._classes is None:
            if (block := read_block(lines)) and len(block[0]) == len(lines):
                return block[0].ravel(), np.full(len(lines), block[0].shape[1])
            widths = np.array([len(line.split()) for line in lines])
            if (block := read_block([" ".join(lines)])) and block[0].size == widths.sum():
                return block[0].ravel(), widths
        rows = []
        for fields in map(str.split, lines):
            row = list(map(number, fields))
            if self._classes is not None:
                row[0] = self._classes.code(fields[0])
            if not all(abs(value) <= MAX_COORDINATE for value in row):
                self.worded = fields
                break
            rows.append(row)
        return np.fromiter(itertools.chain.from_iterable(rows), np.float64), np.array(list(map(len, rows)), np.int64)

    def __len__(self) -> int:
        return len(self.widths)

    @functools.cached_property
    def width(self) -> int:
        """The number of fields that every line has, if all are numbers, or else 0."""
        return len(self.first) if not self.worded and (self.widths == len(self.first)).all() else 0

    @property
    def table(self) -> np.ndarray:
        """The values as (N, `width`)."""
        return self.values.reshape(-1, self.width)

    def column(self, at: int) -> np.ndarray:
        """Return one value of each row. A negative position counts from the end."""
        return self.values[self.starts + (at if at >= 0 else self.widths + at)]

    def explain(self, row: int, check: Callable[[list[str]], object]) -> FileError:
        """Return the error of a row with its file and line. `check` raises the cause, or returns it."""
        path = self.files[file := self.file_index[row]]
        lines = ((at, line) for at, line in enumerate(read_fields(path), 1) if line.strip())
        at, line = next(itertools.islice(lines, row - sum(self._counts[:file]), None), (None, ""))
        try:
            return FileError(path, str(check(line.split())), at)
        except ValueError as error:
            return FileError(path, str(error), at)

    def refuse(self, bad: np.ndarray, cause: Callable[[list[str]], object]) -> None:
        """Raise the error of the first row that is `bad`, if any is."""
        if bad.any():
            raise self.explain(int(bad.argmax()), cause)

    def checked(self, form: str) -> np.ndarray:
        """Return the table of rows that have a number for each word of `form`. One in brackets is on all or none."""
        words = form.replace("[", "").replace("]", "").split()
        least = len(words) - form.count("[")
        self.refuse((self.widths < least) | (self.widths > len(words)), lambda fields: check_count(fields, form))
        self.refuse(
            self.widths != len(self.first),
            lambda fields: (
                f"got {len(fields)} fields after lines of {len(self.first)}; give a score on all lines or on none"
            ),
        )
        if self.worded:
            named = int(self._classes is not None)

            def check(fields: list[str]) -> None:
                check_count(fields, form)
                numbers(fields[named:], words[named:])

            raise self.explain(len(self), check)
        return self.table if len(self) else np.empty((0, least))

    def check_numbers(self) -> None:
        """Refuse a field that is no number, in rows of any length."""
        if self.worded:
            raise self.explain(len(self), lambda fields: numbers(fields, (f"field {at}" for at in itertools.count(1))))


def are_whole(values: np.ndarray) -> np.ndarray:
    """Tell which values are whole numbers from 0."""
    return (values == np.rint(values)) & (values >= 0)


def are_scores(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def mostly(truths: np.ndarray) -> bool:
    return bool(2 * np.count_nonzero(truths) > truths.size)
