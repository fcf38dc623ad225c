"""CuPy and JAX arrays, torchvision's `BoundingBoxes`, and PIL images."""

import os

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as transforms

import boxwise
from tests.calls import CALLS, parts
from tests.records import inputs

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(params=["jax", "cupy"])
def library(request):
    """JAX uses the GPU if it sees one."""
    return pytest.importorskip("jax.numpy" if request.param == "jax" else "cupy")


def on_host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


@pytest.mark.parametrize("name", CALLS)
def test_dlpack_arrays_come_back_as_their_own_kind(library, name):
    given = inputs(library.asarray)
    for part, expected in zip(parts(CALLS[name](given)), parts(CALLS[name](inputs(np.array))), strict=True):
        assert (type(part), part.device) == (type(given.boxes), given.boxes.device)
        np.testing.assert_allclose(on_host(part), expected, atol=1e-5)


def test_dlpack_strides_out_and_mixed_kinds(library):
    boxes = library.asarray([[0.0, 0, 1, 1], [0, 0, 2, 2]])
    assert boxwise.area(boxes[::-1]).tolist() == [4, 1]
    assert boxwise.nms(boxes, boxes[:, 2], np.array(0.2)).tolist() == [1]
    assert boxwise.clip(boxes, np.array([1, 1]))[1].tolist() == [0, 0, 1, 1]
    for other in (np.ones((1, 4)), torch.ones(1, 4), [[0, 0, 1, 1]]):
        with pytest.raises(TypeError, match="of one kind"):
            boxwise.iou(boxes, other)
    if library.__name__ == "cupy":
        assert boxwise.flip(None, boxes, sizes=(9, 9), out=(None, boxes)).boxes is boxes
        assert boxes[0].tolist() == [8, 0, 9, 1]
    else:
        with pytest.raises(TypeError, match="can be written"):
            boxwise.flip(None, boxes, sizes=(9, 9), out=(None, boxes))


def test_jax_tracers_are_refused():
    jax = pytest.importorskip("jax")
    with pytest.raises(TypeError, match="boxes must be an"):
        jax.jit(boxwise.area)(jax.numpy.ones((1, 4)))


def bounding_boxes(name):
    rotated = "R" in name or name == "XYXYXYXY"
    rows = torch.tensor([[10.0, 8, 6, 4, 30], [12, 9, 8, 4, -10]])[:, : 5 if rotated else 4]
    boxes = tv_tensors.BoundingBoxes(rows, format="CXCYWHR" if rotated else "CXCYWH", canvas_size=(24, 32))
    return transforms.convert_bounding_box_format(boxes, new_format=name), rows, "obb_deg_ccw" if rotated else "cxcywh"


@pytest.mark.parametrize("name", [member.name for member in tv_tensors.BoundingBoxFormat])
def test_bounding_boxes_bring_their_format_and_come_back(name):
    boxes, rows, fmt = bounding_boxes(name)
    for overlaps in (boxwise.iou(boxes, boxes), boxwise.iou(rows, boxes, fmt=(fmt, None))):
        assert type(overlaps) is torch.Tensor
        torch.testing.assert_close(overlaps, boxwise.iou(rows, rows, fmt=fmt))
    images, flipped = boxwise.flip(tv_tensors.Image(torch.zeros(3, 24, 32)), boxes)
    assert (type(flipped), flipped.format.name, flipped.canvas_size, images.shape) == (
        type(boxes),
        name,
        (24, 32),
        (3, 24, 32),
    )
    torch.testing.assert_close(boxwise.iou(flipped, transforms.horizontal_flip(boxes), paired=True), torch.ones(2))
    with pytest.raises(ValueError, match="fmt must agree with boxes"):
        boxwise.area(boxes, fmt="obb")


def test_converted_and_decoded_bounding_boxes():
    boxes, rows, _ = bounding_boxes("XYWH")
    assert boxwise.convert(boxes, "xywh", "xyxy").format.name == "XYXY"
    assert type(boxwise.convert(boxes, "xywh", "obb")) is torch.Tensor
    decoded = boxwise.decode(torch.zeros_like(rows), boxes)
    assert (decoded.format, decoded.tolist()) == (boxes.format, boxes.tolist())
    assert boxwise.encode(boxes, boxes).tolist() == [[0] * 4] * 2


def test_levels_of_bounding_boxes_bring_their_format():
    (sized, rows, fmt), corners = bounding_boxes("XYWH"), bounding_boxes("XYXY")[0]
    scores, deltas = [torch.tensor([[0.5, 0.9]])] * 2, [torch.full((1, 2, 4), 0.1)] * 2

    def proposed(anchors, **options):
        return boxwise.propose(scores, deltas, anchors, (24, 32), max_keep=4, **options).boxes

    expected = proposed([boxwise.convert(rows, fmt, "xywh")] * 2, fmt="xywh")
    assert torch.equal(proposed([sized] * 2), expected)
    with pytest.raises(ValueError, match="anchors must have one format on every level"):
        proposed([sized, corners])


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16", "I;16B", "F"])
def test_pil_images_come_back_as_such(rng, mode):
    source = Image.fromarray(rng.integers(0, 255, (6, 11, 3), np.uint8))
    picture = (source.convert("I") if mode.startswith("I") else source).convert(mode)
    flipped, boxes = boxwise.flip(picture, [[0, 0, 2, 2]])
    assert flipped == picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert boxes.tolist() == [[9, 0, 11, 2]]
    levels = np.atleast_3d(picture.convert("RGB") if mode in ("1", "P", "CMYK") else picture)
    np.testing.assert_array_equal(np.atleast_3d(boxwise.draw(picture, boxes)), boxwise.draw(levels, boxes))
    np.testing.assert_array_equal(
        boxwise.roi_sample(picture, boxes, None, 2, interpolation="nearest")[0], levels[:2, 9:]
    )
    between = boxwise.roi_sample(picture, [[0, 0, 2, 2]], None, 1)
    np.testing.assert_allclose(between[0, 0, 0], levels[:2, :2].mean((0, 1)), 1e-6)


def test_a_pil_image_goes_with_tensors(tensors, rng):
    picture, boxes = Image.fromarray(rng.integers(0, 255, (6, 11, 3), np.uint8)), np.float32([[1, 1, 5, 4]])
    assert boxwise.draw(picture, tensors.put(boxes)) == boxwise.draw(picture, boxes)
    flipped, mirrored = boxwise.flip(picture, tensors.put(boxes))
    assert (flipped, tensors.get(mirrored).tolist()) == (boxwise.flip(picture).images, [[6, 1, 10, 4]])


@pytest.mark.parametrize("kind", [tv_tensors.Image, tv_tensors.Mask])
def test_images_and_masks_keep_their_class(kind):
    images = kind(torch.arange(6, dtype=torch.uint8).view(1, 2, 3))
    flipped = boxwise.flip(images).images
    assert (type(flipped), flipped.tolist()) == (kind, [[[2, 1, 0], [5, 4, 3]]])
    assert type(boxwise.draw(images, torch.ones(1, 4))) is kind
