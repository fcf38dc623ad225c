"""`read`: any format, from a file or a folder."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from boxwise.labels import coco, dota, yolo
from boxwise.labels.files import FileError
from boxwise.labels.images import ImageFolder, image_size, images_beside
from boxwise.labels.naming import CLASS_LIST, number_like, only_classes, read_classes
from boxwise.labels.recognise import label_files, recognise
from boxwise.labels.table import Labels

FORMATS = ("dota", "dota-results", "yolo", "yolo-obb", "coco", "coco-results")

PathLike = str | os.PathLike[str]
Progress = Callable[[int, int], object]


def reporting(paths: Sequence[Path], progress: Progress | None) -> Iterator[Path]:
    for done, path in enumerate(paths, 1):
        yield path
        if progress:
            progress(done, len(paths))


def _reference(names: Labels | PathLike | Sequence[str] | None) -> Labels | None:
    if names is None or isinstance(names, Labels):
        return names
    if not isinstance(names, str | os.PathLike):
        return only_classes(names)
    path = Path(names)
    return coco.read(path) if path.suffix.lower() == ".json" else only_classes(read_classes(path))


def _own_classes(file: Path) -> list[str] | None:
    """Return the class list that lies beside a YOLO file, or one folder up."""
    lists = (folder / CLASS_LIST for folder in file.absolute().parents[:2])
    return next((read_classes(path) for path in lists if path.is_file()), None)


def _read_yolo(
    files: list[Path], format: str, images: PathLike | None, reference: Labels | None, progress: Progress | None
) -> Labels:
    known = dict(zip(reference.images, reference.sizes.tolist(), strict=True)) if reference is not None else {}
    folder = functools.cache(lambda: images_beside(files[0]) if images is None else ImageFolder(Path(images)))

    def size_of(name: str) -> tuple[int, int] | None:
        if all(size := known.get(name, [0])):
            return size[0], size[1]
        path = folder().find(name, alone=len(files) == 1)
        return None if path is None else image_size(path)

    # A data set read from other labels is no class list: its order is not the one that the numbers refer to.
    listed = reference.classes if reference is not None and reference.format != "dota" else None
    classes = listed if reference is not None and reference.format is None else _own_classes(files[0]) or listed
    return yolo.read_labels(reporting(files, progress), format, classes, size_of)


def read(
    path: PathLike,
    *,
    format: str | None = None,
    images: PathLike | None = None,
    names: Labels | PathLike | Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Labels:
    """Read a label or result file, or a folder of them, into one table.

    `format` is one of `FORMATS`; None recognises it. `images` is the folder that gives YOLO files their sizes; None
    looks beside the labels and in the matching `images` folder.

    `names` says what numbers stand for: class names, a file of them, a COCO annotation file, or a `Labels`. The result
    lists its images and classes first, in its order, and after them any others that the files hold.

    `progress` is called with the number of files done and their total. Anything unreadable raises `FileError`.
    """
    if format is not None and format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)} or None, got {format!r}")
    reference = _reference(names)
    try:
        files = label_files(Path(path))
        format = format or recognise(files)
        if format in ("coco", "coco-results"):
            if len(files) > 1:
                raise FileError(Path(path), "COCO labels are one JSON file; name it")
            (labels,) = map(coco.read, reporting(files, progress))
        elif format in ("yolo", "yolo-obb"):
            labels = _read_yolo(files, format, images, reference, progress)
        else:
            labels = (dota.read_labels if format == "dota" else dota.read_results)(reporting(files, progress))
    except OSError as error:
        raise FileError(Path(error.filename or path), error.strerror or str(error)) from None
    return labels if reference is None else number_like(labels, reference)
