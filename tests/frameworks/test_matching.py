"""`assign_hungarian` against the matchers that people train with, and `max_cost` against lap."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import boxwise
from tests.vectors import data_file

SIZE = (1182, 1111)  # of the scene P0706
CLASSES = 15


def _seeded(rng):
    return [rng.uniform([0.2, 0.2, 0.02, 0.02], [0.8, 0.8, 0.3, 0.3], (count, 4)) for count in (40, 0, 7, 330)]


def _dota(rng):
    """A harbour with more boats than there are queries, and a part of it."""
    rows = [line.split()[:8] for line in data_file("dota/P0706.txt").read_text().splitlines()]
    boxes = boxwise.convert(np.float64([row for row in rows if len(row) == 8]), "quad", "cxcywh") / (SIZE[::-1] * 2)
    return [boxes, boxes[:200]]


@pytest.fixture(params=[_seeded, _dota])
def batch(request, rng):
    """300 queries for each image, half of them near a truth. All boxes are `cxcywh`, as shares of the image."""
    truths = request.param(rng)
    boxes = rng.uniform([0.1, 0.1, 0.01, 0.01], [0.9, 0.9, 0.2, 0.2], (len(truths), 300, 4))
    for own, real in zip(boxes, truths, strict=True):
        if len(real):
            near = rng.choice(real, 150)
            own[:150] = near + np.tile(near[:, 2:], 2) * rng.uniform(-0.4, 0.4, near.shape)
    return SimpleNamespace(
        boxes=torch.tensor(boxes).float(),
        logits=torch.tensor(rng.normal(-2, 2, (len(truths), 300, CLASSES))).float(),
        truths=[torch.tensor(own).float() for own in truths],
        classes=[torch.tensor(rng.integers(0, CLASSES, len(own))) for own in truths],
    )


def ours(batch, **options):
    masks = [torch.ones(len(own), dtype=torch.bool) for own in batch.truths]
    truths, classes, valid = (
        torch.nn.utils.rnn.pad_sequence(part, batch_first=True) for part in (batch.truths, batch.classes, masks)
    )
    options = {"logits": True, "fmt": "cxcywh"} | options
    return boxwise.assign_hungarian(batch.boxes, batch.logits, truths, classes, valid=valid, **options)


def assert_same_pairs(matches, pairs):
    for own, (queries, truths) in zip(matches, pairs, strict=True):
        assert own.tolist() == torch.full_like(own, -1).index_put((queries,), truths).tolist()


@pytest.mark.parametrize("class_cost", ["focal", "softmax"])
def test_ultralytics(ultralytics, batch, class_cost):
    from ultralytics.models.utils.ops import HungarianMatcher

    batch.boxes[0, 200] = torch.nan
    matcher = HungarianMatcher({"class": 2, "bbox": 5, "giou": 2}, use_fl=class_cost == "focal", alpha=0.3, gamma=1.5)
    counts = [len(own) for own in batch.truths]
    pairs = matcher(batch.boxes, batch.logits, torch.cat(batch.truths), torch.cat(batch.classes), counts)
    pairs = [(queries, truths - sum(counts[:k])) for k, (queries, truths) in enumerate(pairs)]
    assert_same_pairs(ours(batch, class_cost=class_cost, alpha=0.3, gamma=1.5, nan_cost=0.0), pairs)


@pytest.mark.parametrize(
    ("class_cost", "name", "box_format", "fmt", "mode"),
    [("focal", "FocalLossCost", "xywh", "cxcywh", "giou"), ("softmax", "ClassificationCost", "xyxy", "xyxy", "iou")],
)
def test_mmdetection(mmdet, batch, class_cost, name, box_format, fmt, mode):
    from mmdet.models.task_modules.assigners import HungarianAssigner
    from mmengine.structures import InstanceData

    def in_pixels(boxes, fmt):
        return boxwise.convert(boxes * torch.tensor(SIZE[::-1] * 2), "cxcywh", fmt)

    assigner = HungarianAssigner(
        [
            {"type": name, "weight": 2},
            {"type": "BBoxL1Cost", "weight": 5, "box_format": box_format},
            {"type": "IoUCost", "weight": 2, "iou_mode": mode},
        ]
    )
    options = {
        "class_cost": class_cost,
        "mode": mode,
        "eps": 1e-12,
        "l1_weights": [1 / side for side in SIZE[::-1] * 2],
    }
    for boxes, logits, truths, classes in zip(batch.boxes, batch.logits, batch.truths, batch.classes, strict=True):
        predicted = InstanceData(bboxes=in_pixels(boxes, "xyxy"), scores=logits)
        real = InstanceData(bboxes=in_pixels(truths, "xyxy"), labels=classes)
        given = in_pixels(boxes, fmt), logits, in_pixels(truths, fmt), classes
        found = boxwise.assign_hungarian(*given, logits=True, fmt=fmt, **options)
        assert (found + 1).tolist() == assigner.assign(predicted, real, {"img_shape": SIZE}).gt_inds.tolist()


def test_transformers(batch):
    from transformers.loss.loss_deformable_detr import DeformableDetrHungarianMatcher
    from transformers.loss.loss_for_object_detection import HungarianMatcher

    outputs = {"logits": batch.logits, "pred_boxes": batch.boxes}
    targets = [{"boxes": own, "class_labels": labels} for own, labels in zip(batch.truths, batch.classes, strict=True)]
    for matcher, class_cost in (HungarianMatcher, "softmax"), (DeformableDetrHungarianMatcher, "focal"):
        assert_same_pairs(ours(batch, class_cost=class_cost, weights=(1, 5, 2)), matcher(1, 5, 2)(outputs, targets))


@pytest.mark.parametrize("shape", [(30, 30), (50, 20), (20, 50)], ids=str)
def test_max_cost_is_laps_limit(rng, shape):
    lap = pytest.importorskip("lap")
    for max_cost in 0.01, 0.05, 0.2, 0.8:
        cost = rng.random(shape)
        expected = lap.lapjv(cost, extend_cost=True, cost_limit=max_cost)[1]
        np.testing.assert_array_equal(boxwise.linear_assignment(cost, max_cost=max_cost), expected)
