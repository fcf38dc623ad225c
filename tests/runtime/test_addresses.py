"""These fail if NumPy moves the fields of an array."""

import numpy as np

from boxwise.ops.dynamic_assign.cpu import scores_of
from boxwise.runtime.numba.addresses import data_address
from boxwise.runtime.numba.compiler import compiled

ARRAY = np.zeros((3, 4, 6), np.float16)
VIEWS = ARRAY, ARRAY[1:, ::-2].T, np.broadcast_to(ARRAY[1], (5, 4, 6)), np.zeros((0, 1, 2))


def test_python_finds_an_arrays_address():
    assert [data_address(view) for view in VIEWS] == [view.ctypes.data for view in VIEWS]


def test_a_kernel_finds_an_arrays_address_and_strides():
    for view in VIEWS:
        assert compiled(scores_of)(id(view), 0) == (view.ctypes.data, *view.strides, 0)
