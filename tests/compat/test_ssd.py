"""Each test with a number in its name, such as f1, guards against one bug of SSD's flip."""

import numpy as np
import pytest
import torch

from boxwise.compat.ssd import random_horiz_flip
from tests.flip.reference import flip_boxes, flip_images


def batch(rng, counts, dtype="float32"):
    images, boxes = rng.random((len(counts), 3, 4, 5)).astype(dtype), rng.random((sum(counts), 4), np.float32)
    return images, boxes, np.cumsum([0, *counts]).astype(np.int32)


def mirrored(boxes):
    return np.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], 1)


@pytest.mark.parametrize(("dtype", "nhwc"), [("float16", False), ("float32", False), ("float64", True)])
def test_each_image_takes_its_own_boxes_along(backend, rng, dtype, nhwc):
    counts = [0, 3, 0, 0, 1, 7, 2, 0] * 5
    images, boxes, offsets = batch(rng, counts, dtype)
    new_images, new_boxes = backend.run(random_horiz_flip, images, boxes, offsets, 0.5, nhwc)
    which = (new_images != images).any((1, 2, 3))
    assert 0 < which.sum() < 40
    np.testing.assert_array_equal(new_images, flip_images(images, which=which, channels_last=nhwc), strict=True)
    expected = flip_boxes(boxes, np.repeat(range(40), counts), [(1, 1)] * 40, which=which)
    np.testing.assert_array_equal(new_boxes, expected, strict=True)


@pytest.mark.parametrize("p", [0, 0.25, 1])
def test_f1_an_image_flips_iff_its_draw_is_below_p(tensors, rng, p):
    images, boxes, offsets = batch(rng, [1] * 16)
    torch.manual_seed(3)
    which = tensors.get(torch.rand(16, device=tensors.device)) < p
    torch.manual_seed(3)
    new_images, new_boxes = tensors.run(random_horiz_flip, images, boxes, offsets, p, False)
    np.testing.assert_array_equal(new_images, flip_images(images, which=which, channels_last=False))
    np.testing.assert_array_equal(new_boxes, np.where(which[:, None], mirrored(boxes), boxes))


def test_f2_every_box_of_a_crowded_image_flips_once(backend, rng):
    images, boxes, offsets = batch(rng, [257, 512, 1000])
    np.testing.assert_array_equal(backend.run(random_horiz_flip, images, boxes, offsets, 1, False)[1], mirrored(boxes))


def test_f3_images_past_two_to_the_31_elements(roomy):
    images = torch.rand((690, 3, 1024, 1024), dtype=torch.float16, device="cuda")
    assert images[:-1].numel() > 2**31
    offsets = torch.zeros(691, dtype=torch.int32, device="cuda")
    result = random_horiz_flip(images, torch.zeros((0, 4), device="cuda"), offsets, 1.0, False)[0]
    for new, old in zip(result.split(69), images.split(69), strict=True):
        assert torch.equal(new, old.flip(3))


def test_f4_results_are_new_and_offsets_have_one_more_entry(backend, rng):
    originals = batch(rng, [2, 1])
    images, boxes, offsets = map(backend.put, originals)
    for p in (0, 1):
        result = random_horiz_flip(images, boxes, offsets, p, False)
        assert type(result) is list
        for part in result:
            part[...] = 7
        np.testing.assert_array_equal(backend.get(images), originals[0])
        np.testing.assert_array_equal(backend.get(boxes), originals[1])
    with pytest.raises(ValueError, match=r"bbox_offsets must have shape \(3,\) for 2 images, got \(2,\)"):
        random_horiz_flip(images, boxes, offsets[:-1], 1, False)


def test_f5_strides(backend, rng):
    images, boxes, _ = batch(rng, [2, 2, 2, 2])
    views = (backend.put(array)[::2] for array in (images, boxes, np.array([0, 9, 1, 9, 4], np.int32)))
    new_images, new_boxes = random_horiz_flip(*views, 1, False)
    np.testing.assert_array_equal(backend.get(new_images), images[::2, :, :, ::-1])
    np.testing.assert_array_equal(backend.get(new_boxes), mirrored(boxes[::2]))


@pytest.mark.parametrize("counts", [[], [0, 0]])
def test_f5_empties(backend, rng, counts):
    new_images, new_boxes = backend.run(random_horiz_flip, *batch(rng, counts), 1, False)
    assert (new_images.shape, new_boxes.shape) == ((len(counts), 3, 4, 5), (0, 4))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"img": np.zeros((3, 4, 5))}, ValueError, r"img must have shape \(N, C, H, W\)"),
        ({"bboxes": np.zeros((3, 8))}, ValueError, r"bboxes must have shape \(M, 4\)"),
        ({"bboxes": torch.zeros(3, 4)}, TypeError, "img and bboxes must both be tensors"),
        ({"bbox_offsets": [0.0, 2.0, 3.0]}, TypeError, "bbox_offsets must hold integers"),
        ({"bbox_offsets": [1, 2, 3]}, ValueError, "must rise from 0"),
        ({"bbox_offsets": [0, 3, 2]}, ValueError, "must rise from 0"),
        ({"bbox_offsets": [0, 2, 4]}, ValueError, "at most 3 boxes"),
        ({"p": -0.1}, ValueError, "p must lie"),
    ],
)
def test_f5_mistakes_raise(rng, change, error, message):
    arguments = dict(zip(("img", "bboxes", "bbox_offsets"), batch(rng, [2, 1]), strict=True), p=0.5, nhwc=False)
    with pytest.raises(error, match=message):
        random_horiz_flip(**arguments | change)


def test_the_gpu_is_not_waited_for(cuda, rng):
    arguments = (*map(cuda.put, batch(rng, [2, 1])), 1, False)
    random_horiz_flip(*arguments)
    torch.cuda.set_sync_debug_mode("error")
    try:
        boxes = random_horiz_flip(*arguments)[1]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    np.testing.assert_array_equal(cuda.get(boxes), mirrored(cuda.get(arguments[1])))
