"""Read users' files. Every failure is a `FileError` that names the file and the cause."""

import contextlib
import json
import os
import stat
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

MAX_TEXT_BYTES = 4 << 30
MAX_NESTING = 64

_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))


class FileError(ValueError):
    """A file that cannot be read or written. It keeps its arguments as attributes.

    Args:
        path: The file or folder.
        cause: What is wrong with it.
        line: The line to blame, counted from 1, or None.

    Example:
        >>> import pathlib
        >>> from boxwise.labels import FileError
        >>> print(FileError(pathlib.Path("a.txt"), "the class has no name", 3))
        a.txt, line 3: the class has no name
    """

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path, self.cause, self.line = path, cause, line

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f', line {self.line}'}: {self.cause}"


@contextlib.contextmanager
def blaming(path: Path, failure: str = "") -> Iterator[None]:
    """Turn the system's errors into a `FileError` for `path`, whose cause begins with `failure`."""
    try:
        yield
    except OSError as error:
        raise FileError(path, failure + (error.strerror or str(error))) from None


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, count lines as editors do."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def open_plain(path: Path) -> BinaryIO:
    """Open a file to read. A pipe or a device is refused, since it may never end."""
    with blaming(path):
        if not stat.S_ISREG(mode := path.stat().st_mode):
            raise FileError(path, "Is a directory" if stat.S_ISDIR(mode) else "not a plain file")
        return path.open("rb")


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, without a byte-order mark."""
    with blaming(path), open_plain(path) as file:
        if os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES:
            raise FileError(path, f"larger than the limit of {MAX_TEXT_BYTES >> 30} GiB for a label file")
        data = file.read()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = len(split_lines(error.object[: error.start].decode(error.encoding, "replace")))
        raise FileError(path, f"not {error.encoding.upper()} text; save label files as UTF-8", line) from None


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file without their ends. Files joined end to end bring marks in mid-text."""
    return split_lines(read_text(path).replace("\ufeff", ""))


def _nesting(text: str) -> int:
    """Return the depth of JSON text from its brackets outside strings."""
    data = text.encode(errors="replace")
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_MARKS), np.uint8)
    marks = marks[~(np.logical_xor.accumulate(quotes := marks == ord('"')) | quotes)]
    opening = (marks == ord("[")) | (marks == ord("{"))
    return int(np.cumsum(opening.view(np.int8) * 2 - 1, dtype=np.int32).max(initial=0))


def parse_json(path: Path, text: str) -> Any:
    """Return the value in the text of a JSON file. An empty file is an empty list."""
    import msgspec

    if _nesting(text) > MAX_NESTING:
        raise FileError(path, f"nested deeper than the limit of {MAX_NESTING} levels")
    with contextlib.suppress(ValueError):  # quicker; `json` also reads NaN, and says where the text goes wrong
        return msgspec.json.decode(text)
    try:
        return json.loads(text) if text and not text.isspace() else []
    except json.JSONDecodeError as error:
        raise FileError(path, f"not JSON at column {error.colno}: {error.msg}", error.lineno) from None
    except ValueError:
        raise FileError(path, "holds a number with thousands of digits") from None


def stem(path: Path) -> str:
    """Return a file's name without its extension, in the Unicode form in which names are compared."""
    return unicodedata.normalize("NFC", path.stem)


def list_folder(path: Path) -> list[Path]:
    """Return what a folder holds by name, without hidden files."""
    with blaming(path):
        return [path / name for name in sorted(os.listdir(path)) if not name.startswith(".")]
