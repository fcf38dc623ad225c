"""Keep compiled kernels on disk. Trouble with the disk costs a compilation, and never fails a call.

Numba's own cache ties a kernel to the host's model and to a file's time, and cannot read a folder that it may not
write. Each of these would void a cache that was warmed in a container image.
"""

import hashlib
import pickle
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

from boxwise.runtime.numba import target
from boxwise.runtime.numba.sources import short_hash
from boxwise.runtime.status import PORTABLE_CACHE, UNWRITABLE, announce_compilation, give_up

_DIGEST_BYTES = hashlib.sha256().digest_size


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _folders(source: Path) -> list[Path]:
    """Where to look for the kernels of a file. New ones go to the first of these that can be written."""
    own = f"boxwise_{source.parent.name}_{short_hash(str(source.parent))}"
    chosen = [Path(numba.config.CACHE_DIR, own)] if numba.config.CACHE_DIR else []
    usual = [source.parent / "__pycache__", Path(AppDirs("numba", False).user_cache_dir, own)]
    return chosen or usual


class KernelCache(NullCache):
    """The files of one kernel, named for it, for the `edition` of its sources, and for what they hold."""

    def __init__(self, function: Any, name: str, edition: str) -> None:
        source = Path(function.__code__.co_filename)
        self._module, self._folders, self._edition = function.__module__, _folders(source), edition
        self._stem = f"{source.stem}.{name}"

    def _file_name(self, signature: Any, portable: bool) -> str:
        machine = (target.host()[0], target.level()) if portable else target.host()
        key = short_hash((signature, machine, numba.__version__, sys.implementation.cache_tag, str(numba.config.OPT)))
        return f"{self._stem}.{self._edition}.{key}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load machine code without first importing all that Numba can compile, SciPy included."""
        for portable in True, False:
            name = self._file_name(signature, portable)
            for folder in self._folders:
                with suppress(OSError):
                    stored = (folder / name).read_bytes()
                    payload = stored[_DIGEST_BYTES:]
                    if stored[:_DIGEST_BYTES] == _checksum(name, payload):  # damaged code would crash
                        rtsys.initialize(context)
                        return CompileResult._rebuild(context, *pickle.loads(payload))
        announce_compilation("CPU", self._module)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            name = self._file_name(signature, isinstance(result.library.codegen, target.PortableCodegen))
            payload = dumps(result._reduce())
        except (AttributeError, TypeError) as error:
            give_up(PORTABLE_CACHE, error)
            return
        for folder in self._folders:
            with suppress(OSError):  # it may be read-only, or full
                self._write(folder / name, _checksum(name, payload) + payload)
                return
        UNWRITABLE.add(str(self._folders[-1].parent))

    def _write(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{secrets.token_hex(8)}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        # Nothing else clears away the kernels of earlier sources. A process that still wants one compiles it again.
        for other in path.parent.glob(f"{self._stem}.*.kernel"):
            if self._edition not in other.name:
                other.unlink(missing_ok=True)
