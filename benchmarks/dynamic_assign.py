"""Task-aligned assignment and SimOTA. On the CPU a batch is cut to two images.

MMDetection takes an image at a time and loops over its truths in Python, which takes many seconds for a crowded batch.
So on a GPU it gets only some of the images, and its name says how many. Boxwise still takes the whole batch, and
nothing is scaled: the true ratio is higher than the one shown.
"""

from functools import partial

import numpy as np
import torch

import boxwise
from benchmarks import assigner_peers as peers
from benchmarks import inputs, training_inputs
from benchmarks.harness.rows import Row, Target, deferred, get, put
from benchmarks.training_inputs import WORKLOADS, Batch
from tests.dynamic_assign import reference

ALIGNED_ON_H100 = {
    "everyday": Target(micros=150), "aerial": Target(micros=250), "crowded": Target(micros=1500, megabytes=100),
}  # fmt: skip
SIMOTA_ON_H100, AERIAL_ON_CPU = Target(speedup=30), Target(speedup=50)
CASES = "one huge truth", "coincident truths", "no truths", "transposed half scores", "harbour"

_CHECKED_TRUTHS = 60  # the reference holds truths × points × classes
_PEER_TRUTHS = 1000  # in all the images that MMDetection gets on a GPU


def make(workload, case, fmt, device):
    sizes = WORKLOADS[workload]
    x = training_inputs.batch(sizes._replace(batch=2) if device == "cpu" else sizes, fmt)
    if case == "one huge truth":
        x.truths[0, 0] = training_inputs.as_format(np.float32([0.5, 0.5, 1, 1, 0]) * sizes.side, fmt)
    elif case == "coincident truths":
        x.truths[:] = x.truths[0, 0]
    elif case == "no truths":
        x.valid[:] = False
    elif case == "harbour":
        truths = training_inputs.as_format(inputs.harbour(), fmt)
        truths = np.repeat(truths[None], len(x.boxes), 0)
        x = Batch(*x[:4], truths, np.zeros(truths.shape[:2], int), np.ones(truths.shape[:2], bool))
    elif case == "transposed half scores":
        x = x._replace(scores=np.ascontiguousarray(x.scores.mT, np.float16).mT)
    return Batch(*(put(part, device) for part in x))


def _check(assign, expected, x, peer, found, images=slice(None)):
    """Against the peer on its `images`, ties aside. Without one, against the reference, for some of the first image."""
    if peer:
        found, wanted = [part[images] for part in found], peer()
    else:
        x = Batch(*x[:2], *(part[:1] for part in x[2:4]), *(part[:1, :_CHECKED_TRUTHS] for part in x[4:]))
        found, real = assign(x), get(x.valid[0])
        first = Batch(*map(get, x[:2]), *(get(part[0]) for part in x[2:4]), *(get(part[0])[real] for part in x[4:]))
        wanted = [part[None] for part in expected(first)]
    (matches, values), (wanted_matches, wanted_values) = map(get, found), map(get, wanted)
    differ = (matches != wanted_matches) | (abs(values - wanted_values) > 2e-3)
    assert differ.sum() <= 0.01 * (wanted_matches >= 0).sum()


def _for_peer(x):
    """Autocast would raise the scores to float32."""
    x = Batch(*map(torch.as_tensor, x))
    return x._replace(scores=x.scores.float())


def _few_images(valid):
    """Each image in turn whose truths still fit into the peer's share."""
    images, room = [], _PEER_TRUTHS
    for image, count in enumerate(get(valid).sum(1)):
        if count <= room:
            images.append(image)
            room -= count
    return images


def _if_it_fits(peer, device):
    """A peer's matrices of a crowded image can exceed a GPU's memory. The row then has no peer."""
    try:
        if peer and device == "cuda":
            peer()
    except torch.OutOfMemoryError:
        return None
    return peer


@deferred
def _aligned(name, device, workload, fmt, case=None, target=None, **limits):
    x, options = make(workload, case, fmt, device), peers.AS_ULTRALYTICS[fmt] | limits
    peer = None if case else _if_it_fits(peers.ultralytics(_for_peer(x), fmt, **limits), device)

    def assign(x):
        return boxwise.assign_task_aligned(x.points, x.boxes, x.scores, x.truths, x.classes, valid=x.valid, **options)

    def expected(x):
        rules = options | {"fmt": fmt}
        overlaps = boxwise.iou(x.truths, x.boxes, mode=rules.pop("mode"), fmt=fmt)
        return reference.task_aligned(overlaps, x.points, x.scores, x.truths, x.classes, **rules)

    return Row(
        name, partial(assign, x), partial(_check, assign, expected, x, peer), {"Ultralytics": peer}, None, target
    )


@deferred
def _simota(name, device, workload, cost, fmt, case=None, target=None):
    x, options = make(workload, case, fmt, device), peers.AS_MMDETECTION[cost, fmt]
    images = _few_images(x.valid) if device == "cuda" else list(range(len(x.valid)))
    peer = None if case else peers.mmdetection(_for_peer(Batch(*x[:2], *(part[images] for part in x[2:]))), cost, fmt)
    peer_name = "MMDetection" + f" on {len(images)} of {len(x.valid)} images" * (len(images) < len(x.valid))

    def assign(x):
        return boxwise.assign_simota(*x[:-1], valid=x.valid, **options)

    def expected(x):
        rules, ious = options | {"fmt": fmt}, boxwise.iou(x.truths, x.boxes, fmt=fmt)
        scores = 1 / (1 + np.exp(-np.float64(x.scores))) if rules.pop("logits", False) else x.scores
        return reference.simota(ious, x.points, x.strides, scores, x.truths, x.classes, **rules)

    check = partial(_check, assign, expected, x, peer, images=images)
    return Row(name, partial(assign, x), check, {peer_name: peer}, None, target)


def rows(device):
    """On the CPU, the peers' matrices of a crowded image would take too much memory. The `CASES` have no peer."""
    workloads = ["everyday", "aerial"] if device == "cpu" else list(WORKLOADS)
    on_cpu = {"aerial": AERIAL_ON_CPU}
    cases = [case for case in CASES if case != "harbour" or inputs.harbour() is not None]
    for workload in workloads:
        for fmt in peers.AS_ULTRALYTICS:
            target = (on_cpu if device == "cpu" else ALIGNED_ON_H100).get(workload)
            yield _aligned(f"task-aligned, {workload}, {inputs.KINDS[fmt]}", device, workload, fmt, target=target)
    yield _aligned("task-aligned, aerial, rotated, one to one", device, "aerial", "obb", top_k=7, max_matches=1)
    for case in cases:
        yield _aligned(f"task-aligned, aerial, rotated, {case}", device, "aerial", "obb", case)
    for workload in workloads:
        for cost, fmt in peers.AS_MMDETECTION:
            target = on_cpu.get(workload) if device == "cpu" else SIMOTA_ON_H100
            yield _simota(f"SimOTA, {cost}, {workload}, {inputs.KINDS[fmt]}", device, workload, cost, fmt, None, target)
    for case in cases:
        yield _simota(f"SimOTA, rtmdet, aerial, rotated, {case}", device, "aerial", "rtmdet", "obb", case)
