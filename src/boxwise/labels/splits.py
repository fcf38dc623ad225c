"""Give a class one number in every split of a data set."""

import dataclasses
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from boxwise.labels.class_lists import CLASS_LIST, classes_in
from boxwise.labels.files import FileError, list_folder
from boxwise.labels.formats import coco
from boxwise.labels.locating import SPLIT
from boxwise.labels.numbering import are_numbers, classes_like, only_classes
from boxwise.labels.spelling import as_line
from boxwise.labels.table import Labels, class_ids
from boxwise.labels.wording import counted, some

_DEPTH = 3  # as in train/annotations/instances.json


def number_classes(
    labels: Labels, path: Path, format: str, names: Labels | None, notes: list[str], replaced: Collection[Path] = ()
) -> Labels:
    """Return `labels` with the class numbers that they get at `path`, in a `format` that writes numbers.

    Those are the numbers of `names`, which must list every class that has an object. Without `names` they are those
    of the splits that lie beside `path`, and further classes follow them. Splits in `replaced` do not count.
    """
    is_coco = format.startswith("coco")
    if names is not None:
        labels = _as_listed(labels, path, names)
    if labels.scores is not None or are_numbers(labels.classes) or (is_coco and labels.class_ids and names is None):
        return labels
    found = _coco_splits(path) if is_coco else _yolo_splits(path)
    gone, spell = set(map(os.path.abspath, replaced)), os.path.abspath if path.is_absolute() else os.path.relpath
    others = {Path(spell(source)): other for source, other in found if str(source.parent) not in gone}
    if others and names is None:
        source = max(others, key=lambda other: len(others[other].classes))
        before, labels = labels.classes, classes_like(labels, others[source])
        if labels.classes != before:
            notes.append(f"Numbered the classes as {source} does.")
        if source.name != CLASS_LIST and not is_coco:
            labels = _as_listed(labels, path, others[source], str(source))
    for source, other in others.items():
        if name := _clash(_numbers(labels, is_coco), _numbers(other, is_coco)):
            raise FileError(
                path,
                f"{source} belongs to the same data set, and the class {some([name])} would not have one number in "
                "both; remove that split, and write them all with the same --names",
            )
    return labels


def _as_listed(labels: Labels, path: Path, names: Labels, source: str = "--names") -> Labels:
    labels, count = classes_like(labels, names), len(names.classes)
    if unlisted := [labels.classes[at] for at in np.unique(labels.class_index) if at >= count]:
        raise FileError(path, f"{source} gives no number to {counted(len(unlisted), 'class')}: {some(unlisted)}")
    return dataclasses.replace(labels, classes=names.classes, class_ids=labels.class_ids and labels.class_ids[:count])


def _numbers(labels: Labels, is_coco: bool) -> dict[int, str]:
    numbers = class_ids(labels) if is_coco else range(len(labels.classes))
    return dict(zip(numbers, map(as_line, labels.classes), strict=True))


def _clash(ours: dict[int, str], theirs: dict[int, str]) -> str | None:
    """Return a class whose number is another's in `theirs`, or which has another number there."""
    listed = set(theirs.values())
    clashes = (name for at, name in ours.items() if theirs.get(at) != name and (at in theirs or name in listed))
    return next(clashes, None)


def _other_splits(path: Path) -> Iterator[Path]:
    """Yield the paths that differ from `path` only in the split that they name: `val/labels` for `train/labels`."""
    for named in [path, *path.parents][:_DEPTH]:
        if (word := SPLIT.search(named.name)) and os.path.isdir(named.parent):
            for other in list_folder(named.parent):
                if other != named and SPLIT.split(other.name) == SPLIT.split(named.name):
                    split = SPLIT.findall(other.name)[0]
                    yield other / str(path.relative_to(named)).replace(word[0], split)
            return


def _yolo_splits(path: Path) -> Iterator[tuple[Path, Labels]]:
    path = Path(os.path.abspath(path))
    folders, lists = list(_other_splits(path)), []
    if path.parent.name == "labels" and os.path.isdir(path.parent):
        folders += [folder for folder in list_folder(path.parent) if folder != path]
    if path.parent.name == "labels" or (path.name == "labels" and SPLIT.fullmatch(path.parent.name)):
        lists.append(path.parent.parent / "data.yaml")
    for source in filter(os.path.isfile, [*lists, *(folder / CLASS_LIST for folder in folders)]):
        if not are_numbers(classes := classes_in(source) or []):
            yield source, only_classes(classes)


def _coco_splits(path: Path) -> Iterator[tuple[Path, Labels]]:
    for source in filter(os.path.isfile, _other_splits(Path(os.path.abspath(path)))):
        if classes := coco.read_categories(source):
            yield source, dataclasses.replace(only_classes(classes.values()), class_ids=list(classes))
