"""The pairs that overlap, with no matrix."""

from __future__ import annotations

from boxwise.core.arrays import Array, Kind, cast, dense_as, result_dtype, working_dtype
from boxwise.core.checks import real
from boxwise.core.formats import Formats
from boxwise.core.results import Pairs
from boxwise.core.roles import Boxes
from boxwise.geometry.shapes import pairing
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel


@operator(a=Boxes(), b=Boxes(place=1))
def overlapping_pairs(a: Kind, b: Array, *, min_iou: float = 0.0, fmt: Formats = None) -> Plan[Pairs[Kind]]:
    """List the entries of `iou(a, b)` above a threshold, without the matrix.

    A spatial index finds them, so time and memory follow the pairs that meet rather than N × M. On the GPU this waits
    once, for their count.

    Args:
        a: (N, D) boxes.
        b: (M, D') boxes.
        min_iou: Only a greater IoU is listed.
        fmt: One format, or a pair: that of `a`, then that of `b`.

    Returns:
        `rows`, `cols` and `values`, each (K,), by row and then column.

    Example:
        >>> boxwise.overlapping_pairs([[0, 0, 10, 10]], [[20, 0, 30, 10], [0, 0, 10, 8]])
        Pairs(rows=array([0]), cols=array([1]), values=array([0.8]))
    """
    options = *pairing(fmt, a=a, b=b), real("min_iou", min_iou, 0, 1)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"a and b must have shapes (N, D) and (M, D), got {tuple(a.shape)} and {tuple(b.shape)}")
    dtype, wanted = working_dtype(a, b), result_dtype(a, b)
    prepare_a, prepare_b, pairs = dense_as(a, dtype), dense_as(b, dtype), kernel("pairs.overlapping_pairs", a, b)

    def run(a: Array, b: Array) -> Pairs[Array]:
        rows, cols, values = pairs(prepare_a(a), prepare_b(b), *options)
        return Pairs(rows, cols, values if dtype == wanted else cast(values, wanted))

    return run
