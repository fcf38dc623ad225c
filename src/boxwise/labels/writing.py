"""`write`: any format, with an account of what it cannot hold."""

import dataclasses
import itertools
import os
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from boxwise.core.checks import choice, flag
from boxwise.labels.arguments import PathLike, Progress, as_path, check_progress, reporting
from boxwise.labels.earlier import SUFFIXES, label_folder
from boxwise.labels.fields import MAX_COORDINATE
from boxwise.labels.files import FileError, blaming
from boxwise.labels.formats import TABLE, WRITABLE, counts_classes
from boxwise.labels.locating import check_reads_alone, split_folders
from boxwise.labels.not_kept import not_kept
from boxwise.labels.numbering import with_image_ids
from boxwise.labels.output import check_output, make_folder, one_result, write_new, write_text
from boxwise.labels.reading import ClassNames, as_reference
from boxwise.labels.splits import number_classes
from boxwise.labels.table import Labels
from boxwise.labels.target import Target
from boxwise.labels.training import for_training
from boxwise.labels.wording import counted


def target_format(labels: Labels, format: str) -> str:
    """Detections go into result files, unless they came as COCO annotations and stay so."""
    choice("format", format, dict.fromkeys(WRITABLE))
    if labels.scores is None or format == labels.format == "coco":
        return format
    return TABLE[format].results or format


def is_one_file(path: Path, format: str) -> bool:
    """Tell whether `write` takes `path` for a file, not a folder."""
    suffix = SUFFIXES.get(TABLE[format].syntax)
    return suffix is None or (path.suffix.lower() == suffix and not os.path.isdir(path))


def prepare(
    labels: Labels, path: Path, format: str, names: ClassNames = None, replaced: Collection[Path] = ()
) -> tuple[Labels, list[str]]:
    """Return the rows and class numbers that `write` puts at `path`, with notes on what changed. Nothing is written.

    `replaced` are the folders of other splits that the same run replaces, whose old numbers do not matter.
    """
    format, reference, notes = target_format(labels, format), as_reference(names), list[str]()
    for name in "quads", "scores", "xywh", "area":
        if (column := getattr(labels, name)) is not None and not (np.abs(column) <= MAX_COORDINATE).all():
            raise FileError(path, f"{name} must be finite and at most {MAX_COORDINATE:g} to be written")
    if format.endswith("-results") and labels.scores is None:
        if len(labels):
            raise FileError(path, f"{format} needs scores, and these labels have none")
        labels = dataclasses.replace(labels, scores=np.empty(0))
    if TABLE[format].for_trainers:
        labels = for_training(labels, notes)
    if format == "coco-results" and reference is not None:
        labels = with_image_ids(labels, reference)
    if counts_classes(format):
        labels = number_classes(labels, path, format, reference, notes, replaced)
    return labels, notes


def file_texts(
    labels: Labels, path: Path, format: str, notes: list[str], images: Path | None = None
) -> tuple[list[str], Iterable[str]]:
    """Return the names and the texts of the files that prepared labels make at `path`. Nothing is written."""
    notes += not_kept(labels, format)
    writer = TABLE[format].write
    assert writer is not None
    files = writer(labels, Target(path, notes, is_one_file(path, format), images))
    return list(files), (text() for text in files.values())


def write_prepared(
    tables: dict[Path, Labels], path: Path, format: str, *, images: Path | None, overwrite: bool,
    inputs: Collection[Path] = (), progress: Progress | None = None,
) -> list[str]:  # fmt: skip
    """Write what `prepare` returned as one result, never over one of `inputs`. Return the notes on what is lost.

    `tables` holds the labels for `path` itself, or for each of its subfolders that is a split.
    """
    notes: list[str] = []
    with blaming(path):
        files = {place: file_texts(labels, place, format, notes, images) for place, labels in tables.items()}
        if is_one_file(path, format):
            names, texts = files[path]
            if len(names) != 1:
                raise FileError(path, f"these labels make {counted(len(names), 'file')} in {format}; name a folder")
            make_folder(path.parent)
            check_output(path, inputs)
            write_text(path, "".join(texts))
            return notes
        if format != "dota-results":  # whose names keep a reader from turning to a subfolder
            check_reads_alone(path)
        nothing: tuple[list[str], Iterable[str]] = [], []
        files = dict.fromkeys([path, *([] if path in files else split_folders(path))], nothing) | files
        parts = [label_folder(place, names) for place, (names, _) in files.items()]
        with one_result(*parts, overwrite=overwrite, inputs=inputs) as stages:
            staged = [stage / name for stage, part in zip(stages, parts, strict=True) for name in part.names]
            texts = itertools.chain.from_iterable(texts for _, texts in files.values())
            for text, file in zip(texts, reporting(staged, progress), strict=True):
                write_new(file, text)
    return notes


def write(
    labels: Labels,
    path: PathLike,
    format: str,
    *,
    names: ClassNames = None,
    images: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> list[str]:
    """Write labels or detections, whole or not at all.

    Ground truth in `yolo`, `yolo-obb` and `coco` is made fit to train on: slivers flagged 2 are left out, boxes that
    Ultralytics would reject are cut to the image, and classes are numbered as in the other splits beside `path`.

    Args:
        labels: The table to write.
        path: A file for COCO and GeoJSON. For the others a folder, or one file if it ends in `.txt` or `.xml`.
        format: `dota`, `yolo`, `yolo-obb`, `coco`, `voc` or `geojson`. Detections in `dota` and `coco` become result
            files, which `dota-results` and `coco-results` also name.
        names: The classes in the order of their numbers, as for `read`. It must list each class that has an object.
            COCO annotations also give COCO results the ids of their images.
        images: The folder of georeferenced scenes, or one scene, for `geojson`.
        overwrite: Whether to remove earlier label files that would pass for part of the result. Else they are refused.
        progress: Called with the number of files done and their total.

    Returns:
        A sentence for each kind of thing that was changed, or that the format cannot hold.

    Raises:
        FileError: The labels cannot be written there or in this format. The earlier files are then as they were.

    Example:
        >>> import pathlib, tempfile
        >>> from boxwise import labels
        >>> ships = labels.Labels(
        ...     quads=[[0, 0, 20, 0, 20, 10, 0, 10]], image_index=[0], class_index=[0], images=["a"], classes=["ship"]
        ... )
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     labels.write(ships, folder, "dota"), pathlib.Path(folder, "a.txt").read_text()
        ([], '0 0 20 0 20 10 0 10 ship 0\\n')
    """
    if not isinstance(labels, Labels):
        raise TypeError(f"labels must be a Labels, got {type(labels).__name__}")
    check_progress(progress)
    path, format = as_path("path", path), target_format(labels, format)
    scenes, overwrite = None if images is None else as_path("images", images), flag("overwrite", overwrite)
    labels, notes = prepare(labels, path, format, names)
    return notes + write_prepared({path: labels}, path, format, images=scenes, overwrite=overwrite, progress=progress)
