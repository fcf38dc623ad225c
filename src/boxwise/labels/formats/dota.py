"""DOTA's labels, one file for each image: four corners in pixels, a class and a flag."""

import math
import re
import reprlib
from pathlib import Path

import numpy as np

from boxwise.labels.fields import (
    Names,
    as_lines,
    clean_name,
    number,
    numbers,
    read_block,
    read_each,
    read_fields,
    stack,
)
from boxwise.labels.rows import are_whole
from boxwise.labels.source import Source
from boxwise.labels.spelling import as_word
from boxwise.labels.table import Labels
from boxwise.labels.target import Files, Target

FORM = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
CORNERS = " ".join(["%.15g"] * 8)
MAX_FLAG = 9
"""A longer number is the end of a name, as in `Boeing 737`."""

_HEADER = re.compile(r"([^\W\d_][^\d:]*):")
_COMMAS = re.compile(r"\s*(?:[-+\d.eE]+\s*,\s*){8}[^\W\d][^,]*(?:,\s*-?\d\s*)?")


def _header(fields: list[str]) -> str | None:
    """Return the name of a header such as `gsd:0.25`."""
    match = _HEADER.match(" ".join(fields))
    # With as many numbers as a box has, a line is no header but perhaps an object that lost its line break.
    return match[1].strip().lower() if match and sum(not math.isnan(number(field)) for field in fields) < 7 else None


def _is_number(field: str) -> bool:
    return math.isfinite(number(field))


def _is_flag(values: np.ndarray) -> bool:
    return bool(((values == np.rint(values)) & (np.abs(values) <= MAX_FLAG)).all())


def _could_be_object(fields: list[str]) -> bool:
    return len(fields) > 8 and all(map(_is_number, fields[:8])) and (fields[8].isdecimal() or not _is_number(fields[8]))


def fits(source: Source) -> bool:
    """A word in the ninth place settles it. Rows of numbers alone need whole ones for the class and the flag."""
    rows = source.rows
    if rows.worded:
        has_commas = _COMMAS.fullmatch(" ".join(rows.first)) and not source.files[0].name.startswith(("gt_", "res_"))
        return bool(_header(rows.first) or has_commas) or all(map(_could_be_object, (rows.first, rows.worded)))
    if not (_could_be_object(rows.first) and np.isin(rows.widths, (9, 10)).all()):
        return False
    return bool(are_whole(rows.column(8)).all()) and _is_flag(rows.column(-1)[rows.widths == 10])


def _class_name(field: str) -> str:
    if not field.isdecimal() and _is_number(field):
        raise ValueError(f"expected a class after eight coordinates, got {reprlib.repr(field)}; is this a YOLO file?")
    return clean_name(field, "class")


def _class_and_flag(words: list[str]) -> tuple[str, float]:
    """A name may have several words, unless one of them could be a further column."""
    flag = number(words[-1]) if len(words) > 1 else math.nan
    if math.isnan(flag):
        flag = 0
    elif _is_flag(np.array(flag)):
        words = words[:-1]
    else:
        raise ValueError(
            f"difficult must be a whole number of one digit, such as 0 or 1, got {reprlib.repr(words[-1])}; "
            "a class name that ends in a number needs a flag after it"
        )
    figures = list(filter(_is_number, words))
    if len(words) > 1 and figures and (len(figures) > 1 or _is_number(words[0]) or not _is_model(figures[0])):
        raise ValueError(
            f"{reprlib.repr(' '.join(words))} could be a class's name, or hold a further column; "
            "join the words of a name with hyphens"
        )
    return _class_name(" ".join(words)), flag


def _is_model(figure: str) -> bool:
    """As in `Boeing 737` or `Type 2`. A 0, a 1 or a fraction is more likely a flag or a score."""
    return figure.isdecimal() and number(figure) > 1


def _read_objects(path: Path, classes: Names, headers: set[str]) -> np.ndarray:
    """Return rows of eight coordinates, the class's code and the flag."""

    def parse(fields: list[str]) -> list[float] | None:
        if name := _header(fields):
            headers.add(name)
            return None
        if len(fields) < 9:
            line = reprlib.repr(" ".join(fields))
            raise ValueError(f"expected 9 or 10 fields separated by spaces ({FORM}), got {len(fields)}: {line}")
        quad, (name, flag) = numbers(fields[:8], FORM.split()), _class_and_flag(fields[8:])
        return [*quad, classes.code(name), flag]

    lines = read_fields(path)
    start = next((at for at, line in enumerate(lines) if line.strip() and not _header(line.split())), len(lines))
    if lines[start:] and all(_COMMAS.fullmatch(line) for line in lines[start:] if line.strip()):
        lines[start:] = [line.replace(",", " ") for line in lines[start:]]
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


def read(source: Source) -> Labels:
    """Classes are sorted by name."""
    classes, headers = Names(), set[str]()
    table, image_index = stack([_read_objects(path, classes, headers) for path, _ in source.each()], 10)
    names = sorted(classes.all())
    rank = np.argsort(classes.codes(names))
    return Labels(
        quads=table[:, :8],
        image_index=image_index,
        class_index=rank[table[:, 8].astype(np.int64)],
        difficulty=table[:, 9].astype(np.int64),
        images=source.names,
        classes=names,
        format="dota",
        unread=tuple(sorted(headers)),
    )


def _class_word(name: str) -> str:
    """Return a class as DOTA's own tools read it: one word, which no reader takes for a coordinate."""
    word = as_word(name)
    return f"_{word}" if not word.isdecimal() and _is_number(word) else word


def flags(labels: Labels) -> np.ndarray:
    """A crowd is as little to be found as a hard object."""
    return np.where(labels.difficulty != 0, labels.difficulty, labels.crowd)


def _labels_text(labels: Labels, words: list[str]) -> str:
    """Return the file of one image. `words` spell the classes."""
    names = [words[at] for at in labels.class_index.tolist()]
    return as_lines(f"{CORNERS} %s %d", *labels.quads.T, names, flags(labels).clip(-MAX_FLAG, MAX_FLAG))


def write(labels: Labels, target: Target) -> Files:
    words = target.respell("class", labels.classes, _class_word)
    return target.file_for_each_image(labels, ".txt", lambda part, _: _labels_text(part, words))
