"""Whatever numbers the arrays hold, bad boxes give what is documented, and leave the results of good ones alone."""

import numpy as np
import pytest

import boxwise
from boxwise import scenes
from tests.generic.arguments import BAD_INDICES, assert_identical, spoiled
from tests.references.boxes import random_boxes, stored

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["xyxy", "obb", "quad"])
def fmt(request, backend):
    if backend.interpreted and request.param != "obb":
        pytest.skip("the interpreter is slow")
    return request.param


def counts(backend):
    """One count for each way in which kernels divide their work, and none a whole number of vectors or tiles."""
    return (11,) if backend.interpreted else (1, 33, 131, 1061)


def scene(rng, count, fmt):
    """Boxes on an image of 24 × 32, the same spoiled, the untouched rows, and the finite ones."""
    good = random_boxes(rng, count, span=40) * np.float32([0.5, 0.5, 0.3, 0.3, 1]) + np.float32([16, 12, 0, 0, 0])
    good = stored(good, fmt)
    bad, clean = spoiled(rng, good)
    return good, bad, clean, np.isfinite(bad).all(1)


def test_rows_are_independent(backend, rng, fmt):
    good, bad, clean, finite = scene(rng, counts(backend)[-1], fmt)
    calls = [lambda boxes: boxwise.area(boxes, fmt=fmt)]
    calls += [lambda boxes, dst=dst: boxwise.convert(boxes, fmt, dst) for dst in ("xyxy", "obb", "quad")]
    if fmt != "quad":
        calls.append(lambda boxes: boxwise.clip(boxes, (24, 32), fmt=fmt))
        calls.append(lambda boxes: boxwise.encode(boxes + 1, boxes, fmt=fmt))
        calls.append(lambda boxes: boxwise.decode(boxes / 50, boxes, clip_to=(24, 32), fmt=fmt))
    if fmt == "obb":
        calls.append(lambda boxes: boxwise.normalize_angle(boxes, "le90", fmt=fmt))
    for call in calls:
        assert_identical(backend.run(call, bad)[clean], backend.run(call, good)[clean])
    areas = backend.run(calls[0], bad)
    assert np.isnan(areas[~finite]).all()
    assert (areas[finite] >= 0).all()


def test_overlap(backend, rng, fmt):
    for count in counts(backend):
        good, bad, clean, finite = scene(rng, count, fmt)
        matrix = backend.run(boxwise.iou, bad, bad, fmt=fmt)
        assert_identical(matrix[clean][:, clean], backend.run(boxwise.iou, good[clean], good[clean], fmt=fmt))
        tame = (abs(bad) < 1e18).all(1)  # a larger box may overflow, and then has IoU 0 or NaN
        assert np.isnan(matrix[~np.outer(finite, finite)]).all()
        assert not np.isnan(matrix[tame][:, tame]).any()
        assert not ((matrix < 0) | (matrix > 1)).any()

        others = rng.permutation(count)
        paired = backend.run(boxwise.iou, bad, bad[others], paired=True, fmt=fmt)
        np.testing.assert_allclose(np.nan_to_num(paired), np.nan_to_num(matrix[np.arange(count), others]), atol=1e-5)

        rows, columns, values = backend.run(boxwise.overlapping_pairs, bad, bad, fmt=fmt)
        listed = np.zeros_like(matrix)
        listed[rows, columns] = values
        np.testing.assert_allclose(listed, np.nan_to_num(matrix), atol=1e-5)

        matches, best = backend.run(boxwise.assign, bad, bad[::2], low=0.3, high=0.6, low_quality=0.0, fmt=fmt)
        assert (matches[~finite] == -2).all()
        assert finite[::2][matches[matches >= 0]].all()
        assert np.isnan(best[~finite]).all()
        np.testing.assert_allclose(best[tame], np.nan_to_num(matrix[tame, ::2]).max(1), atol=1e-5)


def test_volumes_and_losses(backend, rng):
    good, bad, clean, finite = scene(rng, counts(backend)[-1], "box3d")
    values = backend.run(boxwise.iou3d, bad, good, paired=True)
    assert np.isnan(values[~finite]).all()
    np.testing.assert_allclose(values[clean], 1, atol=1e-5)
    weight = clean.astype(np.float32)
    assert abs(backend.run(boxwise.iou_loss, bad, good, weight=weight, reduction="none", fmt="box3d")).max() < 1e-5


@pytest.mark.parametrize("paired", [False, True])
def test_gradients_of_overlap(tensors, rng, paired):
    good, bad, clean, _ = scene(rng, 9 if tensors.interpreted else 531, "obb")
    gradients = []
    for boxes in good, bad:
        boxes = tensors.put(boxes).requires_grad_()
        boxwise.iou(boxes, tensors.put(good + 0.5), paired=paired, fmt="obb").sum().backward()
        gradients.append(tensors.get(boxes.grad)[clean])
    assert_identical(*gradients)


@pytest.mark.parametrize("index", ["bitsets", "tree"])
def test_suppression(backend, rng, fmt, index, monkeypatch):
    if index == "tree":
        if backend.name != "numpy":
            pytest.skip("only the CPU has a choice")
        monkeypatch.setattr("boxwise.ops.nms.cpu._FEW", 0)
        monkeypatch.setattr("boxwise.ops.nms.cpu_soft._FEW", 0)
    for count in counts(backend):
        _, boxes, _, finite = scene(rng, count, fmt)
        scores, groups = spoiled(rng, rng.random(count, np.float32))[0], rng.choice(BAD_INDICES, count)
        beats = (backend.run(boxwise.iou, boxes, boxes, fmt=fmt) > 0.37) & (groups[:, None] == groups)
        alive, expected = finite & ~np.isnan(scores), []
        for at in np.argsort(-scores, kind="stable"):
            if alive[at]:
                expected.append(at)
                alive &= ~beats[at]
        assert backend.run(boxwise.nms, boxes, scores, 0.37, groups=groups, fmt=fmt).tolist() == expected

        batch = np.stack([boxes, boxes * np.nan]), np.stack([scores] * 2)
        padded, totals = backend.run(boxwise.nms_padded, *batch, 0.37, 7, groups=np.stack([groups] * 2), fmt=fmt)
        assert padded.tolist() == [(expected + [-1] * 7)[:7], [-1] * 7]
        assert totals.tolist() == [len(expected[:7]), 0]

        kept, final = backend.run(boxwise.soft_nms, boxes, scores, groups=groups, max_keep=count // 4 + 1, fmt=fmt)
        assert finite[kept].all()
        assert len(set(kept)) == len(kept)
        assert ((final > 0) & (final <= scores[kept])).all()
        assert (final[1:] <= final[:-1]).all()


def test_proposals(backend, rng):
    for count in counts(backend):
        anchors = scene(rng, count, "xyxy")[1]
        scores, deltas = (spoiled(rng, rng.random((count, *tail), np.float32))[0][None] for tail in ((), (6,)))
        options = {"pre_nms": 600, "max_keep": 40, "coder": "midpoint", "fmt": "obb"}
        boxes, found, (total,) = backend.run(boxwise.propose, scores, deltas, anchors, (24, 32), **options)
        assert np.isfinite(boxes).all()
        assert not np.isnan(found).any()
        assert not boxes[0, total:].any()


def spoiled_index(rng, count):
    """An index of two images with some entries out of range, and the rest."""
    index = np.where(rng.random(count) < 0.25, rng.choice(BAD_INDICES, count), rng.integers(0, 2, count))
    return index, (index == 0) | (index == 1)


CROPS = {
    "bilinear": lambda *args, **options: boxwise.roi_sample(*args, (2, 3), **options),
    "nearest": lambda *args, **options: boxwise.roi_sample(
        *args, 3, interpolation="nearest", padding="zero", **options
    ),
    "adaptive": lambda *args, **options: boxwise.roi_align(*args, 2, **options),
    "fixed": lambda *args, **options: boxwise.roi_align(*args, 2, sampling_ratio=2, aligned=False, **options),
    "pyramid": lambda maps, *args, **options: boxwise.roi_align(
        [maps, maps[:, 1::2, 1::2]], *args, 2, scale=[1, 0.5], canonical_size=100, **options
    ),
}


@pytest.mark.parametrize("name", CROPS)
def test_crops_and_their_gradients(backend, rng, fmt, name):
    if (fmt == "quad" and name not in ("bilinear", "nearest")) or (backend.interpreted and name != "adaptive"):
        pytest.skip("roi_align refuses quads, and the interpreter is slow")
    count, options = 9 if backend.interpreted else 301, {"layout": "channels_last", "fmt": fmt}
    (good, bad, clean, finite), (index, placed) = scene(rng, count, fmt), spoiled_index(rng, count)
    maps = rng.random((2, 8, 16, 3) if backend.interpreted else (2, 24, 32, 19), np.float32)
    if name != "adaptive":
        maps = np.moveaxis(np.moveaxis(maps, 3, 1).copy(), 1, 3)  # planes in memory
    crops = backend.run(CROPS[name], maps, bad, index, **options)
    assert_identical(crops[clean], backend.run(CROPS[name], maps, good, index, **options)[clean])
    assert not crops[~(finite & placed)].any()
    assert ((crops >= 0) & (crops <= 1.001)).all()
    for deterministic in () if backend.name == "numpy" else (False, True):
        source = backend.put(maps).requires_grad_()
        CROPS[name](
            source, backend.put(bad), backend.put(index), deterministic=deterministic, **options
        ).sum().backward()
        np.testing.assert_allclose((backend.get(source.grad) * maps).sum(), crops.sum(), 1e-3)


def test_masks_and_levels(backend, rng):
    count, options = counts(backend)[-1], {"layout": "channels_last", "fmt": "obb"}
    (good, bad, _, finite), (index, placed) = scene(rng, count, "obb"), spoiled_index(rng, count)
    maps, (levels, on_a_level) = np.ones((2, 24, 32, 1), np.float32), spoiled_index(rng, count)
    _, mask = backend.run(CROPS["bilinear"], maps, bad, index, return_mask=True, **options)
    assert not mask[~(finite & placed)].any()
    crops = backend.run(CROPS["pyramid"], maps, good, index, levels=levels, **options)
    assert not crops[~(placed & on_a_level)].any()


def test_flips(backend, rng, fmt):
    count = counts(backend)[-1]
    (good, bad, clean, _), (index, placed) = scene(rng, count, fmt), spoiled_index(rng, count)
    images = spoiled(rng, rng.random((2 * 24, 32, 3), np.float32))[0].reshape(2, 24, 32, 3)
    options = {"layout": "channels_last", "direction": "both", "fmt": fmt}
    flipped, boxes = backend.run(boxwise.flip, images, bad, index, **options)
    assert_identical(flipped, images[:, ::-1, ::-1])
    assert_identical(boxes[~placed], bad[~placed])
    assert_identical(boxes[clean], backend.run(boxwise.random_flip, images, good, index, p=1.0, **options)[1][clean])


@pytest.mark.parametrize("style", [{"fill": 0.5}, {"width": 2**63, "normalized": True}])
def test_drawing(backend, rng, fmt, style):
    """The boxes name only the middle image of three, so a stray write would show on the others."""
    for count in counts(backend):
        (_, boxes, _, finite), (index, placed) = scene(rng, count, fmt), spoiled_index(rng, count)
        index = np.where(placed, 1, index + (index == 2))
        images, options = np.zeros((3, 24, 32, 3), np.uint8), {"colors": "red", "layout": "channels_last", "fmt": fmt}
        picture = backend.run(boxwise.draw, images, boxes, index, **options, **style)
        shown = finite & placed
        assert_identical(picture, backend.run(boxwise.draw, images, boxes[shown], index[shown], **options, **style))
        assert not picture[::2].any()
        assert not backend.run(boxwise.draw, images, boxes, index, labels=["x"] * count, **options)[::2].any()


@pytest.mark.parametrize("protocol", ["dota", "coco"])
def test_evaluation(rng, protocol):
    evaluator = scenes.Evaluator(protocol, fmt="obb")
    for image, count in enumerate((1, 33, 1061)):
        good, bad, _, finite = scene(rng, count, "obb")
        classes = rng.integers(0, 3, count)
        evaluator.update(image, bad[finite], good[finite, 0], classes[finite], bad[finite], classes[finite])
    assert 0 < evaluator.compute().map <= 1
