"""Read and write users' files. Every failure is a `FileError` that names the file and the cause."""

import contextlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

MAX_TEXT_BYTES = 256 << 20


class FileError(ValueError):
    """A file that cannot be read or written, at a line counted from 1 if one is to blame."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path, self.cause, self.line = path, cause, line

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f', line {self.line}'}: {self.cause}"


def _split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, count lines as editors do."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def read_lines(path: Path) -> list[str]:
    """Return the lines of a file in UTF-8, UTF-16 or UTF-32, without their ends or a byte-order mark."""
    try:
        with path.open("rb") as file:
            # A pipe has no size to ask for.
            too_long = os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES
            data = b"" if too_long else file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    if too_long or len(data) > MAX_TEXT_BYTES:
        raise FileError(path, f"larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a label file")
    try:
        return _split_lines(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = len(_split_lines(error.object[: error.start].decode(error.encoding, "replace")))
        raise FileError(path, f"not {error.encoding.upper()} text; save label files as UTF-8", line) from None


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, a path that is an input, is not a plain file, or lies in no folder."""
    try:
        if not path.parent.is_dir():
            raise FileError(path, f"there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise FileError(path, "the output must be a plain file")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise FileError(path, "the output would overwrite an input")
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a new file that takes the place of `path` once it is whole, and vanishes otherwise."""
    partial = path.with_name(f".boxwise-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
