"""The deterministic backward of `roi_sample` on a GPU, where the boxes are so many that their samples are sorted."""

import numpy as np
import pytest
import torch

import boxwise
from tests.backends import Backend, with_peak_bytes
from tests.roi.helpers import both_ways, close, noise, woven


def quads_of(rng, count, side, layout):
    """Quads with some perspective, on and round a square map."""
    boxes = rng.uniform([0, 0, side / 60, side / 60, -4], [side, side, side / 6, side / 6, 4], (count, 5))
    if layout == "huge":
        boxes[:, 2:4] = side
    elif layout == "coincident":
        boxes[:] = boxes[0]
    elif layout == "outside":
        boxes[:, :2] += 2 * side
    quads = boxwise.convert(boxes, "obb", "quad")
    quads[:, :2] += 0.1 * (quads[:, 6:] - quads[:, :2])
    return np.float32(quads)


@pytest.mark.parametrize(
    ("options", "shape", "order", "dtype"),
    [
        ({"padding": "zero"}, (1, 3, 3, 9), np.ascontiguousarray, np.float32),
        ({"interpolation": "nearest"}, (2, 16, 2, 3), woven, np.float16),
    ],
)
def test_batches_and_crowds_equal_the_cpu(triton, rng, monkeypatch, options, shape, order, dtype):
    monkeypatch.setattr("boxwise.ops.roi.gpu_gather.batch_size", lambda *args: 3)
    monkeypatch.setattr("boxwise.ops.roi.gpu_gather._Tiles.shared_sums", lambda *args: (4, 4 * 16 * 32))
    monkeypatch.setattr("boxwise.ops.roi.gpu_gather._MIN_BUDGET", 5)
    monkeypatch.setattr("boxwise.ops.roi.gpu_gather._MAX_PARTS", 2)
    images, channels, height, width = shape
    quads, index = quads_of(rng, 5, 1, "huge") * np.float32([width, height] * 4), np.full(5, images - 1)
    maps, gradient = (order(noise(rng, *size).astype(dtype)) for size in (shape, (5, channels, 2, 3)))
    quads[2, 0], index[3:], gradient[2:4] = np.nan, (images, 0), np.nan  # one is not finite, and one has no image
    arguments = boxwise.roi_sample, maps, quads, index, gradient
    found = both_ways(triton, *arguments, **options, deterministic=True)[1]
    close(found, both_ways(Backend("torch"), *arguments, **options)[1], max(2e-5, np.finfo(dtype).eps))


@pytest.mark.parametrize("layout", ["scatter", "huge", "coincident", "outside"])
@pytest.mark.parametrize(("channels", "order"), [(3, np.ascontiguousarray), (32, woven)])
def test_many_quads_equal_the_cpu_and_repeat_their_bits(cuda, rng, layout, channels, order):
    maps, gradient = order(noise(rng, 2, channels, 255, 255)), noise(rng, 20_000, channels, 3, 5)
    gradient[7, 0, 1, 1] = np.nan
    rois = quads_of(rng, 20_000, 255, layout), rng.integers(-1, 2, 20_000)
    expected = both_ways(Backend("torch"), boxwise.roi_sample, np.float64(maps), *rois, np.float64(gradient))[1]
    runs = [both_ways(cuda, boxwise.roi_sample, maps, *rois, gradient, deterministic=True)[1] for _ in range(3)]
    np.testing.assert_allclose(runs[0], expected, rtol=0, atol=2e-5 * np.nanmax(np.abs(expected)))
    np.testing.assert_equal(runs[1:], runs[:2])


def test_float64_keeps_its_precision(cuda, rng):
    maps, gradient = rng.standard_normal((2, 20, 127, 131)), rng.standard_normal((3000, 20, 3, 5))
    arguments = (
        boxwise.roi_sample,
        maps,
        np.float64(quads_of(rng, 3000, 128, "huge")),
        rng.integers(0, 2, 3000),
        gradient,
    )
    close(both_ways(cuda, *arguments, deterministic=True)[1], both_ways(Backend("torch"), *arguments)[1], 1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("count", [30_000, 300_000])
def test_sorting_keeps_to_the_promised_memory(cuda, rng, count, dtype):
    maps, quads = cuda.put(noise(rng, 1, 32, 256, 256)).to(dtype), cuda.put(quads_of(rng, count, 256, "huge"))
    crops = boxwise.roi_sample(maps.requires_grad_(), quads, None, 3, deterministic=True)
    gradient = torch.ones_like(crops)
    _, peak = with_peak_bytes(lambda: crops.backward(gradient))
    assert peak <= 4 * maps.numel() + max(4 * maps.numel(), 84 * count)
    (expected,) = torch.autograd.grad(boxwise.roi_sample(maps, quads, None, 3), maps, gradient)
    torch.testing.assert_close(maps.grad, expected, rtol=1e-3, atol=1e-4)
