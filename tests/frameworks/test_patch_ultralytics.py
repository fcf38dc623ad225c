"""Ultralytics' own classes and losses, stock and patched, in this process."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import boxwise
from benchmarks import steps, training_inputs
from benchmarks.training_inputs import Workload
from boxwise.integrations.calls import Samples
from boxwise.integrations.detr import sample_boxes
from tests.integrations.helpers import stock_and_patched, watching

ASSIGNER, MATCHER, LOSS = "TaskAlignedAssigner.forward", "HungarianMatcher.forward", "DETRLoss.forward"
ATTENTION = "multi_scale_deformable_attn_pytorch"
UPRIGHT, ROTATED = [ASSIGNER, "make_anchors", "bbox_iou"], [ASSIGNER, "make_anchors"]
SMALL = Workload(batch=3, side=128, classes=4, most=25, longest=60)

pytestmark = pytest.mark.usefixtures("ultralytics")


def assigner_input(device, rotated, workload=SMALL):
    points, _, boxes, scores, truths, classes, valid = training_inputs.batch(workload, "obb" if rotated else "xyxy")
    arrays = scores, boxes, points, classes[..., None], truths, valid[..., None]
    return [torch.as_tensor(array, dtype=torch.float32, device=device) for array in arrays]


def assert_same_targets(found, expected):
    """Ultralytics may also match a point of target score 0, in a tie with all the points outside the truth."""
    assert [(each.dtype, each.shape) for each in found] == [(each.dtype, each.shape) for each in expected]
    assert_close(found[2], expected[2], rtol=1e-3, atol=1e-6)
    settled = ~expected[3] | expected[2].any(-1)
    assert expected[2].count_nonzero() > 20
    assert_close(*([each[settled] for each in (*result[:2], *result[3:])] for result in (found, expected)))


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"topk": 10, "alpha": 0.5}, {"topk": 7, "topk2": 1}, {"topk": 1, "stride": [4, 8], "beta": 2.0}]
)
def test_an_assigner_gives_its_stock_targets(device, rotated, options):
    from ultralytics.utils import tal

    assigner = (tal.RotatedTaskAlignedAssigner if rotated else tal.TaskAlignedAssigner)(num_classes=4, **options)
    given = assigner_input(device, rotated)
    given[1][:, ::7, 2] -= 40  # a head without DFL can predict a negative side
    expected, found = stock_and_patched(lambda: assigner(*given), [ASSIGNER])
    assert_same_targets(found, expected)


def test_no_truths_and_a_class_out_of_range_end_as_they_do_in_stock():
    from ultralytics.utils.tal import TaskAlignedAssigner

    assigner, given = TaskAlignedAssigner(num_classes=4), assigner_input("cpu", False)
    assert_close(*stock_and_patched(lambda: assigner(*given[:3], *(each[:, :0] for each in given[3:])), []))
    given[3][0, 0] = 4
    with pytest.raises((IndexError, RuntimeError), match="index 4 is out of bounds"):
        assigner(*given)


def losses_and_gradients(model, batch, half=False):
    torch.manual_seed(0)
    with torch.autocast(batch["img"].device.type, torch.float16, enabled=half):
        losses = model(copy.deepcopy(batch))[0]
    return losses, torch.autograd.grad(
        losses.sum(), [each for each in model.parameters() if each.requires_grad], allow_unused=True
    )


def assert_same_step(found, expected):
    assert_close(found[0], expected[0], rtol=1e-4, atol=0)
    mine, theirs = (
        torch.cat([each.flatten() for each in result[1] if each is not None]) for result in (found, expected)
    )
    assert (mine - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("name", ["yolo11n", "yolo11n-obb", "yolo26n", "yolo26n-obb"])
def test_a_model_gives_its_stock_losses_and_gradients(device, name):
    model, batch = steps.new_model(name, 4).to(device), steps.new_batch(SMALL, "obb" in name, device)
    expected, found = stock_and_patched(
        lambda: losses_and_gradients(model, batch), ROTATED if "obb" in name else UPRIGHT
    )
    assert_same_step(found, expected)


@pytest.mark.parametrize(
    ("name", "replaced"), [("yolo26n", UPRIGHT), ("yolo26n-obb", ROTATED), ("rtdetr-l", [LOSS, ATTENTION])]
)
def test_a_model_gives_its_stock_losses_under_autocast(cuda, name, replaced):
    model, batch = steps.new_model(name, 4).cuda(), steps.new_batch(SMALL, "obb" in name, "cuda")
    expected, found = stock_and_patched(lambda: losses_and_gradients(model, batch, half=True)[0], replaced)
    assert_close(found, expected, rtol=2e-3, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_anchor_points_are_the_stock_ones_and_the_callers_own(device, dtype):
    from ultralytics.utils.tal import make_anchors

    maps = [torch.zeros(1, 1, *size, dtype=dtype, device=device) for size in ((3, 300), (2, 150), (1, 75))]
    strides = torch.tensor([8.0, 16, 32], device=device)

    def run():
        with torch.inference_mode():
            for part in make_anchors(maps, strides):
                part.zero_()
        return make_anchors(maps, strides), make_anchors(maps[1:], [4, 8], 0)

    assert_close(*stock_and_patched(run, ["make_anchors"]), rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("predicted_type", [torch.float32, torch.float16])
def test_the_overlap_of_the_loss_has_its_stock_values_and_gradients(device, rng, predicted_type):
    """From poor predictions to near ones, and from a fifth of a cell to forty. Autocast predicts in half precision."""
    from ultralytics.utils.metrics import bbox_iou

    target = np.column_stack([rng.uniform(0, 20, (500, 2)), 0.2 * 200 ** rng.random((500, 2))])
    predicted = target + rng.uniform(-0.4, 0.4, (500, 4)) * rng.random((500, 1)) * np.tile(target[:, 2:], 2)
    predicted, target = (
        Samples(device, False).put(training_inputs.as_format(each, "xyxy")) for each in (predicted, target)
    )
    predicted = predicted.to(predicted_type).float().requires_grad_()

    def run(dtype):
        overlap = bbox_iou(predicted.to(dtype), target, xywh=False, CIoU=True)
        return overlap, *torch.autograd.grad(overlap.sum(), predicted)

    dtypes = iter([torch.float32, predicted_type])  # Ultralytics would also round the sides to half precision
    expected, found = stock_and_patched(lambda: run(next(dtypes)), ["bbox_iou"])
    assert_close(found[0], expected[0], rtol=0, atol=2e-5)
    assert_close(found[1], expected[1], rtol=1e-3, atol=1e-4)


def test_the_overlap_of_boxes_that_are_thin_inverted_or_absent_stays_the_stock_one():
    from ultralytics.utils.metrics import bbox_iou

    predicted = torch.tensor([[0, 0, 1e-3, 1e-3], [2, 0, 1, 1], [0, 0, torch.nan, 1]], requires_grad=True)
    target = torch.tensor([[0, 0, 2e-3, 1e-3], [0, 0, 3, 1], [0, 0, 1, 1]])

    def run():
        return [bbox_iou(predicted[row : row + 1], target[row : row + 1], xywh=False, CIoU=True) for row in range(4)]

    expected = run()
    boxwise.patch("ultralytics")
    assert_close(run(), expected, rtol=0, atol=0, equal_nan=True)


def test_the_assigners_of_pose_and_segment_and_a_users_own_keep_their_rules(device):
    from ultralytics.utils import tal

    class Own(tal.TaskAlignedAssigner):
        def iou_calculation(self, gt_bboxes, pd_bboxes):
            return tal.bbox_iou(gt_bboxes, pd_bboxes, xywh=False).squeeze(-1)

    given, samples = assigner_input(device, False), Samples(device, False)
    anchors, truths = given[0].shape[:2], given[4].shape[:2]
    keypoints = {"pd_kpts": samples.uniform(0, 128, *anchors, 2, 2), "gt_kpts": samples.uniform(0, 128, *truths, 2, 3)}
    masks = {
        "pd_coef": samples.uniform(-1, 1, *anchors, 3), "mask_scale": samples.put([[0.25]] * 3),
        "proto": samples.uniform(-1, 1, 3, 3, 32, 32), "gt_masks": samples.uniform(0, 1, *truths, 32, 32) > 0.5,
    }  # fmt: skip
    strides, sigmas = samples.put(training_inputs.cell_centres(128)[1]), samples.put([0.5, 0.5])

    def run():
        pose = tal.PoseTaskAlignedAssigner(sigmas, num_classes=4)(*given, anc_strides=strides, **keypoints)
        return pose, tal.SegTaskAlignedAssigner(num_classes=4)(*given, **masks), Own(num_classes=4)(*given)

    assert_close(*stock_and_patched(run, []), rtol=0, atol=0)


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("change", ["overlap", "least side", "outline", "contest"])
def test_an_assigner_whose_rules_were_edited_steps_aside(monkeypatch, rotated, change):
    from ultralytics.utils import tal

    kind = tal.RotatedTaskAlignedAssigner if rotated else tal.TaskAlignedAssigner
    overlap, holds, settle = kind.iou_calculation, kind.select_candidates_in_gts, kind.select_highest_overlaps

    def holds_without_least_side(self, *given):
        return holds(kind(stride=[0]), *given)

    def holds_with_other_outline(self, points, *given):
        return holds(self, points - 0.001 if rotated else points + 0.001, *given)

    edits = {
        "overlap": ("iou_calculation", lambda *given: 0.99 * overlap(*given)),
        "least side": ("select_candidates_in_gts", holds_without_least_side),
        "outline": ("select_candidates_in_gts", holds_with_other_outline),
        "contest": (
            "select_highest_overlaps",
            lambda self, picked, _, n, metric: settle(self, picked, metric, n, metric),
        ),
    }
    monkeypatch.setattr(kind, *edits[change])
    assigner, given = kind(topk=10, num_classes=4, alpha=0.5), assigner_input("cpu", rotated)
    expected = assigner(*given)
    boxwise.patch("ultralytics")
    with pytest.warns(
        RuntimeWarning, match=rf"leaves .*{ASSIGNER} as it is in ultralytics 8\..*other results"
    ) as caught:
        assert_close([assigner(*given) for _ in range(2)], [expected] * 2, rtol=0, atol=0)
    assert len(caught) == 1


def detr_input(device, counts, layers=4, queries=40):
    samples = Samples(device, True)
    samples.rng = np.random.default_rng(1)
    shape, total = (layers, len(counts), queries), sum(counts)
    batch = {"cls": samples.integers(6, total), "bboxes": sample_boxes(samples, total), "gt_groups": counts}
    return sample_boxes(samples, *shape, leaf=True), samples.uniform(-5, 5, *shape, 6, leaf=True), batch


@pytest.mark.parametrize("options", [{}, {"use_fl": False}, {"alpha": 0.6, "gamma": 1.0}])
@pytest.mark.parametrize("broken", [False, True])
def test_the_matcher_gives_its_stock_pairs_on_the_host(device, options, broken):
    from ultralytics.models.utils.ops import HungarianMatcher

    boxes, scores, batch = detr_input(device, [7, 0, 55, 1])
    if broken:
        boxes = boxes.index_fill(2, torch.tensor([3], device=device), torch.nan)
    given = boxes[0], scores[0], batch["bboxes"], batch["cls"], batch["gt_groups"]
    assert_close(*stock_and_patched(lambda: HungarianMatcher(**options)(*given), [MATCHER]))


@pytest.mark.parametrize(
    ("options", "counts", "replaced"),
    [
        ({"use_vfl": True}, [7, 0, 55, 1], [LOSS]),
        ({}, [3, 9], [LOSS]),
        ({"use_fl": False}, [3, 9], [MATCHER]),
        ({"use_uni_match": True}, [3, 9], [MATCHER]),
        ({"aux_loss": False}, [3, 9], [MATCHER]),
        ({}, [0, 0], []),
    ],
)
def test_the_loss_of_rt_detr_has_its_stock_terms_and_gradients(device, options, counts, replaced):
    from ultralytics.models.utils.loss import RTDETRDetectionLoss
    from ultralytics.models.utils.ops import get_cdn_group

    boxes, scores, batch = detr_input(device, counts)
    batch["batch_idx"] = torch.as_tensor(np.repeat(range(len(counts)), counts), device=device)
    meta = get_cdn_group(batch, 6, 40, torch.zeros(6, 1, device=device), num_dn=20, training=True)[3]
    noisy = detr_input(device, counts, 3, meta["dn_num_split"][0])[:2] if meta else ()
    loss = RTDETRDetectionLoss(nc=6, **options)

    def run():
        terms = loss((boxes, scores), batch, *noisy, dn_meta=meta)
        return terms, torch.autograd.grad(sum(terms.values()), [boxes, scores, *noisy])

    expected, found = stock_and_patched(run, replaced)
    assert list(found[0]) == list(expected[0])
    assert_close(found, expected, rtol=1e-5, atol=1e-6)
    assert b"boxwise" not in pickle.dumps(loss)


@pytest.mark.parametrize("edited", [False, True], ids=["subclass", "edited"])
@pytest.mark.parametrize("statistic", ["overlap", "score"])
def test_a_class_loss_that_takes_a_statistic_of_its_layer_keeps_its_value(monkeypatch, statistic, edited):
    from ultralytics.models.utils.loss import DETRLoss
    from ultralytics.utils.loss import VarifocalLoss

    stock = VarifocalLoss.forward

    def forward(self, logits, overlaps, labels):
        mean = overlaps[labels > 0].mean() if statistic == "overlap" else logits.detach().sigmoid().mean()
        return stock(self, logits, overlaps, labels) * (1 - mean / 2)

    kind = VarifocalLoss if edited else type("Own", (VarifocalLoss,), {})
    monkeypatch.setattr(kind, "forward", forward)
    loss, (boxes, scores, batch) = DETRLoss(6), detr_input("cpu", [7, 9])
    loss.vfl, by_layer = kind(), torch.linspace(0.4, 1, len(boxes)).view(-1, 1, 1, 1)
    given = boxes * by_layer, scores - 10 * by_layer, batch
    if edited:
        expected = loss(*given)
        boxwise.patch("ultralytics")
        with pytest.warns(RuntimeWarning, match=rf"leaves .*{LOSS} as it is"):
            assert_close(loss(*given), expected)
    else:
        assert_close(*stock_and_patched(lambda: loss(*given), [MATCHER]))


def test_a_diverged_rt_detr_has_a_nan_loss_and_a_wrong_class_raises():
    from ultralytics.models.utils.loss import DETRLoss

    boxes, scores, batch = detr_input("cpu", [3, 9])
    expected, found = stock_and_patched(lambda: DETRLoss(6)(boxes * torch.nan, scores, batch)["loss_bbox"], [LOSS])
    assert expected.isnan() & found.isnan()
    with pytest.raises(RuntimeError, match="out of bounds"):
        DETRLoss(6)(boxes, scores, batch | {"cls": batch["cls"] + 6})


def test_the_patched_assigner_and_loss_never_wait_for_the_gpu(cuda):
    from ultralytics.models.utils.loss import DETRLoss
    from ultralytics.utils.tal import RotatedTaskAlignedAssigner

    calls = (
        (RotatedTaskAlignedAssigner(num_classes=4), assigner_input("cuda", True)),
        (DETRLoss(6, use_vfl=True), detr_input("cuda", [3, 9])),
    )
    with watching() as replaced:
        boxwise.patch("ultralytics")
        try:
            for mode in "default", "error":
                torch.cuda.set_sync_debug_mode(mode)
                for module, given in calls:
                    module(*given)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert replaced == [LOSS, ASSIGNER]


def test_the_attention_has_its_stock_result_and_gradients(device):
    from ultralytics.nn.modules import MSDeformAttn

    torch.manual_seed(0)
    attention, samples = MSDeformAttn(64, 3, 2, 4).to(device), Samples(device, True)
    given = samples.uniform(-1, 1, 2, 9, 64, leaf=True), sample_boxes(samples, 2, 9, 1, leaf=True)
    values = samples.uniform(-1, 1, 2, 64, 64, leaf=True)

    def run():
        result = attention(*given, values, [[6, 8], [3, 4], [2, 2]])
        return result, torch.autograd.grad(result.square().sum(), [*samples.leaves, *attention.parameters()])

    assert_close(*stock_and_patched(run, [ATTENTION]), rtol=1e-4, atol=1e-4)
