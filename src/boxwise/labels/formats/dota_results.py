"""DOTA's results, one file for each class, named `Task1_<class>.txt`, `Task2_<class>.txt` or `<class>.txt`."""

import math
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
    read_fields,
    stack,
)
from boxwise.labels.files import FileError, stem
from boxwise.labels.formats import dota, yolo
from boxwise.labels.locating import TASK
from boxwise.labels.rows import are_scores
from boxwise.labels.source import Source, naming
from boxwise.labels.spelling import as_file_word, as_word
from boxwise.labels.table import Labels
from boxwise.labels.target import Files, Target, divided
from boxwise.labels.wording import some

FORM = "image score x1 y1 x2 y2 x3 y3 x4 y4"

_TASK2 = "image score xmin ymin xmax ymax"


def are_named(files: list[Path]) -> bool:
    """Tell whether the files are named as DOTA's server wants them, which settles their format."""
    named = [bool(TASK.match(path.name)) for path in files]
    if any(named) and not all(named):
        raise FileError(files[named.index(False)], "lies among DOTA result files, but is not Task1_<class>.txt")
    return any(named)


def fits(source: Source) -> bool:
    """Where images are named by numbers, the second column must hold scores and the rest pixels."""
    rows = source.rows
    if rows.worded:
        lines = rows.first, rows.worded
        return all(len(fields) == 10 and all(math.isfinite(number(field)) for field in fields[1:]) for fields in lines)
    return rows.width == 10 and are_scores(rows.table[:, 1]) and not yolo.are_fractions(rows.table[:, 2:])


def _read_detections(path: Path, images: Names) -> np.ndarray:
    """Return rows of the image's code, the score and eight coordinates."""
    form = _TASK2 if (task := TASK.match(path.name)) and task[1] == "2" else FORM
    width = len(form.split())

    def parse(fields: list[str]) -> list[float]:
        check_count(fields, form)
        return [images.code(clean_name(fields[0], "image's name")), *numbers(fields[1:], form.split()[1:])]

    lines = read_fields(path)
    block = read_block(lines, 0)
    if block and block[0].shape[1] == width and all(name.isprintable() for name in block[1]):
        table, names = block
        codes = images.codes([clean_name(name, "image's name") for name in names])
        table[:, 0] = codes[table[:, 0].astype(np.int64)]
    else:
        table = np.array(read_each(path, lines, parse)).reshape(-1, width)
    return table if form == FORM else table[:, [0, 1, 2, 3, 4, 3, 4, 5, 2, 5]]


def read(source: Source) -> Labels:
    images, tables = Names(), []
    classes: dict[str, Path] = {}
    for path, _ in source.each():
        with naming(path):
            name = clean_name(stem(path)[task.end() if (task := TASK.match(path.name)) else 0 :], "class")
        if not name:
            raise FileError(path, "the name of a result file must give its class, as Task1_ship.txt does")
        if classes.setdefault(name, path) != path:
            raise FileError(path, f"holds the same class as {classes[name]}; read one of them")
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


def write(labels: Labels, target: Target) -> Files:
    def text(part: Labels, _: int) -> str:
        assert part.scores is not None
        names = [words[at] for at in part.image_index.tolist()]
        return as_lines(f"%s %r {dota.CORNERS}", names, part.scores, *part.quads.T)

    words = target.respell("image", labels.images, as_word)
    names = [f"Task1_{name}.txt" for name in target.respell("class", labels.classes, as_file_word)]
    if target.is_file and len(names) == 1 and names[0] != target.path.name:
        target.notes.append(f"A result file's name tells its class: this one would be {some(names)}.")
    return divided(labels, labels.class_index, names, text)
