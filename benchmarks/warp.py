"""Warp a batch at any angle, letterbox it, and make mosaics of it."""

import numpy as np
import torch

import boxwise
from benchmarks import inputs
from benchmarks.harness.rows import Row, Target, copy_of, deferred, get, optional, put
from tests.warp import reference

SIDE, BOXES_AN_IMAGE, FILL = 1024, 100, 114
LEVEL = Target(speedup=1, peer="OpenCV")


def _images(count, size, last):
    pixels = np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8)
    return pixels if last else pixels.transpose(0, 3, 1, 2).copy()


def _picture(images, number, last):
    image = get(images[number]).astype(np.float64)
    return image if last else image.transpose(1, 2, 0)


def _layout(last):
    return "channels_last" if last else "channels_first"


def _agree(found, expected):
    """A position in float32 is off by 10⁻⁴ of a pixel, and noise changes by up to 255 from one to the next."""
    assert abs(found - expected).max() < 0.6


@deferred
def _turned(name, device, count, last, perspective=False, half=False, target=None):
    pixels, centre = _images(count, (SIDE, SIDE), last), (SIDE / 2, SIDE / 2)
    turns = np.array([reference.turn(angle, 1, centre, centre) for angle in (np.arange(count) + 0.3) * 360 / count])
    if perspective:
        turns = np.concatenate([turns, np.tile([5e-5, -5e-5, 1], (count, 1, 1))], 1)
    images, matrices = put(pixels, device), put(turns, device)
    options = {"layout": _layout(last)} | ({"std": 255, "dtype": "float16"} if half else {})

    def check(result):
        expected = reference.warp(_picture(pixels, 1, last), turns[1], (SIDE, SIDE))
        found = _picture(result.images, 1, last) * (255 if half else 1)
        _agree(found, expected)

    peers = {}
    if device == "cpu" and (cv2 := optional("cv2")):
        theirs = cv2.warpPerspective if perspective else cv2.warpAffine
        peers["OpenCV"] = lambda: _with_opencv(theirs, images, [reference.for_opencv(each) for each in turns], last)
    if device == "cuda" and not perspective:
        peers["grid_sample"] = lambda: _with_grid(images.permute(0, 3, 1, 2) if last else images, matrices)
        if (kornia := optional("kornia")) and not last:
            warp_affine = kornia.geometry.transform.warp_affine
            peers["kornia"] = lambda: warp_affine(images.float(), matrices.float(), (SIDE, SIDE)).byte()
    options["antialias"] = not perspective  # as in the peer; a turn alone needs none either way
    return Row(name, lambda: boxwise.warp(images, matrices, SIDE, **options), check, peers, copy_of(images), target)


@deferred
def _awkward(name, device, count, size, factor=1):
    """Each image is turned about its centre, unless it is a single line, and shrinks into an output of its own size."""
    last, centre = device == "cpu", (size[1] / 2, size[0] / 2)
    angles = (np.arange(count) + 0.3) * 360 / count * (min(size) > 1)
    turns = np.array([reference.turn(angle, 1 / factor, centre, np.add(centre, 0.25)) for angle in angles])
    pixels = _images(count, size, last)
    images, matrices = put(pixels, device), put(turns, device)

    def check(result):
        """On the 8 × 8 pixels around the centre."""
        top, left = (max(side // 2 - 4, 0) for side in size)
        found = _picture(result.images, -1, last)[top : top + 8, left : left + 8]
        matrix = turns[-1] - [[0, 0, left], [0, 0, top]]
        _agree(found, reference.warp(_picture(pixels, -1, last), matrix, found.shape[:2], samples=(factor, factor)))

    return Row(name, lambda: boxwise.warp(images, matrices, size, layout=_layout(last)), check, floor=copy_of(images))


@deferred
def _blocks(name, device, count, size, factor):
    """A letterbox whose pixels are the means of whole blocks."""
    pixels, output = _images(count, size, True), (size[0] // factor, size[1] // factor)
    images = put(pixels, device)

    def check(result):
        _agree(get(result.images[-1]), pixels[-1].reshape(output[0], factor, output[1], factor, 3).mean((1, 3)))

    return Row(name, lambda: boxwise.letterbox(images, output, layout="channels_last"), check, floor=copy_of(images))


def _with_opencv(warp, images, matrices, last):
    result = np.empty_like(images)
    for image, out, matrix in zip(images, result, matrices, strict=True):
        for source, target in [(image, out)] if last else zip(image, out, strict=True):
            warp(source, matrix, (SIDE, SIDE), target)
    return result


def _with_grid(planes, matrices):
    """For turns about the centre, whose inverse is their transpose."""
    theta = torch.nn.functional.pad(matrices[..., :2].mT.float(), (0, 1))
    grid = torch.nn.functional.affine_grid(theta, planes.shape, align_corners=False)
    return torch.nn.functional.grid_sample(planes.float(), grid, align_corners=False).byte()


@deferred
def _letterbox(name, device, count, size, antialias):
    pixels, side = _images(count, size, True), 640
    images, rows = put(pixels, device), size[0] * side // size[1]
    top, options = (side - rows) // 2, {"fill": FILL, "antialias": antialias, "layout": "channels_last"}

    def check(result):
        samples = (-(-size[1] // side) if antialias else 1,) * 2
        found = get(result.images[-1])
        expected = reference.warp(pixels[-1], np.eye(2, 3) * side / size[1], (rows, side), samples=samples)
        _agree(found[top + 1 : top + rows - 1, 1:-1], expected[1:-1, 1:-1])
        assert (found[:top] == FILL).all()

    def with_opencv():
        result = np.empty((count, side, side, 3), np.uint8)
        result[:, :top] = result[:, top + rows :] = FILL
        for image, out in zip(images, result, strict=True):
            cv2.resize(
                image, (side, rows), out[top : top + rows], 0, 0, cv2.INTER_AREA if antialias else cv2.INTER_LINEAR
            )
        return result

    cv2 = optional("cv2") if device == "cpu" else None
    peers = {"OpenCV": cv2 and with_opencv}
    return Row(name, lambda: boxwise.letterbox(images, side, **options), check, peers, copy_of(images), cv2 and LEVEL)


@deferred
def _mosaic(name, device, count):
    last = device == "cpu"
    pixels = _images(count, (SIDE, SIDE), last)
    rectangles = inputs.scatter(count * BOXES_AN_IMAGE, SIDE).reshape(count, -1, 5)
    images, boxes = put(pixels, device), put(rectangles, device)
    options = {"degrees": 180, "scale": (1, 1.5), "translate": 0.25, "flip": 0.5, "layout": _layout(last), "fmt": "obb"}

    def check(result):
        whole, half = reference.canvas([_picture(pixels, number, last) for number in range(4)])
        matrix = get(result.matrices[3]) @ reference.square([[1, 0, -half], [0, 1, -half]])
        _agree(_picture(result.images, 0, last), reference.warp(whole, matrix, (SIDE, SIDE)))
        centres = reference.through(get(result.matrices[0]), rectangles[0, :, :2])
        np.testing.assert_allclose(get(result.boxes)[0, :, :2], centres, atol=1e-3)

    return Row(name, lambda: boxwise.mosaic(images, boxes, **options), check, floor=copy_of(images[: count // 4]))


def rows(device):
    count = 8 if device == "cpu" else 64
    planes, woven = (count, 3, SIDE, SIDE), (count, SIDE, SIDE, 3)
    level = LEVEL if device == "cpu" else None
    yield _turned(f"warp {planes} uint8, any angle", device, count, False, target=level or Target(micros=600))
    yield _turned(f"warp {woven} uint8, any angle", device, count, True, target=level)
    yield _turned(f"warp {woven} uint8, perspective", device, count, True, perspective=True, target=level)
    if device == "cuda":
        yield _turned(f"warp {planes} uint8 to normalised float16", device, count, False, half=True)
    for size in (1080, 1920), (768, 1024):
        for antialias in True, False:
            name = f"letterbox {(count, *size, 3)} uint8 to 640{'' if antialias else ', no antialiasing'}"
            yield _letterbox(name, device, count, size, antialias)
    yield _mosaic(f"mosaic of {count} uint8 images of {SIDE}², {BOXES_AN_IMAGE} boxes each", device, count)
    for factor in 16, 64:
        yield _awkward(f"warp {count} RGB images of {SIDE}², shrunk {factor}×", device, count, (SIDE, SIDE), factor)
    yield _blocks("letterbox (1, 4096, 4096, 3) uint8 to 64", device, 1, (4096, 4096), 64)
    for many, size in (1, (1, SIDE**2)), (1, (SIDE**2, 1)), (SIDE**2 // 64, (8, 8)):
        yield _awkward(f"warp a megapixel as {many:,} of {size[0]:,} × {size[1]:,}", device, many, size)
        yield _blocks(f"letterbox a megapixel as {many:,} of {size[0]:,} × {size[1]:,}", device, many, size, 1)
