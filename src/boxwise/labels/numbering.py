"""Number one table's images and classes as another does."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from boxwise.labels.formats import counts_classes
from boxwise.labels.formats.yolo import MAX_CLASSES
from boxwise.labels.spelling import as_file_name, as_file_word, as_word, base_name
from boxwise.labels.table import Labels
from boxwise.labels.wording import counted, some


def only_classes(classes: Iterable[str]) -> Labels:
    nothing = np.empty(0)
    return Labels(quads=nothing, image_index=nothing, class_index=nothing, images=[], classes=list(classes))


def are_numbers(classes: list[str]) -> bool:
    """Whether the classes are only the numbers 0, 1, 2 and so on, for lack of names."""
    return all(name == str(at) for at, name in enumerate(classes))


def _without_zeros(name: str) -> str:
    """Ultralytics calls the image 000042 by the id 42."""
    return (name.lstrip("0") or "0") if (name := base_name(name)).isdecimal() else name


def _by_name(names: list[str], known: list[str]) -> list[int]:
    """Return positions in `known`, or -1, by name or by what writing makes of it."""
    if names == known:  # a name may stand twice
        return list(range(len(names)))
    by_name: dict[str, int] = {}
    for spell in str, as_word, as_file_word, as_file_name, base_name, _without_zeros:
        if by_name.keys() >= set(names):
            break
        fresh: dict[str, int] = {}
        for at, name in enumerate(map(spell, known)):
            fresh[name] = -1 if name in fresh else at
        by_name = fresh | by_name
    return [by_name.get(name, -1) for name in names]


def _match(names: list[str], ids: Sequence[Any] | None, known: list[str], known_ids: Sequence[Any] | None) -> list[int]:
    """Return positions in `known`, or -1: by id if both sides have ids, and else by name. A quoted id may be a name."""
    if ids is None or known_ids is None:
        return _by_name(names, known)
    by_id = {str(value): at for at, value in enumerate(known_ids)}
    if all(str(value) in by_id for value in ids):
        return [by_id[str(value)] for value in ids]
    pairs = zip(ids, _by_name(names, known), strict=True)
    return [by_id.get(str(value), named if isinstance(value, str) else -1) for value, named in pairs]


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
        return labels  # its ids have been counted through this list
    found = _match(labels.classes, labels.class_ids if by_id else None, reference.classes, reference.class_ids)
    classes, new = _extend(found, len(reference.classes))
    return dataclasses.replace(
        labels,
        class_index=classes[labels.class_index],
        classes=reference.classes + [labels.classes[at] for at in new],
        class_ids=_joined_ids(reference.class_ids, labels.class_ids, new),
    )


def _first_id(ids: list[int], classes: list[str], given: int | None) -> int:
    """Return the `category_id` of a list's first class. Numbers that stand in for a list may end too early."""
    is_open = are_numbers(classes)
    fitting = [
        first
        for first in ((0, 1) if given is None else (given,))
        if min(ids) >= first and (is_open or max(ids) < first + len(classes))
    ]
    if not fitting:
        raise ValueError(
            f"category_id runs from {min(ids)} to {max(ids)}, which does not fit a list of "
            f"{counted(len(classes), 'class')} counted from {'0 or 1' if given is None else given}; "
            "give --names the COCO annotations, which hold the ids"
        )
    if len(fitting) > 1:
        at = min(ids)
        readings = f": {at} is then {some(classes[at : at + 1])} or {some(classes[at - 1 : at])}" * (not is_open)
        raise ValueError(f"category_id may count the classes from 0 or from 1{readings}; say which with --first-id")
    return fitting[0]


def _images_like(labels: Labels, reference: Labels) -> Labels:
    """Names win over ids where both sides have file names: Ultralytics makes its ids from them."""
    by_id = labels.format in ("coco", "coco-results") and None in (labels.file_names, reference.file_names)
    found = _match(labels.images, labels.image_ids if by_id else None, reference.images, reference.image_ids)
    if labels.format == "coco-results" and max(found, default=0) < 0:
        found = _match(labels.images, labels.image_ids, reference.images, reference.image_ids)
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


def with_image_ids(labels: Labels, reference: Labels) -> Labels:
    """Give images that have no ids those of `reference`, if it lists them all."""
    if labels.image_ids is not None or reference.image_ids is None:
        return labels
    found = _by_name(labels.images, reference.images)
    if -1 in found or len(set(found)) < len(found):
        return labels
    return dataclasses.replace(labels, image_ids=[reference.image_ids[at] for at in found])


def number_like(labels: Labels, reference: Labels, first_id: int | None = None) -> Labels:
    """List the images and classes of `reference` first, in its order, then those that only `labels` has.

    COCO results match by id. A reference without ids is counted from `first_id`, or from the only one that fits, or
    else this raises `ValueError`.
    """
    by_id = labels.format == "coco-results"
    if by_id and labels.class_ids and reference.class_ids is None and counts_classes(reference.format):
        first = _first_id(labels.class_ids, reference.classes, first_id)
        count = max(len(reference.classes), max(labels.class_ids) - first + 1)
        classes = [*reference.classes, *map(str, range(len(reference.classes), min(count, MAX_CLASSES)))]
        reference = dataclasses.replace(reference, classes=classes, class_ids=list(range(first, first + len(classes))))
    labels = classes_like(labels, reference, by_id)
    return _images_like(labels, reference) if reference.images else labels


def with_same_classes(parts: list[Labels]) -> list[Labels]:
    """Give all tables one list of classes: the first table's, and then those that others add."""
    listed = parts[0]
    for part in parts[1:]:
        listed = classes_like(part.select(slice(0)), listed)
    return [classes_like(part, listed) for part in parts]


def joined(parts: list[Labels]) -> Labels:
    """Return the tables of several files as one. Classes match by name, and ids are kept only for those."""
    parts = with_same_classes(parts)
    filled = [part for part in parts if len(part)] or parts
    if len({part.scores is None for part in filled}) > 1:
        raise ValueError("some files have scores and others none")
    offsets = np.cumsum([0, *(len(part.images) for part in parts)])
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in filled])
        for name in ("quads", "class_index", "scores", "difficulty", "crowd", "xywh", "area")
        if all(getattr(part, name) is not None for part in filled)
    }
    has_files = all(part.file_names or not part.images for part in parts)
    return Labels(
        image_index=np.concatenate([part.image_index + at for part, at in zip(parts, offsets, strict=False)]),
        images=[name for part in parts for name in part.images],
        sizes=np.concatenate([part.sizes for part in parts]),
        file_names=[name for part in parts for name in part.file_names or []] if has_files else None,
        classes=parts[0].classes,
        class_ids=parts[0].class_ids,
        format=parts[0].format,
        unread=tuple(
            sorted({key for part in parts for key in part.unread} | {"id" for part in parts if part.image_ids})
        ),
        **columns,
    )
