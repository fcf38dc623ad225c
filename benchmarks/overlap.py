"""IoU matrices, the loss, and overlap without the matrix."""

import numpy as np
import torch
import torchvision
from torchvision.models.detection._utils import Matcher

import boxwise
from benchmarks import inputs
from benchmarks.harness import Row, Target, get, optional, put
from tests.references import overlap as reference


def _spot_check(a, b, fmt):
    """Compare the largest entry of some rows, and some entries at random, with exact clipping."""

    def check(result):
        rng = np.random.default_rng(0)
        for i in rng.integers(0, len(a), 20):
            row = get(result[i])
            for j in (row.argmax(), rng.integers(len(b))):
                assert abs(row[j] - reference.overlap(a[i], b[j], fmt)) < 2e-5

    return check


def _rotated_peers(a, b):
    """These run on the CPU alone. torchvision has rotated IoU from 0.27 on."""
    powerboxes, degrees = optional("powerboxes"), [inputs.in_degrees(boxes).astype(np.float64) for boxes in (a, b)]
    ccw = [torch.from_numpy(boxwise.convert(boxes, "obb", "obb_deg_ccw")) for boxes in (a, b)]
    has_rotated = hasattr(torch.ops.torchvision, "box_iou_rotated")
    return {
        "powerboxes": powerboxes and (lambda: powerboxes.rotated_iou_distance(*degrees)),
        "powerboxes parallel": (lambda: powerboxes.parallel_rotated_iou_distance(*degrees))
        if powerboxes and boxwise.get_num_threads() > 1
        else None,
        "torchvision": (lambda: torchvision.ops.box_iou(*ccw, fmt="cxcywhr")) if has_rotated else None,
    }


def _matrix(name, a, b, device, target=None, fmt="obb"):
    first, second = put(a, device), put(b, device)
    peers = {}
    if fmt == "xyxy":
        peers = {"torchvision": lambda: torchvision.ops.box_iou(torch.as_tensor(first), torch.as_tensor(second))}
    elif device == "cpu" and fmt == "obb" and len(a) * len(b) <= 10**6:
        peers = _rotated_peers(a, b)
    kind = {"obb": "rotated", "xyxy": "upright"}.get(fmt, fmt)
    return Row(
        f"{kind} IoU, {name}",
        lambda: boxwise.iou(first, second, fmt=fmt),
        _spot_check(a, b, fmt),
        peers,
        lambda: torch.ones((len(a), len(b)), device=device) if device == "cuda" else np.ones((len(a), len(b)), "f4"),
        target,
    )


def _matrices(device):
    gpu, scatter = device == "cuda", inputs.scatter
    count, few = (8192, 64) if gpu else (1000, 10)
    truths, anchors = scatter(200, 1024), inputs.anchors()
    sparse, dense = (scatter(count, 1024), scatter(count, 1024, 1)), (scatter(count, 50), scatter(count, 50, 1))
    small = scatter(few, 200), scatter(few, 200, 1)
    yield _matrix(f"{few} × {few}", *small, device, Target(micros=40 if gpu else 15))
    yield _matrix("200 × anchors", truths, anchors, device, Target(micros=110) if gpu else None)
    yield _matrix(f"scatter({count}, 1024)²", *sparse, device, Target(micros=250) if gpu else Target(speedup=5))
    yield _matrix(f"scatter({count}, 50)²", *dense, device, Target(micros=500) if gpu else Target(speedup=40))
    yield _matrix("200 × shuffled anchors", truths, np.random.default_rng(0).permutation(anchors), device)
    yield _matrix(
        f"{count}² of mixed sizes", inputs.mixed_sizes(count, 4000), inputs.mixed_sizes(count, 4000, 2), device
    )
    if (harbour := inputs.harbour()) is not None:
        yield _matrix("DOTA P0706 with itself", harbour, harbour, device)
    yield _matrix(f"scatter({count}, 1024)²", *map(inputs.upright, sparse), device, fmt="xyxy")
    yield _matrix(f"scatter({count}, 1024)²", *(boxwise.convert(x, "obb", "quad") for x in sparse), device, fmt="quad")


def _assign(kind, anchors, truths, device, fmt):
    anchors, truths = put(anchors, device), put(truths, device)
    matcher = Matcher(0.7, 0.3, allow_low_quality_matches=True)

    def matched(iou):
        return lambda: matcher(torch.as_tensor(iou(truths, anchors)))

    ours_then_matcher = matched(lambda a, b: boxwise.iou(a, b, fmt=fmt))
    torchvision_alone = matched(lambda a, b: torchvision.ops.box_iou(torch.as_tensor(a), torch.as_tensor(b)))
    return Row(
        f"{kind} assign, anchors to 200",
        lambda: boxwise.assign(anchors, truths, low=0.3, high=0.7, low_quality=0.0, fmt=fmt),
        lambda result: np.testing.assert_array_equal(get(result.matches), get(ours_then_matcher())),
        {"iou + Matcher": ours_then_matcher, "box_iou + Matcher": torchvision_alone if fmt == "xyxy" else None},
    )


def _eager_iou():
    """Boxwise's own formula for paired `obb` boxes, as eager PyTorch operations."""
    from boxwise.autograd.rows import columns_of, in_torch
    from boxwise.core.formats import OBB
    from boxwise.formulas import overlap, shape
    from boxwise.formulas.shapes import rectangles

    read, ratio = in_torch(rectangles.read), in_torch(overlap.ratio, (shape, rectangles))
    return lambda a, b: ratio(read(columns_of(a), OBB), read(columns_of(b), OBB), overlap.IOU)


def _loss(device, count=10_000):
    boxes = inputs.clusters(2 * count, 1024)[0]
    pred, target = (torch.from_numpy(boxes[k::2].copy()).to(device) for k in (0, 1))
    pred.requires_grad_()
    eager_iou = _eager_iou()

    def eager():
        return torch.autograd.grad((1 - eager_iou(pred, target)).mean(), pred)[0]

    def check(gradient):
        assert ((gradient - eager()).abs().amax(1) * count < 1e-3).float().mean() > 0.999

    return Row(
        f"rotated iou_loss and its backward, {count:,} pairs",
        lambda: torch.autograd.grad(boxwise.iou_loss(pred, target, fmt="obb"), pred)[0],
        check,
        {"eager PyTorch": eager},
        target=Target(speedup=10),
    )


def _pairs(device, count=100_000):
    a, b = put(inputs.scatter(count, 16_000), device), put(inputs.scatter(count, 16_000, 1), device)

    def check(pairs):
        expected = get(boxwise.iou(a[:100], b, fmt="obb"))
        np.testing.assert_array_equal(get(pairs.values[pairs.rows < 100]), expected[expected > 0])

    return Row(
        f"rotated overlapping_pairs, scatter({count}, 16000)²",
        lambda: boxwise.overlapping_pairs(a, b, fmt="obb"),
        check,
    )


def rows(device):
    yield from _matrices(device)
    anchors, truths = inputs.anchors(), inputs.scatter(200, 1024)
    yield _assign("rotated", anchors, truths, device, "obb")
    yield _assign("upright", inputs.upright(anchors), inputs.upright(truths), device, "xyxy")
    yield _loss(device)
    yield _pairs(device)
