import numpy as np
import pytest
import torch

import boxwise
from boxwise.compat.seamseg import roi_sampling
from tests import vectors
from tests.references import roi as reference

FIRST = {"layout": "channels_first"}
SIZE = (3, 5)
INDEX = np.array([0, 1, 1, 0, 1, 0])
NAN, INF = np.nan, np.inf


def noise(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def rectangles(rng, turned, count=6):
    """Boxes in `obb` on and round a 9 × 11 map. The first is smaller than a pixel."""
    boxes = rng.uniform([-1, -1, 1, 1, -4], [12, 10, 12, 12, 4], (count, 5)).astype(np.float32)
    boxes[0, :4] = 4.2, 3.3, 0.4, 0.7
    boxes[:, 4] *= turned
    return boxes


def stored(boxes, fmt):
    return boxwise.convert(boxes, "obb", fmt)


def woven(maps):
    """The same (N, C, H, W) values with the channels innermost. `backend.put` keeps that order."""
    return np.ascontiguousarray(maps.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def is_woven(maps):
    return maps.transpose(0, 2, 3, 1).flags.c_contiguous


def close(found, expected, tolerance=2e-5):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def both_ways(backend, function, maps, boxes, index, gradient, **options):
    """The result, and the gradient of the maps, or of each in a list."""
    several = isinstance(maps, list)
    leaves = [backend.put(each).requires_grad_() for each in (maps if several else [maps])]
    result = function(
        leaves if several else leaves[0], backend.put(boxes), backend.put(index), gradient.shape[2:], **options
    )
    found = [backend.get(each) for each in torch.autograd.grad(result, leaves, backend.put(gradient))]
    return backend.get(result), found if several else found[0]


def as_if_large(backend, monkeypatch):
    """Let a tiny input take the ways that a GPU keeps for large ones: transposed maps, and long runs of bins."""
    if backend.name == "triton":
        for name, value in {"_LAUNCH_COST": 0, "_FILLS_THE_CARD": 0, "_READ_COSTS": (2, 2), "_ADD_COST": 16}.items():
            monkeypatch.setattr(f"boxwise.gpu.roi.{name}", value)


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
    given = np.insert(boxes, [2, 4], 1, axis=1) if fmt == "box3d" else stored(boxes, fmt)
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


# The classic signature


def sampled(backend, x, boxes, size, *options):
    return backend.run(roi_sampling, x, np.array(boxes, "f4").reshape(-1, 4), np.zeros(len(boxes), int), size, *options)


@vectors.cases("roi_sampling")
def test_vectors(backend, case):
    x, boxes, index = (
        vectors.floats(case, "x"),
        vectors.floats(case, "rois_xyxy"),
        np.array(case["inputs"]["batch_indices"]),
    )
    (h, w), ratio, scale, aligned = map(
        case["params"].get, ("output_size", "sampling_ratio", "spatial_scale", "aligned")
    )
    fine = backend.run(
        roi_sampling, x, boxes[:, [1, 0, 3, 2]] * scale + (0 if aligned else 0.5), index, (h * ratio, w * ratio)
    )
    pooled = fine.reshape(len(boxes), -1, h, ratio, w, ratio).mean((3, 5))
    direct = backend.run(
        boxwise.roi_align, x, boxes, index, (h, w), scale=scale, sampling_ratio=ratio, aligned=aligned, **FIRST
    )
    for found in (pooled, direct):
        np.testing.assert_allclose(found, case["expected"]["y"], **case["tolerance"])


def test_s1_nearest_ignores_its_neighbours(backend):
    x = np.array([[[[NAN, INF, NAN], [INF, 7, -INF], [NAN, NAN, NAN]]]], "f4")
    assert (sampled(backend, x, [[1, 1, 2, 2]], (2, 2), "nearest") == 7).all()


@pytest.mark.parametrize("deterministic", [False, True])
def test_s1_nearest_backward_keeps_nan_to_one_pixel(tensors, deterministic):
    images, gradient = np.ones((1, 1, 3, 3), "f4"), np.full((1, 1, 2, 2), NAN, "f4")
    _, found = both_ways(
        tensors, boxwise.roi_sample, images, [[1.0, 1, 2, 2]], [0], gradient,
        interpolation="nearest", fmt="yxyx", deterministic=deterministic,
    )  # fmt: skip
    np.testing.assert_array_equal(found[0, 0], [[0, 0, 0], [0, NAN, 0], [0, 0, 0]])


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", ["border", "zero"])
def test_s2_nan_and_huge_coordinates(backend, interpolation, padding):
    x = np.arange(1, 7, dtype="f4").reshape(1, 1, 2, 3)
    boxes = [[NAN, 0, 1, 1], [0, 0, 1, INF], [2**32] * 4, [-3e38, 3e38, -1e20, 1e20], [-3e38, -3e38, 3e38, -1e10]]
    y, mask = sampled(backend, x, boxes, (2, 2), interpolation, padding, True)
    expected = np.array([[0, 0], [0, 0], [6, 6], [3, 3], [1, 4]]) * (padding == "border")
    np.testing.assert_array_equal(y[:, 0], np.stack([expected, expected], -1))
    np.testing.assert_array_equal(mask, np.zeros((5, 2, 2), np.uint8), strict=True)


def test_s3_bad_indices_and_no_boxes(backend):
    x, boxes = np.ones((2, 1, 2, 2), "f4"), np.array([[0, 0, 2, 2]] * 5, "f4")
    y, mask = backend.run(roi_sampling, x, boxes, np.array([1, -1, 2, 2**32, -(2**63)]), (1, 1), valid_mask=True)
    assert y.ravel().tolist() == mask.ravel().tolist() == [1, 0, 0, 0, 0]
    assert sampled(backend, x, [], (3, 4)).shape == (0, 1, 3, 4)


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_s4_samples_sit_at_the_centres_of_cells(backend, rng, interpolation):
    x = noise(rng, 1, 2, 7, 41)
    y = sampled(backend, x, [[0, 0, 7, 41], [7, 41, 0, 0]], (7, 41), interpolation)
    np.testing.assert_array_equal(y, [x[0], x[0, :, ::-1, ::-1]])


def test_a_sample_on_a_boundary_takes_the_higher_pixel(backend):
    x, sides = np.arange(64, dtype="f4").reshape(1, 1, 1, 64), np.arange(2, 64, 2)
    y = sampled(backend, x, [[0, 0, 1, side] for side in sides], (1, 41), "nearest")
    np.testing.assert_array_equal(y[:, 0, 0], (2 * np.arange(41) + 1) * sides[:, None] // 82)


def test_roi_sampling_keeps_float32_coordinates(backend):
    x = np.array([[[[0.0, 1.0]]]])
    y = backend.run(roi_sampling, x, np.array([[0, 0.6, 1, 0.6]]), np.array([0]), (1, 1))
    assert y.dtype == np.float64
    assert y.item() == float(np.float32(0.6)) - 0.5


IMAGES, BOX = np.ones((1, 4, 4, 3), "f4"), np.ones((1, 4), "f4")


@pytest.mark.parametrize(
    ("function", "arguments", "options", "error", "text"),
    [
        (boxwise.roi_sample, (IMAGES[0], BOX, None, 2), {}, ValueError, "images must have shape"),
        (boxwise.roi_sample, (IMAGES.astype("u1"), BOX, None, 2), {}, TypeError, "nearest"),
        (boxwise.roi_sample, (IMAGES, BOX, None, (2, 0)), {}, ValueError, "output_size"),
        (boxwise.roi_sample, (IMAGES, BOX, None, (2, 2, 2)), {}, ValueError, "output_size"),
        (boxwise.roi_sample, (IMAGES, BOX, None, 2**20), {}, ValueError, "output_size"),
        (boxwise.roi_sample, (IMAGES, BOX, None, 2.5), {}, TypeError, "output_size"),
        (boxwise.roi_sample, (IMAGES, BOX, [0, 0], 2), {}, ValueError, "index"),
        (boxwise.roi_sample, (IMAGES, BOX, [0.0], 2), {}, TypeError, "index"),
        (boxwise.roi_sample, (IMAGES.repeat(2, 0), BOX, None, 2), {}, ValueError, "index"),
        (boxwise.roi_sample, (IMAGES, np.ones((1, 5)), None, 2), {}, ValueError, "fmt"),
        (boxwise.roi_sample, (IMAGES, np.ones((1, 8)), None, 2), {}, ValueError, "quad"),
        (boxwise.roi_sample, (IMAGES, torch.ones(1, 4), None, 2), {}, TypeError, "both be tensors"),
        (boxwise.roi_sample, (IMAGES, BOX, None, 2), {"deterministic": "yes"}, ValueError, "deterministic"),
        (boxwise.roi_align, (IMAGES.astype("i4"), BOX, None, 2), {}, TypeError, "floating-point"),
        (boxwise.roi_align, (IMAGES, BOX, None, 2), {"scale": 0}, ValueError, "scale"),
        (boxwise.roi_align, (IMAGES, BOX, None, 2), {"sampling_ratio": 1.5}, TypeError, "sampling_ratio"),
        (boxwise.roi_align, (IMAGES, BOX, None, 2), {"levels": [0, 0]}, ValueError, "levels"),
        (boxwise.roi_align, ([IMAGES, IMAGES], BOX, None, 2), {}, ValueError, "same levels"),
        (boxwise.roi_align, ([], BOX, None, 2), {"scale": []}, ValueError, "at least one"),
        (boxwise.roi_align, ([IMAGES, IMAGES[..., :2]], BOX, None, 2), {"scale": [1, 2]}, ValueError, r"features\[1\]"),
        (roi_sampling, (IMAGES, BOX, [0], (2, 2), "cubic"), {}, ValueError, "interpolation"),
        (roi_sampling, (IMAGES, BOX, [0], (2, 2), "nearest", "wrap"), {}, ValueError, "padding"),
        (roi_sampling, (IMAGES.astype("f2"), BOX, [0], (2, 2)), {}, TypeError, "float16"),
        (roi_sampling, (IMAGES, BOX[0], [0], (2, 2)), {}, ValueError, "bbx"),
    ],
)
def test_bad_arguments(function, arguments, options, error, text):
    with pytest.raises(error, match=text):
        function(*arguments, **options)
