"""ICDAR 2015's scene text: `gt_<image>.txt` with four corners and what is written there, or `res_<image>.txt`.

All objects are of the class `text`, and those transcribed `###`, which the challenge does not count, are difficult.
"""

import math
import re

from boxwise.labels.fields import number, numbers
from boxwise.labels.files import FileError, read_lines
from boxwise.labels.objects import Objects, Shape
from boxwise.labels.source import Source
from boxwise.labels.table import Labels

FORM = "x1,y1,x2,y2,x3,y3,x4,y4,transcription"

_PREFIX = re.compile(r"(?<![^/])(?:gt|res)_(?=[^/]+$)")
_CHALLENGE = re.compile(r"(?:gt|res)_img_\d+")
_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_NOT_COUNTED = re.compile(r'(?:[A-Za-z]+,)?"?###"?,*')  # the multilingual challenges name a script first


def _fields(line: str) -> list[str]:
    return _SEPARATOR.split(line.strip(), maxsplit=8)


def fits(source: Source) -> bool:
    """Rows of numbers alone, or without commas, are ICDAR's only in files named as the challenge names them."""
    fields = _fields(line := " ".join(source.rows.first))
    if len(fields) < 8 or not all(math.isfinite(number(field)) for field in fields[:8]):
        return False
    if line.count(",") < 7:
        return all(_CHALLENGE.fullmatch(file.stem) for file in source.files)
    return _is_named(source) or any(math.isnan(number(field)) for rest in fields[8:] for field in rest.split(","))


def _is_named(source: Source) -> bool:
    return all(_PREFIX.match(file.name) for file in source.files)


def read(source: Source) -> Labels:
    objects, is_named = Objects(), _is_named(source)
    for path, name in source.each():
        image, is_result = objects.add_image(_PREFIX.sub("", name) if is_named else name), path.name.startswith("res_")
        for at, line in enumerate(read_lines(path), 1):
            if line.strip():
                try:
                    _add(objects, image, _fields(line), is_result)
                except ValueError as error:
                    raise FileError(path, str(error), at) from None
    return objects.table("icdar", ["text"])


def _add(objects: Objects, image: int, fields: list[str], is_result: bool) -> None:
    if len(fields) < 8:
        raise ValueError(f"expected {FORM}, got {len(fields)} fields")
    quad, text, score = numbers(fields[:8], FORM.split(",")), "".join(fields[8:]), None
    if text and _is_decimal_tail(text) and not is_result:
        raise ValueError("has more than eight numbers; write decimals with a point")
    if is_result and 0 <= (confidence := number(text.partition(",")[0])) <= 1:
        score, text = confidence, text.partition(",")[2]
    is_ignored = bool(_NOT_COUNTED.fullmatch(text))
    if text and not is_ignored:
        objects.unread.add("transcription")
    objects.add(image, "text", Shape(quad), is_ignored, score)


def _is_decimal_tail(text: str) -> bool:
    """Decimal commas would leave half of the coordinates before the transcription."""
    return sum(field.lstrip("-").isdecimal() for field in text.split(",")[:4]) == 4
