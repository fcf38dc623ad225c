"""A plan serves every later call of its kind, and no other."""

import gc
import weakref

import numpy as np
import pytest
import torch

import boxwise
from boxwise.core.roles import Boxes, Setting
from boxwise.runtime import declare
from tests.calls import CALLS, RECORDS, assert_same, parts
from tests.generic.arguments import as_numpy, assert_identical
from tests.records import Scene, inputs, scene


def plan_count():
    return sum(map(len, declare._CACHES))


@pytest.mark.parametrize("name", RECORDS)
def test_the_plain_call_equals_its_reference(backend, name):
    x = scene(4 if backend.interpreted else 10)
    result = RECORDS[name].plain(Scene(*map(backend.put, x)))
    on_host = [as_numpy(part) for part in parts(result)]
    RECORDS[name].check(x, type(result)(*on_host) if isinstance(result, tuple) else on_host[0])


@pytest.mark.parametrize("put", [np.array, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", CALLS)
def test_one_plan_serves_all_sizes_and_keeps_no_array(name, put):
    given = inputs(put, 9)
    CALLS[name](given)
    references, count = [weakref.ref(array) for array in given], plan_count()
    del given
    gc.collect(0)
    assert count > 0
    assert [reference() for reference in references] == [None] * len(references)
    reused = CALLS[name](inputs(put, 14, seed=1))
    assert plan_count() == count
    declare.forget_plans()
    assert_identical(reused, CALLS[name](inputs(put, 14, seed=1)))


def test_a_plan_follows_the_state_of_autograd():
    boxes = inputs(torch.from_numpy).anchors
    leaf = boxes.clone().requires_grad_()
    for _ in range(2):
        assert [boxwise.area(each).requires_grad for each in (boxes, leaf, torch.nn.Parameter(boxes))] == [0, 1, 1]
        assert not torch.no_grad()(boxwise.area)(leaf).requires_grad


def test_an_option_that_may_change_is_read_at_each_call():
    boxes, scores = np.float32([[0, 0, 4, 4], [0, 0, 4, 3]]), np.float32([2, 1])
    for threshold in np.array(0.5), torch.tensor(0.5):
        assert boxwise.nms(boxes, scores, threshold).tolist() == [0]
        threshold += 0.4
        assert boxwise.nms(boxes, scores, threshold).tolist() == [0, 1]
    weights = [1, 1, 1, 1]
    before = boxwise.encode(boxes + 1, boxes, weights=weights)
    weights[:] = [2, 2, 2, 2]
    assert_same(boxwise.encode(boxes + 1, boxes, weights=weights), 2 * before)


def test_a_plan_lets_no_wrong_argument_pass():
    maps, boxes = np.zeros((1, 4, 4, 1)), np.ones((1, 4))
    for size, wrong in (1, True), (2, 2.0), ((2, 2), (2.0, 2)):
        boxwise.roi_sample(maps, boxes, None, size)
        with pytest.raises(TypeError, match="output_size must be an integer"):
            boxwise.roi_sample(maps, boxes, None, wrong)
    boxwise.area(torch.ones(1, 4))
    with pytest.raises(TypeError, match="must be a dense tensor"):
        boxwise.area(torch.ones(1, 4).to_sparse())


def test_plans_take_bounded_memory():
    boxes, scores = np.float32([[0, 0, 4, 4]]), np.float32([1])
    for threshold in np.linspace(0, 1, 2 * declare._MAX_PLANS + 1).tolist():
        boxwise.nms(boxes, scores, threshold)
    assert 0 < plan_count() <= declare._MAX_PLANS


def test_roles_and_not_names_decide_what_an_argument_is():
    from torchvision.tv_tensors import BoundingBoxes

    @declare.operator(shapes=Boxes(option="convention"), boxes=Setting(), returns=[Boxes(option="convention")])
    def repeat(shapes, boxes, convention=None) -> declare.Plan[object]:
        return lambda shapes, boxes: shapes[[0] * len(boxes)] if len(shapes) else shapes

    assert repeat([], [], "obb").shape == (0, 5)
    twice = repeat(BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(9, 9)), "ab")
    assert (twice.format.name, twice.tolist()) == ("XYWH", [[1, 2, 3, 4]] * 2)
