"""What the commands compute beyond the operators' usual calls, for `boxwise warmup`."""

from boxwise import area, convert
from boxwise.ops.samples import Samples
from boxwise.scenes.evaluator import Evaluator


def warm_up(samples: Samples) -> None:
    for fmt, count, boxes in samples.sets():
        classes = samples.index(count)
        for protocol in "dota", "coco":
            evaluator = Evaluator(protocol, fmt=fmt)
            evaluator.update(0, boxes, samples.scores(count), classes, boxes, classes)
            evaluator.compute()
        for other in ("obb_deg", "obb_deg_ccw") if fmt == "obb" else ():
            convert(boxes, other, "quad")
        for other in ("xywh", "cxcywh") if fmt == "quad" else ():
            upright = convert(boxes, "quad", other)
            area(upright, fmt=other)
            convert(upright, other, "quad")
