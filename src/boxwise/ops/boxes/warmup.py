"""The usual calls, for `boxwise warmup`."""

from boxwise.ops.boxes.api import area, clip, convert, normalize_angle
from boxwise.ops.boxes.api_coding import decode, encode
from boxwise.ops.samples import Samples


def warm_up(samples: Samples) -> None:
    for fmt, _, boxes in samples.sets():
        area(boxes, fmt=fmt)
        for other in {"xyxy": ["cxcywh", "xywh", "quad"], "obb": ["xyxy", "quad"], "quad": ["xyxy", "obb"]}[fmt]:
            convert(convert(boxes, fmt, other), other, fmt)
        if fmt != "quad":
            decode(encode(boxes, boxes, fmt=fmt), boxes, fmt=fmt)
            clip(boxes, (8, 8), fmt=fmt)
    normalize_angle(samples.boxes("obb"), "le90", fmt="obb")
