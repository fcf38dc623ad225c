"""What the runtime tells its user: that it is compiling, and which of its shortcuts it had to give up."""

import logging
import sys

LOGGER = logging.getLogger("boxwise")

NUMBA_COMPILER = "quick Numba compiler"
PORTABLE_CACHE = "portable CPU cache"
EAGER_CALLS = "eager calls skip the dispatcher"
DIRECT_LAUNCH = "direct Triton launch"

GIVEN_UP: dict[str, str] = {}
"""Each shortcut leans on a private API. For those that met a changed one: the error that showed it."""

UNWRITABLE: set[str] = set()
"""The folders in which a compiled kernel could not be kept, for want of any other."""

_announced: set[tuple[str, str]] = set()


def give_up(shortcut: str, error: Exception) -> None:
    GIVEN_UP.setdefault(shortcut, f"{type(error).__name__}: {error}")


def announce_compilation(device: str, module: str) -> None:
    """Explain a wait of seconds, once for each family. Only someone at a terminal sees it without asking."""
    family = module.removeprefix("boxwise.").removeprefix("ops.").partition(".")[0]
    if (device, family) not in _announced:
        advice = "" if _announced else " They are kept for later runs; `boxwise warmup` compiles them ahead."
        _announced.add((device, family))
        level = logging.WARNING if sys.stderr is not None and sys.stderr.isatty() else logging.INFO
        LOGGER.log(level, "Boxwise is compiling its %s kernels for the %s.%s", family, device, advice)
