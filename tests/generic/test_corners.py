"""Quads may be shaped (..., 4, 2) wherever they are taken."""

import numpy as np
import pytest
import torch

import boxwise
from boxwise import scenes
from boxwise.labels import Labels
from tests.generic.arguments import assert_identical
from tests.records import inputs
from tests.references.boxes import stored

CALLS = {
    "area": lambda quads, x: boxwise.area(quads),
    "convert": lambda quads, x: boxwise.convert(quads, "quad", "obb"),
    "iou": lambda quads, x: boxwise.iou(quads, quads[1:]),
    "iou with others": lambda quads, x: boxwise.iou(x.boxes, quads[None], paired=True, fmt=("obb", "quad")),
    "iou_loss": lambda quads, x: boxwise.iou_loss(quads[1:], quads[:-1]),
    "overlapping_pairs": lambda quads, x: boxwise.overlapping_pairs(quads, quads),
    "assign": lambda quads, x: boxwise.assign(quads, quads[:2], low=0.1, high=0.5),
    "nms": lambda quads, x: boxwise.nms(quads, x.scores, 0.1),
    "nms_padded": lambda quads, x: boxwise.nms_padded(quads[None], x.scores[None], 0.1, 5, fmt="quad"),
    "locate_points": lambda quads, x: boxwise.locate_points(x.others[:, :2], quads),
    "draw": lambda quads, x: boxwise.draw(x.images, quads, x.index, layout="channels_first"),
}


def given(put, count=9):
    rows = stored(inputs(np.array, count).boxes, "quad")
    return put(rows), put(rows.reshape(-1, 4, 2).copy()), inputs(put, count)


@pytest.mark.parametrize("put", [np.array, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", CALLS)
def test_results_are_those_of_rows(name, put):
    for count in 9, 4:  # the second call finds a plan
        rows, corners, x = given(put, count)
        assert_identical(CALLS[name](corners, x), CALLS[name](rows, x))


def test_lists_one_quad_and_none():
    assert boxwise.area([[0, 0], [4, 0], [4, 2], [0, 2]]) == 8
    assert boxwise.iou(np.zeros((0, 4, 2)), np.zeros((3, 8))).shape == (0, 3)


def test_quads_come_back_as_they_came(backend):
    rows, corners, x = given(backend.put)
    assert_identical(boxwise.convert(corners, "quad", "quad"), corners)
    assert boxwise.convert(x.boxes, "obb", "quad").shape == (9, 8)
    expected = boxwise.flip(None, rows, sizes=(24, 32)).boxes.reshape(9, 4, 2)
    assert_identical(boxwise.flip(None, corners, sizes=(24, 32)).boxes, expected)
    assert_identical(boxwise.random_flip(None, corners, p=1.0, sizes=(24, 32)).boxes, expected)
    for out in backend.put(np.zeros((9, 4, 3), np.float32))[..., :2], corners:
        assert boxwise.flip(None, corners, sizes=(24, 32), out=(None, out)).boxes is out
        assert_identical(out, expected)
    with pytest.raises(ValueError, match=r"out\[1\] must have shape \(9, 4, 2\)"):
        boxwise.flip(None, corners, sizes=(24, 32), out=(None, rows))


def test_gradients_and_tracing():
    rows, corners, _ = given(torch.from_numpy)

    def loss(quads):
        return boxwise.iou_loss(boxwise.convert(quads, "quad", "quad") + 1, quads)

    torch.compiler.reset()
    (expected,) = torch.autograd.grad(loss(rows.requires_grad_()), rows)
    for function in loss, torch.compile(loss, fullgraph=True, backend="eager"):
        assert torch.equal(torch.autograd.grad(function(corners.requires_grad_()), corners)[0], expected.view(9, 4, 2))


def test_labels_and_the_evaluator():
    rows, corners, x = given(np.array)
    labels = Labels(quads=corners, image_index=0 * x.index, class_index=0 * x.index, images=["a"], classes=["b"])
    np.testing.assert_array_equal(labels.quads, rows)
    evaluator = scenes.Evaluator("dota")
    evaluator.update(0, corners, x.scores, x.index, rows, x.index)
    assert evaluator.compute().map == pytest.approx(1)


def test_nothing_else_passes_for_quads():
    boxwise.area(np.ones((3, 4, 2)))
    with pytest.raises(ValueError, match=r"boxes has two columns, so it must be quads of shape \(..., 4, 2\)"):
        boxwise.area(np.ones((3, 2, 2)))
    with pytest.raises(ValueError, match=r"must have shape \(..., 4\) for 'xyxy', got \(3, 4, 2\)"):
        boxwise.area(np.ones((3, 4, 2)), fmt="xyxy")
    with pytest.raises(ValueError, match="deltas"):
        boxwise.decode(np.ones((3, 4, 2)), np.ones((3, 4)))
    with pytest.raises(ValueError, match="must be rectangles"):
        boxwise.clip(np.ones((3, 4, 2)), (9, 9))
