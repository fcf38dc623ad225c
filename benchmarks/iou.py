"""IoU matrices and the loss."""

import numpy as np
import torch

import boxwise
from benchmarks import checks, inputs, peers
from benchmarks.harness.rows import Row, Target, deferred, get, optional, put
from tests.iou import reference

PEER_PAIRS = 10**6  # on the CPU, beyond which the peers take many seconds


@deferred
def _matrix(name, a, b, device, fmt, target):
    a, b = (put(inputs.as_format(boxes, fmt), device) for boxes in (a, b))
    shape = len(a), len(b)
    return Row(
        name,
        lambda: boxwise.iou(a, b, fmt=fmt),
        lambda result: checks.iou(a, b, fmt, result, rows=20),
        peers.ready(peers.iou(a, b, fmt)) if device == "cuda" or len(a) * len(b) <= PEER_PAIRS else {},
        lambda: torch.ones(shape, device=device) if device == "cuda" else np.ones(shape, np.float32),
        target,
    )


def _matrices(device):
    def row(name, a, b, target=None, fmt="obb"):
        return _matrix(f"{inputs.KINDS[fmt]} IoU, {name}", a, b, device, fmt, target)

    gpu, scatter = device == "cuda", inputs.scatter
    count = 8192 if gpu else 1000
    truths, anchors = scatter(200, 1024), inputs.anchors()
    sparse, dense = (scatter(count, 1024), scatter(count, 1024, 1)), (scatter(count, 50), scatter(count, 50, 1))
    yield row("64 × 64", scatter(64, 200), scatter(64, 200, 1), Target(micros=25) if gpu else None)
    yield row("200 × anchors", truths, anchors, Target(micros=110) if gpu else None)
    yield row(f"scatter({count}, 1024)²", *sparse, Target(micros=250) if gpu else Target(speedup=7))
    yield row(f"scatter({count}, 50)²", *dense, Target(micros=500) if gpu else Target(speedup=45))
    yield row("200 × shuffled anchors", truths, np.random.default_rng(0).permutation(anchors))
    yield row(f"{count}² of mixed sizes", inputs.mixed_sizes(count, 4000), inputs.mixed_sizes(count, 4000, 2))
    yield row(f"{count}² coincident", inputs.coincident(count), inputs.coincident(count))
    if (harbour := inputs.harbour()) is not None:
        yield row("DOTA P0706 with itself", harbour, harbour)
    yield row(f"scatter({count}, 1024)²", *sparse, fmt="xyxy")
    yield row(f"scatter({count}, 1024)²", *sparse, fmt="quad")


@deferred
def _mode(name, device, mode):
    a, b = (put(inputs.scatter(8192 if device == "cuda" else 1000, 1024, seed), device) for seed in (0, 1))

    def check(result):
        expected = reference.matrix(get(a)[:2], get(b)[:200], "obb", mode=mode)
        np.testing.assert_allclose(get(result[:2, :200]), expected, atol=2e-6)

    metrics = optional("ultralytics.utils.metrics") if mode == "probiou" else None
    others = {"Ultralytics": metrics and (lambda: metrics.batch_probiou(a, b))}
    return Row(name, lambda: boxwise.iou(a, b, mode=mode, fmt="obb"), check, others)


def _eager_iou():
    """Boxwise's own formula for paired `obb` boxes, as eager PyTorch operations."""
    from boxwise.core.formats import OBB
    from boxwise.geometry import overlap, shape
    from boxwise.geometry.shapes import rectangles
    from boxwise.ops.boxes.torch_ops import columns_of, in_torch

    read, ratio = in_torch(rectangles.read), in_torch(overlap.ratio, (shape, rectangles))
    return lambda a, b: ratio(read(columns_of(a), OBB), read(columns_of(b), OBB), overlap.IOU)


@deferred
def _loss(name, device, count):
    boxes = inputs.clusters(2 * count, 1024)[0]
    pred, target = (torch.from_numpy(boxes[k::2].copy()).to(device) for k in (0, 1))
    pred.requires_grad_()
    eager_iou = _eager_iou()

    def eager():
        return torch.autograd.grad((1 - eager_iou(pred, target)).mean(), pred)[0]

    def check(gradient):
        assert ((gradient - eager()).abs().amax(1) * count < 1e-3).float().mean() > 0.999

    return Row(
        name,
        lambda: torch.autograd.grad(boxwise.iou_loss(pred, target, fmt="obb"), pred)[0],
        check,
        {"eager PyTorch": eager},
        target=Target(speedup=10),
    )


def rows(device):
    yield from _matrices(device)
    for mode, title in ("ios", "IoS"), ("probiou", "ProbIoU"):
        yield _mode(f"rotated {title}, scatter({8192 if device == 'cuda' else 1000}, 1024)²", device, mode)
    yield _loss("rotated iou_loss and its backward, 10,000 pairs", device, 10_000)
