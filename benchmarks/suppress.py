"""Greedy and soft suppression."""

import numpy as np
import torch
import torchvision

import boxwise
from benchmarks import inputs
from benchmarks.harness import Row, Target, get, optional, put

THRESHOLD = 0.3


def _check(boxes, scores, groups, fmt):
    """The greedy answer is the one in which a box is kept just if no better kept box suppresses it."""

    def check(result):
        kept, rank = get(result), np.argsort(np.argsort(-scores, kind="stable"))
        winners, losers, _ = boxwise.overlapping_pairs(boxes[kept], boxes, min_iou=THRESHOLD, fmt=fmt)
        winners = kept[winners]
        beaten = (rank[winners] < rank[losers]) & (True if groups is None else groups[winners] == groups[losers])
        survivors = np.setdiff1d(np.arange(len(boxes)), losers[beaten])
        np.testing.assert_array_equal(kept, survivors[np.argsort(rank[survivors])])

    return check


def _cpu_peers(boxes, scores, fmt):
    powerboxes, cv2, lsnms = optional("powerboxes"), optional("cv2"), optional("lsnms")
    wide, wide_scores = boxes.astype(np.float64), scores.astype(np.float64)
    if fmt == "xyxy":
        moved = wide - wide.min()  # lsnms refuses negative coordinates
        return {
            "powerboxes R-tree": powerboxes and (lambda: powerboxes.rtree_nms(wide, wide_scores, THRESHOLD, 0.0)),
            "lsnms": lsnms and (lambda: lsnms.nms(moved, wide_scores, THRESHOLD)),
        }
    degrees = inputs.in_degrees(wide)
    rectangles = [((x, y), (w, h), angle) for x, y, w, h, angle in degrees.tolist()]
    return {
        "powerboxes R-tree": powerboxes
        and (lambda: powerboxes.rtree_rotated_nms(degrees, wide_scores, THRESHOLD, 0.0)),
        "OpenCV": cv2 and (lambda: cv2.dnn.NMSBoxesRotated(rectangles, scores, 0.0, THRESHOLD)),
    }


def _nms(name, boxes, scores, device, fmt, target=None, groups=None):
    boxes = inputs.upright(boxes) if fmt == "xyxy" else boxes
    ours = put(boxes, device), put(scores, device)
    own_groups = None if groups is None else put(groups, device)
    peers = _cpu_peers(boxes, scores, fmt) if device == "cpu" and groups is None and len(boxes) <= 10_000 else {}
    if fmt == "xyxy" and len(boxes) <= (100_000 if device == "cuda" else 10_000):
        tensors = [torch.as_tensor(array) for array in (*ours, own_groups) if array is not None]
        peer = torchvision.ops.nms if groups is None else torchvision.ops.batched_nms
        peers["torchvision"] = lambda: peer(*tensors, THRESHOLD)
    return Row(
        f"{'upright' if fmt == 'xyxy' else 'rotated'} NMS, {name}",
        lambda: boxwise.nms(*ours, THRESHOLD, groups=own_groups, fmt=fmt),
        _check(boxes, scores, groups, fmt),
        peers,
        target=target,
    )


def _soft(device, max_keep):
    boxes, scores = inputs.clusters(2000, 1024)
    ours = put(boxes, device), put(scores, device)

    def check(result):
        kept, final = get(result.indices), get(result.scores)
        earlier = np.triu(boxwise.iou(boxes[kept], boxes[kept], fmt="obb"), 1)
        np.testing.assert_allclose(final, scores[kept] * np.exp(-(earlier**2).sum(0) / 0.5), rtol=1e-4)
        assert (np.diff(final) <= 0).all()

    name = f"rotated soft NMS, clusters(2,000, 1024), max_keep {max_keep}"
    return Row(name, lambda: boxwise.soft_nms(*ours, max_keep=max_keep, fmt="obb"), check)


def rows(device):
    sizes = [(2000, 1024), (10_000, 1024), (100_000, 8000)]
    for fmt, gpu_micros, cpu_speedup in [("obb", (180, 450, 5000), 8), ("xyxy", (160, 350, 4000), 5)]:
        for (count, span), micros in zip(sizes, gpu_micros, strict=True):
            target = (
                Target(micros=micros) if device == "cuda" else Target(speedup=cpu_speedup) if count == 10_000 else None
            )
            yield _nms(f"clusters({count:,}, {span})", *inputs.clusters(count, span), device, fmt, target)
        groups = np.random.default_rng(0).integers(0, 80, 10_000)
        yield _nms("clusters(10,000, 1024) in 80 groups", *inputs.clusters(10_000, 1024), device, fmt, groups=groups)

    scores = inputs.clusters(100_000, 1024)[1]
    if device == "cpu":
        yield _nms("10 boxes", inputs.scatter(10, 200), scores[:10], device, "obb", Target(micros=15))
    yield _nms("clusters(1,000,000, 25000)", *inputs.clusters(1_000_000, 25_000), device, "obb")
    yield _nms("20,000 of mixed sizes", inputs.mixed_sizes(20_000, 4000), scores[:20_000], device, "obb")
    yield _nms("100,000 coincident", np.repeat(inputs.scatter(1, 1024), 100_000, 0), scores, device, "obb")
    if (harbour := inputs.harbour()) is not None:
        yield _nms("DOTA P0706", harbour, scores[: len(harbour)], device, "obb")
    yield _soft(device, 100)
    yield _soft(device, None)
