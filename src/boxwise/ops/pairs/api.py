"""The pairs that overlap, with no matrix."""

from boxwise.core.arrays import Array, Kind, as_arrays, dense, working_dtype
from boxwise.core.checks import real
from boxwise.core.formats import Formats
from boxwise.core.results import Pairs
from boxwise.ops.iou.api import pairing
from boxwise.runtime.declare import public
from boxwise.runtime.dispatch import call


@public()
def overlapping_pairs(a: Kind, b: Array, *, min_iou: float = 0.0, fmt: Formats = None) -> Pairs[Kind]:
    """Return the entries of `iou(a, b)` above `min_iou`, by row and then column, for boxes (N, D) and (M, D).

    A spatial index finds them, so time and memory follow the pairs that meet rather than N × M.
    On the GPU this waits once, for their count.
    """
    a, b = as_arrays(a=a, b=b)
    how, dtype = pairing("a", a, "b", b, fmt), working_dtype(a, b)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"a and b must have shapes (N, D) and (M, D), got {tuple(a.shape)} and {tuple(b.shape)}")
    least = real("min_iou", min_iou, 0, 1)
    return Pairs(*call("pairs.overlapping_pairs", dense(a, dtype), dense(b, dtype), *how, least))
