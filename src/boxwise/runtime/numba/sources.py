"""A digest of the sources that a kernel is made of, so that an edit recompiles just the kernels that it may change."""

import functools
import hashlib
import importlib
import re
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from boxwise.core.loading import IMPORTED_AT

_IMPORT = re.compile(rb"^from (boxwise\.[\w.]+) import", re.MULTILINE)


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@functools.cache
def _source(module: str) -> bytes:
    """A file that changed under this process may not hold the code that runs, so no other may share its kernels."""
    path = Path(str(importlib.import_module(module).__file__))
    source = path.read_bytes()
    return source + secrets.token_bytes(8) if IMPORTED_AT <= path.stat().st_mtime <= time.time() else source


@functools.cache
def _imports(module: str) -> set[str]:
    """The modules of the package that `module` takes names from, or names itself."""
    members = vars(importlib.import_module(module)).values()
    is_package = hasattr(importlib.import_module(module), "__path__")  # its members vary with what has been imported
    named = [] if is_package else [member.__name__ for member in members if isinstance(member, ModuleType)]
    return {name.decode() for name in _IMPORT.findall(_source(module))} | {n for n in named if n.startswith("boxwise.")}


def sources_of(modules: Iterable[str]) -> list[str]:
    """Return `modules` and all of the package that they import, in turn."""
    found, waiting = set(), set(modules)
    while waiting:
        found.add(module := waiting.pop())
        waiting |= _imports(module) - found
    return sorted(found)


@functools.cache
def digest(*modules: str) -> str:
    """Only contents count: neither a file's place nor its age."""
    return hashlib.sha256(b"\0".join(map(_source, sources_of(modules)))).hexdigest()[:12]
