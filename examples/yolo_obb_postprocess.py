"""Exact post-processing of a batch of raw YOLO-OBB output.

    python examples/yolo_obb_postprocess.py

An Ultralytics OBB head gives (B, 4 + classes + 1, N). For each of N candidates it holds the centre, width and height in
the input's pixels, a probability for each class, and last the angle in clockwise radians: Boxwise's `obb`.
End-to-end heads, whose output is (B, K, 7), need no suppression.

Ultralytics estimates the overlap from Gaussians (ProbIoU), lets a box that is itself suppressed suppress others, and
loops over the images. `postprocess` runs greedy NMS on the true IoU, for the whole batch, and never waits for the GPU.
Between two detections of one object ProbIoU is the higher, so Ultralytics' threshold of 0.7 is about 0.5 here.
For its very detections, give `multiclass_nms` that 0.7, with `mode="probiou"` and `method="fast"`.
"""

import argparse
import math
from typing import NamedTuple

import torch
from torch import Tensor

import boxwise


class Detections(NamedTuple):
    """Each image's detections come best first. Rows from its count on hold zeros, and the class -1."""

    boxes: Tensor  # (B, max_keep, 5)
    scores: Tensor  # (B, max_keep)
    classes: Tensor  # (B, max_keep)
    counts: Tensor  # (B,)


def postprocess(
    raw: Tensor, *, min_score: float = 0.25, iou_threshold: float = 0.5, max_keep: int = 300, agnostic: bool = False
) -> Detections:
    """Give each candidate its best class, and suppress within each class, or across them if `agnostic`."""
    if raw.ndim != 3 or raw.shape[1] < 6 or raw.shape[2] == 0:
        raise ValueError(f"raw must have shape (B, 4 + classes + 1, N) with N > 0, got {tuple(raw.shape)}")
    found = boxwise.multiclass_nms(
        torch.cat([raw[:, :4], raw[:, -1:]], 1).mT, raw[:, 4:-1].mT,
        iou_threshold=iou_threshold, min_score=min_score, max_keep=max_keep, class_agnostic=agnostic, fmt="obb",
    )  # fmt: skip
    return Detections(found.boxes, found.scores, found.classes, found.counts)


def made_up_output(objects: list[int], classes: int = 15, candidates: int = 21504, size: int = 1024) -> Tensor:
    """Stand in for a network: in image i, ten confident candidates crowd round each of `objects[i]` objects."""
    generator = torch.Generator().manual_seed(0)
    low, high = torch.tensor([[0, 0, 40, 20, -math.pi / 4], [size, size, 120, 40, 3 * math.pi / 4]])
    jitter = torch.tensor([1, 1, 2, 1, 0.02])
    boxes = low + (high - low) * torch.rand(len(objects), candidates, 5, generator=generator)
    scores = 0.1 * torch.rand(len(objects), candidates, classes, generator=generator)
    for image, count in enumerate(objects):
        crowd = torch.randperm(candidates, generator=generator)[: 10 * count].view(count, 10)
        boxes[image, crowd] = boxes[image, crowd[:, :1]] + jitter * torch.rand(count, 10, 5, generator=generator)
        labels = torch.randint(classes, (count, 1), generator=generator)
        scores[image, crowd, labels] = 0.5 + 0.5 * torch.rand(count, 10, generator=generator)
    return torch.cat([boxes[..., :4], scores, boxes[..., 4:]], -1).transpose(1, 2).contiguous()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="cuda if there is one")
    objects = [12, 0, 40, 3]
    raw = made_up_output(objects).to(parser.parse_args(arguments).device)
    found = postprocess(raw)
    print(f"raw output {tuple(raw.shape)}")
    for image, count in enumerate(found.counts.tolist()):
        print(f"image {image}: {objects[image]} objects, {count} detections")
        for box, score, label in zip(*(part[image, : min(count, 3)].tolist() for part in found[:3]), strict=True):
            print(f"  class {label:2}  score {score:.2f}  box", *(f"{number:7.2f}" for number in box))


if __name__ == "__main__":
    main()
