"""Points in boxes, and the least box around points."""

import numpy as np
import torch

import boxwise
from benchmarks import inputs, mmcv_peers
from benchmarks.harness.rows import Row, Target, deferred, get, optional, put
from tests.points import reference

SAMPLE = 200  # points whose results are checked
PEER_PAIRS = {"cpu": 10**7, "cuda": 10**9}


def lidar(batch, points, boxes):
    """Sweeps of 150 m, with things from pedestrians to trucks. A fifth of the points lie about one of them."""
    rng = np.random.default_rng(0)
    sides = np.float32([[0.8, 0.8, 1.8], [1.8, 0.8, 1.7], [4.5, 2, 1.7], [4.5, 2, 1.7], [11, 3, 3.5]])
    sides = sides[rng.integers(0, len(sides), (batch, boxes))] * rng.uniform(0.8, 1.2, (batch, boxes, 3))
    centres, yaws = rng.uniform([-75, -75, 0], [75, 75, 1], (batch, boxes, 3)), rng.uniform(-3, 3, (batch, boxes, 1))
    cloud = rng.uniform([-75, -75, -2], [75, 75, 4], (batch, points, 3))
    owners = rng.integers(0, boxes, cloud[:, ::5, :1].shape)
    cloud[:, ::5] = rng.normal(np.take_along_axis(centres, owners, 1), 0.7)
    return np.float32(cloud), np.float32(np.concatenate([centres, sides, yaws], -1)), "box3d"


def among(boxes, count):
    """Points that are uniform over the scene."""
    low, high = boxes[:, :2].min(0) - 50, boxes[:, :2].max(0) + 50
    return np.float32(np.random.default_rng(0).uniform(low, high, (1, count, 2))), boxes[None], "obb"


def _eager_inside(points, boxes):
    solid = points.shape[-1] == 3
    offset, yaw = points[..., None, :] - boxes[:, None, :, : 2 + solid], boxes[:, None, :, -1]
    half = boxes[:, None, :, 2 + solid : -1] / 2
    inside = (offset[..., 0] * yaw.cos() + offset[..., 1] * yaw.sin()).abs() <= half[..., 0]
    inside &= (offset[..., 1] * yaw.cos() - offset[..., 0] * yaw.sin()).abs() <= half[..., 1]
    return inside & (offset[..., 2].abs() <= half[..., 2]) if solid else inside


def _eager_first(points, boxes):
    found, first = _eager_inside(points, boxes).max(-1)
    return torch.where(found, first, -1)


@deferred
def _containment(name, device, make, locate=True, target=None):
    points, boxes, fmt = make()
    ours, function = (
        (put(points, device), put(boxes, device)),
        boxwise.locate_points if locate else boxwise.points_in_boxes,
    )
    eager, tensors = _eager_first if locate else _eager_inside, [torch.as_tensor(array) for array in ours]

    def check(result):
        expected = eager(torch.from_numpy(points[:, :SAMPLE]), torch.from_numpy(boxes))
        np.testing.assert_array_equal(get(result[:, :SAMPLE]), expected.numpy())

    fits = points[..., 0].size * boxes.shape[1] <= PEER_PAIRS[device]
    peers = {"eager PyTorch": lambda: eager(*tensors)} if fits else {}
    peers["mmcv"] = mmcv_peers.ops() and mmcv_peers.points_in_boxes(*tensors, locate)
    return Row(name, lambda: function(*ours, fmt=fmt), check, peers, target=target)


@deferred
def _fit(name, device, sets, count):
    points = np.random.default_rng(0).normal(100, [30, 10], (sets, count, 2)).astype(np.float32)
    ours, cv2 = put(points, device), optional("cv2")

    def check(result):
        box = get(result)[-1]
        assert boxwise.points_in_boxes(points[-1], box[None], margin=1e-3, fmt="obb").all()
        if count <= 100:
            reference.assert_least_box(box, points[-1], 1e-3)

    peers = {"OpenCV": lambda: [cv2.minAreaRect(own) for own in points]} if cv2 and device == "cpu" else {}
    return Row(name, lambda: boxwise.min_area_box(ours), check, peers)


def rows(device):
    def locate(name, make, target=None):
        return _containment(f"locate_points, {name}", device, make, target=target)

    target = Target(micros=100) if device == "cuda" else None
    yield locate("4 × 200,000 points, 500 box3d", lambda: lidar(4, 200_000, 500), target)
    yield locate("200,000 points, 40 box3d", lambda: lidar(1, 200_000, 40))
    for count, span in (10_000, 10_000), (100_000, 32_000):
        scene = f"{10 * count:,} points, scatter({count:,}, {span})"
        yield locate(scene, lambda count=count, span=span: among(inputs.scatter(count, span), 10 * count))
    yield locate("1,000,000 points, 100,000 of mixed sizes", lambda: among(inputs.mixed_sizes(100_000, 100_000), 10**6))
    yield locate("1,000,000 points, scatter(100,000, 1024)", lambda: among(inputs.scatter(100_000, 1024), 10**6))
    yield locate("1,000,000 points, 100,000 coincident", lambda: among(inputs.coincident(100_000), 10**6))
    if (harbour := inputs.harbour()) is not None:
        yield locate("1,000,000 points, DOTA P0706", lambda: among(harbour, 10**6))
    for points, boxes in (20_000, 500), (1_000_000, 8):
        name = f"points_in_boxes, {points:,} points, {boxes} box3d"
        yield _containment(name, device, lambda points=points, boxes=boxes: lidar(1, points, boxes), locate=False)
    for sets, count in (20_000, 9), (1000, 100), (100, 1000), (4, 100_000):
        yield _fit(f"min_area_box, {sets:,} sets of {count:,}", device, sets, count)
