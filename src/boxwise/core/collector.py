"""Pause the garbage collector over work that makes millions of objects and frees few: it would only walk them."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused(*, then_old: bool = False) -> Iterator[None]:
    """With `then_old`, all objects count as old afterwards, so that the next collection does not walk them either."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if then_old and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.enable()
