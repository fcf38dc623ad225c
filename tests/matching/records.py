from numpy.testing import assert_array_equal

import boxwise
from tests.matching import reference
from tests.records import OBB, Record


def _check_hungarian(x, found):
    costs = reference.costs(x.boxes, x.deltas, x.others, x.classes, "obb", logits=True)
    assert_array_equal(found, reference.solve(costs))


RECORDS = [
    Record(
        "linear_assignment",
        thorough=lambda x: boxwise.linear_assignment(x.deltas, max_cost=-0.1),
        plain=lambda x: boxwise.linear_assignment(x.deltas),
        check=lambda x, found: reference.assert_optimal(found, x.deltas),
    ),
    Record(
        "assign_hungarian",
        thorough=lambda x: boxwise.assign_hungarian(
            x.boxes, x.deltas, x.others[:5], x.index[:5], valid=x.scores[:5] > 0.2, logits=True,
            l1_weights=(1 / 32, 1 / 24, 1 / 32, 1 / 24, 0.3), nan_cost=0.0, **OBB,
        ),
        plain=lambda x: boxwise.assign_hungarian(x.boxes, x.deltas, x.others, x.classes, logits=True, fmt="obb"),
        check=_check_hungarian,
    ),
]  # fmt: skip
