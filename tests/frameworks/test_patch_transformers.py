"""The DETR family of transformers, stock and patched."""

import importlib
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import boxwise
from boxwise.integrations import transformers as integration
from boxwise.integrations.calls import Samples
from boxwise.integrations.detr import sample_boxes
from tests.integrations.helpers import stock_and_patched

pytestmark = pytest.mark.usefixtures("transformers")

MODULE, FUNCTION = "MultiScaleDeformableAttention.forward", "multi_scale_deformable_attention_v2"
MATCHERS = [each for each in integration.REPLACEMENTS if "Matcher" in each.name]
ATTENTIONS = [each for each in integration.REPLACEMENTS if each not in MATCHERS]


def new_samples(device):
    samples = Samples(device, True)
    samples.rng = np.random.default_rng(1)
    return samples


def targets_of(samples, counts):
    return [{"class_labels": samples.integers(3, count), "boxes": sample_boxes(samples, count)} for count in counts]


def matching(replacement, device, counts, focal=True):
    """A matcher, and its arguments."""
    kind = getattr(importlib.import_module(replacement.module), replacement.name.partition(".")[0])
    costs = {"matcher_class_cost": 3, "matcher_bbox_cost": 4, "matcher_giou_cost": 1}
    config = SimpleNamespace(**costs, matcher_alpha=0.4, matcher_gamma=1.5, use_focal_loss=focal)
    samples, shape = new_samples(device), (len(counts), 60)
    outputs = {"logits": samples.uniform(-5, 5, *shape, 6), "pred_boxes": sample_boxes(samples, *shape)}
    if "Grounding" in kind.__name__:
        outputs["logits"][..., 5] = -torch.inf  # a padding token
        outputs["label_maps"] = [samples.put([[1, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 1, 0]])] * len(
            counts
        )
    matcher = kind(config) if "RTDetr" in kind.__name__ else kind(*costs.values())
    return matcher, (outputs, targets_of(samples, counts), *[3] * ("LwDetr" in kind.__name__))


@pytest.mark.parametrize(
    ("replacement", "focal"), [*((each, True) for each in MATCHERS), (MATCHERS[2], False)], ids=str
)
def test_a_matcher_gives_its_stock_pairs_on_the_host(device, replacement, focal):
    matcher, given = matching(replacement, device, [9, 0, 70, 1], focal)
    assert_close(*stock_and_patched(lambda: matcher(*given), [replacement.name]))


@pytest.mark.parametrize("replacement", MATCHERS, ids=str)
def test_no_truths_a_diverged_query_and_a_wrong_class_end_as_they_do_in_stock(replacement):
    boxwise.patch("transformers")
    matcher, given = matching(replacement, "cpu", [0, 0])
    assert [len(part) for pair in matcher(*given) for part in pair] == [0] * 4
    for key in "logits", "pred_boxes":
        matcher, given = matching(replacement, "cpu", [2, 3])
        given[0][key][1, 7] = torch.nan
        with pytest.raises(ValueError, match=r"invalid numeric entries|must be in \[x0"):
            matcher(*given)
    matcher, given = matching(replacement, "cpu", [2, 3])
    given[1][0]["class_labels"][0] = 6
    with pytest.raises(IndexError):
        matcher(*given)


@pytest.mark.parametrize("replacement", ATTENTIONS, ids=lambda each: each.module.split(".")[2])
def test_an_attention_has_its_stock_result_and_gradients(device, replacement):
    function = getattr(importlib.import_module(replacement.module), replacement.name.partition(".")[0])
    samples, shapes = new_samples(device), [(6, 8), (3, 4)]
    points = (2, 5, 2, *([6] if replacement.name == FUNCTION else [2, 3]))
    values = samples.uniform(-1, 1, 2, 60, 2, 16, leaf=True)
    at = samples.uniform(-0.1, 1.1, *points, 2, leaf=True), samples.uniform(0, 1, *points, leaf=True)

    def run():
        if replacement.name == MODULE:
            result = function()(values, samples.put(shapes), shapes, samples.put([0, 48]), *at, 64)
        else:
            result = function(values, shapes, *at, *[[4, 2]] * (replacement.name == FUNCTION))
        return result, torch.autograd.grad(result.square().sum(), samples.leaves)

    assert_close(*stock_and_patched(run, [replacement.name]), rtol=1e-4, atol=1e-4)


def tiny_model(transformers, name, **options):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 16], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    if name not in ("Detr", "DeformableDetr"):
        options |= {"encoder_in_channels": [16] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
    config = getattr(transformers, f"{name}Config")(
        backbone_config=backbone, num_labels=3, num_queries=12, d_model=32, encoder_layers=1, decoder_layers=2,
        encoder_ffn_dim=32, decoder_ffn_dim=32, encoder_attention_heads=2, decoder_attention_heads=2,
        auxiliary_loss=True, **options,
    )  # fmt: skip
    torch.manual_seed(0)
    model = getattr(transformers, f"{name}ForObjectDetection")(config).train()
    with torch.no_grad():  # or the queries of a new model tie
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter) * parameter.requires_grad
    return model


@pytest.mark.parametrize(
    ("name", "options", "replaced"),
    [
        ("Detr", {}, ["HungarianMatcher.forward"]),
        ("DeformableDetr", {}, ["DeformableDetrHungarianMatcher.forward", MODULE]),
        ("RTDetr", {}, ["RTDetrHungarianMatcher.forward", MODULE]),
        ("RTDetrV2", {}, ["RTDetrHungarianMatcher.forward", FUNCTION]),
        ("RTDetrV2", {"decoder_method": "discrete"}, ["RTDetrHungarianMatcher.forward"]),
        ("DFine", {"decoder_n_points": [3, 6, 3]}, ["RTDetrHungarianMatcher.forward", FUNCTION]),
    ],
)
def test_a_model_gives_its_stock_losses_gradients_and_pickle(transformers, device, name, options, replaced):
    model, samples = tiny_model(transformers, name, **options).to(device), new_samples(device)
    images, labels = samples.uniform(0, 1, 3, 3, 64, 96), targets_of(samples, [4, 0, 2])

    def run():
        torch.manual_seed(0)
        found = model(pixel_values=images, labels=labels)
        learned = [each for each in model.parameters() if each.requires_grad]
        gradients = torch.autograd.grad(found.loss, learned, materialize_grads=True)
        return found.loss_dict, torch.cat([each.flatten() for each in gradients])

    expected, found = stock_and_patched(run, replaced)
    assert_close(found[0], expected[0], rtol=1e-4, atol=1e-6)
    assert (found[1] - expected[1]).norm() < 1e-3 * expected[1].norm()
    assert b"boxwise" not in pickle.dumps(model)


@pytest.mark.parametrize("change", ["no enclosure", "a twentieth more"])
def test_a_matcher_whose_cost_was_edited_steps_aside(monkeypatch, change):
    from transformers.loss import loss_for_object_detection as module

    giou = module.generalized_box_iou
    edits = {"no enclosure": lambda a, b: module.box_iou(a, b)[0], "a twentieth more": lambda a, b: 1.05 * giou(a, b)}
    monkeypatch.setattr(module, "generalized_box_iou", edits[change])
    matcher, given = matching(MATCHERS[0], "cpu", [9, 70])
    expected = matcher(*given)
    boxwise.patch("transformers")
    with pytest.warns(RuntimeWarning, match="HungarianMatcher.forward as it is in transformers 5"):
        assert_close(matcher(*given), expected)
