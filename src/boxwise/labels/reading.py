"""`read`: any format, from a file or a folder."""

import dataclasses
import functools
import os
import reprlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boxwise.core.checks import choice, whole
from boxwise.labels.arguments import PathLike, Progress, as_path, check_progress, reporting
from boxwise.labels.class_lists import class_list_beside, read_classes
from boxwise.labels.fields import MAX_COORDINATE
from boxwise.labels.files import FileError
from boxwise.labels.formats import coco, dota, yolo
from boxwise.labels.images import ImageFolder, images_beside, read_size
from boxwise.labels.numbering import has_order, number_like, only_classes
from boxwise.labels.recognise import label_files, recognise
from boxwise.labels.table import Labels

FORMATS = ("dota", "dota-results", "yolo", "yolo-obb", "coco", "coco-results")


def as_reference(names: Labels | PathLike | Sequence[str] | None) -> Labels | None:
    """Return the argument `names` as a table."""
    if names is None or isinstance(names, Labels):
        return names
    if not isinstance(names, str | os.PathLike):
        listed = list(names) if np.iterable(names) else [names]
        if not all(isinstance(name, str) for name in listed):
            raise TypeError(f"names must be strings, a path or a Labels, got {reprlib.repr(names)}")
        return only_classes(listed)
    path = Path(names)
    return coco.read(path) if path.suffix.lower() == ".json" else only_classes(read_classes(path))


def _own_classes(file: Path) -> list[str] | None:
    return read_classes(path) if (path := class_list_beside(file)) else None


class _Sizes:
    """The sizes of images by name: the one given for all, else those of a reference, else from the images' files."""

    def __init__(
        self, files: list[Path], images: PathLike | None, size: tuple[int, int] | None, reference: Labels | None
    ) -> None:
        self._size, self._alone = size, len(files) == 1
        self._known = {} if reference is None else dict(zip(reference.images, reference.sizes.tolist(), strict=True))
        self._folder = functools.cache(lambda: images_beside(files[0]) if images is None else ImageFolder(Path(images)))

    def __call__(self, name: str) -> tuple[int, int] | None:
        height, width = self._size or self._known.get(name, (0, 0))
        if height and width:
            return height, width
        path = self._folder().find(name, self._alone)
        return None if path is None else read_size(path)


def with_images(labels: Labels, folder: ImageFolder) -> Labels:
    """Fill in the sizes and file names that are missing from the images in a folder."""
    sizes, paths = labels.sizes.copy(), [folder.find(name, len(labels.images) == 1) for name in labels.images]
    for size, path in zip(sizes, paths, strict=True):
        if path and not size.all():
            size[:] = read_size(path)
    if labels.file_names or not any(paths):
        return dataclasses.replace(labels, sizes=sizes)
    files = [name + (path.suffix if path else ".png") for name, path in zip(labels.images, paths, strict=True)]
    return dataclasses.replace(labels, sizes=sizes, file_names=files)


def _yolo_classes(file: Path, reference: Labels | None) -> list[str] | None:
    """A list that the caller gives wins over the files' own, and that over another data set's. DOTA's have no order."""
    if reference is not None and reference.format is None:
        return reference.classes
    # Numbers in place of names are no list: they end with the last class that happens to have an object.
    if reference is None or not has_order(reference) or reference.classes == yolo.numbered(len(reference.classes)):
        return _own_classes(file)
    return _own_classes(file) or reference.classes


def read(
    path: PathLike,
    *,
    format: str | None = None,
    images: PathLike | None = None,
    image_size: tuple[int, int] | None = None,
    names: Labels | PathLike | Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Labels:
    """Read a label or result file, or a folder of them, into one table.

    `format` is one of `FORMATS`; None recognises it. The sizes of images, which YOLO files need, are `image_size`,
    a (height, width) for all, or come from the folder `images`. Without either, YOLO's images are looked for beside the
    labels and in the matching `images` folder.

    `names` says what numbers stand for: class names, a file of them, a COCO annotation file, or a `Labels`. The result
    lists its images and classes first, in its order, and after them any others that the files hold.

    `progress` is called with the number of files done and their total. Anything unreadable raises `FileError`.
    """
    choice("format", format, dict.fromkeys([*FORMATS, None]))
    check_progress(progress)
    path, images = as_path("path", path), None if images is None else as_path("images", images)
    if image_size is not None:
        if not np.iterable(image_size) or len(image_size) != 2:
            raise ValueError(f"image_size must be (height, width), got {image_size!r}")
        image_size = whole("image_size", image_size[0], 1), whole("image_size", image_size[1], 1)
        if max(image_size) > MAX_COORDINATE:
            raise ValueError(f"image_size must be at most {MAX_COORDINATE:g} a side, got {reprlib.repr(image_size)}")
    reference = as_reference(names)
    try:
        files = label_files(path)
        format = format or recognise(files)
        if format in ("coco", "coco-results"):
            if len(files) > 1:
                raise FileError(path, "COCO labels are one JSON file; name it")
            (labels,) = map(coco.read, reporting(files, progress))
        elif format in ("yolo", "yolo-obb"):
            sizes = _Sizes(files, images, image_size, reference)
            labels = yolo.read_labels(reporting(files, progress), format, _yolo_classes(files[0], reference), sizes)
        else:
            labels = (dota.read_labels if format == "dota" else dota.read_results)(reporting(files, progress))
    except OSError as error:
        raise FileError(Path(error.filename or path), error.strerror or str(error)) from None
    if reference is not None:
        labels = number_like(labels, reference)
    if image_size is not None:
        labels = dataclasses.replace(labels, sizes=np.where(labels.sizes > 0, labels.sizes, image_size))
    return labels if images is None else with_images(labels, ImageFolder(images))
