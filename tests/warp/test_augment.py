"""`letterbox`, `random_affine` and `mosaic`."""

import numpy as np
import pytest
import torch

import boxwise
from tests.warp import reference

LAST = {"layout": "channels_last"}
WILD = {"degrees": 180, "scale": (0.9, 1.4), "translate": 0.2, "shear": 3, "flip": 0.5}


def pictures(rng, *sizes):
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


def generator(backend, seed=0):
    return np.random.default_rng(seed) if backend.name == "numpy" else torch.Generator(backend.device).manual_seed(seed)


def test_letterbox_resizes_and_pads_a_list_or_a_padded_batch(backend, rng):
    sizes, places = [(64, 32), (9, 13), (32, 1)], [np.s_[:, 8:24], np.s_[5:27], np.s_[:, 15:16]]
    images, boxes = pictures(rng, *sizes), np.float32([[[w / 2, h / 2, w, h, 0]] for h, w in sizes])
    found = boxwise.letterbox(
        [backend.put(each) for each in images], 32, backend.put(boxes), fill=114, fmt="obb", **LAST
    )
    pixels, moved, matrices = map(backend.get, found)
    for image, result, place in zip(images, pixels.copy(), places, strict=True):
        planes = torch.from_numpy(image).permute(2, 0, 1)[None].float()
        resized = torch.nn.functional.interpolate(planes, result[place].shape[:2], mode="bilinear")
        assert abs(result[place] - resized[0].permute(1, 2, 0).numpy()).max() < 0.51
        result[place] = 114
        assert (result == 114).all()
    np.testing.assert_allclose(moved[:, 0], [[16, 16, 16, 32, 0], [16, 16, 32, 22, 0], [15.5, 16, 1, 32, 0]], atol=1e-5)
    np.testing.assert_allclose(boxwise.transform(moved, matrices, inverse=True, fmt="obb"), boxes, atol=1e-5)

    padded = np.stack([np.pad(each, [(0, 64 - len(each)), (0, 32 - each.shape[1]), (0, 0)]) for each in images])
    np.testing.assert_array_equal(boxwise.letterbox(padded, 32, sizes=sizes, fill=114).images, pixels)


def test_letterbox_averages_what_it_shrinks_alike_on_every_back_end(backend, rng):
    size, rows = ((46, 77), 19) if backend.interpreted else ((301, 470), 128)
    (image,), side = pictures(rng, size), 32 if backend.interpreted else 200
    expected = boxwise.letterbox(image, side, fill=(1, 2, 3))
    exact = reference.warp(image, expected.matrices[0], (side, side), (1, 2, 3), samples=(3, 3))
    inner = np.s_[(side - rows) // 2 + 1 : (side + rows) // 2 - 1, 1:-1]
    assert abs(expected.images - exact)[inner].max() < 0.52
    np.testing.assert_array_equal(
        backend.run(boxwise.letterbox, image, side, fill=(1, 2, 3), **LAST)[0], expected.images
    )
    if not backend.interpreted:
        planes, options = image.transpose(2, 0, 1), {"fill": (1, 2, 3), "layout": "channels_first"}
        for given in planes, planes.copy():
            out = backend.put(np.zeros((3, side, side), np.uint8))
            boxwise.letterbox(backend.put(given), side, out=out, **options)
            np.testing.assert_array_equal(backend.get(out).transpose(1, 2, 0), expected.images)


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("float32", 6), ("int64", 1)])
@pytest.mark.parametrize("size", [(40, 36), (9, 70)])
def test_images_that_shrink_much_are_the_same_on_a_gpu(cuda, rng, size, dtype, channels):
    """Under the perspective, only some cells have many samples."""
    images, matrix = (
        (255 * rng.random((4, 400, 700, channels))).astype(dtype),
        reference.turn(70, 0.08, target=(35, -9)),
    )
    if dtype == "float32":
        images[:, 200, 300], images[:, -1, -1] = np.nan, np.inf
    calls = [(boxwise.letterbox, size), (boxwise.warp, matrix, size), (boxwise.warp, matrix / 9, size)]
    for function, *arguments in [*calls, (boxwise.warp, np.vstack([4 * matrix, [3e-3, 2e-3, 1]]), (130, 90))]:
        found = cuda.run(function, images, *arguments, fill=3, **LAST)[0]
        np.testing.assert_array_equal(found, function(images, *arguments, fill=3).images)
    parts = [torch.from_numpy(image[k * 30 :]) for k, image in enumerate(images)]
    options = {"output_size": size, "scale": (0.04, 0.04), "degrees": (20, 20), **LAST}
    found = boxwise.mosaic([part.cuda() for part in parts], **options).images
    np.testing.assert_array_equal(found.cpu(), boxwise.mosaic(parts, **options).images)


def test_pixels_of_many_samples(backend, rng):
    (image,), matrix = pictures(rng, (9, 18)), reference.turn(70, 1 / 7, target=(1.8, -0.5))
    found = backend.run(boxwise.warp, image, matrix, (2, 3), fill=9, **LAST)[0]
    assert abs(found - reference.warp(image, matrix, (2, 3), 9, samples=(7, 7))).max() < 0.51
    found = backend.run(boxwise.letterbox, image, 2, fill=9, **LAST)[0]
    assert abs(found[0] - image.reshape(9, 2, 9, 3).mean((0, 2))).max() < 0.51
    assert (found[1] == 9).all()


@pytest.mark.parametrize("channels", [3, 11])
def test_letterbox_reads_any_strides_and_channels(backend, rng, channels):
    if backend.interpreted:
        pytest.skip("the interpreter is slow")
    wider = rng.integers(0, 256, (90, 410, channels + 1), np.uint8)
    fill, given = list(range(channels)), backend.put(wider)
    views = [np.s_[:, :, :-1], np.s_[::2, ::2, 1:]] + [np.s_[::-1, ::-1, :0:-1]] * (backend.name == "numpy")
    for view in views:
        found = backend.get(boxwise.letterbox(given[view], (80, 300), fill=fill, **LAST).images)
        for c in range(channels):
            expected = boxwise.letterbox(wider[view][..., c].copy(), (80, 300), fill=c).images
            np.testing.assert_array_equal(found[..., c], expected)


def test_a_letterbox_of_short_lines_has_the_bits_of_one_of_long_lines(rng):
    """With many channels, the lines of the same image are long."""
    image = rng.random((100, 5, 12), np.float32)
    image[7, 2], image[99, 4] = np.nan, np.inf
    for size in (40, 2), (47, 2), (40, 5), (130, 5):
        found = boxwise.letterbox(image[..., :3].copy(), size, fill=0.447).images
        np.testing.assert_array_equal(found, boxwise.letterbox(image, size, fill=0.447).images[..., :3])


def test_letterbox_spreads_nan_only_where_it_has_weight_and_keeps_the_fill_exact(backend, rng):
    image = rng.random((6, 12, 3), np.float32)
    image[2, 3, 0], image[5, 11, 1] = np.nan, np.inf
    found = backend.run(boxwise.letterbox, image, 4, fill=0.447, **LAST)[0]
    np.testing.assert_allclose(found[1:3], image.reshape(2, 3, 4, 3, 3).mean((1, 3)), rtol=1e-5)
    assert (found[[0, 3]] == np.float32(0.447)).all()


def test_random_affine_is_warp_by_its_matrices_and_follows_its_generator(backend, rng):
    images, boxes = np.stack(pictures(rng, (20, 28), (20, 28))), rng.uniform(4, 16, (2, 3, 5)).astype(np.float32)

    def augment(seed):
        options = {"generator": generator(backend, seed), "fmt": "obb", **WILD, **LAST}
        return backend.run(boxwise.random_affine, images, boxes, **options)

    *found, matrices = augment(0)
    for part, expected in zip(found, boxwise.warp(images, matrices, (20, 28), boxes, fmt="obb"), strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-5)
    assert [(augment(seed)[3] == matrices).all() for seed in (0, 1)] == [True, False]


def test_draws_fill_their_ranges(backend):
    if backend.interpreted:
        pytest.skip("the interpreter is slow")

    def drawn(**options):
        images, options = np.zeros((1000, 2, 4, 3), np.uint8), {"generator": generator(backend), **options, **LAST}
        return backend.run(boxwise.random_affine, images, **options)[3]

    def assert_uniform(values, low, high):
        assert low <= values.min() < values.max() <= high
        np.testing.assert_allclose(np.quantile(values, [0, 0.5, 1]), np.linspace(low, high, 3), atol=(high - low) / 16)

    assert (drawn() == np.eye(2, 3)).all()
    matrices = drawn(degrees=(-10, 50), scale=(0.5, 2), translate=0.25, flip=0.2, output_size=(100, 200))
    assert_uniform(np.degrees(np.arctan2(-matrices[:, 0, 1], matrices[:, 1, 1])), -10, 50)
    assert_uniform(np.hypot(matrices[:, 0, 1], matrices[:, 1, 1]), 0.5, 2)
    assert_uniform((matrices @ [2, 1, 1])[:, 0].round(6), 50, 150)
    assert_uniform((matrices @ [2, 1, 1])[:, 1].round(6), 25, 75)
    assert (np.linalg.det(matrices[..., :2]) < 0).mean() == pytest.approx(0.2, abs=0.04)
    matrices = drawn(shear=20)
    for shear in matrices[:, 0, 1], matrices[:, 1, 0]:
        assert_uniform(np.degrees(np.arctan(shear)), -20, 20)
    np.testing.assert_allclose(np.linalg.det(matrices[..., :2]), 1)


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_a_mosaic_is_the_warp_of_its_canvas(backend, rng, interpolation):
    if backend.interpreted and interpolation == "nearest":
        pytest.skip("the interpreter is slow")
    count, size = (1, (24, 32)) if backend.interpreted else (3, (120, 132))
    images = pictures(rng, *rng.integers(size[0] // 4, size[0], (4 * count, 2)))
    boxes, index = rng.uniform(2, 9, (9, 5)).astype(np.float32), np.append(rng.integers(0, 4 * count, 8), -1)
    options = {"output_size": size, "fill": 50, "interpolation": interpolation, "fmt": "obb", **WILD, **LAST}
    given = [backend.put(each) for each in images], backend.put(boxes), backend.put(index)
    found = boxwise.mosaic(*given, generator=generator(backend), **options | {"scale": (1, 1.4)})
    pixels, moved, owners, visible, matrices = map(backend.get, found)
    for b in range(count):
        whole, half = reference.canvas(images[4 * b : 4 * b + 4], 50)
        matrix = matrices[4 * b + 3] @ reference.square([[1, 0, -half], [0, 1, -half]])
        error = abs(pixels[b] - reference.warp(whole, matrix, size, 50, interpolation == "nearest"))
        assert error.max() < 0.52 if interpolation == "bilinear" else (error > 0).mean() < 1e-3
    assert owners.tolist() == [*(index[:-1] // 4), -1]
    _, *expected = boxwise.warp(images, matrices, size, boxes, index, fmt="obb")
    np.testing.assert_allclose(np.column_stack([moved, visible]), np.column_stack(expected), atol=1e-5)


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_a_mosaic_has_no_seam(backend, interpolation):
    """At 45°, the centres of pixels lie on the seams."""
    if backend.interpreted and interpolation == "nearest":
        pytest.skip("the interpreter is slow")
    images, side = np.ones((4, 210, 300, 3), np.float32), 32 if backend.interpreted else 200
    options = {"degrees": (45, 45), "fill": np.nan, "interpolation": interpolation, **LAST}
    found = boxwise.mosaic(backend.put(images), output_size=side, **options).images
    np.testing.assert_allclose(backend.get(found), 1, rtol=1e-6)


def test_a_mosaic_of_a_batch_with_padded_boxes(rng):
    images, boxes = np.stack(pictures(rng, *[(4, 6)] * 8)), np.tile(np.float32([0, 0, 6, 4]), (8, 2, 1))
    found = boxwise.mosaic(images, boxes, output_size=(8, 12))
    np.testing.assert_array_equal(found.images[1], np.vstack([np.hstack(images[4:6]), np.hstack(images[6:])]))
    assert found.boxes[4:, 0].tolist() == [[0, 0, 6, 4], [6, 0, 12, 4], [0, 4, 6, 8], [6, 4, 12, 8]]
    assert found.index.tolist() == [[0, 0]] * 4 + [[1, 1]] * 4
    assert (boxwise.mosaic(images, boxes).visible == 0.25).all()
    with pytest.raises(ValueError, match="images must be a multiple of 4"):
        boxwise.mosaic(images[:6])


def test_a_mosaic_is_the_same_on_the_cpu_and_a_gpu(cuda, rng):
    images, options = torch.from_numpy(rng.integers(0, 256, (16, 3, 200, 200), np.uint8)), WILD | {"scale": (0.3, 1.5)}
    on_cpu = boxwise.mosaic(images, generator=torch.Generator().manual_seed(0), **options).images
    on_gpu = boxwise.mosaic(images.cuda(), generator=torch.Generator().manual_seed(0), **options).images
    assert torch.equal(on_cpu, on_gpu.cpu())
