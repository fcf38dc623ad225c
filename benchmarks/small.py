"""Every public function on 10 NumPy boxes, where Python is the whole cost. CPU only."""

from functools import partial
from unittest import mock

import boxwise
from benchmarks import checks, inputs, peers
from benchmarks.harness.rows import Row, Target, deferred
from benchmarks.inputs import RED, THRESHOLD
from tests.calls import RECORDS
from tests.records import scene

COUNT, TARGET = 10, Target(micros=10)
LONGER = dict.fromkeys(("roi_sample", "roi_align", "draw", "propose"), Target(micros=25))


def _upright_rows(x):
    a, b = inputs.upright(x.boxes), inputs.upright(x.others)
    pair, scored = (a, b, "xyxy"), (a, x.scores, THRESHOLD, None, "xyxy")
    for name, ours, check, others in [
        ("iou", partial(boxwise.iou, a, b), partial(checks.iou, *pair), peers.iou(*pair)),
        ("nms", partial(boxwise.nms, a, x.scores, THRESHOLD), partial(checks.nms, *scored), peers.nms(*scored)),
    ]:
        yield Row(f"{name}, {COUNT} upright boxes", ours, check, peers.ready(others), target=TARGET)


def _bare_call(record, x):
    """The record's call, with its arguments made beforehand as those of the peers are."""
    function = getattr(boxwise, record.name)
    with mock.patch.object(boxwise, record.name, wraps=function) as spy:
        record.plain(x)
    return partial(function, *spy.call_args.args, **spy.call_args.kwargs)


@deferred
def _rotated(name, x, record):
    others = {
        "iou": peers.iou(x.boxes, x.others, "obb"),
        "nms": peers.nms(x.boxes, x.scores, THRESHOLD, None, "obb"),
        "decode": peers.decode(x.deltas, x.boxes, "obb"),
        "draw": peers.draw(x.picture, x.boxes, RED),
    }
    ours, check, target = _bare_call(record, x), partial(record.check, x), LONGER.get(record.name, TARGET)
    return Row(name, ours, check, peers.ready(others.get(record.name, {})), target=target)


def rows(device):
    x = scene(COUNT)
    for record in RECORDS.values():
        yield _rotated(f"{record.name}, {COUNT} rotated boxes", x, record)
    yield from _upright_rows(x)
