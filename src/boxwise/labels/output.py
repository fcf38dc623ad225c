"""Write files whole or not at all, and never over an input. Every failure is a `FileError`."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from boxwise.labels.files import FileError, blaming, list_folder
from boxwise.labels.wording import counted, some


def _earlier(path: Path) -> os.stat_result | None:
    """Return the status of the plain file at `path`, if any. A rename would replace a read-only one: refuse that."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if not status.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
        raise FileError(path, "is read-only")
    return status if stat.S_ISREG(status.st_mode) else None


def _inherit(path: Path, earlier: os.stat_result) -> None:
    """Pass on what may be passed on. No other group gains rights, and an owner who cannot be kept is not locked out."""
    if hasattr(os, "chown"):
        for owner, group in (-1, earlier.st_gid), (earlier.st_uid, -1):
            with contextlib.suppress(OSError):  # not ours to give
                os.chown(path, owner, group)
    now, mode = path.stat(), earlier.st_mode & 0o777
    if now.st_gid != earlier.st_gid:
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if now.st_uid == earlier.st_uid or mode & stat.S_IRGRP:
        with contextlib.suppress(OSError):  # a file system without permissions
            path.chmod(mode)


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse, before any is written, files of which one cannot be replaced: a half-new set may read as other labels."""
    for name in names:
        with blaming(path := folder / name):
            if _earlier(path) is None and path.is_dir():
                raise FileError(path, "is a folder")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, a path that is an input, read-only, no plain file, or in no folder."""
    with blaming(path):
        if not path.parent.is_dir():
            raise FileError(path, f"there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise FileError(path, "the output must be a plain file")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise FileError(path, "the output would overwrite an input")
        if path.is_symlink():
            raise FileError(path, "is a link, which the output would replace; name the file itself")
        _earlier(path)


def check_folder(folder: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output folder that holds one of `inputs`, or what one of them links to."""
    with blaming(folder):
        homes = {home for source in inputs for home in (source.parent, source.resolve().parent)}
        real = Path(os.path.realpath(folder))  # the way there may lead through a folder that is yet to be made
        if real.is_dir() and any(home.is_dir() and real.samefile(home) for home in homes):
            raise FileError(folder, "holds the input, which the output could overwrite; name another folder")


def make_folder(folder: Path) -> None:
    with blaming(folder, "cannot be made a folder: "):
        folder.mkdir(parents=True, exist_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a new file that takes the place and the permissions of `path` once it is whole, and vanishes otherwise."""
    partial = path.with_name(f".boxwise-{secrets.token_hex(8)}.partial")
    try:
        with blaming(path, "cannot be written: "):
            earlier = _earlier(path)
            with partial.open("xb") as file:
                if earlier is not None:
                    _inherit(partial, earlier)
                yield file
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def other_files(folder: Path, written: Iterable[str], *suffixes: str) -> list[str]:
    """Return a note if the folder holds files that a reader would take for part of the output."""
    others = sorted({path.name for path in list_folder(folder) if path.suffix.lower() in suffixes} - set(written))
    return [f"{folder} also holds {counted(len(others), 'earlier file')}: {some(others)}."] if others else []
