"""Drawing: a batch against a copy on the GPU, and one picture against OpenCV and torchvision on the CPU."""

import functools

import numpy as np
import torch
from torchvision.utils import draw_bounding_boxes

import boxwise
from benchmarks import inputs
from benchmarks.harness.rows import Row, Target, copy_of, get, optional, put
from benchmarks.inputs import RED
from tests.draw import reference

SIDE = 1024


def check_corner(image, boxes, result, width=1, fill=0.0):
    """Compare a corner of one (H, W, C) picture with the reference."""
    near = boxes[(boxes[:, :2].max(1) < 128 + np.hypot(boxes[:, 2], boxes[:, 3]) / 2) & (boxes[:, 2:4].min(1) >= 2)]
    expected = reference.draw(image[:128, :128], near, [RED] * len(near), width, fill)
    assert (result[:128, :128] != expected).any(-1).sum() <= 2  # centres that lie on a slanted side


def batch_rows(device):
    batch, count = (64, 100) if device == "cuda" else (8, 100)
    pixels = np.random.default_rng(0).integers(0, 256, (batch, SIDE, SIDE, 3), np.uint8)
    last, first = put(pixels, device), put(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)), device)
    scattered = inputs.scatter(batch * count, SIDE)
    level = scattered * np.float32([1, 1, 1, 1, 0])
    owners = np.repeat(np.arange(batch), count)

    def row(name, layout, boxes, index=None, upright=False, target=None, side=SIDE, **style):
        images = last if layout == "channels_last" else first
        if side != SIDE:  # rows that are not whole vectors
            images = put(get(images)[:, :, :side, :side].copy(), device)
        given = inputs.upright(boxes) if upright else boxes
        arguments = [given.reshape(batch, count, -1)] if index is None else [given, index]

        def check(result):
            picture = get(result[-1]) if layout == "channels_last" else get(result[-1]).transpose(1, 2, 0)
            check_corner(pixels[-1], boxes[(owners if index is None else index) == batch - 1], picture, **style)

        ours = functools.partial(
            boxwise.draw, images, *(put(array, device) for array in arguments),
            colors=RED, layout=layout, fmt="xyxy" if upright else "obb", **style,
        )  # fmt: skip
        title = f"draw {count} {name} on each of {tuple(images.shape)} uint8"
        return Row(title, ours, check, floor=copy_of(images), target=target)

    target = Target(floors=1.3) if device == "cuda" else None
    for layout in ("channels_first", "channels_last"):
        yield row("rotated boxes", layout, scattered, target=target)
        yield row("upright boxes", layout, level, upright=True, target=target)
    shuffled = np.random.default_rng(1).permutation(owners)
    yield row("rotated boxes, by a shuffled index,", "channels_first", scattered, shuffled, target=target)
    yield row("rotated boxes", "channels_first", scattered, side=SIDE - 1)
    yield row("rotated boxes, 3 wide,", "channels_first", scattered, width=3)
    yield row("rotated boxes, filled,", "channels_first", scattered, fill=0.25)
    yield row("boxes with sides of 2 to 2,000", "channels_first", inputs.mixed_sizes(batch * count, SIDE))


def picture_row(name, boxes, *, width=1, in_place=False, target=None, peers=("OpenCV", "torchvision")):
    side = max(SIDE, int(boxes[:, :2].max()))
    image = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    canvas, planes = image.copy(), torch.from_numpy(image).permute(2, 0, 1).contiguous()
    quads = boxwise.convert(boxes, "obb", "quad")
    polygons, corners = list(quads.round().astype(np.int32).reshape(-1, 4, 2)), torch.from_numpy(quads)
    cv2 = optional("cv2")
    calls = {
        "OpenCV": cv2 and (lambda: cv2.polylines(canvas if in_place else image.copy(), polygons, True, RED, width)),
        "torchvision": lambda: draw_bounding_boxes(planes, corners, colors=RED, width=width),
    }
    images = canvas if in_place else image
    return Row(
        f"draw {name}",
        lambda: boxwise.draw(images, boxes, colors=RED, width=width, out=canvas if in_place else None, fmt="obb"),
        lambda result: check_corner(image, boxes, result, width),
        {peer: calls[peer] for peer in peers},
        None if in_place else image.copy,
        target,
    )


def rows(device):
    if device == "cpu":
        boxes, level = inputs.scatter(500, SIDE), Target(speedup=1, peer="OpenCV")
        name = "500 rotated boxes"
        yield picture_row(name, boxes, target=level, peers=["OpenCV"])
        yield picture_row(f"{name}, in place", boxes, in_place=True, target=level, peers=["OpenCV"])
        yield picture_row(f"{name}, against torchvision", boxes, target=Target(speedup=10), peers=["torchvision"])
        yield picture_row(f"{name}, 3 wide", boxes, width=3)
        yield picture_row("500 boxes with sides of 2 to 2,000", inputs.mixed_sizes(500, SIDE))
        if (harbour := inputs.harbour()) is not None:
            yield picture_row(f"the {len(harbour)} boxes of P0706", harbour)
    yield from batch_rows(device)
