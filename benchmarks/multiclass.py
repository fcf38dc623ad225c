"""From the raw output of a YOLO head to detections, beside Ultralytics and beside `nms_padded` with its glue."""

import os

import numpy as np
import torch

import boxwise
from benchmarks.harness.rows import Row, Target, deferred, get, optional, put
from examples.yolo_obb_postprocess import made_up_output
from tests.multiclass.reference import detections

HEADS = {"upright": (30, 80, 8400, 640), "rotated": (100, 15, 21504, 1024)}
"""Objects, classes, points and the side of the image."""
AS_ULTRALYTICS = {"upright": {"fmt": "cxcywh"}, "rotated": {"fmt": "obb", "mode": "probiou", "method": "fast"}}
THRESHOLD = 0.7
CROWDED = {"multi_label": True, "min_score": 0.098}
"""One in fifty of the scores of the background passes too, which makes 7,400 candidates of a rotated head."""


def _ultralytics(raw, rotated, class_count, min_score=0.25, multi_label=False, max_keep=300):
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
    if not (theirs := optional("ultralytics.utils.nms")):
        return None
    optional("torchvision")  # its NMS is the faster, and is used only if it is imported
    options = {"multi_label": multi_label, "max_det": max_keep, "nc": class_count, "max_time_img": 60}
    return lambda: theirs.non_max_suppression(raw, min_score, THRESHOLD, rotated=rotated, **options)


@deferred
def _row(name, device, kind, batch, target=None, dtype=np.float32, **limits):
    objects, class_count, points, side = HEADS[kind]
    rotated, options = kind == "rotated", AS_ULTRALYTICS[kind] | limits | {"iou_threshold": THRESHOLD}
    raw = made_up_output([objects] * batch, class_count, points, side)[:, : 4 + class_count + rotated]
    raw = put(np.ascontiguousarray(raw.numpy(), dtype), device)
    join = np.concatenate if device == "cpu" else torch.cat

    def parts():
        """A rotated head's angle is its last column, so its boxes are copied."""
        boxes = join([raw[:, :4], raw[:, -1:]], 1) if rotated else raw[:, :4]
        return boxes.mT, raw[:, 4 : 4 + class_count].mT

    given = None if rotated else parts()

    def by_hand():
        boxes, scores = map(torch.as_tensor, given or parts())
        best, classes = scores.max(2)
        kept = boxwise.nms_padded(boxes, best, THRESHOLD, 300, groups=classes, min_score=0.25, fmt=options["fmt"])
        rows = kept.indices.clamp(min=0)
        return boxes.take_along_dim(rows[..., None], 1), best.gather(1, rows), classes.gather(1, rows)

    def check(found):
        rules = dict(options)
        overlap = {"fmt": rules.pop("fmt"), "mode": rules.pop("mode", "iou")}
        boxes, scores = (np.float32(get(part[-1])) for part in parts())
        (some,) = np.nonzero(scores.max(1) > np.float32(rules.get("min_score", 0.25)))
        expected = detections(boxes[some], scores[some], lambda own: boxwise.iou(own, own, **overlap), **rules)
        indices, classes = (get(part[-1, : found.counts[-1]]).tolist() for part in (found.indices, found.classes))
        assert list(zip(indices, classes, strict=True)) == [(some[k], label) for k, label in expected]

    peers = {"Ultralytics": _ultralytics(torch.as_tensor(raw), rotated, class_count, **limits)}
    peers["nms_padded and glue"] = None if limits else by_hand
    return Row(name, lambda: boxwise.multiclass_nms(*given or parts(), **options), check, peers, None, target)


def rows(device):
    if device == "cpu":
        yield _row("multiclass_nms, upright, batch 1", device, "upright", 1, Target(speedup=5, peer="Ultralytics"))
        yield _row("multiclass_nms, rotated, batch 1", device, "rotated", 1, Target(speedup=100, peer="Ultralytics"))
        return
    yield _row("multiclass_nms, upright, batch 1", device, "upright", 1, Target(micros=60))
    yield _row("multiclass_nms, upright, batch 16", device, "upright", 16, Target(micros=110))
    yield _row("multiclass_nms, upright, batch 16, half precision", device, "upright", 16, dtype=np.float16)
    yield _row("multiclass_nms, rotated, batch 16", device, "rotated", 16, Target(micros=200))
    yield _row("multiclass_nms, rotated, batch 16, multi-label", device, "rotated", 16, Target(micros=2000), **CROWDED)
    yield _row(
        "multiclass_nms, rotated, batch 16, multi-label, all kept", device, "rotated", 16, max_keep=8000, **CROWDED
    )
