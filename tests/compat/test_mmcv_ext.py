"""The stand-ins for mmcv's compiled functions, called as mmcv's Python calls them, against `compat.mmcv`."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from boxwise.compat import mmcv
from boxwise.integrations.mmcv_ext import FUNCTIONS
from tests.references.boxes import random_boxes


class Caller:
    """Makes float64 tensors on one device, and calls the functions with no gradients, as an autograd.Function does."""

    def __init__(self, device, rng):
        self.put, self.rng, self.empty = device.put, rng, device.put(np.empty(0))

    def random(self, *shape):
        return self.put(self.rng.normal(size=shape)).requires_grad_()

    def boxes(self, count, fmt):
        return self.put(random_boxes(self.rng, count, fmt, 30))

    def __getattr__(self, name):
        return torch.no_grad()(FUNCTIONS[name])


@pytest.fixture
def ext(device, rng):
    return Caller(device, rng)


def blanks(result, inputs):
    """A gradient of `result`, those of `inputs` that follow from it, and zeros for the result and for those."""
    gradient = torch.arange(result.numel()).reshape(result.shape).to(result).cos()
    grads = torch.autograd.grad(result, inputs, gradient)
    return gradient, grads, torch.zeros_like(result), tuple(map(torch.zeros_like, inputs))


def test_overlaps(ext):
    for name, fmt in ("box_iou_rotated", "obb"), ("box_iou_quadri", "quad"):
        a, b = ext.boxes(3, fmt), ext.boxes(2, fmt)
        getattr(ext, name)(a, b, ious := a.new_zeros(6), mode_flag=1, aligned=False)
        assert_close(ious.view(3, 2), getattr(mmcv, name)(a, b, "iof"))
    a, b = ext.boxes(3, "xyxy"), ext.boxes(3, "xyxy")
    ext.bbox_overlaps(a, b, ious := a.new_zeros(3), mode=0, aligned=True, offset=1)
    assert_close(ious, mmcv.bbox_overlaps(a, b, "iou", True, 1))
    a, b = ext.boxes(3, "box3d"), ext.boxes(2, "box3d")
    ext.iou3d_boxes_overlap_bev_forward(a, b, areas := a.new_zeros(3, 2))
    assert_close(areas, mmcv.boxes_overlap_bev(a, b))


def test_suppression(ext):
    boxes, scores = ext.boxes(12, "xyxy"), ext.put(ext.rng.random(12, np.float32))
    assert_close(ext.nms(boxes, scores, iou_threshold=0.3, offset=1), mmcv.nms(boxes, scores, 0.3, 1)[1])
    dets, options = boxes.new_zeros(12, 5), {"iou_threshold": 0.3, "sigma": 0.4, "min_score": 0.2, "offset": 0}
    keep = ext.softnms(boxes, scores, dets, method=2, **options)
    assert_close((dets[: len(keep)], keep), mmcv.soft_nms(boxes, scores, method="gaussian", **options))
    assert ext.nms_match(dets, iou_threshold=0.3) == [group.tolist() for group in mmcv.nms_match(dets, 0.3)]
    order, boxes = scores.argsort(descending=True), ext.boxes(12, "box3d")
    for name in "nms3d", "nms3d_normal":
        keep, count = torch.zeros_like(order), order.new_zeros(())
        getattr(ext, f"iou3d_{name}_forward")(boxes[order], keep, count, nms_overlap_thresh=0.3)
        assert_close(order[keep[:count]], getattr(mmcv, name)(boxes, scores, 0.3))


def test_labels_are_ignored_as_by_the_compiled_kernels(ext):
    scores, labels = ext.put(ext.rng.random(12, np.float32)), ext.put(np.arange(12))
    order = scores.argsort(descending=True)
    for name, fmt, more in ("nms_rotated", "obb", [labels]), ("nms_quadri", "quad", []):
        dets = torch.column_stack([ext.boxes(12, fmt), labels])
        keep = getattr(ext, name)(dets, scores, order, dets[order], *more, 0.1, True)
        assert_close(keep, getattr(mmcv, name)(dets[:, :-1], scores, 0.1)[1])
        assert len(keep) < 12


@pytest.mark.parametrize(("corners", "copies"), [(0, 1), (2, 1), (3, 1), (8, 1), (4, 2), (4, 3), (7, 2)])
def test_sorted_vertices_enclose_their_polygon(ext, corners, copies):
    ring = np.exp(2j * np.pi * np.arange(corners) / max(corners, 1))
    spots, places = ext.rng.normal(size=24) + 1j, ext.rng.permutation(24)[: corners * copies]
    spots[places] = np.tile(ring, copies)
    vertices, mask = ext.put([[np.stack([spots.real, spots.imag], -1)]]), ext.put([[np.isin(range(24), places)]])
    index = ext.diff_iou_rotated_sort_vertices_forward(vertices, mask, mask.sum(2).int())
    assert (index.shape, index.dtype) == ((1, 1, 9), torch.int32)
    path = spots[index[0, 0].tolist()]
    assert (path[:-1].conj() * path[1:]).imag.sum() == pytest.approx((ring.conj() * np.roll(ring, -1)).imag.sum())


def test_points(ext):
    sets, quads = ext.random(3, 18) * 20, ext.boxes(3, "quad").double()
    ext.convex_iou(sets, quads, ious := sets.new_zeros(3, 3))
    ext.convex_giou(sets, quads, both := sets.new_zeros(3, 19))
    ext.min_area_polygons(sets, corners := sets.new_zeros(3, 8))
    assert_close((ious, corners), (mmcv.convex_iou(sets, quads), mmcv.min_area_polygons(sets)))
    assert_close((both[:, -1], both[:, :-1]), mmcv.convex_giou(sets, quads))
    points, quads = sets.detach().float().view(-1, 2), quads.float()
    ext.points_in_polygons_forward(points, quads, inside := points.new_zeros(27, 3))
    assert_close(inside, mmcv.points_in_polygons(points, quads))
    points, boxes = points.view(1, -1, 3), ext.boxes(4, "box3d")[None]
    first, inside, turned = (points.new_zeros(shape).int() for shape in [(1, 18), (1, 18, 4), (4, 18)])
    ext.points_in_boxes_part_forward(boxes, points, first)
    ext.points_in_boxes_all_forward(boxes, points, inside)
    ext.points_in_boxes_cpu_forward(boxes[0], points[0], turned)
    assert_close((first, inside), (mmcv.points_in_boxes_part(points, boxes), mmcv.points_in_boxes_all(points, boxes)))
    assert_close(turned.T, inside[0])
    assert inside.any()


def test_chamfer_distance(ext):
    sets = ext.random(2, 4, 2), ext.random(2, 3, 2)
    expected = mmcv.chamfer_distance(*sets)
    gradient, grads, _, found = blanks(torch.cat(expected[:2], 1), sets)
    ext.chamfer_distance_forward(*sets, *(outputs := tuple(map(torch.zeros_like, expected))))
    ext.chamfer_distance_backward(*sets, *outputs[2:], *gradient.split([4, 3], 1), *found)
    assert_close((outputs, found), (expected, grads))


@pytest.mark.parametrize("name", ["roi_align", "roi_align_rotated", "riroi_align_rotated", "roi_pool"])
def test_pooling(ext, name):
    maps, rois = ext.random(2, 4, 6, 7), ext.put(np.array([[1, 2.2, 3.1, 9.3, 8.4, 0.7], [0, 7, 5, 30, 9, -1]]))
    rois = rois if "rotated" in name else rois[:, :5]
    options = {
        "roi_align": {"sampling_ratio": 2, "aligned": False},
        "roi_align_rotated": {"sampling_ratio": 2, "aligned": False, "clockwise": True},
        "riroi_align_rotated": {"num_samples": 2, "num_orientations": 2, "clockwise": True},
    }.get(name, {}) | {"spatial_scale": 0.5}
    expected = getattr(mmcv, name)(maps, rois, (2, 3), **options)
    gradient, grads, output, found = blanks(expected, [maps])
    if name == "roi_align":
        kept, options = [ext.empty] * 2, options | {"aligned_height": 2, "aligned_width": 3, "pool_mode": 1}
    else:
        kept, options = [output.int()] * (name == "roi_pool"), options | {"pooled_height": 2, "pooled_width": 3}
    getattr(ext, f"{name}_forward")(maps, rois, output, *kept, **options)
    getattr(ext, f"{name}_backward")(gradient, rois, *kept, *found, **options)
    assert_close((output, found), (expected, grads))


def test_rotated_features(ext):
    filters, indices = ext.random(2, 3, 1, 1, 2), ext.put(np.int32([[[[1, 2], [2, 1]]]]))
    maps, boxes = ext.random(2, 3, 2, 2), ext.random(2, 2, 2, 5)
    for name, given, other, options in [
        ("active_rotated_filter", filters, indices, {}),
        ("rotated_feature_align", maps, boxes, {"spatial_scale": 0.5, "points": 5}),
    ]:
        expected = getattr(mmcv, name)(given, other, **options)
        gradient, grads, output, found = blanks(expected, [given])
        getattr(ext, f"{name}_forward")(given, other, output, **options)
        getattr(ext, f"{name}_backward")(gradient, other, *found, **options)
        assert_close((output, found), (expected, grads))


@pytest.mark.parametrize("weighted", [False, True])
def test_focal_loss(ext, weighted):
    logits, classes, weight = ext.random(3, 2), ext.put([1, 2, 0]), ext.random(2) if weighted else ext.empty
    expected = mmcv.sigmoid_focal_loss(logits, classes, 1.5, 0.3, weight if weighted else None, "none")
    gradient, (grad,), output, (slopes,) = blanks(expected, [logits])
    ext.sigmoid_focal_loss_forward(logits, classes, weight, output, gamma=1.5, alpha=0.3)
    ext.sigmoid_focal_loss_backward(logits, classes, weight, slopes, gamma=1.5, alpha=0.3)
    assert_close((output, slopes * gradient), (expected, grad))


def test_deformable_attention(ext):
    values, locations, weights = ext.random(1, 6, 2, 3), ext.random(1, 4, 2, 1, 3, 2), ext.random(1, 4, 2, 1, 3)
    given = values, ext.put([[2, 3]]), ext.put([0]), locations, weights
    expected = mmcv.ms_deform_attn(*given)
    gradient, grads, _, found = blanks(expected, [values, locations, weights])
    ext.ms_deform_attn_backward(*given, gradient, *found, im2col_step=64)
    assert_close((ext.ms_deform_attn_forward(*given, im2col_step=64), found), (expected, grads))


def test_deformable_convolution(ext):
    maps, offset, weight, empty = ext.random(2, 4, 4, 3), ext.random(2, 12, 3, 3), ext.random(6, 2, 2, 3), ext.empty
    expected = mmcv.deform_conv2d(maps, offset, weight, (2, 1), (1, 2), (1, 2), 2, 1)
    gradient, grads, output, found = blanks(expected, [maps, offset, weight])
    options = {"kH": 2, "kW": 3, "dH": 2, "dW": 1, "padH": 1, "padW": 2, "dilationH": 1, "dilationW": 2}
    options |= {"group": 2, "deformable_group": 1, "im2col_step": 2}
    ext.deform_conv_forward(maps, weight, offset, output, empty, empty, **options)
    ext.deform_conv_backward_input(maps, offset, gradient, *found[:2], weight, empty, **options)
    ext.deform_conv_backward_parameters(maps, offset, gradient, found[2], empty, empty, scale=1, **options)
    assert_close((output, found), (expected, grads))


def test_modulated_deformable_convolution(ext):
    maps, weight, bias = ext.random(2, 4, 4, 3), ext.random(6, 2, 2, 3), ext.random(6)
    offset, mask, empty = ext.random(2, 12, 3, 3), ext.random(2, 6, 3, 3), ext.empty
    expected = mmcv.modulated_deform_conv2d(maps, offset, mask, weight, bias, (2, 1), (1, 2), (1, 2), 2, 1)
    gradient, grads, output, found = blanks(expected, [maps, weight, bias, offset, mask])
    options = {"kernel_h": 2, "kernel_w": 3, "stride_h": 2, "stride_w": 1, "pad_h": 1, "pad_w": 2}
    options |= {"dilation_h": 1, "dilation_w": 2, "group": 2, "deformable_group": 1, "with_bias": True}
    ext.modulated_deform_conv_forward(maps, weight, bias, empty, offset, mask, output, empty, **options)
    ext.modulated_deform_conv_backward(maps, weight, bias, empty, offset, mask, empty, *found, gradient, **options)
    assert_close((output, found), (expected, grads))
