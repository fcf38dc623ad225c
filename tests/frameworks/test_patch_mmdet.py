"""MMDetection's assigners, stock and patched."""

import numpy as np
import pytest
import torch

import boxwise
from tests.integrations.helpers import stock_and_patched, watching

SIDE, CLASSES = 256, 7
FORMATS = {"hbox": "xyxy", "rbox": "obb", "qbox": "quad"}
RPN = {"type": "MaxIoUAssigner", "pos_iou_thr": 0.7, "neg_iou_thr": 0.3, "min_pos_iou": 0.3}
RETINA = {"type": "MaxIoUAssigner", "pos_iou_thr": 0.5, "neg_iou_thr": 0.4, "min_pos_iou": 0}
SIMOTA, SOFT_LABEL = {"type": "SimOTAAssigner"}, {"type": "DynamicSoftLabelAssigner"}
L1, GIOU = {"type": "BBoxL1Cost", "weight": 5.0, "box_format": "xywh"}, {"type": "IoUCost", "weight": 2.0}
DINO = {"type": "HungarianAssigner", "match_costs": [{"type": "FocalLossCost", "weight": 2.0}, L1, GIOU]}


def rotated(name):
    return {"iou_calculator": {"type": f"mmrotate.{name}Overlaps2D"}}


@pytest.fixture
def new(mmrotate, device, rng):
    """Make an assigner, and the arguments of its `assign` for a crowded image.

    Corners are whole numbers where boxes are upright, so that overlaps tie in any arithmetic.
    """
    from mmdet.registry import TASK_UTILS
    from mmdet.structures.bbox import get_box_type
    from mmengine.structures import InstanceData

    def put(values):
        return torch.tensor(values, dtype=torch.float32, device=device)

    def boxes(rows, kind, wrapped=False):
        rows = put(boxwise.convert(rows, "obb", FORMATS[kind]))
        rows = rows.round() if kind == "hbox" else rows
        return get_box_type(kind)[1](rows) if wrapped else rows

    def make(config, kinds=("hbox", "hbox"), wrapped=False, count=150, points=(SIDE // 8) ** 2):
        real = rng.uniform([20, 20, 10, 10, -1.5], [SIDE - 20, SIDE - 20, 60, 40, 1.5], (count, 5))
        labels = torch.tensor(rng.integers(0, CLASSES, count), device=device)
        truths = InstanceData(bboxes=boxes(real, kinds[0], wrapped), labels=labels)
        centres = np.mgrid[4:SIDE:8, 4:SIDE:8].reshape(2, -1).T[:points]
        if config["type"] == "MaxIoUAssigner":
            shapes = [[32, 32, 0], [44, 22, 0], [22, 44, 0]]
            anchors = np.hstack([centres.repeat(3, 0), np.tile(shapes, (len(centres), 1))])
            last = InstanceData(bboxes=boxes(real[:3] * [1, 1, 2, 2, 1], kinds[0], wrapped))
            return TASK_UTILS.build(config), InstanceData(priors=boxes(anchors, kinds[1], wrapped)), truths, last
        rows = np.hstack([centres, np.zeros((len(centres), 3))])
        rows += rng.uniform([-4, -4, 10, 10, -1.5], [4, 4, 50, 40, 1.5], rows.shape)
        logits = put(rng.normal(-1, 2, (len(centres), CLASSES)))
        predicted = InstanceData(
            bboxes=put(boxwise.convert(rows, "obb", FORMATS[kinds[1]])),
            scores=logits.sigmoid() if config["type"] == "SimOTAAssigner" else logits,
            priors=put(np.hstack([centres, np.full_like(centres, 8)])),
        )
        last = {"img_shape": (SIDE, 2 * SIDE)} if config["type"] == "HungarianAssigner" else None
        return TASK_UTILS.build(config), predicted, truths, last

    return make


def assert_same(assigner, *arguments, replaced=True):
    names = [f"{type(assigner).__name__}.assign"] * replaced
    expected, found = stock_and_patched(lambda: assigner.assign(*arguments), names)
    torch.testing.assert_close(found.info, expected.info, rtol=0, atol=1e-5)
    return found


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"match_low_quality": False},
        {"gt_max_assign_all": False},
        {"neg_iou_thr": (0.1, 0.35)},
        {"ignore_iof_thr": 0.9},
        {"ignore_iof_thr": 0.1, "ignore_wrt_candidates": False},
        {"gpu_assign_thr": 10},
    ],
    ids=str,
)
@pytest.mark.parametrize("config", [RPN, RETINA], ids=["rpn", "retina"])
def test_max_iou(new, config, options):
    found = assert_same(*new(config | options)).gt_inds
    assert min((found == -1).sum(), (found == 0).sum(), (found > 0).sum()) > 10


@pytest.mark.parametrize("wrapped", [False, True], ids=["tensors", "classes"])
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("RBbox", ("rbox", "rbox")),
        ("FakeRBbox", ("rbox", "rbox")),
        ("RBbox2HBbox", ("rbox", "hbox")),
        ("QBbox2HBbox", ("qbox", "hbox")),
    ],
)
def test_max_iou_with_the_calculators_of_mmrotate(new, name, kinds, wrapped):
    assert (assert_same(*new(RPN | rotated(name), kinds, wrapped)).gt_inds > 0).sum() > 100


@pytest.mark.parametrize("options", [{}, {"gt_max_assign_all": False}, {"ignore_iof_thr": 0.5}], ids=str)
def test_a_truth_that_overlaps_nothing_claims_what_it_does_in_mmdetection(new, options):
    assigner, anchors, truths, regions = new(RETINA | options)
    truths.bboxes[70] += 1000
    assert (assert_same(assigner, anchors, truths, regions).gt_inds == 71).any()


@pytest.mark.parametrize(
    ("config", "kind", "wrapped"),
    [
        (SIMOTA, "hbox", False),
        (SIMOTA | {"center_radius": 1.5, "candidate_topk": 5, "cls_weight": 2.0, "iou_weight": 1.0}, "hbox", False),
        (SOFT_LABEL, "hbox", False),
        (SOFT_LABEL | {"soft_center_radius": 2.0, "topk": 7, "iou_weight": 2.0}, "hbox", True),
        (SOFT_LABEL | rotated("RBbox"), "rbox", True),
    ],
)
def test_simota(new, config, kind, wrapped):
    assert (assert_same(*new(config, (kind, kind), wrapped, count=40)).gt_inds > 0).sum() > 40


def test_rotated_predictions_may_have_negative_sides(new):
    assigner, predicted, truths, _ = new(SOFT_LABEL | rotated("RBbox"), ("rbox", "rbox"), wrapped=True, count=40)
    predicted.bboxes[:, 2] *= -1
    assert assert_same(assigner, predicted, truths).gt_inds.any()


@pytest.mark.parametrize("config", [SIMOTA, SOFT_LABEL])
def test_simota_with_no_candidate(new, config):
    assigner, predicted, truths, _ = new(config)
    truths.bboxes += 1000
    assert not assert_same(assigner, predicted, truths).gt_inds.any()


@pytest.mark.parametrize("count", [30, 150])
@pytest.mark.parametrize(
    "costs",
    [
        DINO["match_costs"],
        [GIOU | {"iou_mode": "iou"}, {"type": "ClassificationCost"}, L1 | {"box_format": "xyxy"}],
        [{"type": "FocalLossCost", "alpha": 0.4, "gamma": 1.5}, L1, GIOU],
    ],
)
def test_hungarian(new, costs, count):
    """Where boxes lie apart, two matchings can have the same L1 cost. So this compares the totals."""
    assigner, *arguments = new(DINO | {"match_costs": costs}, count=count, points=100)
    results = stock_and_patched(lambda: assigner.assign(*arguments), ["HungarianAssigner.assign"])
    cost, totals = sum(term(*arguments) for term in assigner.match_costs).double(), []
    for result in results:
        queries = result.gt_inds > 0
        truths = result.gt_inds[queries] - 1
        assert len(truths) == len(truths.unique()) == min(count, 100)
        assert torch.equal(result.labels[queries], arguments[1].labels[truths])
        totals.append(cost[queries, truths].sum())
    torch.testing.assert_close(*totals, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "count"),
    [
        *((config, 0) for config in (RPN, SIMOTA, SOFT_LABEL, DINO)),
        (RPN | {"iou_calculator": {"type": "BboxOverlaps2D_GLIP"}}, 9),
        (RPN | {"iou_calculator": {"type": "BboxOverlaps2D", "scale": 512.0, "dtype": "fp16"}}, 9),
        (RPN | {"perm_repeat_gt_cfg": {}}, 9),
        (DINO | {"match_costs": [L1, GIOU]}, 9),
        (DINO | {"match_costs": [*DINO["match_costs"], L1]}, 9),
    ],
)
def test_what_boxwise_does_not_cover_keeps_its_own_code(new, config, count):
    assert_same(*new(config, count=count), replaced=False)


def test_masks_keep_their_centres(new):
    assigner, predicted, truths, _ = new(SOFT_LABEL, count=9)
    truths.masks = torch.ones(9, SIDE, SIDE, device=truths.labels.device)
    assert_same(assigner, predicted, truths, replaced=False)


def test_a_subclass_keeps_its_rule(new):
    assigner, *arguments = new(RPN)

    class Lenient(type(assigner)):
        def assign_wrt_overlaps(self, overlaps, gt_labels):
            return super().assign_wrt_overlaps(overlaps.sqrt(), gt_labels)

    assert_same(Lenient(0.7, 0.3), *arguments, replaced=False)


@pytest.mark.parametrize(
    ("config", "method", "edit"),
    [
        (RPN, "assign_wrt_overlaps", lambda overlaps, labels: (0.9 * overlaps, labels)),
        (SIMOTA, "dynamic_k_matching", lambda cost, ious, *rest: (cost - ious, ious, *rest)),
        (SOFT_LABEL, "dynamic_k_matching", lambda cost, ious, *rest: (cost - ious, ious, *rest)),
    ],
)
def test_an_edit_to_a_rule_is_noticed(new, monkeypatch, config, method, edit):
    assigner, *arguments = new(config, count=9)
    stock = getattr(type(assigner), method)
    monkeypatch.setattr(type(assigner), method, lambda self, *given: stock(self, *edit(*given)))
    boxwise.patch("mmdet")
    with pytest.warns(RuntimeWarning, match="gives other results"):
        assigner.assign(*arguments)


def test_a_run_that_has_diverged_still_ends(new):
    assigner, predicted, *rest = new(DINO, count=9)
    predicted.bboxes[3] = torch.nan
    boxwise.patch("mmdet")
    with pytest.raises(ValueError, match="invalid numeric entries"):
        assigner.assign(predicted, *rest)


@pytest.mark.parametrize("config", [RETINA, SIMOTA, SOFT_LABEL], ids=lambda config: config["type"])
def test_no_tensor_has_an_entry_for_each_pair(new, config):
    assigner, predicted, truths, last = new(config, count=2000)
    boxwise.patch("mmdet")
    with watching():
        assigner.assign(predicted, truths, last)
    sizes = []

    class Sizes(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Sizes():
        assigner.assign(predicted, truths, last)
    assert 0 < max(sizes) < len(predicted) * len(truths) / 5
