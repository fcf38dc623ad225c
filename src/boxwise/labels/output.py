"""Write files and folders whole or not at all, and never over an input. Every failure is a `FileError`.

A file is written under a hidden name and then renamed. The files of a folder are written into a hidden folder within
it, so the earlier result stands until the new one is complete. While they move into place, a hidden file marks the
folder as unfinished.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from boxwise.labels.files import FileError, blaming, list_folder
from boxwise.labels.wording import counted, some

UNFINISHED = ".boxwise-unfinished"

_PARTIAL = re.compile(r"\.boxwise-[0-9a-f]{16}\.partial")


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


def _check_replaceable(folder: Path, names: Iterable[str]) -> None:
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


def _partial(folder: Path, token: str) -> Path:
    return folder / f".boxwise-{token}.partial"


@contextlib.contextmanager
def _claiming(folder: Path) -> Iterator[bool]:
    """Lock a folder if no other run has, and tell which. The system lifts the lock of a run that is killed."""
    with contextlib.ExitStack() as stack:
        alone = True
        if sys.platform != "win32":
            import fcntl

            try:
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # forked workers hold the handle too
            except OSError as error:  # any other error means a file system without locks
                alone = not isinstance(error, BlockingIOError)
        yield alone


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a new file that takes the place and the permissions of `path` once it is whole, and vanishes otherwise."""
    with blaming(path, "cannot be written: "), _claiming(path.parent) as alone:
        # A name that follows from the file's own lets the next run clear what a killed one left.
        token = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16] if alone else secrets.token_hex(8)
        partial, earlier = _partial(path.parent, token), _earlier(path)
        try:
            partial.unlink(missing_ok=True)
            with partial.open("xb") as file:
                if earlier is not None:
                    _inherit(partial, earlier)
                yield file
            partial.replace(path)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


class Part(NamedTuple):
    """One folder of a result."""

    folder: Path
    names: Sequence[str]
    """The files that the result has there."""
    passes_for_it: Callable[[Path], bool]
    """Whether a reader would take another file there for part of the result."""
    is_ours: Callable[[Path], bool]
    """Whether such a file is of a kind that Boxwise writes there. No other is ever removed."""


def _stale(part: Part, inputs: Collection[Path]) -> list[Path]:
    """Return the earlier files that have to go, or refuse if one may not."""
    names = set(part.names)
    held = list_folder(part.folder) if os.path.isdir(part.folder) else []
    stale = [path for path in held if path.name not in names and part.passes_for_it(path)]
    touched = [*stale, *(path for path in held if path.name in names)]
    if touched:
        sources = {_identity(source) for source in inputs} - {None}
        if own := [path.name for path in touched if _identity(path) in sources]:
            raise FileError(part.folder, f"holds the input {some(own)}; name another folder")
    _check_replaceable(part.folder, [path.name for path in touched])
    if foreign := [path.name for path in stale if path.is_symlink() or not (path.is_file() and part.is_ours(path))]:
        raise FileError(
            part.folder,
            f"holds {counted(len(foreign), 'file')} that would pass for part of the result, and that Boxwise did not "
            f"write and will not remove: {some(foreign)}; name another folder",
        )
    return stale


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _clear_partials(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for path in [folder / name for name in os.listdir(folder) if _PARTIAL.fullmatch(name)]:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()


def _take(folder: Path, stack: contextlib.ExitStack) -> None:
    """Make and lock a folder until `stack` ends. Then it has no partial files, and if it is new and empty it goes."""
    for missing in [each for each in (*reversed(folder.parents), folder) if not os.path.lexists(each)]:
        stack.callback(_remove_if_empty, missing)
    make_folder(folder)
    if not stack.enter_context(_claiming(folder)):
        raise FileError(folder, "another run is writing there")
    _clear_partials(folder)
    stack.callback(_clear_partials, folder)


def _make_stage(stage: Path) -> None:
    """Its files get their permissions last, so it is private, unless others may write there, as a cluster's workers."""
    with blaming(stage.parent, "cannot be written: "):
        stage.mkdir(0o700, exist_ok=True)
        if (mode := stage.parent.stat().st_mode) & (stat.S_IWGRP | stat.S_IWOTH):
            with contextlib.suppress(OSError):  # a file system without permissions
                stage.chmod(stat.S_IMODE(mode))


def _commit(parts: Sequence[Part], stages: Sequence[Path], stale: Iterable[Path]) -> None:
    moves = [
        (stage / name, part.folder / name) for part, stage in zip(parts, stages, strict=True) for name in part.names
    ]
    for staged, path in moves:
        with blaming(path, "cannot be written: "):
            staged.stat()
            if (earlier := _earlier(path)) is not None:
                _inherit(staged, earlier)
    marks = [part.folder / UNFINISHED for part in parts]
    for mark in marks:
        with blaming(mark.parent, "cannot be written: "):
            os.close(os.open(mark, os.O_CREAT | os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0), 0o666))
    # Other programs do not know the mark, so what leads them to the parts, a data.yaml, goes first and returns last.
    leading = [parts[0].folder / name for name in parts[0].names] if len(parts) > 1 else []
    for path in (*leading, *stale):
        with blaming(path, "cannot be removed: "):
            path.unlink(missing_ok=True)
    for staged, path in reversed(moves):
        with blaming(path, "cannot be written: "):
            staged.replace(path)
    for mark in reversed(marks):
        with blaming(mark, "cannot be removed: "):
            mark.unlink(missing_ok=True)


@contextlib.contextmanager
def one_result(*parts: Part, overwrite: bool = False, inputs: Collection[Path] = ()) -> Iterator[list[Path]]:
    """Give a hidden folder for each part, in which to write its files. At the end they all take their places.

    However the run ends, the folders hold the earlier result or the new one, or `check_finished` refuses them.
    Earlier files of the same names are replaced. Others that would pass for part of the result are refused before
    anything is written, or with `overwrite` removed. None of `inputs` is ever replaced or removed.

    The first part is the result's own folder, and the others lie in it. One of those without files only clears its
    folder, which then goes.
    """
    token = secrets.token_hex(8)
    stages = [_partial(part.folder, token) for part in parts]
    with contextlib.ExitStack() as stack:
        taken = set()
        used = [at for at, part in enumerate(parts) if not at or part.names or os.path.isdir(part.folder)]
        for at in used:
            if (real := os.path.realpath(parts[at].folder)) not in taken:
                taken.add(real)
                _take(parts[at].folder, stack)
        earlier = [path for part in parts for path in _stale(part, inputs)]
        if earlier and not overwrite:
            names = some(path.relative_to(parts[0].folder).as_posix() for path in earlier)
            raise FileError(
                parts[0].folder,
                f"holds {counted(len(earlier), 'earlier file')} that would pass for part of the result: {names}; "
                "give --overwrite to remove what is left of that run, or name another folder",
            )
        for at in used:
            _make_stage(stages[at])
        try:
            yield stages
        except FileError as error:
            if _partial(Path(), token).name not in error.path.parts:
                raise
            place = Path(*(step for step in error.path.parts if not _PARTIAL.fullmatch(step)))
            raise FileError(place, error.cause, error.line) from None
        _commit([parts[at] for at in used], [stages[at] for at in used], earlier)
    make_folder(parts[0].folder)
    for part in parts[1:]:
        if not part.names:
            _remove_if_empty(part.folder)


def write_new(path: Path, data: bytes | str) -> None:
    """Write a file in a hidden folder of `one_result`, where it need not appear whole."""
    with blaming(path, "cannot be written: "):
        path.write_bytes(data.encode() if isinstance(data, str) else data)


def check_finished(path: Path) -> None:
    """Refuse a folder, or a file in one, that a run left between two results, or before its first."""
    folder, is_bare = path.parent, False
    if os.path.isdir(path):
        with blaming(path), os.scandir(path) as entries:
            partial = (bool(_PARTIAL.fullmatch(entry.name)) for entry in entries)
            folder, is_bare = path, next(partial, False) and all(partial)
    if is_bare or os.path.lexists(folder / UNFINISHED):
        raise FileError(folder, "is unfinished: the run that writes it was stopped, or still runs; run it again")
