"""COCO's results: one JSON list of detections. Ultralytics' `predictions.json` is one, with each image's file name."""

import functools
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from boxwise.core.collector import collector_paused
from boxwise.labels.fields import MAX_COORDINATE, Names, clean_name
from boxwise.labels.formats.coco_shapes import as_entries, read_shapes
from boxwise.labels.images import without_extension
from boxwise.labels.json_entries import Entries
from boxwise.labels.source import Source
from boxwise.labels.table import Labels, class_ids, corners
from boxwise.labels.target import Files, Target

_KEYS = {"image_id", "category_id", "score"}
_BEGINNING = re.compile(r'\s*(?:\[\s*(?:\]|$)|$)|.*"(?:image_id|category_id)"', re.DOTALL)
_INTEGER = re.compile(r"-?[0-9]{1,15}")
_BETWEEN_ENTRIES = re.compile(r"\}[ \t\r\n]*,[ \t\r\n]*\{")
_PIECE = 1 << 17  # characters
_SHORTEST_RESULT = '{"image_id":1,"category_id":1,"bbox":[0,0,0,0],"score":1}'


def fits(source: Source) -> bool:
    return source.is_json_list and bool(_BEGINNING.match(source.text[:_PIECE]))


def as_integers(ids: list[Any]) -> list[int] | None:
    """Return distinct ids as numbers, also if they are quoted, or None if any is a word."""
    numbers = [int(value) for value in ids if type(value) is int or _INTEGER.fullmatch(value)]
    return numbers if len(set(numbers)) == len(ids) else None


def _results(
    image_ids: list[Any], image_index: np.ndarray, category_ids: list[Any], class_index: np.ndarray,
    file_names: list[str] | None = None, **columns: Any,
) -> Labels:  # fmt: skip
    """The ids come in the order in which they are first seen, and classes are then sorted."""
    numbers = as_integers(category_ids)
    keys: list[Any] = numbers or [clean_name(str(name), "category_id") for name in category_ids]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return Labels(
        image_index=image_index,
        class_index=np.argsort(order)[class_index],
        images=[without_extension(clean_name(str(name), "image_id")) for name in file_names or image_ids],
        file_names=file_names,
        image_ids=image_ids,
        classes=[str(keys[at]) for at in order],
        class_ids=None if numbers is None else sorted(numbers),
        format="coco-results",
        **columns,
    )


def _printable(name: int | str) -> bool:
    return str(name).isprintable()


def _any_results(rows: Entries, angles: str | None) -> Labels:
    """Ultralytics makes an id of a name's digits, so `7.jpg` and `007.jpg` share one: names tell images apart."""
    ids, categories = rows.ids("image_id"), rows.ids("category_id")
    has_names = set(map(type, names := rows.values("file_name", None))) == {str}
    for key, values in ("image_id", ids), ("category_id", categories), ("file_name", names if has_names else []):
        if not all(map(_printable, set(values))):
            raise rows.blame(key, values, _printable, "free of control characters")
    images, classes = Names(), Names()
    image_index, class_index = images.codes(names if has_names else ids), classes.codes(categories)
    quads, xywh, unread = read_shapes(rows, _KEYS | ({"file_name"} if has_names else set()), angles)
    columns = {"quads": quads, "xywh": xywh, "scores": rows.numbers("score"), "unread": tuple(sorted(unread))}
    image_ids = [ids[at] for at in np.unique(image_index, return_index=True)[1].tolist()]
    return _results(image_ids, image_index, classes.all(), class_index, images.all() if has_names else None, **columns)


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
    return _results(images.all(), image_index[:end], classes.all(), class_index[:end], None, **columns)


@collector_paused()
def read(source: Source, angles: str | None = None) -> Labels:
    """The general way is slower, but reads all that the plain one does not, and explains what is wrong."""
    if (results := _plain_results(source.text)) is not None:
        return results
    return _any_results(Entries(source.files[0], "results", source.json()), angles)


@collector_paused()
def _text(labels: Labels) -> str:
    """Without ids, images go by their names and classes count from 1."""
    return json.dumps(as_entries(labels, labels.image_ids or labels.images, class_ids(labels))) + "\n"


def write(labels: Labels, target: Target) -> Files:
    return {target.path.name: lambda: _text(labels)}
