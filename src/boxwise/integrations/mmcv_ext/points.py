"""Points against boxes, and against each other."""

from torch import Tensor

from boxwise.compat import mmcv
from boxwise.compat.mmcv._point_sets import squared_distances
from boxwise.integrations.filling import add_grads, fill


def convex_iou(pointsets: Tensor, polygons: Tensor, ious: Tensor) -> None:
    fill(ious, mmcv.convex_iou(pointsets, polygons))


def convex_giou(pointsets: Tensor, polygons: Tensor, output: Tensor) -> None:
    output[:, -1], output[:, :-1] = mmcv.convex_giou(pointsets, polygons)


def min_area_polygons(pointsets: Tensor, polygons: Tensor) -> None:
    fill(polygons, mmcv.min_area_polygons(pointsets))


def points_in_polygons_forward(points: Tensor, polygons: Tensor, output: Tensor) -> None:
    fill(output, mmcv.points_in_polygons(points, polygons))


def chamfer_distance_forward(
    xyz1: Tensor, xyz2: Tensor, dist1: Tensor, dist2: Tensor, idx1: Tensor, idx2: Tensor
) -> None:
    for output, result in zip((dist1, dist2, idx1, idx2), mmcv.chamfer_distance(xyz1, xyz2), strict=True):
        fill(output, result)


def chamfer_distance_backward(
    xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor,
    graddist1: Tensor, graddist2: Tensor, gradxyz1: Tensor, gradxyz2: Tensor,
) -> None:  # fmt: skip
    add_grads([gradxyz1, gradxyz2], lambda a, b: squared_distances(a, b, idx1), [xyz1, xyz2], graddist1)
    add_grads([gradxyz1, gradxyz2], lambda a, b: squared_distances(b, a, idx2), [xyz1, xyz2], graddist2)


def points_in_boxes_part_forward(boxes_tensor: Tensor, pts_tensor: Tensor, box_idx_of_points_tensor: Tensor) -> None:
    fill(box_idx_of_points_tensor, mmcv.points_in_boxes_part(pts_tensor, boxes_tensor))


def points_in_boxes_all_forward(boxes_tensor: Tensor, pts_tensor: Tensor, box_idx_of_points_tensor: Tensor) -> None:
    fill(box_idx_of_points_tensor, mmcv.points_in_boxes_all(pts_tensor, boxes_tensor))


def points_in_boxes_cpu_forward(boxes_tensor: Tensor, pts_tensor: Tensor, pts_indices_tensor: Tensor) -> None:
    """This one takes a single scene, and has a row for each box."""
    fill(pts_indices_tensor, mmcv.points_in_boxes_cpu(pts_tensor[None], boxes_tensor[None])[0].T)
