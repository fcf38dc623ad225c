import numpy as np
import pytest
import torch

import boxwise
from tests.references.boxes import stored
from tests.roi import reference
from tests.roi.helpers import FIRST, INDEX, SIZE, as_if_large, both_ways, close, is_woven, noise, rectangles, woven

SAMPLINGS = [
    ("bilinear", "border", "obb"), ("bilinear", "zero", "yxyx"),
    ("nearest", "border", "yxyx"), ("nearest", "zero", "obb"),
]  # fmt: skip


@pytest.mark.parametrize(("interpolation", "padding", "fmt"), SAMPLINGS)
def test_roi_sample_matches_the_reference(backend, rng, interpolation, padding, fmt):
    images, boxes = noise(rng, 2, 3, 9, 11), rectangles(rng, fmt == "obb")
    options = {"interpolation": interpolation, "padding": padding}
    values, mask = backend.run(
        boxwise.roi_sample, images, stored(boxes, fmt), INDEX, SIZE, **options, return_mask=True, fmt=fmt, **FIRST
    )
    close(
        values,
        reference.forward([reference.sample_matrix(box, SIZE, 9, 11, **options) for box in boxes], images, INDEX),
    )
    assert (values.dtype, mask.dtype) == (np.float32, bool)
    np.testing.assert_array_equal(mask, [reference.sample_mask(box, SIZE, 9, 11) for box in boxes])
    assert 0 < mask.mean() < 1


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("interpolation", "padding", "fmt"), SAMPLINGS)
def test_roi_sample_backward_matches_the_reference(tensors, rng, interpolation, padding, fmt, deterministic):
    images, boxes, gradient = noise(rng, 2, 3, 9, 11), rectangles(rng, fmt == "obb"), noise(rng, 6, 3, *SIZE)
    options = {"interpolation": interpolation, "padding": padding}
    _, found = both_ways(
        tensors, boxwise.roi_sample, images, stored(boxes, fmt), INDEX, gradient,
        **options, fmt=fmt, deterministic=deterministic,
    )  # fmt: skip
    matrices = [reference.sample_matrix(box, SIZE, 9, 11, **options) for box in boxes]
    close(found, reference.backward(matrices, gradient, INDEX, images.shape))


@pytest.mark.parametrize("channels", [1, 3, 40, 261])
@pytest.mark.parametrize("interleaved", [False, True])
def test_any_channel_count_layout_and_memory_format(backend, rng, monkeypatch, channels, interleaved):
    as_if_large(backend, monkeypatch)
    images, boxes = noise(rng, 2, channels, 9, 11), rectangles(rng, True, 7)[5:]
    size, index = (7, 8), INDEX[:2]
    expected = reference.forward([reference.sample_matrix(box, size, 9, 11) for box in boxes], images, index)
    images = woven(images) if interleaved else images
    first = backend.run(boxwise.roi_sample, images, boxes, index, size, fmt="obb", **FIRST)
    last = backend.run(
        boxwise.roi_sample, images.transpose(0, 2, 3, 1), boxes, index, size, fmt="obb", layout="channels_last"
    )
    for found in (first, last.transpose(0, 3, 1, 2)):
        close(found, expected)
        assert is_woven(found) if interleaved else found.flags.c_contiguous


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("interleaved", "woven_gradient", "size"), [(0, 0, (7, 8)), (0, 1, (2, 3)), (1, 1, (2, 3)), (1, 0, (2, 3))]
)
def test_backward_in_any_memory_format(tensors, rng, monkeypatch, interleaved, woven_gradient, size, deterministic):
    as_if_large(tensors, monkeypatch)
    images, boxes, gradient = noise(rng, 1, 40, 9, 11), rectangles(rng, True, 7)[5:], noise(rng, 2, 40, *size)
    index = np.zeros(2, int)
    _, found = both_ways(
        tensors, boxwise.roi_sample, woven(images) if interleaved else images, boxes, index,
        woven(gradient) if woven_gradient else gradient, fmt="obb", deterministic=deterministic,
    )  # fmt: skip
    matrices = [reference.sample_matrix(box, size, 9, 11) for box in boxes]
    close(found, reference.backward(matrices, gradient, index, images.shape))
    assert is_woven(found) if interleaved else found.flags.c_contiguous


def test_a_crop_of_many_cells(backend, rng, monkeypatch):
    as_if_large(backend, monkeypatch)
    images, boxes, size = noise(rng, 1, 16, 9, 11), rectangles(rng, True)[1:2], (17, 20)
    found = backend.run(boxwise.roi_sample, images, boxes, INDEX[:1], size, fmt="obb", **FIRST)
    close(found, reference.forward([reference.sample_matrix(boxes[0], size, 9, 11)], images, [0]))


def test_the_default_layout_follows_the_kind_of_array(backend):
    crops = boxwise.roi_sample(
        backend.put(np.ones((1, 3, 3, 3), "f4")), backend.put([[0.0, 0, 2, 2]]), None, 2, return_mask=True
    )
    assert crops.values.shape == ((1, 2, 2, 3) if backend.name == "numpy" else (1, 3, 2, 2))
    assert backend.get(crops.mask).all()


def test_any_strides(backend, rng):
    images, boxes, index = map(backend.put, (noise(rng, 2, 6, 18, 13), rectangles(rng, True, 12), INDEX.repeat(2)))
    views = images[:, ::2, ::2, 1:-1], boxes[::2], index[::2]
    copies = [np.ascontiguousarray(backend.get(view)) for view in views]
    found = backend.get(boxwise.roi_sample(*views, SIZE, fmt="obb", **FIRST))
    np.testing.assert_array_equal(found, backend.run(boxwise.roi_sample, *copies, SIZE, fmt="obb", **FIRST))


def test_batched_boxes_need_no_index(backend, rng):
    images, boxes = noise(rng, 2, 3, 9, 11), rectangles(rng, True)
    options = {"return_mask": True, "fmt": "obb", **FIRST}
    values, mask = backend.run(boxwise.roi_sample, images, boxes.reshape(2, 3, 5), None, SIZE, **options)
    flat = backend.run(boxwise.roi_sample, images, boxes, np.arange(6, dtype=np.int32) // 3, SIZE, **options)
    np.testing.assert_array_equal(values, flat[0].reshape(2, 3, 3, *SIZE))
    np.testing.assert_array_equal(mask, flat[1].reshape(2, 3, *SIZE))


@pytest.mark.parametrize("fmt", ["xywh", "cxcywh", "obb_deg", "obb_ccw", "obb_deg_ccw", "box3d"])
def test_every_rectangle_format(rng, fmt):
    images, boxes = noise(rng, 2, 3, 9, 11), rectangles(rng, "wh" not in fmt)
    given = stored(boxes, fmt)
    expected = reference.forward([reference.sample_matrix(box, SIZE, 9, 11) for box in boxes], images, INDEX)
    close(boxwise.roi_sample(images, given, INDEX, SIZE, fmt=fmt, **FIRST), expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "int64"])
def test_nearest_copies_pixels_of_any_type(backend, rng, dtype):
    images = rng.integers(0, 2**62 if "int" in dtype else 2, (1, 3, 4, 6)).astype(dtype)
    boxes = np.array([[0, 0, 4, 6], [-2, 0, 2, 6]], "f4")
    found = backend.run(
        boxwise.roi_sample,
        images,
        boxes,
        INDEX[:2] * 0,
        (4, 6),
        interpolation="nearest",
        padding="zero",
        fmt="yxyx",
        **FIRST,
    )
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, [images[0], np.pad(images[0, :, :2], ((0, 0), (2, 0), (0, 0)))])


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 0, 4, 4), (2, 3, 0, 4), (2, 3, 4, 0), (2, 3, 4, 4)])
@pytest.mark.parametrize("count", [0, 6])
def test_empty_inputs(backend, rng, shape, count):
    images, boxes = np.zeros(shape, "f4"), rectangles(rng, True)[:count]
    values, mask = backend.run(
        boxwise.roi_sample, images, boxes, INDEX[:count], SIZE, return_mask=True, fmt="obb", **FIRST
    )
    np.testing.assert_array_equal(values, np.zeros((count, shape[1], *SIZE), "f4"), strict=True)
    assert mask.shape == (count, *SIZE)
    assert mask.any() == bool(count and shape[0] and shape[2] and shape[3])
    for deterministic in (False, True) if backend.name != "numpy" else ():
        _, found = both_ways(
            backend, boxwise.roi_sample, images, boxes, INDEX[:count], values, fmt="obb", deterministic=deterministic
        )
        np.testing.assert_array_equal(found, images, strict=True)


@pytest.mark.parametrize("deterministic", [False, True])
def test_nearest_backward_keeps_nan_to_one_pixel(tensors, deterministic):
    images, gradient = np.ones((1, 1, 3, 3), "f4"), np.full((1, 1, 2, 2), np.nan, "f4")
    _, found = both_ways(
        tensors, boxwise.roi_sample, images, [[1.0, 1, 2, 2]], [0], gradient,
        interpolation="nearest", fmt="yxyx", deterministic=deterministic,
    )  # fmt: skip
    np.testing.assert_array_equal(found[0, 0], [[0, 0, 0], [0, np.nan, 0], [0, 0, 0]])


def test_boxes_have_no_gradient(tensors):
    boxes = tensors.put([[0.0, 0, 2, 2]]).requires_grad_()
    crops = boxwise.roi_sample(tensors.put(np.ones((1, 3, 3, 3), "f4")), boxes, None, 2, return_mask=True)
    with pytest.raises(RuntimeError, match="detach the boxes"):
        crops.values.sum().backward()


def test_there_is_no_second_gradient():
    images = torch.ones(1, 3, 3, 3, requires_grad=True)
    loss = boxwise.roi_sample(images, torch.tensor([[0.0, 0, 2, 2]]), None, 2).square().sum()
    (first,) = torch.autograd.grad(loss, images, create_graph=True)
    with pytest.raises(RuntimeError, match="first-order"):
        first.sum().backward()


IMAGES, BOX = np.ones((1, 4, 4, 3), "f4"), np.ones((1, 4), "f4")


@pytest.mark.parametrize(
    ("arguments", "options", "error", "text"),
    [
        ((IMAGES[0], BOX, None, 2), {}, ValueError, "images must have shape"),
        ((IMAGES.astype("u1"), BOX, None, 2), {}, TypeError, "nearest"),
        ((IMAGES, BOX, None, (2, 0)), {}, ValueError, "output_size"),
        ((IMAGES, BOX, None, (2, 2, 2)), {}, ValueError, "output_size"),
        ((IMAGES, BOX, None, 2**20), {}, ValueError, "output_size"),
        ((IMAGES, BOX, None, 2.5), {}, TypeError, "output_size"),
        ((IMAGES, BOX, [0, 0], 2), {}, ValueError, "index"),
        ((IMAGES, BOX, [0.0], 2), {}, TypeError, "index"),
        ((IMAGES.repeat(2, 0), BOX, None, 2), {}, ValueError, "index"),
        ((IMAGES, np.ones((1, 5)), None, 2), {}, ValueError, "fmt"),
        ((IMAGES, torch.ones(1, 4), None, 2), {}, TypeError, "both be tensors"),
        ((IMAGES, BOX, None, 2), {"deterministic": "yes"}, ValueError, "deterministic"),
    ],
)
def test_bad_arguments(arguments, options, error, text):
    with pytest.raises(error, match=text):
        boxwise.roi_sample(*arguments, **options)
