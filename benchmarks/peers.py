"""Other libraries' calls, for those that import.

Each function takes Boxwise's input, and returns for each peer a function that converts it and returns the call to time.
"""

import math
from functools import partial

import numpy as np
import torch
import torchvision
from torchvision.models.detection._utils import BoxCoder, Matcher

import boxwise
from benchmarks import inputs, mmcv_peers
from benchmarks.harness.rows import optional

cv2, lsnms, powerboxes = map(optional, ("cv2", "lsnms", "powerboxes"))


def ready(peers):
    return {name: prepare() for name, prepare in peers.items()}


def _present(peers):
    return {name: prepare for name, prepare in peers.items() if prepare}


def _tensors(*arrays):
    return [torch.as_tensor(array) for array in arrays]


def _degrees(boxes):
    return inputs.in_degrees(boxes.astype(np.float64))


def opencv_rectangles(degrees):
    return [((x, y), (w, h), angle) for x, y, w, h, angle in degrees.tolist()]


def iou(a, b, fmt):
    """torchvision has rotated IoU from 0.27 on. powerboxes gives 1 − IoU."""
    power, peers = isinstance(a, np.ndarray) and powerboxes, {}
    parallel = boxwise.get_num_threads() > 1 and power
    if fmt == "xyxy":
        peers = {
            "powerboxes": power and (lambda: partial(power.iou_distance, a, b)),
            "powerboxes parallel": parallel and (lambda: partial(power.parallel_iou_distance, a, b)),
            "torchvision": lambda: partial(torchvision.ops.box_iou, *_tensors(a, b)),
        }
    elif fmt == "obb" and isinstance(a, np.ndarray):

        def with_torchvision():
            turned = _tensors(*(boxwise.convert(boxes, "obb", "obb_deg_ccw") for boxes in (a, b)))
            return partial(torchvision.ops.box_iou, *turned, fmt="cxcywhr")

        peers = {
            "powerboxes": power and (lambda: partial(power.rotated_iou_distance, _degrees(a), _degrees(b))),
            "powerboxes parallel": parallel
            and (lambda: partial(power.parallel_rotated_iou_distance, _degrees(a), _degrees(b))),
            "torchvision": hasattr(torch.ops.torchvision, "box_iou_rotated") and with_torchvision,
        }
    return _present(peers | {"mmcv": fmt != "xyxy" and mmcv_peers.ops() and partial(mmcv_peers.iou, a, b, fmt)})


def assign(anchors, truths, fmt):
    """With thresholds of 0.3 and 0.7, and matches of low quality."""
    matcher = Matcher(0.7, 0.3, allow_low_quality_matches=True)

    def with_torchvision():
        tensors = _tensors(truths, anchors)
        return lambda: matcher(torchvision.ops.box_iou(*tensors))

    def with_our_matrix():
        return lambda: matcher(torch.as_tensor(boxwise.iou(truths, anchors, fmt=fmt)))

    return _present({"iou + Matcher": with_our_matrix, "box_iou + Matcher": fmt == "xyxy" and with_torchvision})


def _upright_nms(boxes, scores, threshold, groups):
    def with_powerboxes(function):
        return partial(function, boxes, scores.astype(np.float64), threshold, 0.0)

    def with_lsnms():
        moved = boxes.astype(np.float64) - boxes.min()  # it refuses negative coordinates
        return partial(lsnms.nms, moved, scores.astype(np.float64), threshold, class_ids=groups)

    def with_opencv():
        sized = boxwise.convert(boxes.astype(np.float64), "xyxy", "xywh")
        if groups is None:
            return partial(cv2.dnn.NMSBoxes, sized, scores, 0.0, threshold)
        return partial(cv2.dnn.NMSBoxesBatched, sized, scores, groups.astype(np.int32), 0.0, threshold)

    power = groups is None and powerboxes
    return {
        "powerboxes": power and (lambda: with_powerboxes(power.nms)),
        "powerboxes R-tree": power and (lambda: with_powerboxes(power.rtree_nms)),
        "lsnms": lsnms and with_lsnms,
        "OpenCV": cv2 and with_opencv,
    }


def _rotated_nms(boxes, scores, threshold):
    def with_powerboxes(function):
        return partial(function, _degrees(boxes), scores.astype(np.float64), threshold, 0.0)

    def with_opencv():
        return partial(cv2.dnn.NMSBoxesRotated, opencv_rectangles(_degrees(boxes)), scores, 0.0, threshold)

    return {
        "powerboxes": powerboxes and (lambda: with_powerboxes(powerboxes.rotated_nms)),
        "powerboxes R-tree": powerboxes and (lambda: with_powerboxes(powerboxes.rtree_rotated_nms)),
        "OpenCV": cv2 and with_opencv,
    }


def nms(boxes, scores, threshold, groups, fmt):
    on_cpu = isinstance(boxes, np.ndarray)
    mmcv = {"mmcv": mmcv_peers.ops() and partial(mmcv_peers.nms, boxes, scores, threshold, groups, fmt)}
    if fmt == "obb":
        return _present((_rotated_nms(boxes, scores, threshold) if on_cpu and groups is None else {}) | mmcv)

    def with_torchvision():
        if groups is None:
            return partial(torchvision.ops.nms, *_tensors(boxes, scores), threshold)
        return partial(torchvision.ops.batched_nms, *_tensors(boxes, scores, groups), threshold)

    others = _upright_nms(boxes, scores, threshold, groups) if on_cpu else {}
    return _present(others | {"torchvision": with_torchvision} | mmcv)


def eager_decode(xp, deltas, anchors):
    """Decode `obb` boxes with the array library `xp`."""
    centres = anchors[..., :2] + anchors[..., 2:4] * deltas[..., :2]
    sides = anchors[..., 2:4] * xp.exp(deltas[..., 2:4].clip(max=math.log(62.5)))
    angles = (anchors[..., 4:] + deltas[..., 4:] + math.pi / 2) % math.pi - math.pi / 2
    return xp.concatenate([centres, sides, angles], -1)


def decode(deltas, anchors, fmt):
    if fmt == "xyxy":
        return {"torchvision": lambda: partial(BoxCoder((1, 1, 1, 1)).decode_single, *_tensors(deltas, anchors))}
    peers = {
        "eager PyTorch": lambda: partial(eager_decode, torch, *_tensors(deltas, anchors)),
        "NumPy": isinstance(deltas, np.ndarray) and (lambda: partial(eager_decode, np, deltas, anchors)),
    }
    return _present(peers)


def draw(image, boxes, color):
    """Outlines, one pixel wide, of `obb` boxes on a copy of an (H, W, 3) array or a (3, H, W) tensor."""
    on_cpu = isinstance(image, np.ndarray)

    def planes():
        return image.transpose(2, 0, 1).copy() if on_cpu else image

    def with_opencv():
        polygons = list(boxwise.convert(boxes, "obb", "quad").round().astype(np.int32).reshape(-1, 4, 2))
        return lambda: cv2.polylines(image.copy(), polygons, True, color, 1)

    def with_powerboxes():
        colors = np.tile(np.uint8(color), (len(boxes), 1))
        return partial(powerboxes.draw_rotated_boxes, planes(), _degrees(boxes), colors, 1)

    def with_torchvision():
        tensors = _tensors(planes(), boxwise.convert(boxes, "obb", "quad"))
        return partial(torchvision.utils.draw_bounding_boxes, *tensors, colors=color)

    others = {"OpenCV": cv2 and with_opencv, "powerboxes": powerboxes and with_powerboxes} if on_cpu else {}
    return _present(others | {"torchvision": with_torchvision})
