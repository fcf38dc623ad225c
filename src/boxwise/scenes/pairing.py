"""Match labels with their images."""

import dataclasses
from pathlib import Path

import numpy as np

from boxwise.labels.files import FileError, stem
from boxwise.labels.images import ImageFolder
from boxwise.labels.spelling import base_name
from boxwise.labels.table import Labels
from boxwise.labels.wording import counted, some


def pair(images: Path, labels: Labels, notes: list[str]) -> dict[Path, int | None]:
    """Return each image's file with its position in `labels.images`, if it has one."""
    folder = ImageFolder(images)
    paths = [path for name in folder.names() if (path := folder.find(name))]
    if not paths:
        raise FileError(images, "holds no images")
    positions: dict[Path, int] = {}
    absent = []
    for at, name in enumerate(labels.images):
        if (path := folder.find(name, alone=len(labels.images) == 1)) is None:
            absent.append(name)
        elif positions.setdefault(path, at) != at:
            raise FileError(path, f"the labels name this image twice, once as {some([name])}")
        elif base_name(name) != stem(path):
            notes.append(f"Took the labels of {some([name])} for the image {some([path.name])}.")
    if absent and not positions:
        raise FileError(images, f"holds none of the labelled images, {some(absent)}")
    if absent:
        notes.append(f"Left out the labels of {counted(len(absent), 'scene')} with no image: {some(absent)}.")
    if labels.images and (bare := [path.name for path in paths if path not in positions]):
        notes.append(f"Found no labels for {counted(len(bare), 'image')}, taken as empty: {some(bare)}.")
    return {path: positions.get(path) for path in paths}


def fitted(objects: Labels, path: Path, size: tuple[int, int], scale_labels: bool) -> Labels:
    """Return the objects of one image of `size`. Labels made for another size are refused, or scaled if so asked."""
    if not len(objects) or not (stated := objects.sizes[objects.image_index[0]]).all() or tuple(stated) == size:
        return objects
    if not scale_labels:
        is_turned = tuple(stated) == size[::-1]
        raise FileError(
            path,
            f"the labels say {stated[1]} × {stated[0]} and the image is {size[1]} × {size[0]}; "
            + "its EXIF data may turn it, which the labelling tool ignored, or " * is_turned
            + "if it is a resized copy, --scale-labels fits them to it",
        )
    factors = (size / stated)[::-1]
    xywh = None if objects.xywh is None else objects.xywh * np.tile(factors, 2)
    return dataclasses.replace(objects, quads=objects.quads * np.tile(factors, 4), xywh=xywh, area=None)
