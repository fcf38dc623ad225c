"""COCO's JSON files: annotations, and results. A quad travels as a `segmentation` of four corners."""

import collections
import functools
import itertools
import json
import operator
import re
import reprlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boxwise import area as quad_area
from boxwise.core.collector import collector_paused
from boxwise.labels.fields import MAX_COORDINATE, Names, clean_name
from boxwise.labels.files import FileError, parse_json, read_text
from boxwise.labels.images import without_extension
from boxwise.labels.table import Labels, corners, envelopes

_REQUIRED: Any = object()
_RESULT_KEYS = {"image_id", "category_id", "bbox", "score"}
_ANNOTATION_KEYS = _RESULT_KEYS | {"id", "area", "iscrowd", "difficult"}
_BETWEEN_ENTRIES = re.compile(r"\}[ \t\r\n]*,[ \t\r\n]*\{")
_PIECE = 1 << 17  # characters
_SHORTEST_RESULT = '{"image_id":1,"category_id":1,"bbox":[0,0,0,0],"score":1}'


class _Entries:
    """A JSON list of objects, read a column at a time. Only a bad column is walked, to find the entry to blame."""

    def __init__(self, path: Path, name: str, entries: Any) -> None:
        if not isinstance(entries, list):
            raise FileError(path, f'"{name}" must be a list, got {reprlib.repr(entries)}')
        self.path, self.name, self.entries = path, name, entries
        if set(map(type, entries)) - {dict}:
            raise self.blame("each entry", entries, lambda entry: type(entry) is dict, "an object")
        self.keys: set[str] = set().union(*entries)

    def blame(self, key: str, values: list[Any], good: Callable[[Any], bool], expected: str) -> FileError:
        at = next(at for at, value in enumerate(values) if not good(value))
        got = "nothing" if values[at] is _REQUIRED else reprlib.repr(values[at])
        return FileError(self.path, f"{self.name}[{at}]: {key} must be {expected}, got {got}")

    def values(self, key: str, default: Any = _REQUIRED) -> list[Any]:
        try:
            return list(map(operator.itemgetter(key), self.entries))
        except KeyError:
            return [entry.get(key, default) for entry in self.entries]

    def numbers(self, key: str, default: Any = _REQUIRED) -> np.ndarray:
        if key not in self.keys and default is not _REQUIRED:
            return np.full(len(self.entries), default, np.float64)
        if (array := _floats(values := self.values(key, default))) is None:
            expected = f"a finite number, at most {MAX_COORDINATE:g}"
            raise self.blame(key, values, lambda value: _floats([value]) is not None, expected)
        return array

    def integers(self, key: str, default: Any = _REQUIRED) -> np.ndarray:
        if ((array := self.numbers(key, default)) != np.rint(array)).any():
            raise self.blame(key, array.tolist(), float.is_integer, "a whole number")
        return array.astype(np.int64)

    def boxes(self) -> np.ndarray:
        if (array := _rows(values := self.values("bbox"), 4)) is None:
            raise self.blame("bbox", values, lambda box: _rows([box], 4) is not None, "[x, y, width, height], finite")
        return array

    def ids(self, key: str, text: bool) -> list[Any]:
        """Whole numbers, or strings too if `text`."""
        values, kinds = self.values(key), {int, str} if text else {int}
        if set(map(type, values)) - kinds:
            values = [int(value) if type(value) is float and value.is_integer() else value for value in values]
            if set(map(type, values)) - kinds:
                raise self.blame(key, values, lambda value: type(value) in kinds, "a whole number")
        return values

    def own_ids(self, text: bool) -> list[Any]:
        ids = self.ids("id", text)
        if len(counts := collections.Counter(ids)) < len(ids):
            raise self.blame("id", ids, lambda value: counts[value] == 1, "unique")
        return ids

    def positions(self, key: str, values: list[Any], known: list[Any], where: str) -> np.ndarray:
        position = {value: at for at, value in enumerate(known)}
        try:
            return np.fromiter(map(position.__getitem__, values), np.int64, len(values))
        except KeyError:
            raise self.blame(key, values, position.__contains__, f'an id listed under "{where}"') from None

    def names(self, key: str, ids: list[Any]) -> list[str]:
        """An id stands in for a missing name."""
        names = []
        for at, (entry, entry_id) in enumerate(zip(self.entries, ids, strict=True)):
            name = entry.get(key, entry_id)
            try:
                if type(name) not in (str, int) or not str(name).strip():
                    raise ValueError(f"{key} must be a name, got {reprlib.repr(name)}")
                names.append(clean_name(str(name), key).strip())
            except ValueError as error:
                raise FileError(self.path, f"{self.name}[{at}]: {error}") from None
        return names


def _floats(values: list[Any]) -> np.ndarray | None:
    if set(map(type, values)) - {float, int, bool}:
        return None
    try:
        array = np.fromiter(values, np.float64, len(values))
    except OverflowError:
        return None
    return array if (np.abs(array) <= MAX_COORDINATE).all() else None


def _rows(values: list[Any], width: int) -> np.ndarray | None:
    if set(map(type, values)) - {list, tuple} or set(map(len, values)) - {width}:
        return None
    array = _floats(list(itertools.chain.from_iterable(values)))
    return None if array is None else array.reshape(-1, width)


def _shapes(rows: _Entries, read: set[str]) -> tuple[np.ndarray, np.ndarray, set[str]]:
    """Return quads, upright boxes, and the keys that neither they hold nor `read` lists."""
    xywh, unread = rows.boxes(), rows.keys - read
    if "poly" in unread and (quads := _rows(rows.values("poly"), 8)) is not None:  # as Ultralytics writes results
        return quads, xywh, unread - {"poly", "rbox"}
    if "segmentation" in unread:
        masks = rows.values("segmentation", None)
        single = all(type(mask) is list and len(mask) == 1 for mask in masks)
        if single and (quads := _rows([mask[0] for mask in masks], 8)) is not None:
            return quads, xywh, unread - {"segmentation"}
        if not any(masks):
            unread.remove("segmentation")
    return corners(xywh), xywh, unread


def _annotations(path: Path, document: dict[str, Any]) -> Labels:
    if missing := [key for key in ("images", "categories") if key not in document]:
        raise FileError(path, f'not a COCO file: it has no "{missing[0]}"')
    images, classes, rows = (
        _Entries(path, key, document.get(key, [])) for key in ("images", "categories", "annotations")
    )
    image_ids, class_ids = images.own_ids(text=True), classes.own_ids(text=False)
    file_names = images.names("file_name", image_ids)
    quads, xywh, unread = _shapes(rows, _ANNOTATION_KEYS)
    area = xywh[:, 2] * xywh[:, 3]
    if "area" in rows.keys:
        area = np.where([("area" in row) for row in rows.entries], rows.numbers("area", 0), area)
    scored = all("score" in row for row in rows.entries or [{}])
    unread |= set() if scored else rows.keys & {"score"}
    unread |= images.keys - {"id", "file_name", "height", "width"} | classes.keys - {"id", "name"}
    unread |= {key for key, value in document.items() if value} - {"images", "categories", "annotations"}
    return Labels(
        quads=quads,
        xywh=xywh,
        image_index=rows.positions("image_id", rows.ids("image_id", text=True), image_ids, "images"),
        class_index=rows.positions("category_id", rows.ids("category_id", text=False), class_ids, "categories"),
        scores=rows.numbers("score") if scored else None,
        difficulty=rows.integers("difficult", 0),
        crowd=rows.integers("iscrowd", 0) != 0,
        area=area,
        ids=rows.integers("id") if "id" in rows.keys else None,
        images=[without_extension(name) for name in file_names],
        file_names=file_names if "file_name" in images.keys else None,
        image_ids=image_ids,
        sizes=np.stack([images.integers("height", 0), images.integers("width", 0)], 1).clip(0),
        classes=classes.names("name", class_ids),
        class_ids=class_ids,
        format="coco",
        unread=tuple(sorted(unread)),
    )


def _results(
    image_ids: list[Any], image_index: np.ndarray, class_ids: list[int], class_index: np.ndarray, **columns: Any
) -> Labels:
    """The ids come in the order in which they are first seen, and classes are then sorted."""
    order = sorted(range(len(class_ids)), key=class_ids.__getitem__)
    return Labels(
        image_index=image_index,
        class_index=np.argsort(order)[class_index],
        images=[without_extension(clean_name(str(name), "image_id")) for name in image_ids],
        image_ids=image_ids,
        classes=[str(class_ids[at]) for at in order],
        class_ids=[class_ids[at] for at in order],
        format="coco-results",
        **columns,
    )


def _printable(name: int | str) -> bool:
    return str(name).isprintable()


def _any_results(rows: _Entries) -> Labels:
    names, images, classes = rows.ids("image_id", text=True), Names(), Names()
    image_index, class_index = images.codes(names), classes.codes(rows.ids("category_id", text=False))
    if not all(map(_printable, images.all())):
        raise rows.blame("image_id", names, _printable, "free of control characters")
    quads, xywh, unread = _shapes(rows, _RESULT_KEYS)
    columns = {"quads": quads, "xywh": xywh, "scores": rows.numbers("score"), "unread": tuple(sorted(unread))}
    return _results(images.all(), image_index, classes.all(), class_index, **columns)


@functools.cache
def _plain_decoder() -> Any:
    import msgspec

    fields = {"image_id": int | str, "category_id": int, "bbox": tuple[float, float, float, float], "score": float}
    result = msgspec.defstruct("Result", list(fields.items()), gc=False, forbid_unknown_fields=True)
    return msgspec.json.Decoder(list[result])  # type: ignore[valid-type]


def _pieces(text: str) -> Iterator[str]:
    """Cut a list of objects into short lists. A cut that is not between two entries leaves a piece that is not JSON."""
    opening, start = "", 0
    while cut := _BETWEEN_ENTRIES.search(text, start + _PIECE):
        yield f"{opening}{text[start : cut.start() + 1]}]"
        opening, start = "[", cut.end() - 1
    yield opening + text[start:]


def _plain_results(text: str) -> Labels | None:
    """Read sound results with just the usual keys, or return None.

    A piece's objects stay in the processor's cache until they are columns, and the next piece reuses their memory.
    """
    images, classes, room, end = Names(), Names(), len(text) // len(_SHORTEST_RESULT), 0
    image_index, class_index = np.empty((2, room), np.int64)
    quads, xywh, scores = np.empty((room, 8)), np.empty((room, 4)), np.empty(room)
    for piece in _pieces(text):
        try:
            rows = _plain_decoder().decode(piece)
        except ValueError:
            return None
        own = slice(end, end := end + len(rows))
        image_index[own] = images.codes([row.image_id for row in rows])
        class_index[own] = classes.codes([row.category_id for row in rows])
        numbers = itertools.chain.from_iterable([row.bbox for row in rows])
        xywh[own] = np.fromiter(numbers, np.float64, 4 * len(rows)).reshape(-1, 4)
        scores[own] = [row.score for row in rows]
        if max(np.abs(xywh[own]).max(initial=0), np.abs(scores[own]).max(initial=0)) > MAX_COORDINATE:
            return None
        quads[own] = corners(xywh[own])
    if not all(map(_printable, images.all())):
        return None
    columns = {"quads": quads[:end], "xywh": xywh[:end], "scores": scores[:end]}
    return _results(images.all(), image_index[:end], classes.all(), class_index[:end], **columns)


@collector_paused()
def read(path: Path) -> Labels:
    """Read annotations, which are a JSON object, or results, which are a list."""
    text = read_text(path)
    if text[:4096].lstrip().startswith("[") and (results := _plain_results(text)) is not None:
        return results
    document = parse_json(path, text)  # slower, but reads all else, and explains what is wrong
    if isinstance(document, dict):
        return _annotations(path, document)
    if isinstance(document, list):
        return _any_results(_Entries(path, "results", document))
    raise FileError(path, f"expected COCO annotations or a list of results, got {reprlib.repr(document)}")


def read_categories(path: Path) -> dict[int, str]:
    """Return the classes of an annotation file by id, or none if it is another kind of file."""
    import msgspec

    try:
        listed = msgspec.json.decode(read_text(path), type=msgspec.defstruct("Categories", ["categories"]))
        classes = _Entries(path, "categories", listed.categories)  # type: ignore[attr-defined]
        return dict(zip(ids := classes.own_ids(text=False), classes.names("name", ids), strict=True))
    except (ValueError, RecursionError):
        return {}


def _entries(labels: Labels, image_ids: list[Any], class_ids: list[int], **extra: np.ndarray) -> list[dict[str, Any]]:
    xywh = envelopes(labels)
    columns = {
        "image_id": [image_ids[at] for at in labels.image_index.tolist()],
        "category_id": [class_ids[at] for at in labels.class_index.tolist()],
        "bbox": xywh.tolist(),
        **{key: column.tolist() for key, column in extra.items()},
    }
    if labels.scores is not None:
        columns["score"] = labels.scores.tolist()
    if labels.xywh is None or not np.array_equal(labels.quads, corners(xywh)):
        columns["segmentation"] = labels.quads[:, None].tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def class_ids(labels: Labels) -> list[int]:
    return labels.class_ids or list(range(1, len(labels.classes) + 1))


@collector_paused()
def results_text(labels: Labels) -> str:
    """Without ids, images go by their names and classes count from 1."""
    return json.dumps(_entries(labels, labels.image_ids or labels.images, class_ids(labels))) + "\n"


@collector_paused()
def annotations_text(labels: Labels) -> str:
    """Without ids, images, classes and annotations count from 1."""
    image_ids, ids = labels.image_ids or list(range(1, len(labels.images) + 1)), class_ids(labels)
    file_names = labels.file_names or [f"{name}.png" for name in labels.images]
    images = [
        {"id": image_id, "file_name": name} | ({"height": height, "width": width} if height and width else {})
        for image_id, name, (height, width) in zip(image_ids, file_names, labels.sizes.tolist(), strict=True)
    ]
    extra = {
        "id": np.arange(1, len(labels) + 1) if labels.ids is None else labels.ids,
        "area": quad_area(labels.quads) if labels.area is None else labels.area,
        "iscrowd": labels.crowd.astype(np.int64),
    } | ({"difficult": labels.difficulty} if labels.difficulty.any() else {})
    document = {
        "info": {},  # some releases of pycocotools need the key
        "images": images,
        "categories": [{"id": value, "name": name} for value, name in zip(ids, labels.classes, strict=True)],
        "annotations": _entries(labels, image_ids, ids, **extra),
    }
    return json.dumps(document) + "\n"
