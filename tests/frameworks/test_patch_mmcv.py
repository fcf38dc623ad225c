"""mmcv-lite under the patch: the stand-in for its compiled module, and the functions that are replaced whole."""

import importlib.metadata
import importlib.util
import pickle
import sys

import pytest
import torch

import boxwise
from boxwise.integrations.calls import Samples
from tests.integrations.helpers import stock_and_patched


@pytest.fixture
def ops(mmdet):
    import mmcv.ops

    return mmcv.ops


def test_the_stand_in_passes_for_the_compiled_module_and_no_version_is_faked(ops):
    import mmcv.utils
    from mmengine.utils.dl_utils import mmcv_full_available

    assert importlib.util.find_spec("mmcv._ext").name == "mmcv._ext"
    assert mmcv_full_available()  # without which the offsets of DCN would lose their learning rate
    assert mmcv.__version__ == importlib.metadata.version("mmcv-lite")
    assert "Boxwise" in ops.get_compiler_version()


def test_an_operator_that_boxwise_lacks_raises_by_name_when_it_is_called(ops):
    layer = ops.Voxelization([0.5, 0.5, 0.5], [0, 0, 0, 4, 4, 4], max_num_points=5)
    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.hard_voxelize_forward"):
        layer(torch.rand(10, 4))


@pytest.mark.parametrize(
    ("fmt", "config"),
    [
        ("xyxy", {"iou_threshold": 0.5}),
        ("xyxy", {"type": "nms", "iou_threshold": 0.3, "split_thr": 100, "max_num": 40, "score_threshold": 0.2}),
        ("xyxy", {"type": "nms", "iou_threshold": 0.5, "class_agnostic": True}),
        ("xyxy", {"type": "soft_nms", "iou_threshold": 0.5, "min_score": 0.05}),
        ("obb", {"type": "nms_rotated", "iou_threshold": 0.1}),
        ("quad", {"type": "nms_quadri", "iou_threshold": 0.4}),
    ],
    ids=str,
)
def test_batched_nms(ops, device, fmt, config):
    samples = Samples(device, gradients=False)
    boxes = boxwise.convert(samples.uniform([30, 30, 10, 10, -2], [90, 90, 40, 40, 2], 300, 5), "obb", fmt)
    arguments = boxes, samples.uniform(0, 1, 300), samples.integers(4, 300), config
    expected, found = stock_and_patched(lambda: ops.batched_nms(*arguments), ["batched_nms"])
    assert 10 < len(found[1]) < 300
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_many_boxes_keep_their_categories_apart_even_if_asked_not_to(ops):
    samples, config = Samples("cpu", gradients=False), {"iou_threshold": 0.5, "class_agnostic": True, "split_thr": 100}
    arguments = samples.put([[0.0, 0, 9, 9]] * 100), samples.uniform(0, 1, 100), samples.integers(4, 100), config
    assert [len(keep) for _, keep in stock_and_patched(lambda: ops.batched_nms(*arguments), [])] == [4, 4]


def with_gradients(function, leaves, *rest):
    result = function(*leaves, *rest)
    return result, torch.autograd.grad(result.square().sum(), leaves)


@pytest.mark.parametrize("sides", [(2, 5), (-1.2, 1.2)], ids=["positive", "signed"])
@pytest.mark.parametrize(("name", "width"), [("diff_iou_rotated_2d", 5), ("diff_iou_rotated_3d", 7)])
def test_paired_overlaps(ops, device, name, width, sides):
    samples, axes = Samples(device, gradients=True), width // 2
    boxes = [
        samples.uniform([0] * axes + [low] * axes + [-3], [2] * axes + [high] * axes + [3], 2, 30, width, leaf=True)
        for low, high in (sides, (2, 5))
    ]
    expected, found = stock_and_patched(lambda: with_gradients(getattr(ops, name), boxes), [name])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RoIAlign", {}),
        ("RoIAlign", {"aligned": False, "sampling_ratio": 2}),
        ("RoIAlignRotated", {}),
        ("RoIAlignRotated", {"aligned": False, "sampling_ratio": 2, "clockwise": True}),
    ],
    ids=str,
)
def test_roi_layers_and_their_pickles(ops, device, name, options):
    samples, layer = Samples(device, gradients=True), getattr(ops, name)((3, 4), 0.25, **options)
    rois = samples.uniform([0, 0, 0, 21, 21, -3], [0, 20, 20, 50, 50, 3], 9, 6)[:, : 5 + name.endswith("Rotated")]
    maps = samples.uniform(0, 1, 1, 4, 12, 12, leaf=True)
    expected, found = stock_and_patched(lambda: with_gradients(layer, [maps], rois), [f"{name}.forward"])
    torch.testing.assert_close(found, expected)
    assert b"boxwise" not in pickle.dumps(layer)


def test_attention_on_the_cpu(ops):
    samples, layer = (
        Samples("cpu", gradients=True),
        ops.MultiScaleDeformableAttention(16, 2, 2, batch_first=True).eval(),
    )
    places = {
        "reference_points": samples.uniform(0, 1, 2, 26, 2, 2),
        "spatial_shapes": torch.tensor([[4, 5], [2, 3]]),
        "level_start_index": torch.tensor([0, 20]),
    }
    queries = samples.uniform(-1, 1, 2, 26, 16, leaf=True)
    expected, found = stock_and_patched(
        lambda: with_gradients(lambda queries: layer(queries, **places), [queries]),
        ["multi_scale_deformable_attn_pytorch"],
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["DeformConv2dPack", "ModulatedDeformConv2dPack"])
def test_deformable_convolutions_bypass_the_compiled_interface(ops, device, monkeypatch, name):
    torch.manual_seed(0)
    layer = getattr(ops, name)(4, 6, 3, stride=2, padding=1, groups=2, deform_groups=2).to(device)
    torch.nn.init.normal_(layer.conv_offset.weight, std=0.2)
    leaves = [Samples(device, gradients=True).uniform(0, 1, 2, 4, 7, 8, leaf=True), *layer.parameters()]
    expected = with_gradients(lambda maps, *_: layer(maps), leaves)
    boxwise.patch("mmcv")
    monkeypatch.setattr(sys.modules[type(layer).__module__], "ext_module", None)
    torch.testing.assert_close(with_gradients(lambda maps, *_: layer(maps), leaves), expected, rtol=1e-4, atol=1e-5)


def test_attention_bypasses_the_compiled_interface(ops, device, monkeypatch):
    samples, module = Samples(device, gradients=True), sys.modules["mmcv.ops.multi_scale_deform_attn"]
    levels = samples.put([[4, 5], [2, 3]]), samples.put([0, 20])
    leaves = [
        samples.uniform(0, 1, *shape, leaf=True) for shape in [(2, 26, 2, 8), (2, 5, 2, 2, 4, 2), (2, 5, 2, 2, 4)]
    ]

    def attend(values, *points):
        return module.MultiScaleDeformableAttnFunction.apply(values, *levels, *points, 64)

    expected = with_gradients(attend, leaves)
    boxwise.patch("mmcv")
    monkeypatch.setattr(module, "ext_module", None)
    torch.testing.assert_close(with_gradients(attend, leaves), expected, rtol=1e-4, atol=1e-5)


def test_points_in_boxes_need_no_gpu(ops):
    boxwise.patch("mmcv")
    module = sys.modules["mmcv.ops.points_in_boxes"]
    points, boxes = torch.tensor([[[0.0, 0, 1], [5, 0, 1]]]), torch.tensor([[[0.0, 0, 0, 2, 2, 2, 0.3]]])
    assert module.points_in_boxes_part(points, boxes).tolist() == [[0, -1]]
    assert module.points_in_boxes_all(points, boxes).tolist() == [[[1], [0]]]


@pytest.mark.parametrize(("kernel", "padding"), [(1, 0), (3, 1), ((3, 5), (1, 2))])
def test_a_masked_convolution_is_a_convolution_at_the_chosen_pixels(ops, device, kernel, padding):
    samples, layer = Samples(device, gradients=False), ops.MaskedConv2d(3, 4, kernel, padding=padding).to(device)
    maps, mask = samples.uniform(-1, 1, 1, 3, 6, 9), samples.integers(2, 1, 6, 9)
    torch.testing.assert_close(layer(maps, mask), layer(maps) * mask)


def test_info_finds_the_packages_under_the_names_of_their_distributions(command):
    text = command("info")[1]
    assert "(mmcv-lite); a patch would replace: _ext, if it is missing" in text
    assert "(onedl-mmdetection); a patch would replace: models.task_modules.assigners.max_iou_assigner." in text
