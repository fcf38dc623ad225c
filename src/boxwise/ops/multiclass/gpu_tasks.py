"""Steps within one launch, for work whose amount only the device knows.

An image's tasks are numbered step after step, and its programs take the next number until none is left. The program
that finishes a step's last task settles that step. A task of the first step never waits. A later one waits until the
step before is settled, and so only for tasks with lower numbers. Each of those was taken by a program that had already
started, and the lowest unfinished one waits for nothing. So this cannot deadlock, in whatever order the card starts the
programs and however few it holds at once. The counters are zero at the launch.
"""

import triton.language as tl

from boxwise.ops.multiclass.gpu_scratch import DONE, SETTLED, TAKEN
from boxwise.runtime.triton.compiler import Block, Int32, Pointer

OVER = 2**31 - 1
"""Beyond any task or step."""


def take(counters: Pointer) -> Block:
    tl.debug_barrier()
    return tl.atomic_add(counters + TAKEN, 1, sem="relaxed")


def finish(counters: Pointer) -> Block:
    """Return how many tasks are finished. This program then sees all that they wrote."""
    tl.debug_barrier()
    done = tl.atomic_add(counters + DONE, 1, sem="acq_rel")
    tl.debug_barrier()
    return done + 1


def allow(counters: Pointer, step: Int32) -> None:
    """Let the tasks of `step` start; or with OVER, call off all that are left."""
    tl.debug_barrier()
    tl.atomic_xchg(counters + SETTLED, step, sem="release")


def may_start(counters: Pointer, step: Int32) -> Block:
    """Wait until this step is allowed. False if the work was called off."""
    allowed = tl.zeros((), tl.int32)
    while allowed < step:
        allowed = tl.atomic_add(counters + SETTLED, 0, sem="acquire")
        tl.debug_barrier()
    return allowed != OVER
