"""Names of images and classes, as a line or a folder can hold them."""

import re
import reprlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from boxwise.labels.fields import CONTROL
from boxwise.labels.files import FileError
from boxwise.labels.wording import counted, some

_UNSAFE = re.compile(r'[/\\:*?"<>|]|^\.|' + CONTROL.pattern)
_IGNORES_CASE = sys.platform in ("darwin", "win32")


def as_line(name: str) -> str:
    """Return a name that can stand as a line of its own."""
    return " ".join(CONTROL.sub("_", name).split()) or "_"


def as_word(name: str) -> str:
    """Return a name that can stand as one field of a line."""
    return re.sub(r"\s+", "-", CONTROL.sub("_", name)) or "_"


def as_file_name(name: str) -> str:
    """Return a name that is one visible file in a folder, on any system."""
    return _UNSAFE.sub("_", name) or "_"


def as_file_word(name: str) -> str:
    """Return a name that can stand both in a file's name and as one field of a line."""
    return as_file_name(as_word(name))


def base_name(name: str) -> str:
    """Return the name of an image without its folders."""
    return re.split(r"[/\\]", name)[-1]


def respell(path: Path, kind: str, names: Sequence[str], spell: Callable[[str], str], notes: list[str]) -> list[str]:
    """Return the names as a format can hold them. Note the changes, and refuse two names that become one."""
    spelled = list(map(spell, names))
    first: dict[str, int] = {}
    for at, name in enumerate(spelled):
        if (other := first.setdefault(name.casefold() if _IGNORES_CASE else name, at)) != at:
            pair = " and ".join(reprlib.repr(names[k]) for k in (other, at))
            raise FileError(path, f"the {kind} names {pair} would both be written as {reprlib.repr(name)}")
    if changed := [(old, new) for old, new in zip(names, spelled, strict=True) if old != new]:
        old, new = changed[0]
        notes.append(
            f"Respelled {counted(len(changed), f'{kind} name')} to fit, such as {some([old])} as {some([new])}."
        )
    return spelled
