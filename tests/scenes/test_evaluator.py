import pickle

import numpy as np
import pytest
import torch

import boxwise
from boxwise.scenes import Evaluator
from tests.references.boxes import random_boxes
from tests.scenes import reference
from tests.scenes.reference import on_a_grid

PROTOCOLS = ("dota", "coco")
BOX, FAR = [0, 0, 10, 10], [50, 50, 60, 60]


def jittered(rng, fmt, truth_fmt=None, count=4):
    """Detections near the truths or nowhere, with many equal scores."""
    images = {}
    for key in rng.permutation(100)[:count].tolist():
        truths = random_boxes(rng, 10, fmt, dtype=np.float64)
        truth_classes, picks = rng.integers(0, 2, 10), rng.integers(0, 10, 16)
        near = truths[picks] + rng.normal(0, 2, (16, truths.shape[1])) * (np.arange(truths.shape[1]) != 4)
        images[key] = {
            "boxes": np.concatenate([near, random_boxes(rng, 4, fmt, dtype=np.float64)]),
            "scores": rng.integers(0, 8, 20) / 8,
            "classes": np.concatenate([truth_classes[picks], rng.integers(0, 2, 4)]),
            "truths": boxwise.convert(truths, fmt, truth_fmt or fmt),
            "truth_classes": truth_classes,
            "ignore": rng.random(10) < 0.2,
        }
    return images


def filled(protocol, images, **options):
    evaluator = Evaluator(protocol, **options)
    for key, image in images.items():
        evaluator.update(key, **image)
    return evaluator


def one_image(protocol, boxes, truths, scores=None, options=None, **more):
    evaluator = Evaluator(protocol, **options or {})
    scores = -np.arange(len(boxes)) if scores is None else scores
    evaluator.update(0, boxes, scores, [0] * len(boxes), truths, [0] * len(truths), **more)
    return evaluator.compute()


def assert_same(a, b):
    np.testing.assert_equal((a.metrics, a.classes, a.curves), (b.metrics, b.classes, b.curves))


@pytest.mark.parametrize(
    ("fmt", "truth_fmt", "threshold"),
    [("quad", "quad", 0.5), ("obb", "obb_deg_ccw", 0.5), ("obb", "quad", 0.75), ("cxcywh", "xyxy", 0.3)],
)
def test_dota_follows_the_reference(rng, fmt, truth_fmt, threshold):
    images = jittered(rng, fmt, truth_fmt)
    result = filled("dota", images, fmt=(fmt, truth_fmt), iou_threshold=threshold).compute()
    expected = np.array([reference.dota(images, label, (fmt, truth_fmt), threshold) for label in (0, 1)])
    got = [[result.classes[label][name] for name in ("ap", "ap_all_points", "recall")] for label in (0, 1)]
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-12)
    assert 0.05 < result.map < 0.95
    assert result.map == pytest.approx(expected[:, 0].mean(), abs=1e-12)


def test_dota_with_ties_and_enough_truths_for_an_index(rng):
    images = on_a_grid(rng, 4.0, 70, 12)
    assert sum(len(image["truths"]) for image in images.values()) > 512
    result = filled("dota", images, fmt="xywh").compute()
    for label in range(3):
        assert result.classes[label]["ap_all_points"] == pytest.approx(
            reference.dota(images, label, "xywh")[1], abs=1e-12
        )


def test_dota_wants_more_than_the_threshold_and_coco_as_much():
    half = [0, 0, 5, 10]
    assert one_image("dota", [half], [BOX]).map == 0
    assert one_image("coco", [half], [BOX]).metrics["ap50"] == 1


def test_only_coco_gives_a_second_choice():
    truths = [BOX, [0, 0, 10, 12]]
    assert one_image("dota", [BOX, BOX], truths).metrics["recall"] == 0.5
    assert one_image("coco", [BOX, BOX], truths).metrics["ap50"] == 1


def test_a_difficult_truth_absorbs_any_number():
    result = one_image("dota", [FAR, FAR, BOX], [BOX, FAR], ignore=[0, 2])
    assert result.classes == {0: {"ap": 1, "ap_all_points": 1, "recall": 1, "truths": 1, "ignored": 1, "detections": 3}}


def test_a_recall_of_three_tenths_misses_its_level():
    truths = np.add(BOX, 20 * np.arange(10)[:, None])
    assert one_image("dota", truths[:3], truths).map == pytest.approx(3 / 11)


@pytest.mark.parametrize(("step", "count", "labels"), [(16.0, 12, 1), (8.0, 70, 5), (16.1, 20, 2), (0.1, 12, 1)])
def test_coco_equals_pycocotools(rng, step, count, labels):
    pytest.importorskip("pycocotools")
    images = on_a_grid(rng, step, count, labels)
    result = filled("coco", images, fmt="xywh").compute()
    numbers, precisions = reference.pycocotools(*reference.coco_files(images))
    np.testing.assert_allclose(list(result.metrics.values()), numbers, rtol=0, atol=1e-12)
    for label in range(labels):
        np.testing.assert_allclose(result.curves[label], precisions[0, :, label, 0, 2], rtol=0, atol=1e-12)
        assert result.classes[label]["ap"] == pytest.approx(precisions[:, :, label, 0, 2].mean(), abs=1e-12)


def test_coco_takes_rotated_boxes(rng):
    """Turning the whole scene changes nothing."""
    images = jittered(rng, "cxcywh")
    expected = filled("coco", images, fmt="cxcywh").compute()
    turn = np.array([[np.cos(0.7), np.sin(0.7)], [-np.sin(0.7), np.cos(0.7)]])
    for image in images.values():
        for name in ("boxes", "truths"):
            image[name] = np.column_stack(
                [image[name][:, :2] @ turn, image[name][:, 2:], np.full(len(image[name]), 0.7)]
            )
    assert_same(filled("coco", images, fmt="obb").compute(), expected)


def test_max_detections_is_reported_and_can_be_raised():
    truths = np.add(BOX, 20 * np.arange(150)[:, None])
    capped, free = (one_image("coco", truths, truths, options={"max_detections": limit}) for limit in (None, 150))
    assert capped.metrics["ar100"] == pytest.approx(2 / 3)
    assert capped.notes == ["Detections left out, past the best 100 of a class in an image: 50."]
    assert (free.map, free.metrics["ar150"], free.notes) == (1, 1, [])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_truths_score_one_against_themselves(rng, protocol):
    """So many groups that some share a span of the index, all in one place."""
    truths, classes = random_boxes(rng, 3000, "obb"), rng.integers(0, 30, (100, 30))
    evaluator = Evaluator(protocol, fmt="obb")
    truths = truths.reshape(100, 30, 5)
    evaluator.update(range(100), truths, rng.random((100, 30)), classes, truths, classes)
    assert evaluator.compute().map == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_batches_as_lists_and_padded(backend, rng, protocol):
    images = jittered(rng, "obb")
    expected = filled(protocol, images, fmt="obb").compute()
    columns = {name: [image[name] for image in images.values()] for name in next(iter(images.values()))}

    listed = Evaluator(protocol, fmt="obb")
    listed.update(list(images), **{name: [backend.put(part) for part in parts] for name, parts in columns.items()})
    assert_same(listed.compute(), expected)

    padded = Evaluator(protocol, fmt="obb")
    batch = {name: np.concatenate([parts, parts], axis=1) for name, parts in columns.items()}
    batch["classes"][:, 20:] = batch["truth_classes"][:, 10:] = -1
    batch = {name: backend.put(values) for name, values in batch.items()}
    padded.update(backend.put(list(images)), **batch)
    for values in batch.values():
        values[:] = 0  # a loop reuses its buffers
    assert_same(padded.compute(), expected)


def test_torchvision_boxes_bring_their_format():
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    truths = tv_tensors.BoundingBoxes([[50, 50, 10, 10]], format="XYWH", canvas_size=(64, 64))
    assert one_image("dota", [FAR], truths).map == 1
    with pytest.raises(ValueError, match="fmt must agree"):
        one_image("dota", [FAR], truths, options={"fmt": "xyxy"})


def test_half_precision_and_gradients():
    boxes = torch.tensor([BOX], dtype=torch.bfloat16, requires_grad=True)
    evaluator = Evaluator("dota")
    evaluator.update([torch.tensor([7])], [boxes], [torch.ones(1).half()], [torch.zeros(1).int()], [[BOX]], [[0]])
    assert evaluator.compute().map == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ranks_combine_and_repeats_count_once(rng, protocol):
    images = jittered(rng, "obb", count=7)
    shares = [torch.utils.data.DistributedSampler(images, 3, rank) for rank in range(3)]
    keys = list(images)
    ranks = [filled(protocol, {keys[k]: images[keys[k]] for k in share}, fmt="obb") for share in shares]
    ranks = pickle.loads(pickle.dumps([Evaluator(protocol), *ranks]))
    before = ranks[1].compute()
    result = Evaluator.combine(ranks).compute()
    assert_same(result, filled(protocol, images, fmt="obb").compute())
    assert result.notes == ["Repeats of an image left out: 2."]
    assert_same(Evaluator.combine(ranks[1:]).compute(), result)
    assert_same(ranks[1].compute(), before)


def test_ids_that_restart_in_each_batch_are_refused():
    evaluator = Evaluator("dota")
    evaluator.update("a", [BOX], [1], [0], [BOX], [0])
    with pytest.raises(ValueError, match="'a' twice with other truths"):
        evaluator.update(["b", "a"], [[], []], [[], []], [[], []], [[BOX], [FAR]], [[0], [0]])
    assert evaluator.compute().map == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_empties(protocol):
    assert np.isnan(Evaluator(protocol).compute().map)
    assert one_image(protocol, [], [BOX]).map == 0
    result = one_image(protocol, [BOX], np.zeros((0, 4)))
    assert np.isnan(result.map)
    assert result.notes == ["Detections left out, of classes with no truth (0): 1."]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_class_without_truths_stays_out_of_the_mean(protocol):
    evaluator = Evaluator(protocol)
    evaluator.update(0, [BOX] * 3, [1, 1, 1], [5, 2**40, 7], [BOX, BOX], [5, 7], ignore=[False, True])
    result = evaluator.compute()
    assert result.map == 1
    assert list(result.classes) == [5, 7, 2**40]
    assert list(result.curves) == [5]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_bad_values_match_nothing_and_nan_scores_come_last(protocol):
    assert one_image(protocol, [[0, 0, np.nan, 10], [0, 0, np.inf, 10], [0, 0, 0, 0], BOX], [BOX]).map == 0.25
    assert one_image(protocol, [BOX, FAR], [BOX], scores=[np.nan, -np.inf]).map == 0.5
    assert one_image(protocol, [BOX], [[0, 0, np.nan, 10]]).map == 0


@pytest.mark.parametrize(
    ("protocol", "options", "message"),
    [
        ("voc", {}, "protocol must be one of 'dota', 'coco'"),
        ("dota", {"iou_threshold": 50}, "iou_threshold must lie in"),
        ("dota", {"max_detections": 5}, "max_detections must be None"),
        ("coco", {"iou_threshold": 0.5}, "iou_threshold must be None"),
        ("coco", {"max_detections": 0}, "max_detections must be at least 1"),
        ("coco", {"fmt": "corners"}, "fmt must be one of"),
    ],
)
def test_bad_options(protocol, options, message):
    with pytest.raises(ValueError, match=message):
        Evaluator(protocol, **options)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"images": 1.5}, TypeError, "images must be an integer or a string"),
        ({"images": [1, 2]}, ValueError, "boxes must have an entry for each of the 2 images"),
        ({"boxes": BOX}, ValueError, r"boxes must have shape \(N, D\)"),
        ({"boxes": [[*BOX, 0]]}, ValueError, "fmt must name the convention"),
        ({"scores": [1, 2]}, ValueError, r"scores must have shape \(1,\)"),
        ({"scores": None}, TypeError, "scores must be an array, got None"),
        ({"classes": [0.5]}, TypeError, "classes must hold integers"),
        ({"truth_classes": [-2]}, ValueError, "truth_classes must be at least 0"),
        ({"ignore": []}, ValueError, r"ignore must have shape \(1,\)"),
    ],
)
def test_bad_arguments(change, error, message):
    good = {"images": 0, "boxes": [BOX], "scores": [1], "classes": [0], "truths": [BOX], "truth_classes": [0]}
    with pytest.raises(error, match=message):
        Evaluator("dota").update(**good | change)


def test_unlike_evaluators_do_not_combine():
    for other in (Evaluator("coco"), Evaluator("dota", iou_threshold=0.7), Evaluator("dota", fmt="obb_deg")):
        with pytest.raises(ValueError, match="must agree"):
            Evaluator.combine([Evaluator("dota", fmt="obb"), other])
    with pytest.raises(TypeError, match="one Evaluator or more"):
        Evaluator.combine([])
