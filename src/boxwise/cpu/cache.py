"""Keep compiled kernels on disk. Trouble with the disk costs a compilation, and never fails a call.

This leans on Numba's internals. Where they are not as expected, Numba's own cache serves.
"""

import hashlib
import pickle
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_EDITION = re.compile(r"_boxwise[0-9a-f]+(?=-)")  # how `compiler.compiled` ends the name of a kernel
_BORROWED = "_index_path", "_source_stamp", "_open_for_write", "_dump"
_DIGEST_BYTES = hashlib.sha256().digest_size


class _Files(IndexDataCacheFile):
    """A file is named for what it holds. Numba numbers them, and two processes that save at once may mix them up."""

    def _path(self, key: Any) -> Path:
        return Path(self._index_path).with_suffix(f".{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # another version's pickle may raise anything
            stored = self._path(key).read_bytes()
            payload = stored[_DIGEST_BYTES:]
            if stored[:_DIGEST_BYTES] == hashlib.sha256(payload).digest():  # damaged machine code would crash
                label, data = pickle.loads(payload)
                if label == (key, self._source_stamp):
                    return data
        return None

    def save(self, key: Any, data: Any) -> None:
        path, payload = self._path(key), self._dump(((key, self._source_stamp), data))
        with self._open_for_write(path) as file:
            file.write(hashlib.sha256(payload).digest() + payload)
        _remove_other_editions(path)


def _remove_other_editions(path: Path) -> None:
    """Nothing else clears away the kernels of earlier sources. A process that still wants one compiles it again."""
    if own := _EDITION.findall(path.name):
        for other in path.parent.glob("*.nbc"):
            if _EDITION.findall(other.name) not in ([], own):
                other.unlink(missing_ok=True)


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load machine code without first importing all that Numba can compile, SciPy included."""
        with suppress(AttributeError, TypeError):
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        return super().load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # the disk may be full
            super().save_overload(signature, result)


def adopt_cache(kernel: Any) -> None:
    """Take over the cache of a kernel, if it has one."""
    cache: Any = getattr(kernel, "_cache", None)
    files: Any = getattr(cache, "_cache_file", None)
    if (type(cache), type(files)) == (FunctionCache, IndexDataCacheFile) and all(hasattr(files, n) for n in _BORROWED):
        cache.__class__, files.__class__ = _Cache, _Files
