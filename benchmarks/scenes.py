"""Evaluation, from files and from memory. CPU only.

The rows "from files" are mostly reading; the row "already read" shows the scoring alone.
"""

import contextlib
import functools
import io
import json
import tempfile
from pathlib import Path

import numpy as np

import boxwise
from benchmarks import inputs
from benchmarks.harness.rows import Row, Target, optional
from boxwise.labels import read
from boxwise.scenes import evaluate

SCENES, DOTA_CLASSES, COCO_CLASSES = 500, 15, 80


def _write_lines(path, form, table):
    path.write_text(form * len(table) % tuple(table.ravel().tolist()))


def _dota_files(folder, count):
    """`clusters`, twenty detections around each truth. The scenes keep their size, so more detections are denser."""
    rng = np.random.default_rng(0)
    truths = boxwise.convert(inputs.scatter(count // 20, 1024), "obb", "quad")
    boxes, scores = inputs.clusters(count, 1024)
    scenes, classes = rng.integers(0, SCENES, len(truths)), rng.zipf(1.5, len(truths)) % DOTA_CLASSES
    labels = np.column_stack([truths, classes])
    results = np.column_stack([scenes.repeat(20), scores, boxwise.convert(boxes, "obb", "quad")])
    for name in "truth", "results":
        (folder / name).mkdir(parents=True)
    for scene in range(SCENES):
        _write_lines(folder / "truth" / f"P{scene:04}.txt", "%.1f " * 8 + "kind-%d 0\n", labels[scenes == scene])
    for kind in range(DOTA_CLASSES):
        own = results[classes.repeat(20) == kind]
        own = own[own[:, 0].argsort(kind="stable")]
        _write_lines(folder / "results" / f"Task1_kind-{kind}.txt", "P%04d %.4f" + " %.1f" * 8 + "\n", own)
    return folder / "truth", folder / "results"


def _coco_files(folder, images):
    """As in val2017: about seven objects in an image, 1% of them crowds, and 100 detections, half near one."""
    rng = np.random.default_rng(0)

    def boxes(count):
        return np.hstack(
            [rng.uniform(0, 500, (count, 2)), np.exp(rng.normal(4, 0.9, (count, 1)) + rng.normal(0, 0.3, (count, 2)))]
        )

    owners = np.sort(rng.integers(0, images, 7 * images))
    truths, classes = boxes(len(owners)).round(2), (rng.zipf(2, len(owners)) + owners % 7 * owners) % COCO_CLASSES
    picks = np.sort(rng.integers(0, len(owners), 100 * images))
    near = rng.random(len(picks)) < 0.5
    jittered = truths[picks] + rng.normal(0, 0.1, (len(picks), 4)) * np.tile(truths[picks, 2:], 2)
    found = np.where(near[:, None], jittered, boxes(len(picks))).round(2)
    found_classes = np.where(rng.random(len(picks)) < 0.7, classes[picks], rng.integers(0, COCO_CLASSES, len(picks)))
    scores = (rng.random(len(picks)) * np.where(near, 1, 0.5)).round(5)
    objects = zip(owners.tolist(), classes.tolist(), truths.tolist(), strict=True)
    detections = zip(owners[picks].tolist(), found_classes.tolist(), found.tolist(), scores.tolist(), strict=True)
    truth = {
        "images": [{"id": k, "file_name": f"{k}.jpg", "width": 640, "height": 640} for k in range(images)],
        "categories": [{"id": k, "name": f"kind-{k}"} for k in range(COCO_CLASSES)],
        "annotations": [
            {
                "id": k,
                "image_id": i,
                "category_id": c,
                "bbox": b,
                "area": 0.6 * b[2] * b[3],
                "iscrowd": int(k % 100 == 0),
            }
            for k, (i, c, b) in enumerate(objects, 1)
        ],
    }
    results = [{"image_id": i, "category_id": c, "bbox": b, "score": s} for i, c, b, s in detections]
    folder.mkdir()
    for name, document in ("truth", truth), ("results", results):
        (folder / f"{name}.json").write_text(json.dumps(document))
    return folder / "truth.json", folder / "results.json"


def _read(truth, results):
    labels = read(truth)
    return labels, read(results, names=labels)


def _dota_row(folder, count, target):
    files = functools.cache(lambda: _dota_files(folder / f"dota-{count}", count))

    def check(result):
        """Recall, counted from the full matrices of one class."""
        truth, found = _read(files()[0], files()[1] / "Task1_kind-5.txt")
        kind, right = truth.classes.index("kind-5"), 0
        truth = truth.select(truth.class_index == kind)
        for scene in np.unique(truth.image_index):
            iou = boxwise.iou(found.quads[found.image_index == scene], truth.quads[truth.image_index == scene])
            right += len(set(iou.argmax(axis=1)[iou.max(axis=1) > 0.5]))
        assert result.classes["kind-5"]["recall"] == right / len(truth)
        assert sum(scores["detections"] for scores in result.classes.values()) == count

    name = f"DOTA evaluation, {count:,} detections on {SCENES} scenes, from files"
    return Row(name, lambda: evaluate(*_read(*files()), "dota"), check, target=target)


def _coco_rows(folder, images, peers, sources):
    """A peer is its pair of classes, for labels and for evaluation."""
    files = functools.cache(lambda: _coco_files(folder / f"coco-{images}", images))

    def peer_read(labels_class):
        labels = labels_class(str(files()[0]))
        return labels, labels.loadRes(str(files()[1]))

    def peer_score(load, labels_class, evaluation_class):
        with contextlib.redirect_stdout(io.StringIO()):
            run = evaluation_class(*load(labels_class), "bbox")
            run.evaluate()
            run.accumulate()
            run.summarize()
        return run.stats

    @functools.cache
    def expected():
        return [peer_score(peer_read, *classes) for classes in peers.values()]

    def check(result):
        assert 0.1 < result.map < 0.9
        for numbers in expected():
            np.testing.assert_allclose(list(result.metrics.values()), numbers, rtol=0, atol=1e-12)

    for source in sources:
        keep = functools.cache if source == "already read" else lambda load: load
        load, peer_load = keep(lambda: _read(*files())), keep(peer_read)
        yield Row(
            f"COCO evaluation, {100 * images:,} detections on {images:,} images, {source}",
            lambda load=load: evaluate(*load(), "coco"),
            check,
            {name: functools.partial(peer_score, peer_load, *classes) for name, classes in peers.items()},
            target=Target(speedup=1),
        )


def rows(device):
    fast, slow = {}, {}
    if hotcoco := optional("hotcoco"):
        fast["hotcoco"] = hotcoco.COCO, hotcoco.COCOeval
    if cocoeval := optional("pycocotools.cocoeval"):
        slow["pycocotools"] = optional("pycocotools.coco").COCO, cocoeval.COCOeval
    with tempfile.TemporaryDirectory() as folder:
        yield _dota_row(Path(folder), 100_000, None)
        yield _dota_row(Path(folder), 1_000_000, Target(micros=10e6))
        yield from _coco_rows(Path(folder), 100, slow | fast, ["from files"])
        # Here pycocotools would take minutes over its repeats.
        yield from _coco_rows(Path(folder), 5000, fast, ["from files", "already read"])
