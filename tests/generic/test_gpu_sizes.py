"""On a GPU: arrays past 2³¹ elements, and more images or boxes than a launch grid's y limit.

The far end of each result is compared with a small call on the CPU.
"""

import math

import pytest
import torch

import boxwise
from tests.calls import assert_same, parts
from tests.records import inputs

ELEMENTS = 2**31 + 2**22
MANY = 70_000
CHANNELS = 256


@pytest.fixture
def device(roomy):
    return roomy.device


@pytest.fixture
def small():
    return inputs(torch.from_numpy)


def ending_in(tail, count, device):
    """`count` rows of zeros, but for the last."""
    rows = torch.zeros((count, *tail.shape[1:]), dtype=tail.dtype, device=device)
    rows[-len(tail) :] = tail
    return rows


def assert_near(found, expected):
    assert expected.any()
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-4, atol=1e-4)


def test_a_matrix_and_its_gradient(device, small):
    count, weights = math.isqrt(ELEMENTS), torch.linspace(1, 2, 81).view(9, 9)
    few = [small.boxes.requires_grad_(), small.others.requires_grad_()]
    expected = boxwise.iou(*few, fmt="obb")
    many = [ending_in(boxes.detach(), count, device).requires_grad_() for boxes in few]
    matrix = boxwise.iou(*many, fmt="obb")
    assert_near(matrix[-9:, -9:], expected)
    assert not matrix[:9].any()
    on_matrix = torch.zeros_like(matrix)
    on_matrix[-9:, -9:] = weights
    gradients = torch.autograd.grad(matrix, many, on_matrix), torch.autograd.grad(expected, few, weights)
    for found, wanted in zip(*gradients, strict=True):
        assert_near(found[-9:], wanted)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: boxwise.convert(a, "obb", "xyxy"),
        lambda a, b: boxwise.decode(a, b, fmt="obb"),
        lambda a, b: boxwise.iou(a, b, paired=True, fmt="obb"),
        lambda a, b: boxwise.flip(None, a, sizes=(24, 32), fmt="obb").boxes,
    ],
    ids=["convert", "decode", "paired", "flip"],
)
def test_rows(device, small, call):
    few = small.boxes, small.boxes + 0.25
    assert_near(call(*(ending_in(boxes, ELEMENTS // 4, device) for boxes in few))[-9:], call(*few))


def _images(batch, channels, memory_format, dtype, device):
    """Zeros, of sides that are no multiple of a vector."""
    side = math.isqrt(ELEMENTS // (batch * channels)) | 1
    shape = (batch, channels, side, side)
    return torch.empty(shape, dtype=dtype, device=device, memory_format=memory_format).zero_()


PLANAR, INTERLEAVED = torch.contiguous_format, torch.channels_last


@pytest.mark.parametrize(
    ("batch", "memory_format", "in_place"), [(1, PLANAR, False), (1, INTERLEAVED, True), (9, INTERLEAVED, False)]
)
def test_flip(device, batch, memory_format, in_place):
    images = _images(batch, 3, memory_format, torch.uint8, device).random_()
    top, bottom = images[:, :, :4].clone(), images[:, :, -4:].clone()
    flipped = boxwise.flip(images, direction="both", out=(images, None) if in_place else None).images
    assert_same([flipped[:, :, -4:], flipped[:, :, :4]], [top.flip(2, 3), bottom.flip(2, 3)])


@pytest.mark.parametrize(
    ("batch", "memory_format", "fill", "crowd"),
    [(1, PLANAR, 0.5, False), (9, INTERLEAVED, 0.0, False), (1, INTERLEAVED, 0.0, True)],
)
def test_draw(device, small, batch, memory_format, fill, crowd):
    images, corner = _images(batch, 3, memory_format, torch.uint8, device), (small.images[0] * 255).byte()
    images[-1, :, -24:, -32:] = corner
    boxes, side = small.anchors.round().clip(0), images.shape[2]
    moved = (boxes + torch.tensor([side - 32, side - 24] * 2)).repeat(MANY // 9 if crowd else 1, 1).to(device)
    index = torch.full((len(moved),), batch - 1, device=device)
    picture = boxwise.draw(images, moved, index, colors="red", fill=fill)
    assert_same(picture[-1, :, -24:, -32:], boxwise.draw(corner, boxes, colors="red", fill=fill))
    assert not picture[0, :, : side - 24].any()


def _crops_and_gradient(maps, boxes, index, size, deterministic, weights):
    """Only the last crops, as many as there are `weights`, count."""
    crops = boxwise.roi_align(maps.requires_grad_(), boxes, index, size, sampling_ratio=1, deterministic=deterministic)
    on_crops = torch.zeros_like(crops)
    on_crops[-len(weights) :] = weights
    return crops.detach()[-len(weights) :], *torch.autograd.grad(crops, maps, on_crops)


@pytest.mark.parametrize(("memory_format", "deterministic"), [(PLANAR, False), (INTERLEAVED, True)])
def test_crops_of_a_huge_map(device, memory_format, deterministic):
    maps, corner = _images(1, CHANNELS, memory_format, torch.float32, device), torch.rand(1, CHANNELS, 8, 8)
    maps[..., -8:, -8:] = corner
    boxes, weights = torch.tensor([[1.0, 1, 8, 8], [3, 6, 7, 8]]), torch.rand(2, CHANNELS, 4, 4)
    moved = (boxes + (maps.shape[2] - 8)).to(device)
    crops, gradient = _crops_and_gradient(maps, moved, None, 4, deterministic, weights)
    expected = _crops_and_gradient(corner, boxes, None, 4, deterministic, weights)
    assert_near(crops, expected[0])
    assert_near(gradient[..., -8:, -8:], expected[1])
    assert not gradient[:, 0, :-8].any()


@pytest.mark.parametrize(("memory_format", "deterministic"), [(PLANAR, True), (INTERLEAVED, False)])
def test_very_many_crops(device, small, memory_format, deterministic):
    size = math.isqrt(ELEMENTS // (MANY * CHANNELS)) + 1
    maps = torch.rand(2, CHANNELS, 24, 32).contiguous(memory_format=memory_format)
    weights, index = torch.rand(9, CHANNELS, size, size), torch.ones(9, dtype=torch.int64)
    many = maps.to(device, copy=True), ending_in(small.anchors, MANY, device), ending_in(index + 1, MANY, device) - 1
    found = _crops_and_gradient(*many, size, deterministic, weights)
    for part, expected in zip(found, _crops_and_gradient(maps, small.anchors, index, size, None, weights), strict=True):
        assert_near(part, expected)


def _gradient_of_crops(images, boxes, scores):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(boxwise.roi_align(images, boxes, None, 2, deterministic=True).sum(), images)


def _index(boxes):
    return torch.arange(len(boxes), device=boxes.device)[:, None].expand(boxes.shape[:2])


BATCHED = {
    "iou": lambda images, boxes, scores: boxwise.iou(boxes, boxes),
    "assign": lambda images, boxes, scores: boxwise.assign(boxes, boxes[:, :3], low=0.1, high=0.3, low_quality=0.0),
    "linear_assignment": lambda images, boxes, scores: boxwise.linear_assignment(boxes),
    "assign_hungarian": lambda images, boxes, scores: boxwise.assign_hungarian(
        boxes, scores[..., None], boxes[:, :3] + 1, _index(boxes)[:, :3] * 0
    ),
    "points_in_boxes": lambda images, boxes, scores: boxwise.points_in_boxes(boxes[..., :2] + 1, boxes),
    "locate_points": lambda images, boxes, scores: boxwise.locate_points(boxes[..., :2] + 1, boxes),
    "min_area_box": lambda images, boxes, scores: boxwise.min_area_box(boxes[..., :2]),
    "clip": lambda images, boxes, scores: boxwise.clip(boxes, 20 * scores[:, :2]),
    "nms_padded": lambda images, boxes, scores: boxwise.nms_padded(boxes, scores, 0.1, 6),
    "propose": lambda images, boxes, scores: boxwise.propose(scores, boxes / 50, boxes[-1], (24, 32), max_keep=5),
    "roi_sample": lambda images, boxes, scores: boxwise.roi_sample(images, boxes, None, 2, return_mask=True),
    "roi_backward": _gradient_of_crops,
    "flip": lambda images, boxes, scores: boxwise.flip(images, boxes, which=scores[:, 0] > 0),
    "draw": lambda images, boxes, scores: boxwise.draw(images, boxes, _index(boxes), colors="red"),
}


@pytest.mark.parametrize("name", BATCHED)
def test_very_many_images(device, small, name):
    few = small.images[:1], small.anchors[None], small.scores[None]
    found = BATCHED[name](*(ending_in(part, MANY, device) for part in few))
    for part, expected in zip(parts(found), parts(BATCHED[name](*few)), strict=True):
        assert_near(part[-1:], expected)


def test_very_many_rows_of_pairs(device, small):
    rows, columns, values = boxwise.overlapping_pairs(ending_in(small.anchors, MANY, device), small.anchors.to(device))
    assert_same([rows - (MANY - 9), columns, values], boxwise.overlapping_pairs(small.anchors, small.anchors))
