import numpy as np

import boxwise
from benchmarks.inputs import clusters, harbour
from tests.onnx.helpers import Exported, spoilt
from tests.references.boxes import random_boxes

NMS = {
    "rotated": lambda boxes, scores: boxwise.nms(boxes[0], scores[0], 0.3, fmt="obb"),
    "upright": lambda boxes, scores, groups: boxwise.nms(
        boxes[0, :, :4], scores[0], 0.5, groups=groups[0], top_k=700, max_keep=300, mode="ios", fmt="cxcywh"
    ),
    "padded": lambda boxes, scores, groups: boxwise.nms_padded(
        boxes, scores, 0.0, 40, groups=groups, min_score=0.25, mode="probiou", fmt="obb"
    ),
    "nothing suppresses": lambda boxes, scores: boxwise.nms(boxes[0], scores[0].double(), 1.0, fmt="obb"),
}


def _candidates(rng, boxes, scores=None, batch=1):
    shape = batch, len(boxes) // batch
    scores = rng.random(shape) if scores is None else np.reshape(scores, shape)
    return {
        "boxes": np.float32(boxes).reshape(*shape, 5),
        "scores": np.float32(scores),
        "groups": rng.integers(-1, 2, shape),
    }


def test_nms_keeps_the_very_boxes(rng):
    model = Exported(
        NMS, _candidates(rng, random_boxes(rng, 14), batch=2), dict.fromkeys(("boxes", "scores", "groups"), (0, 1))
    )

    def kept(*arguments, **options):
        return model.check(_candidates(rng, *arguments, **options))["rotated"][0].tolist()

    boxes, scores = clusters(1800, 1024)
    assert 10 < len(kept(boxes, scores, batch=2)) < 900
    kept(boxes, scores.round(1))  # ties
    kept(spoilt(rng, boxes), spoilt(rng, scores), batch=3)
    assert kept(boxes[:0]) == kept(boxes[:5], [np.nan] * 5) == []
    assert kept(boxes[:1]) == kept(boxes[[0] * 300], [0.0, -0.0] * 150) == [0]
    assert kept(np.zeros((300, 5)), np.ones(300)) == list(range(300))

    # Each box suppresses only the next, so each turn of the fixed point settles one.
    chain = [[4 * i, 0, 10, 10, 0] for i in range(600)]
    assert kept(chain, np.linspace(1, 0.5, 600)) == list(range(0, 600, 2))

    # Each pair overlaps by the threshold itself, so that rounding decides.
    first = random_boxes(rng, 400) + np.float32([[i % 20 * 300, i // 20 * 300, 0, 0, 0] for i in range(400)])
    assert 400 < len(kept(np.concatenate([first, first * [1, 1, 0.3, 1, 1]]))) < 800

    if (ships := harbour()) is not None:
        copies = np.concatenate([ships, *(ships + rng.normal(0, [3, 3, 2, 2, 0.1], ships.shape) for _ in range(5))])
        assert 0.9 * len(ships) < len(kept(copies)) < 2 * len(ships)


HEADS = {
    "rotated": lambda boxes, scores: boxwise.multiclass_nms(boxes, scores, max_keep=50, classes=[0, 2, 9], fmt="obb"),
    "fast": lambda boxes, scores: boxwise.multiclass_nms(
        boxes[..., :4].half(), (4 * scores - 2).half(), iou_threshold=0.3, logits=True, method="fast", fmt="cxcywh"
    ),
    "a box for each class": lambda boxes, scores: boxwise.multiclass_nms(
        boxes[..., None, :4] + 9 * scores[..., None], scores,
        multi_label=True, class_agnostic=True, top_k=400, min_score=0.5, fmt="cxcywh",
    ),
    "propose": lambda scores, boxes, sizes: boxwise.propose(
        [scores[..., 0], scores[..., 1]], [boxes[..., :4] / 128, boxes[..., 1:] / 64], [boxes[0, :, :4]] * 2, sizes,
        pre_nms=100, max_keep=60, min_size=4, fmt="cxcywh",
    ),
}  # fmt: skip


def _head(rng, batch, count):
    boxes, scores = random_boxes(rng, batch * count), rng.random((batch, count, 3), np.float32)
    return {"boxes": boxes.reshape(batch, count, 5), "scores": scores, "sizes": rng.integers(60, 200, (batch, 2))}


def test_multiclass_nms_and_propose(rng):
    model = Exported(HEADS, _head(rng, 2, 7), {"boxes": (0, 1), "scores": (0, 1), "sizes": (0,)})
    head = _head(rng, 3, 400)
    assert all(parts[-1].min() > 10 for parts in model.check(head).values())
    model.check(head | {"scores": head["scores"].round(1)})
    model.check(head | {"boxes": spoilt(rng, head["boxes"]), "scores": spoilt(rng, head["scores"])})
    assert not model.check(head | {"scores": 0 * head["scores"]})["rotated"][-1].any()
    for batch, count in (1, 1), (2, 0):
        model.check(_head(rng, batch, count))


def test_a_count_that_the_data_decides_flows_on(rng):
    def crops(images, boxes, scores):
        boxes = boxwise.clip(boxes, images.shape[2:])
        kept = boxes[boxwise.nms(boxes, scores, 0.3, min_score=0.5)]
        return kept, boxwise.roi_sample(images > 0.5, kept, None, 2, interpolation="nearest")

    def scene(height, width, count):
        images, scores = rng.random((1, 2, height, width), np.float32), rng.random(count, np.float32)
        return {"images": images, "boxes": random_boxes(rng, count, "xyxy"), "scores": scores}

    model = Exported({"crops": crops}, scene(20, 30, 9), {"images": (2, 3), "boxes": (0,), "scores": (0,)})
    assert 1 < len(model.check(scene(50, 40, 99))["crops"][1]) < 50
    assert len(model.check(scene(50, 40, 9) | {"scores": np.zeros(9, np.float32)})["crops"][1]) == 0
