"""Find the label files that a path stands for, and tell their format."""

import math
import os
import reprlib
from pathlib import Path

from boxwise.labels.class_lists import CLASS_LIST
from boxwise.labels.fields import number
from boxwise.labels.files import FileError, list_folder, read_lines, read_text, stem
from boxwise.labels.formats import dota
from boxwise.labels.formats.yolo import MAX_FRACTION

_SUBFOLDERS = ("labelTxt", "labels", "annotations")


def label_files(path: Path) -> list[Path]:
    """Return a file itself; of a folder its text files, else its one JSON file, else those of its labels folder."""
    if not os.path.isdir(path):
        return [path]
    entries = list_folder(path)
    texts = [entry for entry in entries if entry.suffix.lower() == ".txt" and entry.name.lower() != CLASS_LIST]
    folders = [path / name for name in _SUBFOLDERS if (path / name).is_dir()]
    if folders and not any(dota.TASK.match(text.name) for text in texts):
        return label_files(folders[0])
    seen: dict[str, Path] = {}
    for text in texts:
        if (first := seen.setdefault(stem(text), text)) != text:
            raise FileError(text, f"has the same name as {first.name}; keep one of them in the folder")
    documents = [entry for entry in entries if entry.suffix.lower() == ".json"]
    if texts or len(documents) == 1:
        return texts or documents
    choices = [entry.name for entry in documents or entries if documents or entry.is_dir()]
    hint = f"; name one of {reprlib.repr(choices)}" if choices else ""
    raise FileError(path, f"holds neither .txt label files nor a single .json file{hint}")


def _fitting(fields: list[str]) -> set[str]:
    """Return the text formats in which a line could stand."""
    values = [number(field) for field in fields]
    numeric = [math.isfinite(value) for value in values]
    yolo = all(numeric) and values[0].is_integer() and values[0] >= 0
    fits = {
        "yolo": len(fields) in (5, 6) and all(numeric),
        "yolo-obb": len(fields) in (9, 10) and yolo and max(map(abs, values[1:9])) <= MAX_FRACTION,
        "dota": len(fields) in (9, 10)
        and all(numeric[:8])
        and (not numeric[8] or (fields[8].isdecimal() and values[-1].is_integer())),
        "dota-results": len(fields) == 10
        and all(numeric[1:])
        and (not numeric[0] or (0 <= values[1] <= 1 and max(values[2:]) > MAX_FRACTION)),
    }
    return {"dota"} if dota.header(fields) else {name for name, fit in fits.items() if fit}


def recognise(paths: list[Path]) -> str:
    """Return the one format that fits the first lines. Both kinds of COCO file count as `coco`."""
    if paths[0].suffix.lower() == ".json":
        return "coco"
    if any(tasks := [bool(dota.TASK.match(path.name)) for path in paths]):
        if not all(tasks):
            raise FileError(paths[tasks.index(False)], "lies among DOTA result files, but is not Task1_<class>.txt")
        return "dota-results"
    possible: set[str] = set()
    for path in paths:
        if len(paths) == 1 and read_text(path).lstrip().startswith(("{", "[")):
            return "coco"
        for line in filter(str.strip, read_lines(path)):
            fitting = _fitting(line.split())
            narrowed = possible & fitting if possible else fitting
            if len(narrowed) <= 1:  # a line that fits nothing is left for a reader to explain
                return min(narrowed or possible or {"yolo" if len(line.split()) in (5, 6) else "dota"})
            possible = narrowed
    if possible:
        raise FileError(paths[0], f"could be {' or '.join(sorted(possible))}; say which with --from")
    return "dota"


def file_for_image(labels: Path, image: Path) -> Path:
    """Return the one file in a folder of labels that belongs to an image file, or else `labels`."""
    if not os.path.isfile(image):
        return labels
    own = (path for path in label_files(labels) if stem(path) == stem(image) and not dota.TASK.match(path.name))
    return next(own, labels)
