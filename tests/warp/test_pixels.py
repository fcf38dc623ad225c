import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

import boxwise
from tests.generic.arguments import EXTREMES
from tests.warp import reference
from tests.warp.reference import for_opencv, square, turn

LAST = {"layout": "channels_last"}
IDENTITY = np.eye(2, 3)
TILTED = np.array([[1.3, 0.25, -6], [-0.2, 1.4, 3], [0.002, -0.001, 1]])
HORIZON = np.array([[1, 0.1, 3], [0.2, -1, 50], [0.001, -0.03, 1]])


def noise(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def warped(backend, images, matrices, size, **options):
    return backend.run(boxwise.warp, images, np.array(matrices), size, **LAST | options)[0]


def as_planes_in_memory(images):
    return np.moveaxis(np.moveaxis(images, 3, 1).copy(), 1, 3)


@pytest.fixture
def quick(backend):
    if backend.interpreted:
        pytest.skip("the interpreter is slow")
    return backend


def test_bytes_are_the_reference_rounded_and_the_same_on_every_back_end(backend, rng):
    degrees = (33, 110) if backend.interpreted else range(0, 360, 17)
    images, size = noise(rng, len(degrees), 75, 83, 3), (40, 68) if backend.interpreted else (101, 132)
    matrices = np.array([turn(angle, 1.1, (40, 40), (20, 18)) for angle in degrees])
    expected = [reference.warp(*pair, size, (9, 99, 199)) for pair in zip(images, matrices, strict=True)]
    on_cpu = boxwise.warp(images, matrices, size, fill=(9, 99, 199)).images
    assert abs(on_cpu - np.array(expected)).max() < 0.51
    for given in images, as_planes_in_memory(images):
        found = warped(backend, given, matrices, size, fill=(9, 99, 199))
        np.testing.assert_array_equal(found, on_cpu, strict=True)
        assert (found.strides[3] == 1) == (given.strides[3] == 1)


@pytest.mark.parametrize("matrix", [TILTED, -1e-20 * TILTED, HORIZON], ids=["tilted", "scaled", "horizon"])
def test_perspective(backend, rng, matrix):
    image, size = noise(rng, 60, 70, 3), (40, 60) if backend.interpreted else (130, 150)
    found = warped(backend, image, matrix, size, antialias=False, fill=7)
    assert abs(found - reference.warp(image, matrix, size, 7)).max() < 0.52
    np.testing.assert_array_equal(found, boxwise.warp(image, matrix, size, antialias=False, fill=7).images)
    if not backend.interpreted:
        np.testing.assert_array_equal(warped(backend, image, matrix, size), boxwise.warp(image, matrix, size).images)


@pytest.mark.parametrize("matrix", [turn(33, 0.8, (50, 40), (60, 60)), TILTED, HORIZON])
def test_opencv_agrees(rng, matrix):
    """Before version 5, OpenCV rounds positions to 1/32 of a pixel, so the image changes slowly."""
    cv2 = pytest.importorskip("cv2")
    image = np.pad(noise(rng, 5, 6, 3), [(2, 2), (2, 2), (0, 0)], constant_values=114)
    image, theirs = cv2.resize(image, None, fx=12, fy=12), cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective
    for name, flag in ("bilinear", cv2.INTER_LINEAR), ("nearest", cv2.INTER_NEAREST):
        found = boxwise.warp(image, matrix, (110, 130), interpolation=name, antialias=False, fill=114).images
        error = abs(
            found.astype(int) - theirs(image, for_opencv(matrix), (130, 110), flags=flag, borderValue=[114] * 3)
        )
        assert error.max() <= 1 if name == "bilinear" else (error > 0).mean() < 0.005


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_identity_flips_and_quarter_turns_are_exact(backend, rng, dtype, interpolation):
    height, width = (5, 8) if backend.interpreted else (77, 132)
    image = noise(rng, height, width, 3) if dtype == "uint8" else rng.choice(EXTREMES, (height, width, 3))
    cases = [(IDENTITY, image), ([[0, -1, height], [1, 0, 0]], np.rot90(image, -1))]
    if not backend.interpreted:
        cases += [([[-1, 0, width], [0, 1, 0]], image[:, ::-1]), ([[1, 0, 0], [0, -1, height]], image[::-1])]
        cases += [([[0, 1, 0], [-1, 0, width]], np.rot90(image)), (-np.eye(3), image)]
    for matrix, expected in cases:
        found = warped(backend, image, 1.0 * np.array(matrix), expected.shape[:2], interpolation=interpolation)
        np.testing.assert_array_equal(found, expected, strict=True)


def test_shrinking_averages_all_that_a_pixel_covers(backend, rng):
    stripes = np.tile(np.uint8([255, 0, 0])[:, None], (60, 20, 3))
    assert (warped(backend, stripes, np.diag([1 / 3, 1 / 2, 1])[:2], (30, 20)) == 85).all()
    assert not warped(backend, stripes, np.diag([1 / 3, 1 / 2, 1])[:2], (30, 20), antialias=False).any()
    image, matrix = noise(rng, 70, 90, 3), np.linalg.inv(square(turn(25) @ np.diag([2.5, 1.5, 1])))[:2]
    found = warped(backend, image, matrix, 32)
    assert abs(found - reference.warp(image, matrix, (32, 32), samples=(2, 3))).max() < 0.51
    np.testing.assert_array_equal(found, boxwise.warp(image, matrix, 32).images)


def test_an_image_shrunk_into_a_few_rows_of_a_cell(quick, rng):
    image, matrix = noise(rng, 60, 90, 3), turn(20, 1 / 6, target=(28, 7))
    found = warped(quick, image, matrix, (40, 48), fill=30)
    assert abs(found - reference.warp(image, matrix, (40, 48), 30, samples=(6, 6))).max() < 0.51


@pytest.mark.parametrize("size", [(1, 300), (300, 1), (3, 3), (70, 9), (33, 45)])
def test_thin_and_tiny_images(quick, rng, size):
    """A strip of a narrow cell has more rows."""
    images, centre = noise(rng, 2, *size, 3), (size[1] / 2, size[0] / 2)
    matrix = turn(2, 1.1, centre, np.add(centre, 0.2))
    for given in images, as_planes_in_memory(images):
        assert (
            abs(warped(quick, given, matrix, size, fill=7)[1] - reference.warp(images[1], matrix, size, 7)).max() < 0.51
        )
        found = warped(quick, given, matrix, size, fill=7, interpolation="nearest")
        np.testing.assert_array_equal(found[1], reference.warp(images[1], matrix, size, 7, nearest=True))


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 6), ("uint8", 1), ("uint8", 4), ("bool", 2)])
def test_types_and_channels(quick, rng, dtype, channels):
    images = rng.integers(0, 2 if dtype == "bool" else 250, (1, 50, 70, channels)).astype(dtype)
    matrix, fill = turn(-70, 1.2, (35, 25), (30.1, 40.2)), [c % 2 for c in range(channels)]
    for given in images, as_planes_in_memory(images):
        found = warped(quick, given, matrix, (70, 66), fill=fill)
        assert found.dtype == dtype
        error = abs(found[0] - reference.warp(images[0], matrix, (70, 66), fill)).max()
        assert error < (0.01 if dtype == "float32" else 0.51)
        found = warped(quick, given, matrix, (70, 66), fill=fill, interpolation="nearest")
        np.testing.assert_array_equal(found[0], reference.warp(images[0], matrix, (70, 66), fill, nearest=True))


@pytest.mark.parametrize("dtype", ["int16", "int64", "float16", "float64"])
def test_further_types_on_a_gpu(cuda, rng, dtype):
    image = rng.integers(-120, 120, (50, 70, 2)).astype(dtype)
    np.testing.assert_array_equal(warped(cuda, image, TILTED, 64), boxwise.warp(image, TILTED, 64).images, strict=True)


def test_nearest_keeps_the_bits_of_large_labels(quick):
    labels = np.array([[2**63 - 1, -(2**63), 2**53 + 1]])
    found = warped(quick, labels, [[1.0, 0, 1], [0, 1, 0]], (1, 4), interpolation="nearest", fill=-1)
    assert found.tolist() == [[-1, *labels[0].tolist()]]


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_bytes_come_out_normalised(tensors, rng, interpolation):
    if tensors.interpreted and interpolation == "nearest":
        pytest.skip("the interpreter is slow")
    image, matrix, mean, std = noise(rng, 20, 30, 3), turn(10, 1.1, (0.1, 0.2)), (124, 116, 104), (58, 57, 57)
    expected = (reference.warp(image, matrix, (24, 32), 114, interpolation == "nearest") - mean) / std
    options = {"fill": 114, "mean": mean, "std": std, "interpolation": interpolation, **LAST}
    for dtype, error in [(torch.float16, 1e-3), (None, 1e-4), ("bfloat16", 1e-2)][: 1 if tensors.interpreted else 3]:
        found = boxwise.warp(tensors.put(image), tensors.put(matrix), (24, 32), dtype=dtype, **options).images
        assert str(found.dtype).endswith(str(dtype or "float32"))
        np.testing.assert_allclose(tensors.get(found.float()), expected, atol=2 * error)


def test_padding_is_never_read(backend, rng):
    sizes = [(9, 14), (1, 20), (12, 1), (0, 5)]
    images, matrix = np.full((4, 12, 20, 3), np.nan, np.float32), turn(20, 1.3, target=(3, 2))
    for image, (height, width) in zip(images, sizes, strict=True):
        image[:height, :width] = rng.random((height, width, 3))
    expected = [reference.warp(x[:h, :w], matrix, (20, 28), 2) for x, (h, w) in zip(images, sizes, strict=True)]
    for given in (sizes, np.array(sizes))[backend.interpreted :]:
        np.testing.assert_allclose(warped(backend, images, matrix, (20, 28), sizes=given, fill=2), expected, atol=1e-4)


def test_a_bad_matrix_gives_the_fill_and_invisible_boxes(backend, rng):
    matrices = np.array([0 * IDENTITY, [[0.1, 0.2, 3], [0.3, 0.6, 1]], IDENTITY, IDENTITY, IDENTITY])
    matrices[2, 0, 2], matrices[3, 1, 1] = np.nan, np.inf
    images, boxes = noise(rng, 5, 6, 8, 3), np.tile(np.float32([3, 3, 2, 2, 0]), (5, 1, 1))
    found, moved, visible = backend.run(boxwise.warp, images, matrices, (6, 8), boxes, fill=5, fmt="obb", **LAST)
    assert (found[:4] == 5).all()
    assert np.isnan(moved[:4]).all()
    assert (found[4].tolist(), visible.ravel().tolist()) == (images[4].tolist(), [0, 0, 0, 0, 1])


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_no_matrix_reads_beyond_its_image(quick, rng, interpolation):
    """The images are ones within twos, and the fill is zero."""
    matrices = np.where(rng.random((200, 3, 3)) < 0.3, rng.choice(EXTREMES, (200, 3, 3)), rng.normal(size=(200, 3, 3)))
    for height, width in (1, 1), (2, 2), (40, 37):
        framed = quick.put(np.full((200, height + 2, width + 2, 3), 200, np.uint8))
        framed[:, 1:-1, 1:-1] = 1
        options = {"interpolation": interpolation, "antialias": False, **LAST}
        assert boxwise.warp(framed[:, 1:-1, 1:-1], quick.put(matrices), 40, **options).images.max() <= 1


def test_out(quick, rng):
    images, matrix = noise(rng, 2, 40, 44, 3), quick.put(turn(15, 1.2))
    expected = quick.get(boxwise.warp(quick.put(images), matrix, (40, 44), **LAST).images)
    same, spaced = quick.put(images), quick.put(np.zeros((2, 40, 88, 3), np.uint8))[:, :, ::2]
    for given, out in (quick.put(images), quick.put(as_planes_in_memory(0 * images))), (same, spaced), (same, same):
        assert boxwise.warp(given, matrix, (40, 44), out=out, **LAST).images is out
        np.testing.assert_array_equal(quick.get(out), expected)
    for given, wanted in (images[0], expected[0]), (images[0, ..., 0], expected[0, ..., 0]):
        out = quick.put(0 * given)
        boxwise.warp(quick.put(given), matrix, (40, 44), out=out, **LAST)
        np.testing.assert_array_equal(quick.get(out), wanted)
    with pytest.raises(TypeError, match="out must have type float32, got uint8"):
        boxwise.warp(same, matrix, (40, 44), std=255, out=same, **LAST)


def test_threads_change_nothing(rng, set_threads):
    images, results = noise(rng, 2, 300, 300, 3), []
    for count in 1, 3:
        set_threads(count)
        results.append(boxwise.warp(images, turn(30, 0.7, target=(90, 0)), 300).images)
    np.testing.assert_array_equal(*results)


def test_images_past_two_billion_elements(roomy):
    image = torch.zeros(47_000, 47_000, dtype=torch.uint8, device="cuda")
    image[-40:, -40:] = torch.arange(40, device="cuda")
    for interpolation in "bilinear", "nearest":
        found = boxwise.warp(image, roomy.put(IDENTITY), 47_000, interpolation=interpolation).images
        assert torch.equal(found[-99:], image[-99:])


def test_pictures_and_torchvision_tensors_come_back_in_their_new_size(rng):
    picture = Image.fromarray(noise(rng, 6, 12, 3))
    found = boxwise.letterbox(picture, (9, 6)).images
    assert (found.mode, found.size) == ("RGB", (6, 9))
    np.testing.assert_array_equal(boxwise.letterbox([picture, picture], (9, 6)).images, [np.asarray(found)] * 2)
    assert boxwise.letterbox(picture, 6, std=255).images.dtype == np.float32
    mask = picture.convert("P")
    assert boxwise.warp(mask, IDENTITY, (6, 12), interpolation="nearest").images == mask
    assert boxwise.warp(mask, IDENTITY, (6, 12)).images == mask.convert("RGB")

    boxes = tv_tensors.BoundingBoxes([[0.0, 0, 12, 6]], format="XYXY", canvas_size=(6, 12))
    images, boxes, _ = boxwise.letterbox(tv_tensors.Image(picture), (9, 6), boxes)
    assert (type(images), boxes.canvas_size, boxes.tolist()) == (tv_tensors.Image, (9, 6), [[0, 3, 6, 6]])


def test_a_torchvision_mask_keeps_its_labels():
    mask = tv_tensors.Mask(torch.eye(4, dtype=torch.uint8) * 9)
    for given in mask, [mask, mask]:
        assert boxwise.letterbox(given, 11).images.unique().tolist() == [0, 9]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"fill": 256}, ValueError, r"fill must lie in \[0, 255\]"),
        ({"fill": 0.5}, ValueError, "fill must be whole"),
        ({"images": np.ones((4, 4), int), "fill": 2**60 + 1}, ValueError, "fill must be numbers that float64 holds"),
        ({"mean": (1, 2)}, ValueError, "mean must be a number, or one for each of 3 channels"),
        ({"std": 0}, ValueError, "std must be finite and above 0"),
        ({"std": 2, "dtype": np.uint8}, ValueError, "dtype must be one of"),
        ({"sizes": (5, 4)}, ValueError, "sizes must be whole numbers within"),
        ({"matrices": np.zeros((3, 2, 3))}, ValueError, r"matrices must have shape \(2, 2, 3\)"),
        ({"images": [np.ones((4, 4, 3)), np.ones((4, 4, 1))]}, ValueError, "one count of channels"),
        ({"images": [np.ones((4, 4)), np.ones((4, 4), int)]}, ValueError, "one type and rank"),
        ({"images": torch.ones(3, 4, requires_grad=True), "matrices": torch.eye(3)}, TypeError, "no gradient"),
        ({"output_size": 2**22}, MemoryError, "would take"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        boxwise.warp(**{"images": np.zeros((2, 4, 4, 3), np.uint8), "matrices": IDENTITY, "output_size": 4} | options)
