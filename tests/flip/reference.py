"""Flips by slicing, an image and a box at a time."""

import numpy as np


def flip_images(images, direction="horizontal", which=None, sizes=None, channels_last=True):
    result = images.copy()
    for n, image in enumerate(result):
        if which is None or which[n]:
            pixels = image if channels_last else image.transpose(1, 2, 0)
            height, width = pixels.shape[:2] if sizes is None else np.broadcast_to(sizes, (len(images), 2))[n]
            part = pixels[:height, :width]
            part[...] = part[:: 1 if direction == "horizontal" else -1, :: 1 if direction == "vertical" else -1].copy()
    return result


def _across(box, fmt, width):
    if fmt == "xyxy":
        return [width - box[2], box[1], width - box[0], box[3]]
    if fmt == "yxyx":
        return [box[0], width - box[3], box[2], width - box[1]]
    if fmt == "xywh":
        return [width - (box[0] + box[2]), *box[1:]]
    if fmt == "quad":
        return [value for k in (1, 0, 3, 2) for value in (width - box[2 * k], box[2 * k + 1])]
    if fmt == "box3d":
        return [width - box[0], *box[1:-1], np.pi - float(box[-1])]
    return [width - box[0], *box[1:-1], box[-1] if fmt == "cxcywh" else -box[-1]]


def _down(box, fmt, height):
    if fmt == "xyxy":
        return [box[0], height - box[3], box[2], height - box[1]]
    if fmt == "yxyx":
        return [height - box[2], box[1], height - box[0], box[3]]
    if fmt == "xywh":
        return [box[0], height - (box[1] + box[3]), *box[2:]]
    if fmt == "quad":
        return [value for k in (3, 2, 1, 0) for value in (box[2 * k], height - box[2 * k + 1])]
    return [box[0], height - box[1], *box[2:-1], box[-1] if fmt == "cxcywh" else -box[-1]]


def flip_boxes(boxes, index, sizes, fmt="xyxy", direction="horizontal", which=None):
    """`sizes` has one (height, width) an image."""
    result = boxes.copy()
    for box, n in zip(result, index, strict=True):
        if 0 <= n < len(sizes) and (which is None or which[n]):
            height, width = np.asarray(sizes[n], boxes.dtype)
            if direction != "horizontal":
                box[:] = _down(box, fmt, height)
            if direction != "vertical":
                box[:] = _across(box, fmt, width)
    return result
