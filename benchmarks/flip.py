"""Flip every other image of a batch, with its boxes."""

import numpy as np
import torch

import boxwise
from benchmarks import inputs
from benchmarks.harness.rows import Row, Target, copy_of, get, optional, put

BOXES_AN_IMAGE = 100


def _batch(name, device, shape, dtype="uint8", sizes=None, in_place=False):
    """A shape that ends in 3 is channels last."""
    count, last = shape[0], shape[3] == 3
    axis, which = 2 if last else 3, np.arange(count) % 2 == 0
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype, copy=False)
    rectangles = inputs.scatter(count * BOXES_AN_IMAGE, shape[axis]).reshape(count, -1, 5)
    images, boxes, chosen = put(pixels.copy(), device), put(rectangles, device), put(which, device)
    options = {
        "which": chosen,
        "sizes": sizes,
        "layout": "channels_last" if last else "channels_first",
        "out": (images, None) if in_place else None,
        "fmt": "obb",
    }

    def check(result):
        height, width = sizes or shape[axis - 1 : axis + 1]
        expected = pixels.copy()
        part = (expected if last else expected.transpose(0, 2, 3, 1))[::2, :height, :width]
        part[...] = part[:, :, ::-1].copy()
        assert np.array_equal(get(result.images), expected)
        centres = rectangles[..., 0]
        assert np.array_equal(get(result.boxes)[..., 0], np.where(which[:, None], width - centres, centres))

    tensor, mask = torch.as_tensor(images), torch.as_tensor(chosen)[:, None, None, None]
    peers = {"where + flip": lambda: torch.where(mask, tensor.flip(axis), tensor)}
    if device == "cpu":
        peers["NumPy"] = lambda: np.stack(
            [np.flip(x, axis - 1) if on else x for x, on in zip(images, which, strict=True)]
        )
        if cv2 := optional("cv2"):
            peers["OpenCV"] = lambda: _with_opencv(cv2, images, which, last)
    return Row(
        name,
        lambda: boxwise.flip(images, boxes, **options),
        check,
        peers if sizes is None and not in_place else {},
        copy_of(images),
        Target(floors=1.3 if device == "cpu" else 1.2),
    )


def _with_opencv(cv2, images, which, last):
    result = np.empty_like(images)
    for image, out, on in zip(images, result, which, strict=True):
        if on:
            shape = image.shape if last else (-1, image.shape[2])
            cv2.flip(image.reshape(shape), 1, out.reshape(shape))
        else:
            out[...] = image
    return result


def rows(device):
    count = 16 if device == "cpu" else 64
    for side in (1024, 1023):
        for shape in ((count, 3, side, side), (count, side, side, 3)):
            yield _batch(f"flip half of {shape} uint8", device, shape)
    shape = (count, 1024, 1024, 3)
    yield _batch(f"flip half of {shape} uint8, padded", device, shape, sizes=(800, 999))
    yield _batch(f"flip half of {shape} uint8, in place", device, shape, in_place=True)
    shape = (count // 4, 3, 1024, 1024)
    yield _batch(f"flip half of {shape} float32", device, shape, "float32")
