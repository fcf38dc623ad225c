"""`read`: any format, from a file or a folder."""

import dataclasses
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from boxwise.core.checks import choice, whole
from boxwise.core.collector import collector_paused
from boxwise.labels.arguments import PathLike, Progress, as_path, check_progress, reporting
from boxwise.labels.class_lists import read_classes
from boxwise.labels.data_yaml import is_yaml
from boxwise.labels.fields import MAX_COORDINATE
from boxwise.labels.files import FileError
from boxwise.labels.formats import FORMATS, TABLE, coco, counts_classes
from boxwise.labels.images import ImageFolder, read_size
from boxwise.labels.locating import Split, locate
from boxwise.labels.numbering import are_numbers, joined, number_like, only_classes
from boxwise.labels.output import check_finished
from boxwise.labels.recognise import recognise
from boxwise.labels.source import Source, naming
from boxwise.labels.table import Labels
from boxwise.labels.wording import some

ClassNames = Labels | PathLike | Sequence[str] | Mapping[int, str] | None


def as_reference(names: ClassNames, argument: str = "names") -> Labels | None:
    """Return the value of an argument that names classes as a table."""
    if names is None or isinstance(names, Labels):
        return names
    if isinstance(names, Mapping):
        if set(names) != set(range(len(names))):
            raise ValueError(f"{argument} must map each number from 0 to a name, with no gaps")
        names = [names[at] for at in range(len(names))]
    if isinstance(names, set | frozenset):
        raise TypeError(f"{argument} must come in the order of their numbers, which a set does not keep")
    if not isinstance(names, str | os.PathLike):
        listed = list(names) if np.iterable(names) else [names]
        if not all(isinstance(name, str) for name in listed):
            raise TypeError(f"{argument} must be strings, a path or a Labels, got {reprlib.repr(names)}")
        return only_classes(listed)
    if (path := Path(names)).suffix.lower() == ".json":
        return coco.read(Source.of_file(path))
    return only_classes(read_classes(path))


def with_images(labels: Labels, find: Callable[[str, bool], Path | None]) -> Labels:
    """Fill in the sizes and file names that are missing. `find` is that of an `ImageFolder`."""
    sizes, paths = labels.sizes.copy(), [find(name, len(labels.images) == 1) for name in labels.images]
    for size, path in zip(sizes, paths, strict=True):
        if path and not size.all():
            size[:] = read_size(path)
    if labels.file_names or not any(paths):
        return dataclasses.replace(labels, sizes=sizes)
    files = [name + (path.suffix if path else ".png") for name, path in zip(labels.images, paths, strict=True)]
    return dataclasses.replace(labels, sizes=sizes, file_names=files)


def _checked_size(size: tuple[int, int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not np.iterable(size) or len(size) != 2:
        raise ValueError(f"image_size must be (height, width), got {size!r}")
    size = whole("image_size", size[0], 1), whole("image_size", size[1], 1)
    if max(size) > MAX_COORDINATE:
        raise ValueError(f"image_size must be at most {MAX_COORDINATE:g} a side, got {reprlib.repr(size)}")
    return size


def _lend(reference: Labels, source: Source) -> None:
    """A list that the caller gives wins over the files' own, and that over another data set's."""
    source.known_sizes = dict(zip(reference.images, reference.sizes.tolist(), strict=True))
    if reference.format is None:
        source.given_classes = reference.classes
    # Numbers in place of names are no list: they end with the last class that happens to have an object.
    elif counts_classes(reference.format) and not are_numbers(reference.classes):
        source.borrowed_classes = reference.classes


@collector_paused()
def _read_files(path: Path, source: Source, name: str | None) -> Labels:
    """Formats whose files each hold many images are read a file at a time."""
    format = TABLE[name or recognise(source)]
    if format.file_holds in ("image", "class") or len(source.files) == 1:
        return format.read(source)
    for split in source.splits:
        if format.file_holds == "set" and len(split.files) > 1:
            names = some(file.name for file in split.files)
            raise FileError(split.root, f"holds several files that are each a whole set; name one of {names}")
    parts, owners = [], [split for split in source.splits for _ in split.files]
    for split, file in zip(owners, reporting(source.files, source.progress), strict=True):
        part = format.read(dataclasses.replace(source, splits=[Split([file], file.parent)], progress=None))
        prefix = f"{split.name}/" * (len(source.splits) > 1)
        files = part.file_names and [prefix + name for name in part.file_names]
        parts.append(dataclasses.replace(part, images=[prefix + name for name in part.images], file_names=files))
    with naming(path):
        return joined(parts)


def read(
    path: PathLike,
    *,
    format: str | None = None,
    images: PathLike | None = None,
    image_size: tuple[int, int] | None = None,
    names: ClassNames = None,
    first_id: int | None = None,
    split: str | None = None,
    progress: Progress | None = None,
) -> Labels:
    """Read labels or detections into one table.

    Args:
        path: A file, a folder, an export's root folder, an Ultralytics `data.yaml`, or a pattern with `*` or `**`.
        format: One of `FORMATS`. None recognises it, and refuses files that fit more than one.
        images: The folder of images, or one image. YOLO needs their sizes, and GeoJSON their georeferencing. By
            default they are looked for beside the labels and in the matching `images` folder.
        image_size: One (height, width) for all images.
        names: What numbers stand for: class names as a list or a dict by number, a file of them, a COCO annotation
            file, or a `Labels`. The result lists its images and classes first, in its order, and then any others.
        first_id: The `category_id`, 0 or 1, that COCO results give the first of `names`, if either would fit.
        split: The one split to read, such as "val". By default all are, and image names begin with their split.
        progress: Called with the number of files done and their total.

    Returns:
        A `Labels` with a row for each object, in the order of the files.

    Raises:
        FileError: A file cannot be read, or could be read in two ways.

    Example:
        >>> import pathlib, tempfile
        >>> from boxwise import labels
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "a.txt").write_text("1 0.5 0.5 0.2 0.4")
        ...     found = labels.read(folder, image_size=(100, 200), names=["plane", "ship"])
        >>> found.format, found.classes[found.class_index[0]], found.xywh.tolist()
        ('yolo', 'ship', [[80.0, 30.0, 40.0, 40.0]])
    """
    choice("format", format, dict.fromkeys([*FORMATS, None]))
    if first_id is not None and whole("first_id", first_id) > 1:
        raise ValueError(f"first_id must be 0, 1 or None, got {first_id}")
    if split is not None and not isinstance(split, str):
        raise TypeError(f"split must be a name or None, got {reprlib.repr(split)}")
    check_progress(progress)
    path, images = as_path("path", path), None if images is None else as_path("images", images)
    image_size, reference = _checked_size(image_size), as_reference(names)
    yamls = (Path(each) for each in (names, path) if isinstance(each, str | os.PathLike) and is_yaml(Path(each)))
    try:
        check_finished(path)
        source = Source(locate(path, split), images, image_size, yaml=next(yamls, None), progress=progress)
        for folder in {file.parent for file in source.files}:
            check_finished(folder)
        if reference is not None:
            _lend(reference, source)
        labels = _read_files(path, source, format)
    except OSError as error:
        raise FileError(Path(error.filename or path), error.strerror or str(error)) from None
    if reference is not None:
        with naming(path):
            labels = number_like(labels, reference, first_id)
    if image_size is not None:
        labels = dataclasses.replace(labels, sizes=np.where(labels.sizes > 0, labels.sizes, image_size))
    return labels if images is None else with_images(labels, ImageFolder(images).find)
