"""Wrong arguments and bad values for the other libraries' signatures, the modules, labels and scenes."""

import numpy as np
import pytest
import torch
from PIL import Image

from boxwise import labels, nn, scenes
from boxwise.compat import (
    caffe2,
    detectron2,
    kitti,
    mmcv,
    nnapi,
    openpcdet,
    rrpn,
    seamseg,
    ssd,
    tensorflow,
    torchvision,
)
from tests.generic.arguments import BAD_INDICES, contents, each, is_data, named, spoiled, unclear_errors, wrong_values
from tests.records import inputs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Options pass through to Boxwise's own functions, which name them in their own words.
OWN_NAMES = (
    "a", "b", "boxes", "scores", "groups", "images", "features", "index", "output_size", "scale", "sampling_ratio",
    "iou_threshold", "min_score", "max_keep", "top_k", "sigma", "method", "paired", "return_mask", "aligned", "size",
    "angle bounds?",
)  # fmt: skip


def _rois(x, boxes):
    return torch.cat([x.index[:, None].sort(0).values.float(), boxes], 1)


def _info():
    return torch.tensor([[24.0, 32, 1]] * 2)


def _module(kind, *options, **more):
    return lambda *given: named(kind(*options, **more).forward, *given)


CALLS = {
    "rrpn": lambda x: named(rrpn.rbbx_overlaps, x.boxes, x.others),
    "seamseg": lambda x: named(seamseg.roi_sampling, x.images, x.anchors, x.index, (2, 3)),
    "ssd": lambda x: named(ssd.random_horiz_flip, x.images, x.anchors, torch.tensor([0, 4, 9]), 1.0, False),
    "tensorflow": lambda x: named(
        tensorflow.draw_bounding_boxes, x.images.movedim(1, 3), x.anchors[:8].view(2, 4, 4) / 32, x.deltas
    ),
    "nnapi": lambda x: named(
        nnapi.rotated_bbox_transform, _rois(x, x.boxes), x.deltas[:, :5], _info(), [1] * 4, True, True, -90, 90, 1.0
    ),
    "caffe2.bbox_transform": lambda x: named(caffe2.bbox_transform, _rois(x, x.anchors), x.deltas[:, :4], _info()),
    "caffe2.generate_proposals": lambda x: named(
        caffe2.generate_proposals, x.images[:, :1, :3, :2], x.images[:, [0, 1, 2, 0], :3, :2], _info(), x.anchors[:1]
    ),
    "caffe2.box_with_nms_limit": lambda x: named(
        caffe2.box_with_nms_limit, x.deltas[:, :2].abs(), x.anchors.repeat(1, 2), torch.tensor([4, 5])
    ),
    "detectron2.iou": lambda x: named(detectron2.pairwise_iou_rotated, x.boxes, x.others),
    "detectron2.nms": lambda x: named(detectron2.batched_nms_rotated, x.boxes, x.scores, x.index, 0.1),
    "detectron2.align": lambda x: _module(detectron2.ROIAlignRotated, 2, 1.0, 0)(x.images, _rois(x, x.boxes)),
    "mmcv.iou": lambda x: named(mmcv.box_iou_rotated, x.boxes, x.others),
    "mmcv.nms": lambda x: named(mmcv.nms, x.anchors, x.scores, 0.1),
    "mmcv.soft_nms": lambda x: named(mmcv.soft_nms, x.anchors, x.scores),
    "mmcv.nms_rotated": lambda x: named(mmcv.nms_rotated, x.boxes, x.scores, 0.1, x.index),
    "mmcv.batched_nms": lambda x: named(mmcv.batched_nms, x.anchors, x.scores, x.index, {"iou_threshold": 0.1}),
    "mmcv.roi_align": lambda x: named(mmcv.roi_align, x.images, _rois(x, x.anchors), 2),
    "mmcv.roi_align_rotated": lambda x: named(mmcv.roi_align_rotated, x.images, _rois(x, x.boxes), 2, 1.0),
    "mmcv.bbox_overlaps": lambda x: named(mmcv.bbox_overlaps, x.anchors, x.anchors),
    "mmcv.nms_match": lambda x: named(mmcv.nms_match, torch.column_stack([x.anchors, x.scores]), 0.1),
    "mmcv.roi_pool": lambda x: named(mmcv.roi_pool, x.images, _rois(x, x.anchors), 2),
    "mmcv.riroi": lambda x: named(mmcv.riroi_align_rotated, x.images, _rois(x, x.boxes), 2, 1.0, 1, 3),
    "mmcv.focal_loss": lambda x: named(mmcv.sigmoid_focal_loss, x.deltas, x.index, weight=x.scores[:6]),
    "mmcv.deform_conv": lambda x: named(
        mmcv.modulated_deform_conv2d, x.images, x.images[:, :2], x.images[:, :1], x.images[..., :1, :1], x.scores[:2]
    ),
    "mmcv.rotated_filter": lambda x: named(
        mmcv.active_rotated_filter, x.deltas.view(3, 3, 1, 3, 2), torch.arange(1, 7).view(1, 3, 2, 1)
    ),
    "mmcv.feature_align": lambda x: named(mmcv.rotated_feature_align, x.images[:1, :, :3, :3], x.boxes, points=5),
    "mmcv.convex_iou": lambda x: named(mmcv.convex_iou, x.deltas.view(3, 18), x.anchors[:6].view(3, 8)),
    "mmcv.convex_giou": lambda x: named(mmcv.convex_giou, x.deltas.view(3, 18), x.anchors[:6].view(3, 8)),
    "mmcv.min_area": lambda x: named(mmcv.min_area_polygons, x.deltas.view(3, 18)),
    "mmcv.in_polygons": lambda x: named(mmcv.points_in_polygons, x.boxes[:, :2], x.anchors[:6].view(3, 8)),
    "mmcv.chamfer": lambda x: named(mmcv.chamfer_distance, x.deltas.view(9, 3, 2), x.anchors.view(9, 2, 2)),
    "mmcv.nms3d_normal": lambda x: named(mmcv.nms3d_normal, x.solids, x.scores, 0.1),
    "mmcv.in_boxes": lambda x: named(mmcv.points_in_boxes_part, x.boxes[None, :, :3], x.solids[None]),
    "openpcdet.iou": lambda x: named(openpcdet.boxes_bev_iou_cpu, x.solids, x.solids),
    "openpcdet.paired": lambda x: named(openpcdet.paired_boxes_iou3d_gpu, x.solids, x.solids),
    "openpcdet.in_boxes": lambda x: named(openpcdet.points_in_boxes_cpu, x.boxes[:, :3], x.solids),
    "kitti": lambda x: named(kitti.rotate_iou_gpu_eval, x.boxes, x.others),
    "torchvision.box_iou": lambda x: named(torchvision.box_iou, x.anchors, x.anchors),
    "torchvision.nms": lambda x: named(torchvision.batched_nms, x.anchors, x.scores, x.index, 0.1),
    "torchvision.roi_align": lambda x: named(torchvision.roi_align, x.images, [x.anchors[:4], x.anchors[4:]], 2),
    "nn.RoIAlign": lambda x: _module(nn.RoIAlign, 2)(x.images, x.anchors, x.index),
    "nn.RoISample": lambda x: _module(nn.RoISample, 2)(x.images, x.anchors, x.index),
    "nn.IoULoss": lambda x: _module(nn.IoULoss, fmt="obb")(x.boxes, x.others, x.scores),
    "nn.RandomFlip": lambda x: _module(nn.RandomFlip)(x.images, x.anchors, x.index),
}


def _wrong_but_for_flags(usual):
    """As in the originals, anything with a truth value serves as a flag."""
    return [] if type(usual) is bool else wrong_values(usual)


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_argument_is_named(name):
    function, arguments = CALLS[name](inputs(torch.from_numpy))
    before = contents(arguments)
    function(**arguments)
    assert not "\n".join(unclear_errors(function, arguments, _wrong_but_for_flags, OWN_NAMES))
    assert contents(arguments) == before


@pytest.mark.parametrize("name", CALLS)
def test_bad_values_raise_nothing_obscure(name, rng):
    def spoil(tensor):
        if tensor.is_floating_point():
            return torch.from_numpy(spoiled(rng, tensor.numpy())[0])
        return torch.where(torch.from_numpy(rng.random(tensor.shape) < 0.3), int(rng.choice(BAD_INDICES)), tensor)

    function, arguments = CALLS[name](inputs(torch.from_numpy))
    assert not "\n".join(
        unclear_errors(function, arguments, lambda usual: [each(spoil, usual) for _ in range(9 * is_data(usual))])
    )


def _evaluate(protocol, iou_threshold, max_detections, fmt, ignore, areas, **given):
    evaluator = scenes.Evaluator(protocol, iou_threshold=iou_threshold, max_detections=max_detections, fmt=fmt)
    evaluator.update(**given, ignore=ignore, areas=areas)
    return evaluator.compute()


@pytest.mark.parametrize("protocol", ["dota", "coco"])
def test_an_evaluator_names_a_wrong_argument(protocol):
    x = inputs(np.array)
    options = {"protocol": protocol, "iou_threshold": None, "max_detections": None, "fmt": "obb", "images": 0}
    truths = {"truths": x.others, "truth_classes": x.index, "ignore": x.index == 0, "areas": x.scores}
    arguments = options | truths | {"boxes": x.boxes, "scores": x.scores, "classes": x.index}
    _evaluate(**arguments)
    assert not "\n".join(unclear_errors(_evaluate, arguments))


def test_labels_and_scenes_name_a_wrong_argument(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (3, 2)).save("a__1.0__0___0.png")
    (tmp_path / "a__1.0__0___0.txt").write_text("0 0 2 0 2 1 0 1 ship 0\n")
    table = labels.read("a__1.0__0___0.txt")
    calls = [
        named(labels.read, "a__1.0__0___0.txt"),
        named(labels.write, table, "out", "dota"),
        named(scenes.tile, "a__1.0__0___0.png", table, "tiles", size=4, overlap=0),
        named(scenes.merge, table),
        named(scenes.detect, np.zeros((2, 3)), lambda tiles: [([], [], [])] * len(tiles), size=4, overlap=0),
    ]
    assert not "\n".join(error for call in calls for error in unclear_errors(*call, aliases=["scale"]))
