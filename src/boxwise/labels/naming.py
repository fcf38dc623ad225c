"""Lists of class names, and numbering one table's images and classes as another does."""

import dataclasses
import os
import re
import reprlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boxwise.labels.fields import CONTROL, clean_name
from boxwise.labels.files import FileError, read_lines, read_text
from boxwise.labels.table import Labels

CLASS_LIST = "classes.txt"
_UNSAFE = re.compile(r'[/\\:*?"<>|]|^\.|' + CONTROL.pattern)


def as_word(name: str) -> str:
    """Return a name that can stand as one field of a line."""
    return re.sub(r"\s+", "-", CONTROL.sub("_", name)) or "_"


def as_file_name(name: str) -> str:
    """Return a name that is one visible file in a folder, on any system."""
    return _UNSAFE.sub("_", name) or "_"


def base_name(name: str) -> str:
    """Return the name of an image without its folders."""
    return re.split(r"[/\\]", name)[-1]


def only_classes(classes: Iterable[str]) -> Labels:
    nothing = np.empty(0)
    return Labels(quads=nothing, image_index=nothing, class_index=nothing, images=[], classes=list(classes))


def has_order(labels: Labels) -> bool:
    """Whether a class's number can stand for a position in `labels.classes`. DOTA's files only name theirs."""
    return labels.format not in ("dota", "dota-results")


def class_list_beside(file: Path) -> Path | None:
    """Return the class list that lies beside a YOLO file, or one folder up."""
    spellings = CLASS_LIST, "classes.TXT", CLASS_LIST.capitalize(), CLASS_LIST.upper()
    lists = (folder / name for folder in file.absolute().parents[:2] for name in spellings)
    return next(filter(os.path.isfile, lists), None)


def _yaml_names(path: Path) -> list[str]:
    try:
        import yaml
    except ModuleNotFoundError:
        raise FileError(path, "reading YAML needs PyYAML; install it, or give a file of one class a line") from None
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)  # only strings: a class may be called "no"
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise FileError(path, f"not YAML: {getattr(error, 'problem', error)}", mark and mark.line + 1) from None
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise FileError(path, "expected `names:` with a list of classes, or classes numbered from 0")
    return names


def read_classes(path: Path) -> list[str]:
    """Read one name a line, or the `names` of an Ultralytics data set's YAML file."""
    lines = _yaml_names(path) if path.suffix.lower() in (".yaml", ".yml") else read_lines(path)
    names: dict[str, None] = {}
    for line_number, line in enumerate(lines, 1):
        try:
            if name := clean_name(" ".join(line.split()), "class"):
                if name in names:
                    raise ValueError(f"the class {reprlib.repr(name)} is listed twice")
                names[name] = None
        except ValueError as error:
            raise FileError(path, str(error), line_number if path.suffix.lower() == ".txt" else None) from None
    return list(names)


def _match(names: list[str], ids: Sequence[Any] | None, known: list[str], known_ids: Sequence[Any] | None) -> list[int]:
    """Return positions in `known`, or -1: by id if both sides have ids, else by name or by what writing makes of it."""
    by_id = {str(value): at for at, value in enumerate(known_ids or [])}
    if ids is not None and known_ids is not None and all(str(value) in by_id for value in ids):
        return [by_id[str(value)] for value in ids]
    by_name: dict[str, int] = {}
    spellings = [known, map(as_word, known), (as_file_name(as_word(name)) for name in known), map(as_file_name, known)]
    for spelled in [*spellings, map(base_name, known)]:
        fresh: dict[str, int] = {}
        for at, name in enumerate(spelled):
            fresh[name] = -1 if name in fresh else at
        by_name = fresh | by_name
    if ids is None or known_ids is None:
        return [by_name.get(name, -1) for name in names]
    pairs = zip(ids, names, strict=True)
    return [by_id.get(str(value), by_name.get(name, -1) if isinstance(value, str) else -1) for value, name in pairs]


def _extend(positions: list[int], count: int) -> tuple[np.ndarray, list[int]]:
    """Number the unmatched from `count` on. Also return where they were."""
    index = np.array(positions, np.int64)
    new = np.flatnonzero(index < 0)
    index[new] = count + np.arange(len(new))
    return index, new.tolist()


def _joined_ids(known: Sequence[Any] | None, own: Sequence[Any] | None, new: list[int]) -> list[Any] | None:
    """An id of one's own is kept for what is new, unless it is missing or taken."""
    if known is None:
        return None
    taken = set(known)
    if own is not None and not any(own[at] in taken for at in new):
        return [*known, *(own[at] for at in new)]
    start = max((value for value in taken if isinstance(value, int)), default=0) + 1
    return [*known, *range(start, start + len(new))]


def number_like(labels: Labels, reference: Labels) -> Labels:
    """List the images and classes of `reference` first, in its order, then those that only `labels` has."""
    by_id = labels.format == "coco-results"
    if by_id and reference.class_ids is None and has_order(reference):  # results count from 1 unless they use 0
        first = 0 if 0 in (labels.class_ids or []) else 1
        reference = dataclasses.replace(reference, class_ids=list(range(first, first + len(reference.classes))))
    found = _match(labels.classes, labels.class_ids if by_id else None, reference.classes, reference.class_ids)
    classes, new = _extend(found, len(reference.classes))
    labels = dataclasses.replace(
        labels,
        class_index=classes[labels.class_index],
        classes=reference.classes + [labels.classes[at] for at in new],
        class_ids=_joined_ids(reference.class_ids, labels.class_ids, new),
    )
    if not reference.images:
        return labels
    by_id = by_id or (labels.format == "coco" and None in (labels.file_names, reference.file_names))
    found = _match(labels.images, labels.image_ids if by_id else None, reference.images, reference.image_ids)
    images, new = _extend(found, len(reference.images))
    sizes = np.concatenate([reference.sizes, np.zeros((len(new), 2), np.int64)])
    sizes[images] = np.where(sizes[images] > 0, sizes[images], labels.sizes)
    own_files = labels.file_names or labels.images
    return dataclasses.replace(
        labels,
        image_index=images[labels.image_index],
        images=reference.images + [labels.images[at] for at in new],
        sizes=sizes,
        file_names=reference.file_names and reference.file_names + [own_files[at] for at in new],
        image_ids=_joined_ids(reference.image_ids, labels.image_ids, new),
    )
