"""RoIAlign and `roi_sample`, forward and backward."""

import functools

import numpy as np
import torch
import torchvision
from torch.nn.functional import grid_sample

import boxwise
from benchmarks import inputs, mmcv_peers
from benchmarks.harness.rows import Row, Target

STRIDES = (4, 8, 16, 32)


def noise(shape, device, seed=0):
    return torch.randn(shape, device=device, generator=torch.Generator(device).manual_seed(seed))


def near(expected):
    """A check against what the function `expected` returns, allowing for float32 positions on a map of noise."""
    return lambda found: torch.testing.assert_close(found, expected(), rtol=1e-4, atol=1e-3)


def backward(forward, maps, gradient):
    """A function that runs only the backward of `forward`, on a graph that it makes at its first call."""
    leaves = [each.detach().requires_grad_() for each in maps]
    result = functools.cache(lambda: forward(*leaves))
    return lambda: torch.autograd.grad(result(), leaves, gradient, retain_graph=True)


def both_ways(forward, maps, gradient):
    leaf = maps.detach().requires_grad_()

    def run():
        result = forward(leaf)
        return result.detach(), *torch.autograd.grad(result, leaf, gradient.view(result.shape))

    return run


def sample_points(boxes, side):
    """The (K, side, side, 2) x and y of the centres of each box's cells."""
    x, y, w, h, angle = boxes[:, :, None, None].unbind(1)
    steps = (torch.arange(side, device=boxes.device) + 0.5) / side - 0.5
    u, v = w * steps, h * steps[:, None]
    return torch.stack([x + u * angle.cos() - v * angle.sin(), y + u * angle.sin() + v * angle.cos()], -1)


def with_grid_sample(maps, points):
    """Sample each image at an equal share of the points, giving (N, C, K / N · side, side) with no further copy."""
    grid = (2 * points / maps.shape[-1] - 1).reshape(len(maps), -1, *points.shape[2:])
    return grid_sample(maps, grid, padding_mode="border", align_corners=False)


def by_box(samples):
    return samples.unflatten(2, (-1, samples.shape[-1])).transpose(1, 2).flatten(0, 1)


def rotated_reference(maps, boxes):
    points = sample_points(boxes, 14)
    on_map = ((points >= -0.5) & (points <= maps.shape[-1] + 0.5)).all(-1)
    return torch.nn.functional.avg_pool2d(by_box(with_grid_sample(maps, points)) * on_map[:, None], 2)


def workload(device):
    """The map, rotated boxes on it, and their images, in order."""
    images, side, count = (2, 256, 2000) if device == "cuda" else (1, 128, 512)
    boxes = inputs.scatter(count, side) * np.array([1, 1, 0.4, 0.4, 1], np.float32)
    index = torch.arange(count, device=device) // (count // images)
    return noise((images, 256, side, side), device), torch.from_numpy(boxes).to(device), index


def align_rows(device):
    planar, rotated, index = workload(device)
    woven, upright = planar.contiguous(memory_format=torch.channels_last), inputs.upright(rotated)
    rois, gradient = torch.cat([index[:, None], upright], 1), noise((len(index), 256, 7, 7), device, 1)
    on_gpu = device == "cuda"

    def align(maps, boxes, fmt, deterministic=False):
        return boxwise.roi_align(maps, boxes, index, 7, sampling_ratio=2, fmt=fmt, deterministic=deterministic)

    def theirs(maps):
        return torchvision.ops.roi_align(maps, rois, 7, 1.0, 2, True)

    level = torch.cat([rotated[:, :4], 0 * rotated[:, 4:]], 1)
    for kind, boxes, fmt, frames, targets in [
        ("rotated", rotated, "obb", rotated, (400, 200)),
        ("upright", upright, "xyxy", level, (350, 180)),
    ]:
        ours = functools.partial(align, boxes=boxes, fmt=fmt)
        reference = functools.partial(rotated_reference, boxes=frames)
        peer = "torchvision" if kind == "upright" else "torchvision, upright"
        mmcv = mmcv_peers.ops() and mmcv_peers.roi_align(boxes, index, fmt)
        for name, maps, micros in zip(("NCHW", "channels-last"), (planar, woven), targets, strict=True):
            yield Row(
                f"{kind} RoIAlign forward, {name}",
                functools.partial(ours, maps),
                near(functools.partial(reference, planar)),
                {peer: functools.partial(theirs, maps), "mmcv": mmcv and functools.partial(mmcv, maps)},
                gradient.clone,
                Target(micros=micros) if on_gpu else Target(speedup=8),
            )
        for deterministic, micros in [(False, 900), (True, 1800)] if on_gpu else [(False, None)]:
            yield Row(
                f"{kind} RoIAlign backward" + ", deterministic" * deterministic,
                backward(functools.partial(ours, deterministic=deterministic), [planar], gradient),
                near(backward(reference, [planar], gradient)),
                {peer: backward(theirs, [planar], gradient), "mmcv": mmcv and backward(mmcv, [planar], gradient)},
                planar.clone,
                Target(micros=micros) if on_gpu else Target(speedup=5),
            )


def sample_rows(device):
    maps, boxes, index = workload(device)
    gradient = noise((len(boxes), 256, 14, 14), device, 1)
    points = sample_points(boxes, 14)

    def ours(maps):
        return boxwise.roi_sample(maps, boxes, index, 14, fmt="obb")

    yield Row(
        "roi_sample 14×14, forward and backward",
        both_ways(ours, maps, gradient),
        near(both_ways(lambda maps: by_box(with_grid_sample(maps, points)), maps, gradient)),
        {"grid_sample": both_ways(lambda maps: with_grid_sample(maps, points), maps, gradient)},
        target=Target(speedup=3) if device == "cuda" else None,
    )


def determinism_rows(device):
    """Where the same bits on every run cost the most. The peer is the same backward without that promise."""
    maps, boxes, index = workload(device)
    sample = functools.partial(boxwise.roi_sample, index=index, output_size=14, fmt="obb")
    align = functools.partial(boxwise.roi_align, index=index, output_size=7, sampling_ratio=2, fmt="obb")
    quads = functools.partial(boxwise.roi_sample, index=None, output_size=7, fmt="quad")
    many = torch.from_numpy(inputs.scatter(30_000, maps.shape[-1])).to(device)
    small, large = (boxwise.convert(many * many.new_tensor([1, 1, k, k, 1]), "obb", "quad") for k in (0.4, 4))
    shrunk = boxes * boxes.new_tensor([32 / maps.shape[-1]] * 4 + [1])
    for name, forward, own_maps, own_boxes in [
        ("roi_sample 14×14", sample, maps, boxes),
        ("roi_sample of 30,000 small quads", quads, maps[:1, :32], small),
        ("roi_sample of 30,000 large quads", quads, maps[:1, :32], large),
        ("rotated RoIAlign, 3 channels", align, maps[:, :3].contiguous(), boxes),
        ("rotated RoIAlign, 32 × 32 map", align, maps[..., :32, :32].contiguous(), shrunk),
        ("rotated RoIAlign, coincident", align, maps, boxes[:1].repeat(len(boxes), 1)),
    ]:
        gradient = noise(forward(own_maps, own_boxes).shape, device, 1)
        ours, default = (
            backward(functools.partial(forward, boxes=own_boxes, deterministic=flag), [own_maps], gradient)
            for flag in (True, False)
        )
        yield Row(f"{name}, backward, deterministic", ours, near(default), {"by default": default})


def one_image_rows(device, count):
    """Few boxes on one NCHW map."""
    maps, boxes, _ = workload(device)
    maps, boxes, gradient = maps[:1], inputs.upright(boxes[:count]), noise((count, 256, 7, 7), device, 1)
    ours = functools.partial(boxwise.roi_align, boxes=boxes, index=None, output_size=7, sampling_ratio=2)
    rois = torch.nn.functional.pad(boxes, (1, 0))
    theirs = functools.partial(torchvision.ops.roi_align, boxes=rois, output_size=7, sampling_ratio=2, aligned=True)
    for name, our_call, their_call in [
        ("forward", lambda: ours(maps), lambda: theirs(maps)),
        ("backward", backward(ours, [maps], gradient), backward(theirs, [maps], gradient)),
    ]:
        name = f"upright RoIAlign {name}, {count} boxes"
        yield Row(name, our_call, near(their_call), {"torchvision": their_call})


def few_rotated_row(device, count, micros):
    maps, boxes, _ = workload(device)
    maps, boxes, index = maps[:1], boxes[:count], torch.zeros(count, dtype=torch.int64, device=device)
    mmcv = mmcv_peers.ops() and mmcv_peers.roi_align(boxes, index, "obb")
    return Row(
        f"rotated RoIAlign forward, {count} boxes",
        lambda: boxwise.roi_align(maps, boxes, index, 7, sampling_ratio=2, fmt="obb"),
        near(lambda: rotated_reference(maps, boxes)),
        {"mmcv": mmcv and functools.partial(mmcv, maps)},
        target=Target(micros=micros) if device == "cuda" else None,
    )


def pyramid_rows(device, images, count, target=None, suffix=""):
    """A Faster R-CNN's second stage on images of 800 × 1216, with sides from 16 to 600."""
    maps = [noise((images, 256, 800 // stride, 1216 // stride), device, stride) for stride in STRIDES]
    rng = np.random.default_rng(0)
    sides = np.exp(
        rng.uniform(np.log(22.6), np.log(424), (images, count, 1)) + rng.uniform(-0.35, 0.35, (images, count, 2))
    )
    corners = rng.random((images, count, 2)) * ([1216, 800] - sides)
    boxes = torch.from_numpy(np.concatenate([corners, corners + sides], -1)).to(device, torch.float32)
    pooler = torchvision.ops.MultiScaleRoIAlign([str(stride) for stride in STRIDES], 7, 2)
    scales, gradient = [1 / stride for stride in STRIDES], noise((images * count, 256, 7, 7), device, 1)

    def ours(*maps):
        return boxwise.roi_align(maps, boxes, None, 7, scale=scales, sampling_ratio=2, aligned=False).flatten(0, 1)

    def theirs(*maps):
        return pooler(dict(zip(pooler.featmap_names, maps, strict=True)), list(boxes), [(800, 1216)] * images)

    woven = [each.contiguous(memory_format=torch.channels_last) for each in maps]
    for name, our_call, their_call, own_target in [
        ("forward, NCHW", lambda: ours(*maps), lambda: theirs(*maps), target),
        ("forward, channels-last", lambda: ours(*woven), lambda: theirs(*woven), target),
        ("backward", backward(ours, maps, gradient), backward(theirs, maps, gradient), None),
    ]:
        name = f"FPN RoIAlign {name}{suffix}"
        yield Row(name, our_call, near(their_call), {"MultiScaleRoIAlign": their_call}, target=own_target)


def rows(device):
    yield from align_rows(device)
    yield from sample_rows(device)
    if device == "cuda":
        yield from determinism_rows(device)
    yield from pyramid_rows(device, *((2, 1000) if device == "cuda" else (1, 512)), Target(speedup=4))
    yield from pyramid_rows(device, 1, 100, suffix=", 100 boxes")
    for count, micros in (10, 30), (100, 60):
        yield from one_image_rows(device, count)
        yield few_rotated_row(device, count, micros)
