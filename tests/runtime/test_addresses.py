import numpy as np

from boxwise.runtime.numba.addresses import data_address


def test_an_array_holds_its_address_where_numpys_c_interface_says():
    array = np.zeros((4, 6), np.float16)
    for view in array, array[1:, ::-2].T, array[2, 3, ...], np.broadcast_to(array[1], (3, 6)), np.zeros(0):
        assert data_address(view) == view.ctypes.data
