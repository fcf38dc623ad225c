"""DOTA's files: labels, one for each image, and results, one for each class."""

import math
import re
import reprlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from boxwise.labels.fields import (
    Names,
    as_lines,
    check_count,
    clean_name,
    number,
    numbers,
    read_block,
    read_each,
    stack,
)
from boxwise.labels.files import FileError, read_lines, stem
from boxwise.labels.spelling import as_word
from boxwise.labels.table import Labels

_OBJECT = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
_TASK1 = "image score x1 y1 x2 y2 x3 y3 x4 y4"
_TASK2 = "image score xmin ymin xmax ymax"
_HEADER = re.compile(r"([^\W\d_][^\d:]*):")
_CORNERS = " ".join(["%.15g"] * 8)
MAX_FLAG = 9
"""A longer number is the end of a name, as in `Boeing 737`."""
TASK = re.compile(r"task([12])_", re.IGNORECASE)


def header(fields: list[str]) -> str | None:
    """Return the name of a header such as `gsd:0.25`."""
    match = _HEADER.match(" ".join(fields))
    # With as many numbers as a box has, a line is no header but perhaps an object that lost its line break.
    return match[1].strip().lower() if match and sum(not math.isnan(number(field)) for field in fields) < 7 else None


def _class_name(field: str) -> str:
    if not field.isdecimal() and math.isfinite(number(field)):
        raise ValueError(f"expected a class after eight coordinates, got {reprlib.repr(field)}; is this a YOLO file?")
    return clean_name(field, "class")


def _is_flag(values: np.ndarray) -> bool:
    return bool(((values == np.rint(values)) & (np.abs(values) <= MAX_FLAG)).all())


def _read_objects(path: Path, classes: Names, headers: set[str]) -> np.ndarray:
    """Return rows of eight coordinates, the class's code and the flag."""

    def parse(fields: list[str]) -> list[float] | None:
        if name := header(fields):
            headers.add(name)
            return None
        check_count(fields, _OBJECT)
        quad, name = numbers(fields[:8], _OBJECT.split()), _class_name(fields[8])
        flag = number(fields[9]) if len(fields) == 10 else 0.0
        if not _is_flag(np.array(flag)):
            raise ValueError(
                f"difficult must be a whole number of one digit, such as 0 or 1, got {reprlib.repr(fields[9])}; "
                "a class name cannot hold spaces"
            )
        return [*quad, classes.code(name), flag]

    lines = read_lines(path)
    start = next((at for at, line in enumerate(lines) if line.strip() and not header(line.split())), len(lines))
    block = read_block(lines[start:], 8)
    if block and block[0].shape[1] in (9, 10) and _is_flag(block[0][:, 9:]):
        table, names = block
        try:
            codes = classes.codes(list(map(_class_name, names)))
        except ValueError:
            pass
        else:
            read_each(path, lines[:start], parse)
            table[:, 8] = codes[table[:, 8].astype(np.int64)]
            return np.pad(table, ((0, 0), (0, 1))) if table.shape[1] == 9 else table
    return np.array(read_each(path, lines, parse)).reshape(-1, 10)


def read_labels(paths: Iterable[Path]) -> Labels:
    """Read a file for each image. Classes are sorted by name."""
    classes, images, tables = Names(), [], []
    headers: set[str] = set()
    for path in paths:
        images.append(stem(path))
        tables.append(_read_objects(path, classes, headers))
    table, image_index = stack(tables, 10)
    names = sorted(classes.all())
    rank = np.argsort(classes.codes(names))
    return Labels(
        quads=table[:, :8],
        image_index=image_index,
        class_index=rank[table[:, 8].astype(np.int64)],
        difficulty=table[:, 9].astype(np.int64),
        images=images,
        classes=names,
        format="dota",
        unread=tuple(sorted(headers)),
    )


def _read_detections(path: Path, images: Names) -> np.ndarray:
    """Return rows of the image's code, the score and eight coordinates."""
    form = _TASK2 if (task := TASK.match(path.name)) and task[1] == "2" else _TASK1
    width = len(form.split())

    def parse(fields: list[str]) -> list[float]:
        check_count(fields, form)
        return [images.code(clean_name(fields[0], "image's name")), *numbers(fields[1:], form.split()[1:])]

    lines = read_lines(path)
    block = read_block(lines, 0)
    if block and block[0].shape[1] == width and all(name.isprintable() for name in block[1]):
        table, names = block
        codes = images.codes([clean_name(name, "image's name") for name in names])
        table[:, 0] = codes[table[:, 0].astype(np.int64)]
    else:
        table = np.array(read_each(path, lines, parse)).reshape(-1, width)
    return table if form == _TASK1 else table[:, [0, 1, 2, 3, 4, 3, 4, 5, 2, 5]]


def read_results(paths: Iterable[Path]) -> Labels:
    """Read a file for each class, named `Task1_<class>.txt`, `Task2_<class>.txt` or `<class>.txt`."""
    images, tables = Names(), []
    classes: dict[str, Path] = {}
    for path in paths:
        try:
            name = clean_name(stem(path)[task.end() if (task := TASK.match(path.name)) else 0 :], "class")
        except ValueError as error:
            raise FileError(path, str(error)) from None
        if not name:
            raise FileError(path, "the name of a result file must give its class, as Task1_ship.txt does")
        if classes.setdefault(name, path) != path:
            raise FileError(path, f"holds the same class as {classes[name].name}; keep one of them in the folder")
        tables.append(_read_detections(path, images))
    table, class_index = stack(tables, 10)
    return Labels(
        quads=table[:, 2:],
        image_index=table[:, 0].astype(np.int64),
        class_index=class_index,
        scores=table[:, 1],
        images=images.all(),
        classes=list(classes),
        format="dota-results",
    )


def class_word(name: str) -> str:
    """Return a class as a label file can hold it: one word, which no reader takes for a coordinate."""
    word = as_word(name)
    return f"_{word}" if not word.isdecimal() and math.isfinite(number(word)) else word


def labels_text(labels: Labels, words: Sequence[str]) -> str:
    """Return the file of one image. `words` spell the classes. A crowd is as little to be found as a hard object."""
    names = [words[at] for at in labels.class_index.tolist()]
    flags = np.where(labels.difficulty != 0, labels.difficulty, labels.crowd)
    return as_lines(f"{_CORNERS} %s %d", *labels.quads.T, names, flags.clip(-MAX_FLAG, MAX_FLAG))


def results_text(labels: Labels, words: Sequence[str]) -> str:
    """Return the file of one class. `words` spell the images."""
    assert labels.scores is not None
    names = [words[at] for at in labels.image_index.tolist()]
    return as_lines(f"%s %r {_CORNERS}", names, labels.scores, *labels.quads.T)
