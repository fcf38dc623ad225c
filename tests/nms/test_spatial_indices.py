"""The CPU's sieve and tree hold the same boxes."""

import numpy as np
import pytest

import boxwise


@pytest.mark.parametrize("index", ["sieve", "tree"])
def test_a_finite_box_is_kept_though_its_area_overflows_to_nan(index, monkeypatch):
    if index == "tree":
        monkeypatch.setattr("boxwise.ops.nms.cpu._FEW", 0)
    boxes = np.float32([[0, 0, 2, 2], [-3e38, 1, 3e38, 1], [0, 0, np.inf, 2]])
    assert boxwise.nms(boxes, np.float32([3, 2, 1]), 0.5).tolist() == [0, 1]
