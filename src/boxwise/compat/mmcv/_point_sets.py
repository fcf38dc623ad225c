"""Sets of points in the plane, as RepPoints predicts them, against quads and against each other."""

import functools
import math

import torch
from torch import Tensor

import boxwise
from boxwise.compat._common import shaped
from boxwise.compat.mmcv._hull import convex_hull, fan_of_quads, polygon_area
from boxwise.core.arrays import as_stored, cast, check_together, stored_dtype, working_dtype

_POINTS = 9
_DISTANCES_AT_ONCE = 2**24
_HAIR = 1e-30  # a margin that takes the outline off a quad, and nothing more


def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    """Measure the IoU of the convex hull of each set of nine points with each quadrilateral.

    Args:
        pointsets: (N, 18) sets: the x and y of each point in turn.
        polygons: (M, 8) quads, in either winding.

    Returns:
        The (N, M) IoU, with no gradient.

    Example:
        >>> from boxwise.compat.mmcv import convex_iou
        >>> triangle = torch.tensor([[0.0, 0, 4, 0, 0, 4] + [1, 1] * 6])
        >>> convex_iou(triangle, torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4]]))
        tensor([[0.5000]])
    """
    points, quads = _checked(pointsets, polygons, "M")
    dtype, stored = working_dtype(points, quads), stored_dtype(points, quads)
    hull, quads = convex_hull(cast(points, dtype)), cast(quads, dtype)
    shared = _intersection(hull, quads, paired=False)
    union = (cast(polygon_area(hull), dtype)[:, None] + boxwise.area(quads)).sub_(shared)
    return cast(shared.div_(union.masked_fill_(union == 0, 1)).clamp_(max=1), stored)


def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """Measure the generalized IoU of the convex hull of each set of nine points with its own quadrilateral.

    Args:
        pointsets: (N, 18) sets: the x and y of each point in turn.
        polygons: (N, 8) quads, in either winding.

    Returns:
        The (N,) GIoU, which encloses the two in their convex hull, and its (N, 18) derivatives by `pointsets`.
        Autograd follows neither.

    Example:
        >>> from boxwise.compat.mmcv import convex_giou
        >>> triangle = torch.tensor([[1.0, 1, 3, 1, 1, 3] + [1.5, 1.5] * 6])
        >>> giou, grads = convex_giou(triangle, torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4]]))
        >>> giou, grads[0, :2]
        (tensor([0.1250]), tensor([-0.0625, -0.0625]))
    """
    points, quads = _checked(pointsets, polygons, None)
    dtype = stored_dtype(points, quads)
    with torch.inference_mode(False), torch.enable_grad():
        points, quads = points.to(torch.float64, copy=True).requires_grad_(), quads.to(torch.float64, copy=True)
        hull = convex_hull(points)
        shared = _intersection(hull, quads, paired=True)
        union = polygon_area(hull) + boxwise.area(quads) - shared
        around = polygon_area(convex_hull(torch.cat([points, quads.unflatten(1, (4, 2))], 1)))
        giou = shared / union.masked_fill(union == 0, 1) - (around - union) / around.masked_fill(around == 0, 1)
        (grads,) = torch.autograd.grad(giou.sum(), points)
    return cast(giou.detach(), dtype), cast(grads.flatten(1), dtype)


def min_area_polygons(pointsets: Tensor) -> Tensor:
    """Find the rotated rectangle of least area around each set of nine points.

    Args:
        pointsets: (N, 18) sets: the x and y of each point in turn.

    Returns:
        (N, 8) corners, with no gradient. They are the top right, top left, bottom left and bottom right of a rectangle
        that was then turned clockwise by less than a right angle.

    Example:
        >>> from boxwise.compat.mmcv import min_area_polygons
        >>> min_area_polygons(torch.tensor([[0.0, 0, 4, 0, 4, 2, 0, 2] + [1, 1] * 5]))
        tensor([[4., 0., 0., 0., 0., 2., 4., 2.]])
    """
    points = _points(pointsets)
    boxes = boxwise.min_area_box(points.double())
    turned_back = torch.cat([boxes[:, :2], boxes[:, 2:4].flip(1), boxes[:, 4:] + math.pi / 2], 1)
    corners = boxwise.convert(torch.where(boxes[:, 4:] < 0, turned_back, boxes), "obb", "quad")
    return cast(corners.unflatten(1, (2, 2, 2)).flip(2).flatten(1), stored_dtype(points))


def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """Test each point against each quadrilateral. A point on the outline is outside.

    Args:
        points: (N, 2) points.
        polygons: (M, 8) quads, in either winding.

    Returns:
        (N, M) float32: 1 where the quad holds the point, and else 0.

    Example:
        >>> from boxwise.compat.mmcv import points_in_polygons
        >>> points_in_polygons(torch.tensor([[1.0, 1], [4, 1]]), torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4]])).tolist()
        [[1.0], [0.0]]
    """
    points, polygons = shaped("points", points, "N", 2), shaped("polygons", polygons, "M", 8)
    return boxwise.points_in_boxes(points, polygons, margin=-_HAIR, fmt="quad").float()


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Find the nearest point of the other set for each point of two sets.

    Args:
        xyz1: (B, N, 2) points.
        xyz2: (B, M, 2) points.

    Returns:
        The (B, N) and (B, M) squared distances, whose gradient reaches both sets; then the int32 indices of those
        nearest points. The lowest index wins a tie.

    Example:
        >>> from boxwise.compat.mmcv import chamfer_distance
        >>> chamfer_distance(torch.tensor([[[0.0, 0]]]), torch.tensor([[[3.0, 4], [0, 2]]]))[:2]
        (tensor([[4.]]), tensor([[25.,  4.]]))
    """
    shaped("xyz2", xyz2, len(shaped("xyz1", xyz1, "B", "N", 2)), "M", 2)
    check_together({"xyz1": xyz1, "xyz2": xyz2})
    if 0 in (xyz1.shape[1], xyz2.shape[1]):
        raise ValueError(f"xyz1 and xyz2 must have a point in each set, got {tuple(xyz1.shape)}, {tuple(xyz2.shape)}")
    a, b = (cast(each, working_dtype(xyz1, xyz2)) for each in (xyz1, xyz2))
    of_a, of_b = _nearest(a.detach(), b.detach()), _nearest(b.detach(), a.detach())
    from_a, from_b = squared_distances(a, b, of_a), squared_distances(b, a, of_b)
    return as_stored(from_a, xyz1, xyz2), as_stored(from_b, xyz1, xyz2), of_a.int(), of_b.int()


def squared_distances(points: Tensor, others: Tensor, index: Tensor) -> Tensor:
    """Return how far each of (B, N, 2) points is from the one of `others` that its (B, N) index names."""
    return (points - others.gather(1, index.long()[..., None].expand(-1, -1, 2))).square().sum(-1)


def _nearest(points: Tensor, others: Tensor) -> Tensor:
    step = max(1, _DISTANCES_AT_ONCE // max(1, others.numel()))
    return torch.cat(
        [(part[:, :, None] - others[:, None]).square_().sum(-1).argmin(2) for part in points.split(step, 1)], 1
    )


def _points(pointsets: Tensor) -> Tensor:
    return shaped("pointsets", pointsets, "N", 2 * _POINTS).detach().unflatten(1, (_POINTS, 2))


def _checked(pointsets: Tensor, polygons: Tensor, count: str | None) -> tuple[Tensor, Tensor]:
    """Return (N, 9, 2) points, and quads: any `count` of them, or else one for each set."""
    points = _points(pointsets)
    quads = shaped("polygons", polygons, count or len(points), 8).detach()
    check_together({"pointsets": points, "polygons": quads})
    return points, quads


def _intersection(hull: Tensor, quads: Tensor, paired: bool) -> Tensor:
    parts = (boxwise.iou(part, quads, mode="intersection", paired=paired, fmt="quad") for part in fan_of_quads(hull))
    return functools.reduce(torch.add, parts)
