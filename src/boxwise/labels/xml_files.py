"""Read XML label files, without ever expanding an entity."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from boxwise.labels.fields import numbers, with_points
from boxwise.labels.files import FileError, split_lines

Element = ElementTree.Element

_REFUSED = (
    # The parser would take such text for UTF-16, and so find a DOCTYPE that the next pattern cannot.
    (re.compile("\0"), "not XML: it holds a null character; save label files as UTF-8"),
    (
        re.compile(r"<!DOCTYPE(?!\s+[\w:.-]+\s*>)"),
        "has a DOCTYPE that may declare entities, which are never expanded; remove it",
    ),
)


def parse_xml(path: Path, text: str) -> Element:
    """Return the root element. Only a document type can declare entities, so one with any content is refused."""
    for pattern, cause in _REFUSED:
        if found := pattern.search(text):
            raise FileError(path, cause, len(split_lines(text[: found.start()])))
    document = text.lstrip()
    try:
        return ElementTree.fromstring(document)
    except ElementTree.ParseError as error:
        line, column = error.position
        line += len(split_lines(text[: len(text) - len(document)])) - 1
        raise FileError(path, f"not XML at column {column + 1}: {expat.ErrorString(error.code)}", line) from None


def as_number(text: str | None, name: str, default: float | None = None) -> float:
    """Return the number in a text or an attribute. One that is missing or blank is `default`, if there is one."""
    if text and not text.isspace():
        return numbers([with_points(text.strip())], [name])[0]
    if default is None:
        raise ValueError(f"{name} is missing")
    return default


def child_numbers(parent: Element, tags: str) -> list[float]:
    """Return the number in each of the children that `tags` names."""
    return [as_number(parent.findtext(tag), f"<{tag}>") for tag in tags.split()]
