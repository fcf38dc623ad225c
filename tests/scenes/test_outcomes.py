"""Each detection's match, the best F1, the confusion matrix, and ProbIoU as the overlap."""

import numpy as np
import pytest

import boxwise
from boxwise.labels import read
from boxwise.scenes import Evaluator, evaluate
from tests.scenes.helpers import objects, square
from tests.scenes.test_evaluator import BOX, FAR, PROTOCOLS, filled, jittered, one_image
from tests.vectors import data_file


def plain_matches(image, protocol, mode, threshold=0.5):
    """One detection at a time, on the full matrix of overlaps."""
    overlaps, shares = (boxwise.iou(image["boxes"], image["truths"], mode=m, fmt="obb") for m in (mode, "iof"))
    matches = np.full(len(overlaps), -1)
    for i in np.argsort(-image["scores"], kind="stable"):
        own = np.flatnonzero(image["truth_classes"] == image["classes"][i]).tolist()
        if protocol == "dota":
            best = max(own, key=lambda j: overlaps[i, j], default=None)
            if best is not None and overlaps[i, best] > threshold:
                matches[i] = -2 if image["ignore"][best] else -1 if best in matches else best
        elif free := [j for j in own if not image["ignore"][j] and j not in matches and overlaps[i, j] >= 0.5]:
            matches[i] = max(free, key=lambda j: overlaps[i, j])
        elif any(image["ignore"][j] and shares[i, j] >= 0.5 for j in own):
            matches[i] = -2
    return matches


@pytest.mark.parametrize("overlap", ["iou", "probiou"])
@pytest.mark.parametrize(("protocol", "threshold"), [("coco", None), ("dota", 0.5), ("dota", 0.01)])
def test_matches_equal_a_plain_loop(rng, protocol, threshold, overlap):
    images = jittered(rng, "obb", count=12)
    found = filled(protocol, images, fmt="obb", overlap=overlap, iou_threshold=threshold).compute().matches
    np.testing.assert_equal(found, {key: plain_matches(x, protocol, overlap, threshold) for key, x in images.items()})
    assert {-2, -1, 0, 9} <= set(np.concatenate(list(found.values())))


def test_by_probiou_boxes_match_that_do_not_meet():
    options = {"overlap": "probiou", "iou_threshold": 0.05}
    assert one_image("dota", [[11, 0, 21, 10]], [BOX], options=options).map == 1
    assert one_image("dota", [[14, 0, 24, 10]], [BOX], options=options).map == 0


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_best_f1_is_the_best_of_all_cuts_and_the_matrix_agrees(rng, protocol):
    images = jittered(rng, "obb")
    evaluator = filled(protocol, images, fmt="obb")
    for label, best in evaluator.compute().best_f1.items():
        truths = sum(((x["truth_classes"] == label) & ~x["ignore"]).sum() for x in images.values())
        cuts = []
        for score in np.arange(8) / 8:
            kept = np.concatenate(
                [
                    plain_matches(x, protocol, "iou")[(x["classes"] == label) & (x["scores"] >= score)]
                    for x in images.values()
                ]
            )
            right, tried = (kept >= 0).sum(), (kept != -2).sum()
            cuts.append((2 * right / (tried + truths), score, right / max(tried, 1), right / truths))
            counts = evaluator.compute(confusion_at=score).confusion
            assert (counts[label, label], counts[:, label].sum(), counts[label].sum()) == (right, tried, truths)
        assert tuple(best[key] for key in ("f1", "score", "precision", "recall")) == pytest.approx(max(cuts))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_class_that_is_never_found_has_no_best_score(protocol):
    for boxes, scores in ([], []), ([FAR], [0.5]), ([BOX], [np.nan]):
        best = one_image(protocol, boxes, [BOX], scores).best_f1
        np.testing.assert_equal(best, {0: {"score": np.nan, "f1": 0, "precision": np.nan, "recall": 0}})
    assert Evaluator(protocol).compute(confusion_at=0).confusion.tolist() == [[0]]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_matches_and_confusion_of_tables(protocol):
    """A ship that is also called a car, a car called a ship, a ship found too weakly, and a car that is not there."""
    quads, images = [square(0, 0), square(20, 0), square(40, 0), square(60, 0)], ["b", "a"]
    truth = objects(quads[:3], images, class_index=[0, 1, 0], image_index=[0, 1, 1])
    columns = {"class_index": [1, 0, 0, 0, 1], "image_index": [0, 0, 1, 1, 1], "scores": [0.9, 0.8, 0.7, 0.1, 0.5]}
    result = evaluate(truth, objects([quads[0], *quads], images, **columns), protocol, confusion_at=0.5)
    assert result.matches.tolist() == [-1, 0, -1, 2, -1]
    assert result.confusion.tolist() == [[1, 0, 1], [1, 0, 0], [0, 2, 0]]
    assert evaluate(truth, truth, protocol).confusion is None


def test_detections_past_the_limit_do_not_count():
    assert one_image("coco", [FAR, BOX], [BOX], options={"max_detections": 1}).matches[0].tolist() == [-1, -2]


def test_the_manuals_figures_for_probiou():
    truth = read(data_file("dota_eval/labelTxt"))
    found = read(data_file("dota_eval/results"), names=truth)
    scores = [evaluate(truth, found, "coco", max_detections=300, overlap=name).map for name in ("iou", "probiou")]
    assert scores == pytest.approx([0.422, 0.576], abs=5e-4)
