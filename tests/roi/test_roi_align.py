import numpy as np
import pytest
import torch
import torchvision

import boxwise
from tests.backends import Backend, with_peak_bytes
from tests.references.boxes import stored
from tests.roi import reference
from tests.roi.helpers import FIRST, INDEX, SIZE, as_if_large, both_ways, close, is_woven, noise, rectangles, woven

# Inside, over each edge, off the map, empty, a line, under a pixel, reversed, and with samples just on -1 and 9.
AWKWARD = np.array(
    [
        [2.2, 3.1, 17.9, 15.3], [-9.1, -7.3, 31.2, 27.7], [40, 40, 50, 50], [6, 6, 6, 6], [3, 4, 3, 15.2],
        [7.3, 5.1, 7.9, 6.2], [15.1, 14.3, 4.4, 3.2], [-3, 15, 17, 27], [-2, -2, 18, 22],
    ],
    np.float32,
)  # fmt: skip
OPTIONS = [(0, True), (0, False), (2, True), (3, False)]
SCALES = [1 / 4, 1 / 8, 1 / 16]


def with_torchvision(maps, boxes, index, gradient, scale, sampling_ratio, aligned):
    leaf, rois = torch.from_numpy(maps).requires_grad_(), torch.from_numpy(np.c_[index, boxes].astype(maps.dtype))
    result = torchvision.ops.roi_align(leaf, rois, gradient.shape[2:], scale, sampling_ratio, aligned)
    return result.detach().numpy(), torch.autograd.grad(result, leaf, torch.from_numpy(gradient))[0].numpy()


@pytest.mark.parametrize(
    ("ratio", "aligned", "fmt"), [(*each, "xyxy") for each in OPTIONS] + [(*each, "obb") for each in OPTIONS[1:3]]
)
def test_equals_torchvision(backend, rng, ratio, aligned, fmt):
    maps, gradient, index = noise(rng, 2, 3, 9, 11), noise(rng, 9, 3, *SIZE), np.arange(9) % 2
    options = {"scale": 0.5, "sampling_ratio": ratio, "aligned": aligned}
    expected, of_maps = with_torchvision(maps, AWKWARD, index, gradient, **options)
    boxes = boxwise.convert(AWKWARD, "xyxy", fmt)
    if backend.name == "numpy":
        close(boxwise.roi_align(maps, boxes, index, SIZE, **options, fmt=fmt, **FIRST), expected)
        return
    deterministic = fmt == "obb"
    found = both_ways(
        backend, boxwise.roi_align, maps, boxes, index, gradient, **options, fmt=fmt, deterministic=deterministic
    )
    close(found[0], expected)
    close(found[1], of_maps)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("ratio", "aligned"), OPTIONS[1:3])
def test_rotated_matches_the_reference(tensors, rng, ratio, aligned, deterministic):
    maps, boxes, gradient = noise(rng, 2, 3, 9, 11), rectangles(rng, True), noise(rng, 6, 3, *SIZE)
    options = {"scale": 0.9, "sampling_ratio": ratio, "aligned": aligned}
    found, of_maps = both_ways(
        tensors, boxwise.roi_align, maps, boxes, INDEX, gradient, **options, fmt="obb", deterministic=deterministic
    )
    matrices = [reference.align_matrix(box, SIZE, 9, 11, **options) for box in boxes]
    close(found, reference.forward(matrices, maps, INDEX))
    close(of_maps, reference.backward(matrices, gradient, INDEX, maps.shape))


@pytest.mark.parametrize("channels", [32, 40, 136])
def test_rotated_with_many_channels(tensors, rng, channels):
    maps, gradient = noise(rng, 1, channels, 3, 4), noise(rng, 1, channels, 2, 2)
    boxes, options = np.array([[2, 1.4, 3, 2, 0.6]], "f4"), {"sampling_ratio": 2}
    found, of_maps = both_ways(
        tensors, boxwise.roi_align, maps, boxes, [0], gradient, **options, fmt="obb", deterministic=True
    )
    matrices = [reference.align_matrix(boxes[0], (2, 2), 3, 4, **options)]
    close(found, reference.forward(matrices, maps, [0]))
    close(of_maps, reference.backward(matrices, gradient, [0], maps.shape))
    assert found.flags.c_contiguous


def test_a_bin_of_many_samples(tensors, rng):
    maps, gradient, boxes = noise(rng, 1, 3, 9, 11), noise(rng, 1, 3, 1, 1), np.array([[-1.3, 2, 5.5, 7.8]], "f4")
    found = both_ways(tensors, boxwise.roi_align, maps, boxes, [0], gradient)
    for part, expected in zip(found, with_torchvision(maps, boxes, [0], gradient, 1.0, 0, True), strict=True):
        close(part, expected, 1e-6)


@pytest.mark.parametrize("deterministic", [False, True])
def test_float64_keeps_its_precision(tensors, rng, deterministic):
    maps, gradient = rng.standard_normal((2, 3, 9, 11)), rng.standard_normal((6, 3, *SIZE))
    boxes = rectangles(rng, True).astype("f8")
    found, of_maps = both_ways(
        tensors, boxwise.roi_align, maps, boxes, INDEX, gradient, scale=0.9, fmt="obb", deterministic=deterministic
    )
    matrices = [reference.align_matrix(box, SIZE, 9, 11, 0.9) for box in boxes]
    close(found, reference.forward(matrices, maps, INDEX), 1e-13)
    close(of_maps, reference.backward(matrices, gradient, INDEX, maps.shape), 1e-13)


@pytest.mark.parametrize(("dtype", "deterministic"), [(torch.float16, False), (torch.bfloat16, True)])
def test_half_features_with_float32_boxes(tensors, rng, monkeypatch, dtype, deterministic):
    """Half precision cannot place these boxes, nor add up their samples: only the results may be rounded."""
    as_if_large(tensors, monkeypatch)
    boxes = tensors.put(np.array([[1.3, 0.2, 7.1, 2.9], [5.6, 0.7, 7.3, 2.2]], "f4"))
    maps, gradient = (tensors.put(noise(rng, *shape)).to(dtype) for shape in [(1, 16, 3, 8), (2, 16, 7, 7)])
    results = []
    for kind in (dtype, torch.float32):
        leaf = maps.to(kind).requires_grad_() if kind is dtype else maps.detach().float().cpu().requires_grad_()
        crops = boxwise.roi_align(leaf, boxes.to(leaf.device), None, 7, sampling_ratio=2, deterministic=deterministic)
        results.append((crops, *torch.autograd.grad(crops, leaf, gradient.to(leaf))))
    for found, exact in zip(*results, strict=True):
        assert found.dtype == dtype
        torch.testing.assert_close(found.float().cpu(), exact, rtol=torch.finfo(dtype).eps, atol=1e-6)


def pyramid(rng, channels=3):
    return [noise(rng, 2, channels, height, width) for height, width in [(12, 14), (6, 7), (3, 4)]]


@pytest.mark.parametrize(("channels", "deterministic"), [(3, False), (3, True), (16, False)])
def test_a_pyramid_equals_its_levels(tensors, rng, channels, deterministic):
    maps, gradient = pyramid(rng, channels), noise(rng, 6, channels, *SIZE)
    maps[1] = woven(maps[1])
    sides, levels = np.array([0, 19.99, 20, 39.99, 40, 500]), np.array([0, 0, 1, 1, 2, 2])
    boxes = np.stack([0 * sides + 4, 0 * sides + 8, sides / 2 + 4, 2 * sides + 8], 1).astype("f4")
    found, of_maps = both_ways(
        tensors, boxwise.roi_align, maps, boxes, INDEX, gradient,
        scale=SCALES, sampling_ratio=2, canonical_size=20, canonical_scale=1 / 8, deterministic=deterministic,
    )  # fmt: skip
    for level, own in enumerate(levels == np.arange(3)[:, None]):
        expected = with_torchvision(maps[level], boxes[own], INDEX[own], gradient[own], SCALES[level], 2, True)
        close(found[own], expected[0])
        close(of_maps[level], expected[1])
        assert is_woven(of_maps[level]) == (level == 1)


def test_levels_are_those_of_torchvision(rng):
    maps = [np.full((1, 1, 1024 >> k, 1024 >> k), k, "f4") for k in (2, 3, 4, 5)]
    sides = np.r_[np.exp(rng.uniform(2, 6.9, (300, 2))), [[112, 112], [448, 112], [448, 448]]]
    boxes = np.c_[0 * sides, sides].astype("f4")
    found = boxwise.roi_align(maps, boxes, None, 1, scale=[*SCALES, 1 / 32], sampling_ratio=1, **FIRST)
    mapper = torchvision.ops.poolers.LevelMapper(2, 5)
    np.testing.assert_array_equal(found.ravel().round() - 2, mapper([torch.from_numpy(boxes)]))
    backwards = boxwise.roi_align(maps[::-1], boxes, None, 1, scale=[1 / 32, *SCALES[::-1]], sampling_ratio=1, **FIRST)
    np.testing.assert_array_equal(backwards, found)


@pytest.mark.parametrize("deterministic", [False, True])
def test_given_levels_and_unused_levels(tensors, rng, deterministic):
    maps, gradient, boxes = pyramid(rng), noise(rng, 6, 3, *SIZE), stored(4 * rectangles(rng, False), "xyxy")
    levels = np.array([2, 2, 2, -1, 3, 2**32])
    found, of_maps = both_ways(
        tensors, boxwise.roi_align, maps, boxes, INDEX, gradient,
        scale=SCALES, sampling_ratio=2, levels=tensors.put(levels), deterministic=deterministic,
    )  # fmt: skip
    expected = with_torchvision(maps[2], boxes[:3], INDEX[:3], gradient[:3], SCALES[2], 2, True)
    close(found[:3], expected[0])
    close(of_maps[2], expected[1])
    assert not any(part.any() for part in (found[3:], *of_maps[:2]))


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("ratio", [0, 2])
def test_bad_rois_give_zeros_and_no_gradient(tensors, ratio, deterministic):
    boxes, index = np.tile(np.array([2, 2, 3, 3, 0.3], "f4"), (13, 1)), [0] * 10 + [-1, 1, 2**32]
    boxes[np.arange(10), np.arange(10) % 5] = [np.nan] * 5 + [np.inf, -np.inf, np.inf, -np.inf, np.inf]
    maps, gradient = np.full((1, 3, 4, 4), np.nan, "f4"), np.full((13, 3, 2, 2), np.nan, "f4")
    found, of_maps = both_ways(
        tensors, boxwise.roi_align, maps, boxes, index, gradient,
        sampling_ratio=ratio, fmt="obb", deterministic=deterministic,
    )  # fmt: skip
    assert not found.any()
    assert not of_maps.any()


@pytest.mark.parametrize("deterministic", [False, True])
def test_enormous_rois_take_no_longer_than_the_map(tensors, deterministic):
    """On a map of ones, a bin gives the share of its samples that lie on the map or within half a pixel of it."""
    boxes = [[0, 0, 1e5, 1e5, 0], [0, 2, 1e6, 2, 0], [0, 0, 3e38, 3e38, 1], [0, 0, 5, 1e30, 1e30], [2, 2, 1e20, 1e5, 2]]
    maps, gradient = np.ones((1, 3, 4, 4), "f4"), np.ones((5, 3, 1, 1), "f4")
    found, of_maps = both_ways(
        tensors, boxwise.roi_align, maps, boxes, [0] * 5, gradient, fmt="obb", deterministic=deterministic
    )
    np.testing.assert_allclose(found[:, 0, 0, 0], [36e-10, 6e-6, 0, 0, 0], rtol=1e-5, atol=1e-10)
    np.testing.assert_allclose(of_maps.sum(), found.sum(), rtol=1e-5)


def crowd(rng, count, channels, side):
    boxes = rng.uniform([0, 0, 1, 1, -4], [side, side, side / 3, side / 3, 4], (count, 5)).astype("f4")
    return noise(rng, 2, channels, side, side), boxes, rng.integers(0, 2, count), noise(rng, count, channels, 7, 7)


@pytest.mark.parametrize("function", [boxwise.roi_sample, boxwise.roi_align])
def test_backward_is_the_transpose_of_forward_for_wild_rois(rng, function):
    maps, boxes, index, gradient = crowd(rng, 3000, 1, 12)
    wild = rng.choice([0, 1e-40, -1, -0.5, 12, 12.5, 1e4, -1e7, 2**31, 1e20, -3e38, np.inf, np.nan], boxes.shape)
    boxes = np.where(rng.random(boxes.shape) < 0.3, wild, boxes).astype("f4")
    maps, gradient = np.abs(maps), np.abs(gradient)
    found, of_maps = both_ways(Backend("torch"), function, maps, boxes, index, gradient, fmt="obb")
    np.testing.assert_allclose((found * gradient).sum(), (maps * of_maps).sum(), rtol=1e-5, equal_nan=False)


def test_more_boxes_than_a_tile_tests_at_once(triton, rng):
    maps, boxes, index, gradient = crowd(rng, 140, 3, 8)
    index[5:-5] = -1
    found = both_ways(
        triton, boxwise.roi_align, maps, boxes, index, gradient[..., :1, :2], fmt="obb", deterministic=True
    )[1]
    real = index >= 0
    matrices = [reference.align_matrix(box, (1, 2), 8, 8) for box in boxes[real]]
    close(found, reference.backward(matrices, gradient[real, :, :1, :2], index[real], maps.shape))


@pytest.mark.parametrize(("channels", "side", "spread"), [(15, 16, 0), (16, 4, 3)])
def test_boxes_that_crowd_on_a_tile(triton, rng, monkeypatch, channels, side, spread):
    """On the larger map several warps share a crowded tile; the smaller has no room for their sums."""
    monkeypatch.setattr("boxwise.ops.roi.gpu_gather._MIN_BUDGET", 4)
    monkeypatch.setattr("boxwise.ops.roi.gpu_gather._MAX_PARTS", 4)
    maps, gradient, index = noise(rng, 1, channels, side, side), noise(rng, 7, channels, 1, 2), np.zeros(7, int)
    boxes = rng.uniform([1.5, 1, 0.5, 0.5, -4], [2 + spread, 1.2 + spread, 0.8, 0.8, 4], (7, 5)).astype("f4")
    found = both_ways(triton, boxwise.roi_align, maps, boxes, index, gradient, fmt="obb", deterministic=True)[1]
    matrices = [reference.align_matrix(box, (1, 2), side, side) for box in boxes]
    close(found, reference.backward(matrices, gradient, index, maps.shape))


@pytest.mark.parametrize("function", [boxwise.roi_sample, boxwise.roi_align])
def test_the_thread_count_changes_no_bit(rng, set_threads, function):
    arguments, results = crowd(rng, 200, 40, 60), []
    for threads in (1, 3):
        set_threads(threads)
        results.append(both_ways(Backend("torch"), function, *arguments, fmt="obb"))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(("count", "interleaved"), [(4, False), (60, False), (60, True)])
def test_a_map_larger_than_the_cache(rng, count, interleaved):
    """The CPU reads planes for few boxes and a transposed copy for many, and takes the boxes out of turn."""
    maps, boxes, index, gradient = crowd(rng, count, 22, 80)
    boxes = stored(boxes * np.float32([1, 1, 1, 1, 0]), "xyxy")
    given = woven(maps) if interleaved else maps
    found = both_ways(Backend("torch"), boxwise.roi_align, given, boxes, index, gradient, sampling_ratio=2)
    for part, expected in zip(found, with_torchvision(maps, boxes, index, gradient, 1.0, 2, True), strict=True):
        close(part, expected, 1e-4)


def test_deterministic_follows_pytorch(triton, monkeypatch):
    from boxwise.ops.roi import gpu as roi

    gathered = []
    monkeypatch.setattr(roi, "gather", lambda *args: gathered.append(True))
    arguments = np.ones((1, 3, 2, 2), "f4"), [[0.0, 0, 1, 1]], [0], np.ones((1, 3, 1, 1), "f4")
    for setting, option, expected in [(False, None, 0), (True, False, 0), (True, None, 1)]:
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda setting=setting: setting)
        both_ways(triton, boxwise.roi_align, *arguments, deterministic=option)
        assert len(gathered) == expected


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_operators_describe_their_results(rng, interleaved):
    from boxwise.ops.roi import torch_ops as roi

    maps = [torch.from_numpy(woven(each) if interleaved else each).requires_grad_() for each in pyramid(rng)]
    rois = torch.from_numpy(stored(rectangles(rng, False), "xyxy")), torch.from_numpy(INDEX), None, SCALES, [4.0, 0.125]
    options, checks = [0, 4, 2], ("test_schema", "test_autograd_registration", "test_faketensor")
    arguments = maps, *rois, [3, 5], options, interleaved, None
    torch.library.opcheck(torch.ops.boxwise.pool_rois, arguments, test_utils=(*checks, "test_aot_dispatch_dynamic"))
    sizes = 2, [12, 6, 3], [14, 7, 4]
    arguments = torch.ones(6, 3, 3, 5), *rois, *sizes, options, [interleaved] * 3, False
    torch.library.opcheck(roi.pool_rois_backward, arguments, test_utils=checks)
    torch.library.opcheck(roi.mask_rois, (*rois[:2], 2, 9, 11, [3, 5], 0), test_utils=checks)


MAPS = np.ones((1, 4, 4, 3), "f4")


@pytest.mark.parametrize(
    ("features", "options", "error", "words"),
    [
        (MAPS.astype("i4"), {}, TypeError, "floating-point"),
        (MAPS, {"scale": 0}, ValueError, "scale"),
        (MAPS, {"sampling_ratio": 1.5}, TypeError, "sampling_ratio"),
        (MAPS, {"levels": [0, 0]}, ValueError, "levels"),
        ([MAPS, MAPS], {}, ValueError, "same levels"),
        ([], {"scale": []}, ValueError, "at least one"),
        ([MAPS, MAPS[..., :2]], {"scale": [1, 2]}, ValueError, r"features\[1\]"),
    ],
)
def test_bad_arguments(features, options, error, words):
    with pytest.raises(error, match=words):
        boxwise.roi_align(features, np.ones((1, 4), "f4"), None, 2, **options)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("function", [boxwise.roi_sample, boxwise.roi_align])
def test_at_size_the_gpu_equals_the_cpu(cuda, rng, function, interleaved):
    maps, *rest = crowd(rng, 600, 136, 70)
    arguments = function, woven(maps) if interleaved else maps, *rest
    expected = both_ways(Backend("torch"), *arguments, fmt="obb")
    runs = [both_ways(cuda, *arguments, fmt="obb", deterministic=flag) for flag in (False, True, True)]
    for found, of_maps in runs:
        close(found, expected[0])
        close(of_maps, expected[1], 1e-4)
    np.testing.assert_array_equal(runs[1][1], runs[2][1])


@pytest.mark.parametrize("ratio", [0, 2])
def test_crowded_and_thin_boxes_at_size(cuda, rng, ratio):
    maps, boxes, index, gradient = crowd(rng, 700, 256, 160)
    boxes[:300], boxes[300:400], boxes[400:500, 2:4] = boxes[0], 0, (2, 400)
    arguments, options = (boxwise.roi_align, maps, boxes, index, gradient), {"sampling_ratio": ratio, "fmt": "obb"}
    expected = both_ways(Backend("torch"), *arguments, **options)
    runs = [both_ways(cuda, *arguments, **options, deterministic=flag) for flag in (False, True, True)]
    for found, of_maps in runs:
        close(found, expected[0])
        close(of_maps, expected[1], 1e-3)
    np.testing.assert_array_equal(runs[1][1], runs[2][1])


@pytest.mark.parametrize("count", [500, 5000])
def test_deterministic_backward_needs_at_most_twice_the_map(cuda, rng, count):
    maps, boxes, index, gradient = map(cuda.put, crowd(rng, count, 32, 128))
    crops = boxwise.roi_align(maps.requires_grad_(), boxes, index, 7, fmt="obb", deterministic=True)
    _, peak = with_peak_bytes(lambda: crops.backward(gradient))
    assert peak <= 2 * maps.nbytes


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(2, 3), (1, 6)])
def test_offsets_beyond_32_bits(roomy, shape, memory_format):
    images = torch.empty((*shape, 20000, 20000), dtype=torch.uint8, device="cuda", memory_format=memory_format).zero_()
    images[-1, -1, -1, -1] = 7
    boxes = roomy.put([[19999.0, 19999, 20000, 20000]])
    crops = boxwise.roi_sample(images, boxes, roomy.put([shape[0] - 1]), 1, interpolation="nearest")
    assert crops.ravel().tolist() == [0] * (shape[1] - 1) + [7]


def test_a_cuda_graph_captures_it(cuda, rng):
    maps, boxes, index, _ = map(cuda.put, crowd(rng, 100, 32, 40))
    expected, graph = boxwise.roi_align(maps, boxes, index, 7, fmt="obb"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = boxwise.roi_align(maps, boxes, index, 7, fmt="obb")
    maps *= 2
    graph.replay()
    assert torch.equal(found, 2 * expected)
