"""Scratch that lasts for all the chunks of one call. Fresh pages for each chunk would cost as much as its work."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerThread(Generic[T]):
    """Each thread that works for a call makes its own scratch, once."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self.by_thread: dict[int, T] = {}

    def own(self) -> T:
        if (thread := threading.get_ident()) not in self.by_thread:
            self.by_thread[thread] = self._make()
        return self.by_thread[thread]
