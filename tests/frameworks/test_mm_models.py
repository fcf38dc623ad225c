"""A model of every family of MMRotate, and seven of MMDetection, take a training step and predict."""

import numpy as np
import pytest
import torch

import boxwise
from boxwise.integrations.replacing import originals
from tests.frameworks.mm_configs import shipped, small
from tests.integrations.helpers import watching

MAX_IOU, NMS, MULTICLASS = "MaxIoUAssigner.assign", "batched_nms", "multiclass_nms"
UPRIGHT, ROTATED, PAIRED = "RoIAlign.forward", "RoIAlignRotated.forward", "diff_iou_rotated_2d"

# Each config, and what Boxwise must take over in it besides the compiled operators.
MMROTATE = {
    "cfa/cfa-qbox_r50_fpn_1x_dota": [NMS],
    "convnext/rotated-retinanet-rbox-le90_convnext-tiny_fpn_kld-stable_adamw-1x_dota": [MAX_IOU, NMS],
    "csl/rotated-retinanet-rbox-le90_r50_fpn_csl-gaussian_amp-1x_dota": [MAX_IOU, NMS],
    "gliding_vertex/gliding-vertex-qbox_r50_fpn_1x_dota": [MAX_IOU, NMS, UPRIGHT, MULTICLASS],
    "gwd/rotated-retinanet-hbox-oc_r50_fpn_gwd_1x_dota": [MAX_IOU, NMS],
    "h2rbox/h2rbox-le90_r50_fpn_adamw-1x_dota": [NMS],
    "h2rbox_v2/h2rbox_v2-le90_r50_fpn-1x_dota": [NMS],
    "kfiou/rotated-retinanet-hbox-le90_r50_fpn_kfiou_1x_dota": [MAX_IOU, NMS],
    "kld/rotated-retinanet-rbox-le90_r50_fpn_kld_1x_dota": [MAX_IOU, NMS],
    "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota": [MAX_IOU, NMS, ROTATED, MULTICLASS],
    "oriented_reppoints/oriented-reppoints-qbox_r50_fpn_1x_dota": [NMS],
    "psc/rotated-fcos-hbox-le90_r50_fpn_psc-dual_1x_dota": [NMS],
    "r3det/r3det-oc_r50_fpn_1x_dota": [MAX_IOU, NMS],
    "redet/redet-le90_re50_refpn_1x_dota": [MAX_IOU, NMS, UPRIGHT, MULTICLASS],
    "roi_trans/roi-trans-le90_r50_fpn_1x_dota": [MAX_IOU, NMS, UPRIGHT, ROTATED, MULTICLASS],
    "rotated_atss/rotated-atss-le90_r50_fpn_1x_dota": [NMS, PAIRED],
    "rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota": [MAX_IOU, NMS, UPRIGHT, MULTICLASS],
    "rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota": [NMS, PAIRED],
    "rotated_reppoints/rotated-reppoints-qbox_r50_fpn_1x_dota": [NMS],
    "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota": [MAX_IOU, NMS],
    "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota": ["DynamicSoftLabelAssigner.assign", NMS, PAIRED],
    "s2anet/s2anet-le135_r50_fpn_1x_dota": [MAX_IOU, NMS],
    "sasm_reppoints/sasm-reppoints-qbox_r50_fpn_1x_dota": [NMS],
}
MMDETECTION = {
    "faster_rcnn/faster-rcnn_r50_fpn_1x_coco": [MAX_IOU, NMS, UPRIGHT, MULTICLASS],
    "mask_rcnn/mask-rcnn_r50_fpn_1x_coco": [MAX_IOU, NMS, UPRIGHT, MULTICLASS],
    "dcn/cascade-rcnn_r50-dconv-c3-c5_fpn_1x_coco": [MAX_IOU, NMS, UPRIGHT, MULTICLASS],
    "retinanet/retinanet_r50_fpn_1x_coco": [MAX_IOU, NMS],
    "rtmdet/rtmdet_tiny_8xb32-300e_coco": ["DynamicSoftLabelAssigner.assign", NMS],
    "yolox/yolox_tiny_8xb8-300e_coco": ["SimOTAAssigner.assign", NMS],
    "dino/dino-4scale_r50_8xb2-12e_coco": ["HungarianAssigner.assign"],
}
MIXED_PRECISION = (
    "oriented_rcnn", "redet", "roi_trans", "rotated_retinanet", "rotated_rtmdet", "s2anet",
    "mask_rcnn", "yolox", "dino",
)  # fmt: skip


def new_batch(config):
    """Two images with a few truths each, in the type of boxes that the config's pipeline would leave."""
    from mmdet.structures import DetDataSample
    from mmdet.structures.bbox import get_box_type
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData

    side = 384 if "SAM" in config.model.get("bbox_head", {}).get("type", "") else 128  # it picks 9 points a level
    kind, fmt = "hbox", "xyxy"
    if config.default_scope == "mmrotate":
        rotated = any("rbox" in step.get("box_type_mapping", {}).values() for step in config.train_pipeline)
        kind, fmt = ("rbox", "obb") if rotated else ("qbox", "quad")
    rng, samples = np.random.default_rng(0), []
    for count in 5, 3:
        boxes = boxwise.convert(rng.uniform([40, 40, 25, 15, -1.5], [88, 88, 60, 40, 1.5], (count, 5)), "obb", fmt)
        truths = InstanceData(bboxes=get_box_type(kind)[1](torch.tensor(boxes).float()), labels=torch.arange(count))
        if "mask_head" in config.model.get("roi_head", {}):
            truths.masks = BitmapMasks(rng.integers(0, 2, (count, side, side), np.uint8), side, side)
        shapes = {"img_shape": (side, side), "ori_shape": (side, side), "scale_factor": (1.0, 1.0)}
        samples.append(DetDataSample(metainfo=shapes, gt_instances=truths, ignored_instances=truths[:0]))
    return {"inputs": list(torch.tensor(rng.integers(0, 256, (2, 3, side, side), np.uint8))), "data_samples": samples}


def losses_of(model, config):
    torch.manual_seed(0)
    return model.parse_losses(model(**model.data_preprocessor(new_batch(config), True), mode="loss"))[1]


def step_and_predict(path, device, replaced, amp=False):
    from mmengine.model import revert_sync_batchnorm
    from mmengine.registry import MODELS, DefaultScope

    config = small(path)
    config.model.data_preprocessor.pop("batch_augments", None)  # YOLOX's would enlarge the images
    if device == "cpu" and "sasm" in path.name:  # this loss of MMRotate's calls `.cuda()`
        config.model.bbox_head.loss_bbox_init.type = "ConvexGIoULoss"
    if "csl" in path.name:  # with wider bins, MMRotate writes several labels to each, which on a GPU is a race
        config.model.bbox_head.angle_coder.omega = 1
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope(config.default_scope), watching() as names:
        boxwise.patch("mmcv", "mmdet")
        model = revert_sync_batchnorm(MODELS.build(config.model))
        model.init_weights()  # until then, some of DINO's are whatever the memory held
        model.to(device).train()
        with originals(), torch.no_grad():
            stock = losses_of(model, config)
        with torch.autocast(device, enabled=amp):
            losses = losses_of(model, config)
        losses["loss"].backward()
        first = next(parameter for parameter in model.backbone.parameters() if parameter.requires_grad)
        assert first.grad.any()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        torch.optim.SGD(model.parameters(), lr=1e-3).step()
        with torch.no_grad():
            predicted = [sample.pred_instances for sample in model.eval().test_step(new_batch(config))]
    assert norm > 0
    if amp:  # which changes some matches
        assert losses["loss"].item() == pytest.approx(stock["loss"].item(), rel=0.2)
    else:
        torch.testing.assert_close(losses, stock, rtol=1e-3, atol=1e-5)
    assert [name for name in names if name != "multi_scale_deformable_attn_pytorch"] == sorted(replaced)
    for found in predicted:
        assert len(found) > 0
        assert found.bboxes.device.type == device
        assert found.bboxes.isfinite().all()
        assert ((found.scores >= 0) & (found.scores <= 1)).all()


def family(name):
    return name.partition("/")[0]


@pytest.mark.parametrize("name", MMROTATE, ids=family)
def test_mmrotate(mmrotate, device, name):
    step_and_predict(shipped(mmrotate) / f"{name}.py", device, MMROTATE[name])


@pytest.mark.parametrize("name", MMDETECTION, ids=family)
def test_mmdetection(mmdet, device, name):
    step_and_predict(shipped(mmdet) / f"{name}.py", device, MMDETECTION[name])


@pytest.mark.parametrize("short", MIXED_PRECISION)
def test_mixed_precision(mmdet, mmrotate, cuda, short):
    package, configs = (mmrotate, MMROTATE) if short in map(family, MMROTATE) else (mmdet, MMDETECTION)
    (name,) = (name for name in configs if family(name) == short)
    step_and_predict(shipped(package) / f"{name}.py", "cuda", configs[name], amp=True)


def test_every_family_of_mmrotate_is_tested(mmrotate):
    folders = {path.name for path in shipped(mmrotate).iterdir() if path.is_dir()}
    assert folders - {"_base_"} == set(map(family, MMROTATE))
