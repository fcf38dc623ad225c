"""The matches of Ultralytics and MMDetection, on seeded batches and on DOTA's labels."""

import numpy as np
import pytest
import torch

import boxwise
from benchmarks import assigner_peers as peers
from benchmarks import training_inputs
from benchmarks.training_inputs import Batch, Workload
from tests import vectors
from tests.dynamic_assign.reference import inside

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SCENES = "P0706", "P1234", "P1888", "P2709"


def seeded(fmt):
    return training_inputs.batch(Workload(4, 320, 7, 200, 100), fmt)


def labelled(fmt, side=512):
    """Of each scene, the window round its middle box. The corners are whole numbers, so points lie on outlines."""
    x = training_inputs.batch(Workload(len(SCENES), side, 3, 600, 10), fmt)
    x.truths[:], x.valid[:] = 0, False
    for image, scene in enumerate(SCENES):
        quads = np.loadtxt(vectors.data_file(f"dota/{scene}.txt"), np.float32, skiprows=2, usecols=range(8))
        quads -= np.tile(quads[len(quads) // 2, :2] - side // 2, 4)
        quads = quads[((quads > 0) & (quads < side)).all(1)]
        x.truths[image, : len(quads)], x.valid[image, : len(quads)] = boxwise.convert(quads, "quad", fmt), True
    return x


def without_ties(x):
    """Rounding decides on which side of a slanted outline a point falls, so leave out the truths that have one."""
    for truths, valid in zip(x.truths, x.valid, strict=True):
        grown, shrunk = (inside(x.points, truths, "obb", "inside", 16, margin) for margin in (1e-4, -1e-4))
        valid &= (grown == shrunk).all(1) | (abs(np.sin(2 * truths[:, 4])) < 1e-6)
    return x


def on_device(x):
    return Batch(*(torch.from_numpy(part).to(DEVICE) for part in x))


@pytest.mark.parametrize("limits", [{}, {"top_k": 7, "max_matches": 1}], ids=["many", "one"])
@pytest.mark.parametrize("fmt", peers.AS_ULTRALYTICS)
@pytest.mark.parametrize("make", [seeded, labelled])
def test_task_aligned_matches_are_ultralytics(ultralytics, make, fmt, limits):
    x = on_device(without_ties(make(fmt)) if fmt == "obb" else make(fmt))
    matches, quality = boxwise.assign_task_aligned(
        x.points, *x[2:-1], valid=x.valid, **peers.AS_ULTRALYTICS[fmt], **limits
    )
    wanted, wanted_quality = peers.ultralytics(x, fmt, **limits)()
    assert (wanted >= 0).sum() > 200
    assert torch.equal(matches, wanted.where(wanted_quality > 0, -1))  # its metrics of 0 tie with all points outside
    torch.testing.assert_close(quality, wanted_quality, rtol=0, atol=1e-4)


def lowest_first(values, k, dim=-1, largest=True):
    """`torch.topk`, with ties to the lower index."""
    return [part.narrow(dim, 0, int(k)) for part in values.sort(dim=dim, descending=largest, stable=True)]


@pytest.mark.parametrize(("cost", "fmt"), peers.AS_MMDETECTION)
@pytest.mark.parametrize("make", [seeded, labelled])
def test_simota_matches_are_mmdetections(mmdet, monkeypatch, make, cost, fmt):
    x = on_device(make(fmt))
    if cost == "rtmdet":
        x = x._replace(scores=x.scores.logit())
    matches, iou = boxwise.assign_simota(*x[:-1], valid=x.valid, **peers.AS_MMDETECTION[cost, fmt])
    monkeypatch.setattr(torch, "topk", lowest_first)
    wanted, wanted_iou = peers.mmdetection(x, cost, fmt)()
    assert (wanted >= 0).sum() > 500
    assert torch.equal(matches, wanted)
    torch.testing.assert_close(iou, wanted_iou, rtol=0, atol=1e-5)
