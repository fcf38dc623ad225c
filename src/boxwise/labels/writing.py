"""`write`: any format, with an account of what it cannot hold."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from boxwise.core.checks import choice
from boxwise.labels.arguments import PathLike, Progress, as_path, check_progress, reporting
from boxwise.labels.class_lists import CLASS_LIST, read_classes
from boxwise.labels.fields import MAX_COORDINATE
from boxwise.labels.files import FileError, blaming
from boxwise.labels.formats import coco, dota, yolo
from boxwise.labels.not_kept import not_kept
from boxwise.labels.output import check_output, check_replaceable, make_folder, other_files, write_text
from boxwise.labels.reading import FORMATS, as_reference
from boxwise.labels.spelling import as_file_name, as_file_word, as_line, as_word, base_name, respell
from boxwise.labels.splits import number_classes
from boxwise.labels.table import Labels, rows_by
from boxwise.labels.training import for_training
from boxwise.labels.wording import counted, some


def target_format(labels: Labels, format: str) -> str:
    """Detections go into result files, unless they came as COCO annotations and stay so."""
    choice("format", format, dict.fromkeys(FORMATS))
    if labels.scores is None or format not in ("dota", "coco") or format == labels.format == "coco":
        return format
    return f"{format}-results"


def is_one_file(path: Path, format: str) -> bool:
    """Tell whether `write` takes `path` for a file, not a folder."""
    return format.startswith("coco") or (path.suffix.lower() == ".txt" and not os.path.isdir(path))


def _text_files(
    labels: Labels, path: Path, format: str, notes: list[str]
) -> tuple[list[str], np.ndarray, Callable[[Labels], str]]:
    """Return the names of the files, the file of each row, and what makes the text of a file's rows."""
    if format == "dota-results":
        images = respell(path, "image", labels.images, as_word, notes)
        stems = respell(path, "class", labels.classes, as_file_word, notes)
        return [f"Task1_{stem}.txt" for stem in stems], labels.class_index, lambda part: dota.results_text(part, images)

    # A trainer looks for an image's labels under its bare name, so folders go unless they tell images apart.
    bare = base_name if len(set(map(base_name, labels.images))) == len(labels.images) else str
    stems = respell(path, "image", labels.images, lambda name: as_file_name(bare(name)), notes)
    names = [f"{stem}.txt" for stem in stems]
    if CLASS_LIST in map(str.lower, names):
        raise FileError(path, f"an image's labels cannot be written as {CLASS_LIST}, which is the list of classes")
    if format == "dota":
        words = respell(path, "class", labels.classes, dota.class_word, notes)
        return names, labels.image_index, lambda part: dota.labels_text(part, words)
    if unknown := [labels.images[at] for at in np.unique(labels.image_index) if not labels.sizes[at].all()]:
        raise FileError(path, f"no size is known for {some(unknown)}. {yolo.NEEDS_SIZE}")
    return names, labels.image_index, lambda part: yolo.labels_text(part, format)


def _write_file(labels: Labels, path: Path, format: str, notes: list[str]) -> None:
    text_of: Callable[[Labels], str] = coco.annotations_text if format == "coco" else coco.results_text
    if not format.startswith("coco"):
        names, _, text_of = _text_files(labels, path, format, notes)
        if len(names) != 1:
            raise FileError(path, f"these labels make {counted(len(names), 'file')} in {format}; name a folder")
        if format == "dota-results" and path.name != names[0]:
            notes.append(f"A result file's name tells its class: this one would be {some(names)}.")
        if format.startswith("yolo") and labels.classes:
            numbered = some(f"{at} {name}" for at, name in enumerate(labels.classes))
            notes.append(f"There are no class names in a single {format} file: they are numbered {numbered}.")
    make_folder(path.parent)
    check_output(path, [])
    write_text(path, text_of(labels))


def _write_folder(labels: Labels, path: Path, format: str, progress: Progress | None, notes: list[str]) -> None:
    names, owners, text_of = _text_files(labels, path, format, notes)
    is_yolo = format.startswith("yolo")
    classes = respell(path, "class", labels.classes, as_line, notes) if is_yolo else []
    make_folder(path)
    check_replaceable(path, [*names, CLASS_LIST] if is_yolo else names)
    others = other_files(path, [*names, CLASS_LIST], ".txt")
    if is_yolo:
        earlier = read_classes(path / CLASS_LIST) if others and (path / CLASS_LIST).is_file() else []
        if classes[: len(earlier)] != earlier:
            raise FileError(path, f"holds earlier labels, whose classes a new {CLASS_LIST} would change; name another")
        write_text(path / CLASS_LIST, "".join(f"{name}\n" for name in classes))
    for name, rows in reporting(list(zip(names, rows_by(owners, len(names)), strict=True)), progress):
        write_text(path / name, text_of(labels.select(rows)))
    notes += others


def file_texts(labels: Labels, path: Path, format: str, notes: list[str]) -> tuple[list[str], Iterable[str]]:
    """Return the names and the texts of the files that prepared ground truth makes at `path`. Nothing is written."""
    notes += not_kept(labels, format)
    if format == "coco":
        return [path.name], [coco.annotations_text(labels)]
    names, owners, text_of = _text_files(labels, path, format, notes)
    texts = (text_of(labels.select(rows)) for rows in rows_by(owners, len(names)))
    if not format.startswith("yolo"):
        return names, texts
    classes = "".join(f"{name}\n" for name in respell(path, "class", labels.classes, as_line, notes))
    return [CLASS_LIST, *names], [classes, *texts]


def prepare(
    labels: Labels, path: Path, format: str, names: Labels | PathLike | Sequence[str] | None = None
) -> tuple[Labels, list[str]]:
    """Return the rows and class numbers that `write` puts at `path`, with notes on what changed. Nothing is written.

    Preparing the result again changes nothing.
    """
    format, reference, notes = target_format(labels, format), as_reference(names), list[str]()
    for name in "quads", "scores", "xywh", "area":
        if (column := getattr(labels, name)) is not None and not (np.abs(column) <= MAX_COORDINATE).all():
            raise FileError(path, f"{name} must be finite and at most {MAX_COORDINATE:g} to be written")
    if format.startswith(("yolo", "coco")):
        labels = number_classes(for_training(labels, notes), path, format, reference, notes)
    return labels, notes


def write(
    labels: Labels,
    path: PathLike,
    format: str,
    *,
    names: Labels | PathLike | Sequence[str] | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Write `labels` in one of `FORMATS`, and return a sentence for each kind of thing that it cannot hold.

    COCO's formats are one file. The others are a folder, or one file if `path` ends in `.txt`. Detections in `dota`
    or `coco` become result files. Each file appears whole or not at all. `progress` is called as by `read`.
    """
    if not isinstance(labels, Labels):
        raise TypeError(f"labels must be a Labels, got {type(labels).__name__}")
    check_progress(progress)
    path, format = as_path("path", path), target_format(labels, format)
    if format.endswith("-results") and labels.scores is None:
        if len(labels):
            raise FileError(path, f"{format} needs scores, and these labels have none")
        labels = dataclasses.replace(labels, scores=np.empty(0))
    labels, notes = prepare(labels, path, format, names)
    notes += not_kept(labels, format)
    with blaming(path):
        if is_one_file(path, format):
            _write_file(labels, path, format, notes)
        else:
            _write_folder(labels, path, format, progress, notes)
    return notes
