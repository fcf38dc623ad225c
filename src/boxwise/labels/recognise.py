"""Tell the format of label files, or refuse: a format is taken only if it is the one that fits."""

import math
import os
from pathlib import Path

from boxwise.labels import unsupported
from boxwise.labels.fields import number
from boxwise.labels.files import FileError
from boxwise.labels.formats import TABLE, dota_results, yolo_pose
from boxwise.labels.source import Source

_SYNTAXES = {".json": "json", ".geojson": "json", ".xml": "xml"}
_OPENINGS = {"{": "json", "[": "json", "<": "xml"}
_KINDS = {"json": unsupported.kind_of_json, "xml": unsupported.kind_of_xml, "text": unsupported.kind_of_text}


def recognise(source: Source) -> str:
    """Return the one format that fits all rows. Files without any are DOTA's, which need no sizes and no list."""
    first = source.files[0]
    if (kind := unsupported.kind_by_name(first)) and os.path.isfile(first):
        raise FileError(first, f"is {kind}")
    if first.suffix.lower() not in _SYNTAXES and dota_results.are_named(source.files):
        return "dota-results"
    if (syntax := _syntax(source)) == "text":
        if not source.rows.first:
            return "dota"
        if yolo_pose.is_certain(source):
            return "yolo-pose"
    fitting = [
        name for name, format in TABLE.items() if format.syntax == syntax and format.fits and format.fits(source)
    ]
    if len(fitting) == 1 and not TABLE[fitting[0]].must_be_named:
        return fitting[0]
    if fitting:
        raise FileError(_blamed(source), _choice(fitting))
    if syntax == "text" and (nearest := _nearest(source.rows.first)):
        # Its reader names the line that spoils the fit. If none does, it is the values as a whole.
        TABLE[nearest].read(source)
        raise FileError(
            _blamed(source),
            f"has the columns of {nearest} ({TABLE[nearest].summary}), but its values do not look like such boxes; "
            f"--from {nearest} reads them as they are",
        )
    raise FileError(first, f"is in no format that Boxwise reads: it is {_KINDS[syntax](source)}")


def _syntax(source: Source) -> str:
    if (suffix := source.files[0].suffix.lower()) in _SYNTAXES:
        return _SYNTAXES[suffix]
    return _OPENINGS.get(source.text[:4096].lstrip()[:1], "text") if len(source.files) == 1 else "text"


def _blamed(source: Source) -> Path:
    return source.files[0] if len(source.files) == 1 else source.splits[0].root


def _choice(names: list[str]) -> str:
    if len(names) == 1:
        return f"looks like {names[0]} ({TABLE[names[0]].summary}); if so, say it with --from {names[0]}"
    readings = ". ".join(f"{name}: {TABLE[name].summary}" for name in names)
    return f"could be {', '.join(names[:-1])} or {names[-1]}; say which with --from. {readings}"


def _nearest(fields: list[str]) -> str | None:
    """Return the format that a first line is closest to, if only a field or two keep it from fitting."""
    values = [number(field.replace(",", ".", 1)) for field in fields]
    if len(fields) < 5 or sum(map(math.isnan, values[:8])) > 1:
        return None
    if len(fields) > 8 and (math.isnan(values[8]) or (fields[8].isdecimal() and len(fields) < 11 and values[1] > 1)):
        return "dota"
    if math.isnan(values[0]):
        return "dota-results" if len(fields) in (9, 10, 11) else None
    if len(fields) in (5, 6, 9, 10):
        return "yolo" if len(fields) < 9 else "yolo-obb"
    return None if any(abs(value) > 2 for value in values[1:]) else "yolo-seg"
