"""Number one table's images and classes as another does."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from boxwise.labels.spelling import as_file_name, as_file_word, as_word, base_name
from boxwise.labels.table import Labels


def only_classes(classes: Iterable[str]) -> Labels:
    nothing = np.empty(0)
    return Labels(quads=nothing, image_index=nothing, class_index=nothing, images=[], classes=list(classes))


def are_numbers(classes: list[str]) -> bool:
    """Whether the classes are only the numbers 0, 1, 2 and so on, for lack of names."""
    return all(name == str(at) for at, name in enumerate(classes))


def has_order(labels: Labels) -> bool:
    """Whether a class's number can stand for a position in `labels.classes`. DOTA's files only name theirs."""
    return labels.format not in ("dota", "dota-results")


def _match(names: list[str], ids: Sequence[Any] | None, known: list[str], known_ids: Sequence[Any] | None) -> list[int]:
    """Return positions in `known`, or -1: by id if both sides have ids, else by name or by what writing makes of it."""
    by_id = {str(value): at for at, value in enumerate(known_ids or [])}
    if ids is not None and known_ids is not None and all(str(value) in by_id for value in ids):
        return [by_id[str(value)] for value in ids]
    if names == known and (ids is None or known_ids is None):  # a name may stand twice
        return list(range(len(names)))
    by_name: dict[str, int] = {}
    for spell in str, as_word, as_file_word, as_file_name, base_name:
        fresh: dict[str, int] = {}
        for at, name in enumerate(map(spell, known)):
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


def classes_like(labels: Labels, reference: Labels, by_id: bool = False) -> Labels:
    """List the classes of `reference` first, in its order, then those that only `labels` has."""
    if labels.classes == reference.classes and reference.class_ids is None and labels.format == "coco-results":
        return labels
    found = _match(labels.classes, labels.class_ids if by_id else None, reference.classes, reference.class_ids)
    classes, new = _extend(found, len(reference.classes))
    return dataclasses.replace(
        labels,
        class_index=classes[labels.class_index],
        classes=reference.classes + [labels.classes[at] for at in new],
        class_ids=_joined_ids(reference.class_ids, labels.class_ids, new),
    )


def number_like(labels: Labels, reference: Labels) -> Labels:
    """List the images and classes of `reference` first, in its order, then those that only `labels` has."""
    by_id = labels.format == "coco-results"
    if by_id and reference.class_ids is None and has_order(reference):  # results count from 1 unless they use 0
        first = 0 if 0 in (labels.class_ids or []) else 1
        reference = dataclasses.replace(reference, class_ids=list(range(first, first + len(reference.classes))))
    labels = classes_like(labels, reference, by_id)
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
