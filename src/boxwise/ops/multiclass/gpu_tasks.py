"""Phases within one launch, for work whose amount only the device knows.

An image's tasks are numbered phase after phase, and its programs take the next number until none is left. A task waits
until all those of earlier phases are done. Each of them was taken by a program that is running, so this cannot
deadlock, however few programs the card holds at once.
"""

import triton.language as tl

from boxwise.runtime.triton.compiler import Block, Int, Pointer

TASK_WORDS = 48
"""The int64 of an image. Its two counters have a cache line each, and the third line is the caller's."""
OWN = 32
OVER = 1 << 60
"""Both counters lie beyond this once the work has been called off."""

_TAKEN, _DONE = 0, 16


def clear_tasks(tasks: Pointer) -> None:
    """Call this in an earlier launch."""
    word = tl.arange(0, 64)
    tl.store(tasks + word, 0, word < TASK_WORDS)


def take(tasks: Pointer) -> Block:
    tl.debug_barrier()
    return tl.atomic_add(tasks + _TAKEN, 1, sem="relaxed")


def finish(tasks: Pointer) -> None:
    tl.debug_barrier()
    tl.atomic_add(tasks + _DONE, 1, sem="release")


def may_start(tasks: Pointer, earlier: Int) -> Block:
    """Wait until so many tasks are done. False if the work was called off."""
    done = tl.full((), -1, tl.int64)
    while done < earlier:
        done = tl.atomic_add(tasks + _DONE, 0, sem="acquire")
        tl.debug_barrier()
    return done < OVER


def call_off(tasks: Pointer) -> None:
    tl.debug_barrier()
    tl.atomic_add(tasks + _TAKEN, OVER)
    tl.atomic_add(tasks + _DONE, OVER)
    tl.debug_barrier()
