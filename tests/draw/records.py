import boxwise
from benchmarks.inputs import RED
from tests.draw.reference import check_outlines
from tests.records import FIRST, LAST, Record

RECORDS = [
    Record(
        "draw",
        thorough=lambda x: boxwise.draw(x.images, x.boxes, x.index, classes=x.index, colors="red", fill=0.5, **FIRST),
        plain=lambda x: boxwise.draw(x.picture, x.boxes, colors=RED, **LAST),
        check=lambda x, found: check_outlines(x.boxes, found[..., 0] > 0),
    ),
]
