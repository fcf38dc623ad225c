"""The convex hulls of many small sets of points, in PyTorch."""

import torch
from torch import Tensor


def convex_hull(points: Tensor) -> Tensor:
    """Return the (N, K, 2) corners round (N, K, 2) points, in the order of positive area and padded with the first.

    The gradient of a corner goes to the first of the points that lie there. With the points sorted from left to right,
    one belongs to the lower chain unless it is on or above a chord between an earlier and a later one. The upper
    chain is found likewise.
    """
    count, plain = points.shape[1], points.detach().double()
    order = plain[..., 1].argsort(dim=1, stable=True)
    order = order.gather(1, plain[..., 0].gather(1, order).argsort(dim=1, stable=True))
    x, y = plain[..., 0].gather(1, order), plain[..., 1].gather(1, order)
    new = torch.ones_like(order, dtype=torch.bool)
    new[:, 1:] = (x.diff() != 0) | (y.diff() != 0)
    lower, upper = new.clone(), new.clone()
    for at in range(1, count - 1):
        dx, dy = x - x[:, at, None], y - y[:, at, None]
        bend = dx[:, None, at + 1 :] * dy[:, :at, None] - dy[:, None, at + 1 :] * dx[:, :at, None]
        repeats = ~new[:, None, at + 1 :]
        lower[:, at] &= ~((bend <= 0) & ~repeats).flatten(1).any(1)
        upper[:, at] &= ~((bend >= 0) & ~repeats).flatten(1).any(1)
    rank, spare = torch.arange(count, device=points.device), 3 * count
    place, ring = torch.where(lower, rank, torch.where(upper, 2 * count - rank, spare)).sort(dim=1)
    corners = order.gather(1, ring.where(place < spare, 0))
    return points.gather(1, corners[..., None].expand(-1, -1, 2))


def polygon_area(corners: Tensor) -> Tensor:
    """Return the (N,) signed areas of (N, K, 2) polygons, in float64."""
    x, y = (corners.double() - corners[:, :1]).unbind(-1)
    return (x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(1) / 2


def fan_of_quads(corners: Tensor) -> list[Tensor]:
    """Cut (N, K, 2) convex polygons into (N, 8) quads that meet at the first corner."""
    closed = torch.cat([corners, corners[:, :1]], 1)
    return [
        torch.cat([closed[:, :1], closed[:, at : at + 3]], 1).flatten(1) for at in range(1, corners.shape[1] - 1, 2)
    ]
