"""SciPy's optimum, and DETR's costs in float64."""

import numpy as np

from tests.iou.reference import matrix


def total(cost, matches):
    """The number of pairs and their cost, once they are known to be one to one."""
    rows = np.flatnonzero(matches >= 0)
    assert matches.shape == cost.shape[:1]
    assert (matches >= -1).all()
    assert len(set(matches[rows])) == len(rows)
    return len(rows), cost[rows, matches[rows]].sum(dtype=np.float64)


def optimum(cost):
    """`total` for SciPy's own answer to finite costs."""
    from scipy.optimize import linear_sum_assignment

    return min(cost.shape), cost[linear_sum_assignment(cost)].sum(dtype=np.float64)


def solve(cost, valid=None, max_cost=None):
    """Each row gets a column of its own, which stands for no match. Without `max_cost`, those are as few as can be."""
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    rows, columns = cost.shape
    usable = np.isfinite(cost) & (True if valid is None else valid)
    if max_cost is None:
        most = (maximum_bipartite_matching(csr_array(usable)) >= 0).sum() if cost.size else 0
        spare = np.zeros((rows, rows - most))
    else:
        spare = np.where(np.eye(rows), max_cost, np.inf)
    _, found = linear_sum_assignment(np.hstack([np.where(usable, cost.astype(np.float64), np.inf), spare]))
    return np.where(found < columns, found, -1)


def assert_optimal(matches, cost, valid=None, max_cost=None):
    (count, found), (wanted_count, wanted) = total(cost, matches), total(cost, solve(cost, valid, max_cost))
    assert valid is None or valid[matches[matches >= 0]].all()
    if max_cost is None:
        assert count == wanted_count
    else:
        found, wanted = found - count * max_cost, wanted - wanted_count * max_cost
    np.testing.assert_allclose(found, wanted, rtol=1e-13, atol=1e-13)


def costs(
    boxes, scores, truths, classes, fmt, *, logits=False, weights=(2, 5, 2), mode="giou", class_cost="focal",
    alpha=0.25, gamma=2.0, eps=1e-8, l1_weights=1,
):  # fmt: skip
    boxes, scores, truths = (np.asarray(part, np.float64) for part in (boxes, scores, truths))
    if logits:
        scores = np.exp(scores) / (1 + np.exp(scores) if class_cost == "focal" else np.exp(scores).sum(1)[:, None])
    p = scores[:, classes]
    focal = -alpha * (1 - p) ** gamma * np.log(p + eps) + (1 - alpha) * p**gamma * np.log(1 - p + eps)
    l1 = (abs(boxes[:, None] - truths) * l1_weights).sum(2)
    terms = focal if class_cost == "focal" else -p, l1, 1 - matrix(boxes, truths, fmt, mode=mode)
    return sum(weight * term for weight, term in zip(weights, terms, strict=True))
