"""`make test` repeats the tests of bad values with Numba's bounds checks. These show that the checks do bite."""

import os
import threading

import numpy as np
import pytest

import boxwise
from boxwise.core.threads import parallel
from boxwise.cpu.boxes import read_row
from boxwise.cpu.compiler import compiled
from boxwise.cpu.table import new_run

pytestmark = pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="needs NUMBA_BOUNDSCHECK=1")

BOXES = np.zeros((1, 3, 4), np.float32)


def _read(boxes, row, slot):
    on_stack = new_run(0)
    on_stack[np.uint64(slot)] = 1
    return read_row(boxes, 0, row)[0] + on_stack[0]


@pytest.mark.parametrize(("row", "slot"), [(3, 0), (-4, 0), (0, 10**4), (0, -1)])
def test_a_stray_index_raises_in_helpers_and_on_the_stack(row, slot):
    assert compiled(_read)(BOXES, 2, 0) == 1
    with pytest.raises(IndexError):
        compiled(_read)(BOXES, row, slot)


def test_a_stray_index_in_another_thread_reaches_the_caller():
    caller, reached = threading.get_ident(), threading.Event()

    def work(start, stop):
        if threading.get_ident() == caller:
            reached.wait(60)
        else:
            reached.set()
            compiled(_read)(BOXES, 3, 0)

    boxwise.set_num_threads(2)
    try:
        with pytest.raises(IndexError):
            parallel(work, 2, 1e7)
    finally:
        boxwise.set_num_threads(None)
