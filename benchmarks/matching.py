"""Linear assignment, alone and with DETR's costs."""

import numpy as np
import torch
from torchvision.ops import box_convert, generalized_box_iou

import boxwise
from benchmarks.harness.rows import Row, Target, deferred, get, optional, put
from tests.matching import reference

ON_H100 = {(112, 300, 50): Target(micros=180), (56, 900, 300): Target(micros=1200)}
ON_CPU = Target(speedup=1.5)
CLASSES, LAYERS = 80, 7

lap, optimize, on_cuda = map(optional, ("lap", "scipy.optimize", "torch_linear_assignment"))


def unit_boxes(rng, *shape):
    return rng.random((*shape, 4), np.float32) * np.float32([1, 1, 0.3, 0.3])


def costs(batch, rows, columns):
    """5 × L1 − 2 × GIoU + 2 × uniform."""
    rng = np.random.default_rng(0)
    a, b = unit_boxes(rng, batch, rows), unit_boxes(rng, batch, columns)
    l1 = torch.cdist(torch.from_numpy(a), torch.from_numpy(b), p=1).numpy()
    return 5 * l1 - 2 * boxwise.iou(a, b, mode="giou", fmt="cxcywh") + 2 * rng.random(l1.shape, np.float32)


def _peers(cost, max_cost):
    """SciPy and lap take one problem at a time, on the host."""
    limit, square = np.inf if max_cost is None else max_cost, cost.shape[1] == cost.shape[2]
    peers = {"lap": lap and (lambda: [lap.lapjv(own, not square, limit) for own in get(cost)])}
    if max_cost is None:
        peers["SciPy"] = optimize and (lambda: [optimize.linear_sum_assignment(own) for own in get(cost)])
        if on_cuda and not isinstance(cost, np.ndarray):
            peers["torch-linear-assignment"] = lambda: on_cuda.batch_linear_assignment(cost)
    return peers


@deferred
def _solve(name, device, make, target=None, max_cost=None):
    on_host = make()
    cost = put(on_host, device)

    def check(matches):
        for k in {0, len(cost) // 2, len(cost) - 1}:
            reference.assert_optimal(get(matches[k]), on_host[k], None, max_cost)

    target = ON_CPU if device == "cpu" else target
    return Row(
        name, lambda: boxwise.linear_assignment(cost, max_cost=max_cost), check, _peers(cost, max_cost), target=target
    )


def _tracks(count):
    """1 − IoU between the boxes of a crowd and where they are a frame later."""
    rng = np.random.default_rng(0)
    before = unit_boxes(rng, count) * np.float32([1, 1, 0.3, 0.5])
    after = rng.permutation(before + rng.normal(0, 0.004, before.shape).astype(np.float32))[count // 10 :]
    return 1 - boxwise.iou(before, after, fmt="cxcywh")[None]


def _detr_costs(boxes, logits, truths, classes):
    p = logits.sigmoid()[:, classes]
    focal = -0.25 * (1 - p) ** 2 * (p + 1e-8).log() + 0.75 * p**2 * (1 - p + 1e-8).log()
    giou = generalized_box_iou(*(box_convert(part, "cxcywh", "xyxy") for part in (boxes, truths)))
    return 2 * focal + 5 * torch.cdist(boxes, truths, p=1) + 2 * (1 - giou)


def detr_batch(batch, queries, most):
    """The first image has `most` truths, and the others that many times u³."""
    rng = np.random.default_rng(0)
    counts = np.ceil(most * np.r_[1, rng.random(batch - 1) ** 3])
    logits = rng.normal(-3, 1.5, (LAYERS, batch, queries, CLASSES)).astype(np.float32)
    truths, classes = unit_boxes(rng, batch, most), rng.integers(0, CLASSES, (batch, most))
    return unit_boxes(rng, LAYERS, batch, queries), logits, truths, classes, np.arange(most) < counts[:, None]


@deferred
def _hungarian(name, device, *sizes):
    on_host = detr_batch(*sizes)
    *given, valid = (put(part, device) for part in on_host)
    (boxes, logits, truths, classes), counts = map(torch.as_tensor, given), on_host[-1].sum(1).tolist()

    def costs_of(layer, image):
        own = image, slice(counts[image])
        return get(_detr_costs(boxes[layer, image], logits[layer, image], truths[own], classes[own]))

    def check(matches):
        for place in (0, 0), (LAYERS - 1, len(counts) - 1):
            cost = costs_of(*place)
            np.testing.assert_allclose(reference.total(cost, get(matches[place])), reference.optimum(cost), 1e-5)

    def with_scipy():
        return [optimize.linear_sum_assignment(costs_of(*place)) for place in np.ndindex(boxes.shape[:2])]

    peers = {"PyTorch + SciPy": optimize and with_scipy}
    return Row(name, lambda: boxwise.assign_hungarian(*given, valid=valid, logits=True, fmt="cxcywh"), check, peers)


def rows(device):
    for sizes in *ON_H100, (1, 1000, 1000):
        name = "linear assignment, {} of {:,} × {:,}".format(*sizes)
        yield _solve(name, device, lambda sizes=sizes: costs(*sizes), ON_H100.get(sizes))
    yield _solve("linear assignment, 4 of 900 × 300, equal columns", device, lambda: costs(4, 900, 1).repeat(300, 2))
    yield _solve("linear assignment, 200 tracks with max_cost", device, lambda: _tracks(200), max_cost=0.8)
    for sizes in (16, 300, 100), (8, 900, 300):
        yield _hungarian("Hungarian, 7 layers of {} × {} queries, up to {} truths".format(*sizes), device, *sizes)
