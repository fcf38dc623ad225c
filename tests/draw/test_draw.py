import colorsys

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import boxwise
from boxwise import draw
from tests.draw import reference

LAST = {"layout": "channels_last"}
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
QUADS = {
    "trapezium": [3.1, 4.2, 44.3, 6.6, 35.2, 33.4, 12.7, 30.1],
    "arrow": [3.2, 2.1, 45.4, 20.3, 4.1, 37.2, 22.3, 19.4],
    "shallow dent": [2.2, 3.1, 24.4, 9.3, 46.1, 2.2, 25.3, 38.4],
    "triangle": [4.2, 3.1, 44.4, 12.3, 44.4, 12.3, 11.3, 36.4],
}


def noise(rng, *shape, dtype=np.uint8):
    return (rng.random(shape) if np.dtype(dtype).kind == "f" else rng.integers(0, 128, shape)).astype(dtype)


def scatter(rng, count, height, width):
    low, high = [-5, -5, 3, 3, -np.pi], [width + 5, height + 5, 40, 40, np.pi]
    return rng.uniform(low, high, (count, 5)).astype(np.float32)


def painted(backend, boxes, size=(40, 48), **options):
    """The pixels that boxes change in a black picture."""
    boxes = boxes if isinstance(boxes, np.ndarray) else np.float32(boxes)
    return backend.run(draw, np.zeros((*size, 3), np.uint8), boxes, colors="white", **LAST, **options)[..., 0] > 0


def block(top, bottom, left, right, size=(40, 48)):
    mask = np.zeros(size, bool)
    mask[top:bottom, left:right] = True
    return mask


@pytest.mark.parametrize("width", [1, 2, 5])
def test_upright_boxes_match_pillow(backend, width):
    boxes = [[2, 3, 30, 25], [0, 0, 48, 40], [-7, 20, 15, 60], [33, 5, 45, 17]]
    picture = Image.new("L", (48, 40))
    for left, top, right, bottom in boxes:
        ImageDraw.Draw(picture).rectangle((left, top, right - 1, bottom - 1), outline=255, width=width)
    np.testing.assert_array_equal(painted(backend, boxes, width=width), np.asarray(picture) > 0)


def test_a_centre_on_the_left_or_top_side_is_inside(backend):
    np.testing.assert_array_equal(painted(backend, [[2.5, 3.5, 8.5, 9.5]]), block(3, 9, 2, 8) & ~block(4, 8, 3, 7))


@pytest.mark.parametrize(("width", "fill"), [(1, 0.0), (3, 0.0), (2, 0.3), (0, 1.0)])
def test_rotated_boxes_match_the_reference(backend, rng, width, fill):
    image, boxes, colors = noise(rng, 40, 144, 3), scatter(rng, 10, 40, 144), rng.integers(0, 256, (10, 3))
    result = backend.run(draw, image, boxes, colors=colors, width=width, fill=fill, fmt="obb", **LAST)
    np.testing.assert_array_equal(result, reference.draw(image, boxes, colors, width, fill))


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("width", [45, 144])
def test_channels_and_layouts(backend, rng, layout, channels, width):
    images, boxes = noise(rng, 2, 20, width, channels), scatter(rng, 6, 20, width).reshape(2, 3, 5)
    colors = rng.integers(0, 256, (2, 3, channels))
    given = images if layout == "channels_last" else np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    result = backend.run(draw, given, boxes, colors=colors, layout=layout, fmt="obb")
    result = result if layout == "channels_last" else result.transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(result, list(map(reference.draw, images, boxes, colors)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_long_ragged_rows_are_copied_whole(backend, rng, dtype):
    images, boxes = noise(rng, 2, 5, 1039, 3, dtype=dtype), np.float32([[[512, 2, 40, 3, 0.05]]] * 2)
    expected = [reference.draw(image, boxes[0], [(0, 0, 0)]) for image in images]
    np.testing.assert_array_equal(backend.run(draw, images, boxes, colors="black", fmt="obb", **LAST), expected)


@pytest.mark.parametrize("dtype", [np.uint16, np.int64, np.float16, np.float32, np.float64])
def test_pixel_types(backend, rng, dtype):
    image, boxes, colors = noise(rng, 16, 32, 3, dtype=dtype), scatter(rng, 4, 16, 32), rng.integers(0, 256, (4, 3))
    result = backend.run(draw, image, boxes, colors=colors, fill=0.37, fmt="obb", **LAST)
    assert result.dtype == dtype
    scale = 255 if np.dtype(dtype).kind == "f" else 1
    np.testing.assert_array_equal(result, reference.draw(image, boxes, colors / scale, fill=0.37))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_of_every_size_blend_as_pytorch_rounds(tensors, dtype):
    image = torch.arange(-(2**15), 2**15, 29, dtype=torch.int32).short().view(dtype)[: 3 * 8 * 94].view(8, 94, 3)
    box = tensors.put([[-1.0, -1, 99, 99]])
    result = draw(image.to(tensors.device), box, colors=(0, 51, 255), width=0, fill=0.25, **LAST).cpu()
    mixed = (image.double() + (torch.tensor([0, 0.2, 1], dtype=torch.float64) - image.double()) * 0.25).float()
    torch.testing.assert_close(
        result, torch.where(image.isfinite(), mixed.to(dtype), image), rtol=0, atol=0, equal_nan=True
    )


def test_int8_saturates():
    assert draw(np.zeros((1, 1, 3), np.int8), [[0, 0, 1, 1]], colors=(255, 100, 0)).tolist() == [[[127, 100, 0]]]


@pytest.mark.parametrize("name", QUADS)
@pytest.mark.parametrize("width", [1, 4])
def test_quad_outlines_are_closed_and_hug_the_sides(backend, name, width):
    polygon = np.floor(np.reshape(QUADS[name], (4, 2)) * 256) / 256
    inside, distance = reference.inside(polygon, 40, 48), reference.distance(polygon, 40, 48)
    outline = painted(backend, [polygon.ravel()], width=width)
    core = inside & np.all([np.roll(inside, step, axis) for step in (1, -1) for axis in (0, 1)], 0)
    assert outline[inside & ~core].all()
    assert outline[inside & (distance < width - 0.5)].all()
    assert not outline[inside & (distance > 1.5 * width + 0.5)].any()
    assert not outline[~inside & (distance > (1 if width == 1 else 0))].any()
    np.testing.assert_array_equal(painted(backend, [polygon[::-1].ravel()], width=width), outline)
    np.testing.assert_array_equal(painted(backend, [polygon.ravel()], width=0, fill=1), inside)


def test_a_crossed_quad_is_untangled(backend):
    quad = np.reshape(QUADS["trapezium"], (4, 2))
    np.testing.assert_array_equal(painted(backend, [quad[[0, 2, 1, 3]].ravel()]), painted(backend, [quad.ravel()]))


@pytest.mark.parametrize("fmt", ["xyxy", "yxyx", "xywh", "cxcywh", "obb_deg", "obb_ccw", "obb_deg_ccw", "quad"])
def test_formats_agree(backend, fmt):
    box = np.array([[20.25, 18.125, 25, 13, 0.4 if fmt[0] in "oq" else 0]])
    expected = reference.rectangle_outline(reference.corners(box[0]), 40, 48, 2)
    np.testing.assert_array_equal(painted(backend, boxwise.convert(box, "obb", fmt), width=2, fmt=fmt), expected)


def test_box3d_draws_its_footprint(backend):
    footprint = painted(backend, [[20, 18, 25, 13, 0.4]], fmt="obb")
    np.testing.assert_array_equal(painted(backend, [[20, 18, 7, 25, 13, 2, 0.4]], fmt="box3d"), footprint)


def test_normalized_boxes_span_the_image(backend):
    np.testing.assert_array_equal(
        painted(backend, [[0.25, 0.1, 1, 0.7]], normalized=True), painted(backend, [[12, 4, 48, 28]])
    )
    box = np.float32([[0.5, 0.5, 0.6, 0.3, 0.5]])
    corners = boxwise.convert(box, "obb", "quad") * np.float32([48, 40] * 4)
    turned = painted(backend, box, normalized=True, width=3, fmt="obb")
    np.testing.assert_array_equal(turned, painted(backend, corners, width=3))


def test_tiny_and_flat_boxes_still_show(backend):
    np.testing.assert_array_equal(painted(backend, [[5.1, 7.1, 5.2, 7.2]]), block(7, 8, 5, 6))
    np.testing.assert_array_equal(painted(backend, [[5, 7.2, 20, 7.2]], width=3), block(7, 8, 5, 20))
    assert painted(backend, [[9, 9, 0.9, 0.9, 0.8]], fmt="obb").sum() in (1, 2, 4)
    assert painted(backend, [[20, 20, 30, 0, 0.3]], fmt="obb")[:, 7:33].any(0).all()


def test_a_wide_line_stays_inside_its_box(backend):
    np.testing.assert_array_equal(painted(backend, [[5, 7, 20, 11]], width=10**30), block(7, 11, 5, 20))
    box = np.float32([20, 20, 30, 7, 0.5])
    inside = reference.inside(reference.corners(box), 40, 48)
    np.testing.assert_array_equal(painted(backend, box[None], width=50, fmt="obb"), inside)


def test_index_in_any_order_with_padding(backend, rng):
    images, boxes, colors = noise(rng, 4, 20, 32, 3), scatter(rng, 14, 20, 32), rng.integers(0, 256, (14, 3))
    index = rng.permutation([0, 0, 0, 0, 1, 3, 3, 3, 3, -1, -1, 4, -(2**40), 2**32])
    result = backend.run(draw, images, boxes, index, colors=colors, fmt="obb", **LAST)
    expected = [reference.draw(image, boxes[index == b], colors[index == b]) for b, image in enumerate(images)]
    np.testing.assert_array_equal(result, expected)


def test_long_lists_keep_their_order(backend, rng, monkeypatch):
    if backend.name == "triton":
        monkeypatch.setattr("boxwise.ops.draw.gpu._UNORDERED_BOXES", 10_000)
    images, boxes, colors = noise(rng, 2, 16, 32, 3), scatter(rng, 4200, 16, 32), rng.integers(0, 256, (4200, 3))
    index, shown = np.where(rng.random(4200) < 0.08, rng.integers(0, 2, 4200), -1), rng.random(4200) < 0.1
    index[-3:], shown[-3:] = 1, True
    boxes[~shown, 0] = -100
    result = backend.run(draw, images, boxes, index, colors=colors, fmt="obb", **LAST)
    for b, image in enumerate(images):
        own = shown & (index == b)
        np.testing.assert_array_equal(result[b], reference.draw(image, boxes[own], colors[own]))


@pytest.mark.parametrize("indexed", [False, True])
def test_a_crowd_keeps_its_order(backend, rng, monkeypatch, indexed):
    if backend.name == "triton":
        monkeypatch.setattr("boxwise.ops.draw.gpu._UNORDERED_BOXES", 2)
    monkeypatch.setattr("boxwise.ops.draw.cpu._SHARED_NS", 0)
    monkeypatch.setattr("boxwise.core.threads._MAX_CHUNK_NS", 3000)
    images, boxes, colors = noise(rng, 2, 16, 32, 3), scatter(rng, 12, 16, 32), rng.integers(0, 256, (12, 3))
    index = rng.permutation([-1, 2, *[0, 1] * 5]) if indexed else np.arange(12) // 6
    given = (boxes, index) if indexed else (boxes.reshape(2, 6, 5),)
    result = backend.run(draw, images, *given, colors=colors, width=2, fmt="obb", **LAST)
    expected = [reference.draw(image, boxes[index == b], colors[index == b], 2) for b, image in enumerate(images)]
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("width", [1, 3])
def test_long_outlines_on_reversed_strides(rng, width):
    image, boxes = noise(rng, 40, 1500, 3), np.float32([[750, 20, 1400, 20, 0.01], [700, 25, 2000, 9, -0.03]])
    expected, canvas = reference.draw(image, boxes, [RED] * 2, width), image[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    np.testing.assert_array_equal(draw(canvas, boxes, colors=RED, width=width, out=canvas, fmt="obb"), expected)


def test_threads_do_not_change_the_picture(rng, set_threads):
    images, boxes, index = noise(rng, 3, 900, 900, 3), scatter(rng, 3000, 900, 900), rng.integers(0, 3, 3000)
    results = []
    for threads in (1, 5):
        set_threads(threads)
        results.append(draw(images, boxes, index, fill=0.5, fmt="obb"))
        results.append(draw(images, boxes.reshape(3, -1, 5), fmt="obb"))
    np.testing.assert_array_equal(results[:2], results[2:])


def test_default_layouts_and_single_images(backend):
    box = np.float32([[1, 1, 5, 4]])
    shape = (6, 7, 3) if backend.name == "numpy" else (3, 6, 7)
    one = backend.run(draw, np.zeros(shape, np.uint8), box, colors="white")
    np.testing.assert_array_equal(backend.run(draw, np.zeros((1, *shape), np.uint8), box, colors="white"), one[None])
    np.testing.assert_array_equal(backend.run(draw, np.zeros((6, 7), np.uint8), box), one.max(shape.index(3)))


def dots(backend, colors, channels=3, batch=None):
    """The colours that three one-pixel boxes get."""
    boxes, image = np.float32([[x, 0, x + 1, 1] for x in range(3)]), np.zeros((1, 3, channels), np.uint8)
    if batch:
        boxes, image = np.stack([boxes] * batch), np.stack([image] * batch)
    result = draw(backend.put(image), backend.put(boxes), colors=colors, **LAST)
    return list(map(tuple, backend.get(result).reshape(-1, channels).tolist()))


def test_ways_to_give_colors(backend):
    for one in ("red", "#f00", "hsl(0, 100%, 50%)", RED, [254.6, 0.4, 0], np.uint8(RED), backend.put(RED), ["red"]):
        assert dots(backend, one) == [RED] * 3
    each = [RED, GREEN, BLUE]
    for three in (each, ["red", GREEN, "#0000ffff"], np.array(["red", "lime", "blue"]), backend.put(each, np.uint8)):
        assert dots(backend, three) == each
        assert dots(backend, three, batch=2) == each * 2
    assert dots(backend, [["red"] * 3, each], batch=2) == [RED] * 3 + each
    assert dots(backend, 7) == [(7, 7, 7)] * 3
    assert dots(backend, each, channels=1) == [(76,), (150,), (29,)]
    assert dots(backend, ["red", "#00ff0080", 9], channels=4) == [(*RED, 255), (*GREEN, 128), (9, 9, 9, 255)]


def test_default_colors_differ_and_restart_in_each_image(backend):
    colors = dots(backend, None, batch=2)
    assert len(set(colors[:3])) == 3
    assert colors[:3] == colors[3:]


def test_bad_boxes_are_left_out(backend):
    for bad in (np.nan, np.inf, -np.inf):
        for fmt, box in (("xyxy", [5, 5, 20, 20]), ("obb", [20, 20, 9, 9, 1]), ("quad", QUADS["arrow"])):
            boxes = np.where(np.eye(len(box), dtype=bool), bad, box).astype(np.float32)
            assert not painted(backend, boxes, fill=0.5, labels=["bad"] * len(box), fmt=fmt).any()
    assert not painted(backend, [[20, 5, 10, 15], [5, 20, 15, 10], [0, 0, 0, 0]]).any()
    assert not painted(backend, [[20, 20, -9, 9, 1], [20, 20, -9, -9, 1]], fmt="obb").any()


def test_huge_boxes_are_cut_to_the_image(backend):
    np.testing.assert_array_equal(painted(backend, [[-3e38, 5, 3e38, 9]]), block(5, 9, 0, 48) & ~block(6, 8, 0, 48))
    assert not painted(backend, np.array([[-1e308, -1e308, 1e308, 1e308]]), fmt="xyxy").any()
    assert painted(backend, [[0, 0, 1e30, 1e30, 0.3]], fill=0.5, fmt="obb").all()
    assert painted(backend, [[0, 0, 1e9, 1e9, 0.3]], width=10**9, fmt="obb").all()
    long, short = (painted(backend, [[20, 20, length, 9, 0.3]], fmt="obb") for length in (1e9, 1e4))
    np.testing.assert_array_equal(long, short)


@pytest.mark.parametrize("width", [1, 7])
def test_wild_quads_stay_in_their_image_and_devices_agree(triton, rng, width):
    quads = (rng.normal(size=(40, 8)) * rng.choice([0, 3, 20, 20, 20, 1e7, 1e30], (40, 8)) + 10).astype(np.float32)
    quads[::2] = quads[::2].round()
    results = []
    for put in (np.array, triton.put):
        canvas = put(np.zeros((40, 48, 3), np.uint8))
        draw(canvas[12:28, 16:32], put(quads), width=width, out=canvas[12:28, 16:32], **LAST)
        results.append(canvas if put is np.array else triton.get(canvas))
    np.testing.assert_array_equal(*results)
    assert results[0].any()
    assert not results[0][~block(12, 28, 16, 32)].any()


def test_empty_inputs(backend, rng):
    images, none = noise(rng, 2, 8, 16, 3), np.zeros((0, 4), np.float32)
    np.testing.assert_array_equal(backend.run(draw, images, none, colors=[], labels=[], **LAST), images)
    np.testing.assert_array_equal(backend.run(draw, images, none.reshape(2, 0, 4), **LAST), images)
    assert backend.run(draw, images[:0], none, **LAST).shape == (0, 8, 16, 3)
    assert backend.run(draw, images[:, :0], np.ones((2, 1, 4), np.float32), **LAST).shape == (2, 0, 16, 3)


def test_out_and_strides(backend, rng):
    pixels, boxes = noise(rng, 3, 16, 32, 3), scatter(rng, 6, 16, 32).reshape(2, 3, 5)
    expected = [reference.draw(image, own, [RED] * 3) for image, own in zip(pixels[:2], boxes, strict=True)]

    def check(images, out=None):
        result = draw(images, backend.put(boxes.repeat(2, -1))[..., ::2], colors=RED, out=out, fmt="obb", **LAST)
        assert out is None or result is out
        np.testing.assert_array_equal(backend.get(result), expected)

    images = backend.put(pixels)
    check(images[:2])
    check(images[:2], backend.put(np.zeros((2, 16, 32, 3), np.uint8)))
    check(images[:2], backend.put(np.zeros((2, 32, 16, 3), np.uint8)).swapaxes(1, 2))
    check(backend.put(pixels.repeat(2, 2))[:2, :, ::2])
    check(backend.put(pixels.transpose(0, 3, 1, 2).copy())[:2].swapaxes(1, 2).swapaxes(2, 3))
    np.testing.assert_array_equal(backend.get(images), pixels)
    check(images[:2], images[1:])
    images = backend.put(pixels[:2])
    check(images, images)


def test_labels_sit_above_their_box_in_its_color(backend):
    image, box = np.full((48, 80, 3), 99, np.uint8), np.float32([[10, 30, 70, 45]])
    for color, letters in (((0, 0, 128), 255), ((255, 255, 0), 0)):
        plain = backend.run(draw, image, box, colors=color, **LAST)
        result = backend.run(draw, image, box, colors=color, labels=["ship"], **LAST)
        rows, columns = np.nonzero((result != plain).any(-1))
        assert (rows.max(), columns.min()) == (29, 10)
        plate = result[rows.min() : 30, 10 : columns.max() + 1].astype(int)
        assert (plate[:, [0, -1]] == color).all()
        assert (abs(plate[..., 0] - letters) < 100).sum() > 20


def test_labels_stay_whole_inside_the_image(backend):
    def plate(box, label="plane"):
        mask = painted(backend, [box], labels=[label], width=0)
        rows, columns = np.nonzero(mask)
        return mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]

    for box in ([44, 0, 48, 9], [-30, -30, 5, 5], [40, 38, 90, 90]):
        np.testing.assert_array_equal(plate(box), plate([2, 25, 9, 30]))
    assert plate([2, 25, 9, 30], "long\n" * 9 + "longer" * 99).shape == (40, 48)
    assert not painted(backend, [[60, 5, 70, 9], [5, 5, 9, 9], [5, 5, 9, 9]], labels=["off", None, ""], width=0).any()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_labels_follow_the_index_and_the_pixel_type(backend, dtype):
    boxes, labels = np.float32([[20, 25, 20, 9, 0.5], [9, 20, 9, 9, 0], [15, 22, 9, 9, 1]]), ["a", "b", 0.25]
    options = {"colors": "teal", "fmt": "obb", **LAST}
    result = backend.run(draw, np.zeros((2, 32, 48, 3), dtype), boxes, np.array([1, -1, 0]), labels=labels, **options)
    expected = draw(np.zeros((2, 32, 48, 3), np.uint8), boxes[[[2], [0]],], labels=[["0.25"], ["a"]], **options)
    np.testing.assert_allclose(result, expected / 255, atol=0.5 / 255 + np.finfo(dtype).eps)


@pytest.mark.parametrize(("mode", "returned"), [("RGB", "RGB"), ("L", "L"), ("RGBA", "RGBA"), ("P", "RGB")])
def test_pil_images_come_back_as_such(mode, returned):
    result = draw(Image.new(mode, (48, 40)), [[2, 3, 9, 9]], colors="white")
    assert result.mode == returned
    np.testing.assert_array_equal(np.asarray(result.convert("L")) > 0, block(3, 9, 2, 9) & ~block(4, 8, 3, 8))


def test_there_is_no_gradient(tensors):
    image, box = tensors.put(np.zeros((8, 8, 3), np.float32)), tensors.put([[1.0, 1, 5, 5]])
    expected = draw(image, box, **LAST)
    for images, boxes in ((image.clone().requires_grad_(), box), (image, box.clone().requires_grad_())):
        for out in (None, torch.empty_like(image)):
            result = draw(images, boxes, out=out, **LAST)
            assert torch.equal(result, expected)
            with pytest.raises(RuntimeError, match="draw has no gradient"):
                result.sum().backward()
    assert draw(image.byte(), box.clone().requires_grad_(), **LAST).any()


def test_autograd_notices_drawing_in_place():
    image, weight = torch.zeros(3, 8, 8), torch.ones((), requires_grad=True)
    loss = (image * weight).sum()
    draw(image, torch.tensor([[1.0, 1, 5, 5]]), out=image)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "1, 3 or 4 channels, got 2", {"images": np.zeros((8, 8, 2), np.uint8)}),
        (ValueError, "images must have shape", {"images": np.zeros(8, np.uint8)}),
        (TypeError, "images must hold integers or floats", {"images": np.zeros((8, 8), bool)}),
        (ValueError, "without an index", {"images": np.zeros((2, 8, 8, 3), np.uint8)}),
        (TypeError, "must both be tensors", {"boxes": torch.ones(2, 4)}),
        (ValueError, "fmt must name", {"boxes": np.ones((2, 5))}),
        (TypeError, "index must hold integers", {"index": [0.0, 0.0]}),
        (ValueError, "width must be at least 0", {"width": -1}),
        (TypeError, "width must be an integer", {"width": 1.0}),
        (TypeError, "width must be an integer", {"width": [1]}),
        (ValueError, r"fill must lie in \[0, 1\]", {"fill": 128}),
        (ValueError, "names that Pillow knows", {"colors": "reddish"}),
        (ValueError, r"colors must lie in \[0, 255\]", {"colors": (256, 0, 0)}),
        (ValueError, r"colors must lie in \[0, 255\]", {"colors": "rgb(300, 0, 0)"}),
        (ValueError, r"colors must lie in \[0, 255\]", {"colors": np.full((2, 3), np.nan)}),
        (ValueError, "1, 3 or 4 numbers", {"colors": (1, 2)}),
        (ValueError, "got 3 colours", {"colors": ["red"] * 3}),
        (ValueError, "one text for each", {"labels": ["one"]}),
        (TypeError, "labels must be a list", {"labels": "ab"}),
        (ValueError, "out must have shape", {"out": np.zeros((8, 9, 3), np.uint8)}),
        (ValueError, "layout must be one of", {"layout": "nhwc"}),
    ],
)
def test_bad_arguments(error, message, arguments):
    with pytest.raises(error, match=message):
        draw(**{"images": np.zeros((8, 8, 3), np.uint8), "boxes": np.ones((2, 4))} | arguments)


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize(
    ("count", "side", "width", "fill"),
    [(3000, 656, 1, 0), (3000, 651, 1, 0), (30_000, 656, 2, 0), (30_000, 656, 3, 0.3)],
)
def test_crowded_batches_match_the_cpu(cuda, rng, layout, count, side, width, fill):
    images = noise(rng, *((6, 500, side, 3) if layout == "channels_last" else (6, 3, 500, side)))
    boxes, index = scatter(rng, count, 500, side), rng.integers(-1, 6, count)
    options = {"width": width, "fill": fill, "layout": layout, "fmt": "obb"}
    np.testing.assert_array_equal(
        cuda.run(draw, images, boxes, index, **options), draw(images, boxes, index, **options)
    )


def test_a_large_batch_matches_the_cpu(cuda, rng):
    images, boxes = rng.integers(0, 256, (7, 3, 999, 1001), np.uint8), scatter(rng, 700, 999, 1001).reshape(7, -1, 5)
    options = {"layout": "channels_first", "fmt": "obb"}
    np.testing.assert_array_equal(cuda.run(draw, images, boxes, **options), draw(images, boxes, **options))


def test_offsets_beyond_32_bits(roomy):
    images = torch.zeros((3, 3, 2**15, 2**14), dtype=torch.uint8, device="cuda")
    box = roomy.put([[2.0**14 - 9, 2**15 - 9, 2**14, 2**15]])
    result = draw(images, box, roomy.put([2]), colors=(1, 1, 1))
    assert result[2, :, -9:, -9:].sum() == 3 * 32
    result[2, :, -9:, -9:] = 0
    assert not result.any()


def test_a_cuda_graph_can_hold_it(cuda, rng):
    images, boxes, index = map(cuda.put, (noise(rng, 2, 3, 64, 64), scatter(rng, 9, 64, 64), rng.integers(0, 2, 9)))
    draw(images, boxes, index, fmt="obb")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = draw(images, boxes, index, fmt="obb")
    boxes[:, :2] += 5
    graph.replay()
    assert torch.equal(result, draw(images, boxes, index, fmt="obb"))


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 65535), (np.int16, 32767)])
def test_names_and_defaults_are_scaled_to_16_bits_and_numbers_are_not(backend, dtype, white):
    def corner(channels, **options):
        image, box = np.zeros((4, 4, channels), dtype), np.float32([[0, 0, 4, 4]])
        return backend.run(draw, image, box, **options, **LAST)[0, 0].tolist()

    assert corner(1) == [white]
    assert corner(4) == [white, round(56 * white / 255), round(56 * white / 255), white]
    assert corner(3, colors="yellow") == corner(3, colors=["#ff0"]) == [white, white, 0]
    assert (
        corner(4, colors=(255, 0, 30_000)) == corner(4, colors=np.array([[255, 0, 30_000]])) == [255, 0, 30_000, white]
    )
    with pytest.raises(ValueError, match=rf"colors must lie in \[0, {white}\]"):
        corner(3, colors=(white + 1, 0, 0))


def test_a_label_shows_on_16_bits_as_on_8():
    options = {"colors": ["navy", "yellow"], "labels": ["a", "b"]}
    boxes = [[2, 20, 20, 30], [30, 20, 50, 30]]
    deep, usual = (draw(np.zeros((32, 64, 3), dtype), boxes, **options) for dtype in (np.uint16, np.uint8))
    np.testing.assert_allclose(deep / 257, usual, atol=0.51)


def test_classes_pick_the_colours_and_padding_is_left_out(backend):
    images, boxes = np.zeros((2, 8, 20, 3), np.uint8), np.float32([[[x, 1, x + 4, 5] for x in (0, 5, 10)]] * 2)
    classes = np.array([[7, 0, 7], [1, -1, 1000]])

    def colors(**options):
        result = backend.run(lambda x, y, z: draw(x, y, classes=z, **options, **LAST), images, boxes, classes)
        return [tuple(color) for color in result[:, 1, :15:5].reshape(-1, 3).tolist()]

    hues = [colorsys.hsv_to_rgb(label * (5**0.5 - 1) / 2 % 1, 0.85, label >= 0) for label in classes.ravel()]
    assert colors() == [tuple(round(255 * level) for level in hue) for hue in hues]
    assert colors(colors=["red", GREEN, "blue"]) == [GREEN, RED, GREEN, GREEN, (0, 0, 0), GREEN]
    assert colors(colors="blue") == [BLUE] * 4 + [(0, 0, 0), BLUE]


def test_the_colours_of_classes_can_be_traced():
    given = torch.zeros(3, 9, 9), torch.tensor([[1.0, 1, 5, 5], [3, 3, 8, 8]])
    traced = torch.compile(draw, backend="eager", fullgraph=True)
    assert torch.equal(traced(*given, classes=torch.tensor([4, 2])), draw(*given, classes=torch.tensor([4, 2])))


def test_the_colours_of_classes_follow_the_pixel_type():
    def drawn(dtype):
        return draw(np.zeros((30, 30, 3), dtype), [[2, 20, 9, 29]], classes=[3], labels=["a"])

    np.testing.assert_allclose(drawn(np.float32)[20:] * 255, drawn(np.uint8)[20:], atol=1e-4)
    np.testing.assert_array_equal(drawn(np.uint16)[20:], drawn(np.uint8)[20:].astype(int) * 257)
    with pytest.raises(ValueError, match=r"classes must have shape \(1,\)"):
        draw(np.zeros((4, 4)), [[0, 0, 1, 1]], classes=[0, 1])


def test_a_label_that_a_later_one_would_cover_is_left_out():
    def drawn(*labels, index=(0, 0, 0)):
        boxes = [[left, 60, left + 9, 69] for left in (40, 62, 84)]
        return draw(np.zeros((2, 70, 130, 3), np.uint8), boxes, index, labels=labels)

    np.testing.assert_array_equal(drawn("plane", "plane", "plane"), drawn("plane", None, "plane"))
    assert (drawn("plane", "plane", "plane") != drawn(None, None, "plane")).any()
    assert (drawn("plane", "plane", None, index=(0, 1, 0)) != drawn(None, "plane", None, index=(0, 1, 0))).any()
