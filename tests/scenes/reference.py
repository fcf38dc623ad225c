"""Both protocols, a detection at a time.

A data set maps each image's id to a dict of the arrays that `Evaluator.update` takes.
"""

import contextlib
import io

import numpy as np

from tests.iou.reference import overlap


def dota(images, label, fmt, threshold=0.5):
    """The 11-point AP, the all-point AP and the recall of one class."""
    positives = sum(((image["truth_classes"] == label) & ~image["ignore"]).sum() for image in images.values())
    rows = [(key, i) for key in sorted(images) for i in np.flatnonzero(images[key]["classes"] == label)]
    rows.sort(key=lambda row: -images[row[0]]["scores"][row[1]])
    matched, wrong, points = set(), 0, []
    for key, i in rows:
        image = images[key]
        own = np.flatnonzero(image["truth_classes"] == label)
        ious = [overlap(image["boxes"][i], image["truths"][j], fmt, exact=False) for j in own]
        best = own[np.argmax(ious)] if ious and max(ious) > threshold else None
        if best is not None and image["ignore"][best]:
            continue
        if best is None or (key, best) in matched:
            wrong += 1
        else:
            matched.add((key, best))
        points.append((len(matched) / positives, len(matched) / (len(matched) + wrong)))

    def precision(level):
        return max((precision for recall, precision in points if recall >= level), default=0)

    eleven = sum(precision(k * 0.1) for k in range(11)) / 11
    every = sum(precision(k / positives) for k in range(1, positives + 1)) / positives
    return eleven, every, len(matched) / positives


def coco_files(images):
    """The contents of COCO's annotation file and result file, for `xywh` boxes."""
    labels = sorted({int(c) for image in images.values() for c in (*image["classes"], *image["truth_classes"])})
    annotations, results = [], []
    for key, image in images.items():
        for box, label, crowd, area in zip(
            *(image[n].tolist() for n in ("truths", "truth_classes", "ignore", "areas")), strict=True
        ):
            place = {"id": len(annotations) + 1, "image_id": key, "category_id": label}
            annotations.append({**place, "bbox": box, "iscrowd": int(crowd), "area": area})
        for box, label, score in zip(*(image[name].tolist() for name in ("boxes", "classes", "scores")), strict=True):
            results.append({"image_id": key, "category_id": label, "bbox": box, "score": score})
    truth = {
        "images": [{"id": key, "file_name": f"{key}.jpg", "width": 640, "height": 640} for key in images],
        "categories": [{"id": label, "name": f"class {label}"} for label in labels],
        "annotations": annotations,
    }
    return truth, results


def pycocotools(truth, results):
    """The twelve numbers, NaN for its -1, and the precisions by threshold, recall, class, area and limit."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = truth
        labels.createIndex()
        run = COCOeval(labels, labels.loadRes(results), "bbox")
        run.evaluate()
        run.accumulate()
        run.summarize()
    return np.where(run.stats < 0, np.nan, run.stats), run.eval["precision"]


def on_a_grid(rng, step, count, labels):
    """`xywh` boxes on a coarse grid: IoUs tie, and fall on thresholds; areas fall on the ends of their ranges."""

    def boxes(n):
        return np.concatenate([rng.integers(0, 3, (n, 2)), rng.choice([1, 2, 3, 4, 5, 6, 8], (n, 2))], axis=1) * step

    images = {}
    for key in rng.permutation(1000)[:count].tolist():
        n, m = rng.choice([0, 3, 30, 130]), rng.choice([0, 1, 8, 30])
        truths = boxes(m)
        images[key] = {
            "boxes": boxes(n),
            "scores": rng.integers(0, 10, n) / 10,
            "classes": rng.integers(0, labels, n),
            "truths": truths,
            "truth_classes": rng.integers(0, labels, m),
            "ignore": rng.random(m) < 0.15,
            "areas": truths[:, 2] * truths[:, 3] * rng.choice([1, 1, 0.5], m),
        }
    return images
