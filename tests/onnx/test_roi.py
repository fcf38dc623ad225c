import numpy as np

import boxwise
from tests.onnx.helpers import Exported, spoilt
from tests.references.boxes import random_boxes

CALLS = {
    "pyramid": lambda maps, coarse, boxes, index: boxwise.roi_align(
        [maps, coarse], boxes, index, (3, 2), scale=[0.5, 0.25], canonical_size=120, fmt="obb"
    ),
    "given levels": lambda maps, coarse, boxes, index: boxwise.roi_align(
        [maps.double(), coarse.double()], boxes[:, :4], index, 7,
        scale=[0.5, 0.25], levels=index.flip(0), sampling_ratio=2, aligned=False, fmt="cxcywh",
    ),
    "bilinear": lambda maps, boxes, index: boxwise.roi_sample(
        maps, boxes, index, (4, 5), padding="zero", return_mask=True, fmt="obb"
    ),
    "nearest": lambda labels, batched: boxwise.roi_sample(
        labels, batched, None, 3, interpolation="nearest", layout="channels_last", fmt="cxcywh"
    ),
}  # fmt: skip


def _inputs(rng, batch, height, width, count):
    return {
        "maps": rng.random((batch, 40, height, width), np.float32),
        "coarse": rng.random((batch, 40, height // 2, width // 2), np.float32),
        "labels": rng.integers(1, 256, (batch, height, width, 2), np.uint8),
        "boxes": random_boxes(rng, count, span=60),
        "index": rng.integers(-1, batch + 1, count),
        "batched": random_boxes(rng, batch * count, "cxcywh", span=30).reshape(batch, count, 4),
    }


def test_roi_align_and_roi_sample(rng):
    axes = {
        "maps": (0, 2, 3),
        "coarse": (0, 2, 3),
        "labels": (0, 1, 2),
        "boxes": (0,),
        "index": (0,),
        "batched": (0, 1),
    }
    model = Exported(CALLS, _inputs(rng, 2, 12, 16, 5), axes, ["pyramid", "bilinear"])  # sums in another order
    inputs = _inputs(rng, 3, 30, 37, 70)
    assert all((parts[0] != 0).mean() > 0.03 for parts in model.check(inputs).values())
    model.check(inputs | {name: spoilt(rng, inputs[name]) for name in ("boxes", "batched")})
    model.check(inputs | {"boxes": inputs["boxes"] * np.float32([1, 1, 1e4, 1e4, 1])})
    inputs["maps"][:, :, 10, 10] = np.nan
    model.check(inputs | {"boxes": inputs["boxes"].round()})
    for sizes in (1, 2, 3, 1), (2, 8, 8, 0):
        model.check(_inputs(rng, *sizes))
