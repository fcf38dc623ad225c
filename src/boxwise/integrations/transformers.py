"""transformers: the matchers and the deformable attention of its DETR family."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import boxwise
from boxwise.integrations import detr
from boxwise.integrations.calls import Call, Samples
from boxwise.integrations.replacing import Replacement

if TYPE_CHECKING:
    from torch import Tensor

_CLASSES, _TOKENS = 5, 7  # of a sample
_ALPHA, _GAMMA, _EPS = 0.25, 2, 1e-8  # of Grounding DINO's focal cost


@dataclass
class Matcher(Call):
    """The first DETR's. The later ones differ in their class cost."""

    matcher: Any
    outputs: Mapping[str, Any]
    targets: Sequence[Mapping[str, Tensor]]

    def class_options(self) -> dict[str, Any]:
        return {"class_cost": "softmax", "logits": True}

    def groups(self) -> int:
        """The queries are this many sets, each of which is matched with all the truths."""
        return 1

    def class_scores(self, truths: detr.Truths) -> tuple[Tensor, Tensor]:
        """Return the (B, N, C) scores, and the (B, M) column of each truth."""
        return self.outputs["logits"], truths.classes

    def weights(self) -> tuple[float, ...]:
        return self.matcher.class_cost, self.matcher.bbox_cost, self.matcher.giou_cost

    def case(self) -> Hashable | None:
        if self.outputs["logits"].shape[1] % self.groups():
            return None
        return self.weights(), self.groups(), *self.class_options().values()

    def sample(self, samples: Samples) -> Self:
        shape = len(detr.SAMPLE_COUNTS), detr.SAMPLE_QUERIES * self.groups()
        outputs = {"logits": samples.uniform(-4, 4, *shape, _CLASSES), "pred_boxes": detr.sample_boxes(samples, *shape)}
        targets = [
            {"class_labels": samples.integers(_CLASSES, count), "boxes": detr.sample_boxes(samples, count)}
            for count in detr.SAMPLE_COUNTS
        ]
        return replace(self, outputs=outputs, targets=targets)

    def run(self) -> list[tuple[Tensor, Tensor]]:
        import torch

        boxes, counts = self.outputs["pred_boxes"], [len(target["boxes"]) for target in self.targets]
        listed = {key: torch.cat([target[key] for target in self.targets]) for key in ("boxes", "class_labels")}
        truths = detr.padded(listed["boxes"], listed["class_labels"], counts)
        scores, classes = self.class_scores(truths)
        in_groups = self.groups(), -1
        matches = boxwise.assign_hungarian(
            boxes.unflatten(1, in_groups).transpose(0, 1), scores.unflatten(1, in_groups).transpose(0, 1),
            truths.boxes, classes, valid=truths.valid, weights=self.weights(), fmt="cxcywh", **self.class_options(),
        )  # fmt: skip
        # transformers ends a run that has diverged. With no matches here, the call goes to it.
        sound = (boxes[..., 2:].amin() >= 0) & ~(boxes.amax() + scores.amax()).isnan()
        return detr.pairs_by_image(matches.transpose(0, 1).flatten(1).where(sound, -1), counts, self.groups())


class FocalMatcher(Matcher):
    def class_options(self) -> dict[str, Any]:
        return {"class_cost": "focal", "logits": True}


class RtDetrMatcher(Matcher):
    def class_options(self) -> dict[str, Any]:
        if not self.matcher.use_focal_loss:
            return super().class_options()
        return {"class_cost": "focal", "logits": True, "alpha": self.matcher.alpha, "gamma": self.matcher.gamma}


@dataclass
class GroupMatcher(FocalMatcher):
    group_detr: int

    def groups(self) -> int:
        return self.group_detr


class PhraseMatcher(Matcher):
    """Grounding DINO scores tokens, and a truth costs the mean focal cost of the tokens of its phrase."""

    def class_options(self) -> dict[str, Any]:
        return {"class_cost": "softmax"}  # which is minus the score

    def class_scores(self, truths: detr.Truths) -> tuple[Tensor, Tensor]:
        import torch

        phrases = zip(self.outputs["label_maps"], self.targets, strict=True)
        tokens = torch.cat([of_classes[target["class_labels"]] for of_classes, target in phrases])
        shares = (tokens / tokens.sum(-1, keepdim=True))[truths.rows]
        p = self.outputs["logits"].sigmoid()
        gain = _ALPHA * (1 - p) ** _GAMMA * (p + _EPS).log() - (1 - _ALPHA) * p**_GAMMA * (1 - p + _EPS).log()
        return gain @ shares.mT, torch.arange(shares.shape[1], device=p.device).expand_as(truths.rows)

    def sample(self, samples: Samples) -> Self:
        call, images = super().sample(samples), len(detr.SAMPLE_COUNTS)
        tokens = samples.rng.random((images, _CLASSES, _TOKENS))
        phrases = samples.put((tokens > 0.6 * tokens.max(-1, keepdims=True)).astype(int)).unbind()
        logits = samples.uniform(-4, 4, images, detr.SAMPLE_QUERIES, _TOKENS)
        return replace(call, outputs={**call.outputs, "logits": logits, "label_maps": phrases})


@dataclass
class AttentionModule(Call):
    module: Any
    value: Tensor
    value_spatial_shapes: Tensor
    value_spatial_shapes_list: Any
    level_start_index: Tensor
    sampling_locations: Tensor
    attention_weights: Tensor
    im2col_step: int

    def sample(self, samples: Samples) -> Self:
        small = detr.sample_attention(samples, self.value, self.attention_weights, len(self.value_spatial_shapes_list))
        listed = small["value_spatial_shapes"]
        small["value_spatial_shapes"] = shapes = samples.put(listed)
        sizes = shapes.prod(1)
        return replace(self, **small, value_spatial_shapes_list=listed, level_start_index=sizes.cumsum(0) - sizes)

    def run(self) -> Tensor:
        shapes = self.value_spatial_shapes_list
        return boxwise.deform_attention(self.value, shapes, self.sampling_locations, self.attention_weights)


@dataclass
class UnevenAttention(detr.Attention):
    """Each level has its own number of points."""

    num_points_list: list[int]
    method: str = "default"

    def case(self) -> Hashable | None:
        return tuple(self.num_points_list) if self.method == "default" else None

    def run(self) -> Tensor:
        locations = self.sampling_locations
        weights = self.attention_weights.reshape(locations.shape[:-1])
        return boxwise.deform_attention(
            self.value, self.value_spatial_shapes, locations, weights, points_per_level=self.num_points_list
        )


def _in_models(models: str, name: str, kind: type[Call]) -> list[Replacement]:
    return [Replacement(f"transformers.models.{model}.modeling_{model}", name, kind) for model in models.split()]


REPLACEMENTS = (
    Replacement("transformers.loss.loss_for_object_detection", "HungarianMatcher.forward", Matcher),
    Replacement("transformers.loss.loss_deformable_detr", "DeformableDetrHungarianMatcher.forward", FocalMatcher),
    Replacement("transformers.loss.loss_rt_detr", "RTDetrHungarianMatcher.forward", RtDetrMatcher),
    Replacement("transformers.loss.loss_lw_detr", "LwDetrHungarianMatcher.forward", GroupMatcher),
    Replacement("transformers.loss.loss_grounding_dino", "GroundingDinoHungarianMatcher.forward", PhraseMatcher),
    *_in_models(
        "deformable_detr rt_detr lw_detr rf_detr grounding_dino mm_grounding_dino omdet_turbo pp_doclayout_v2"
        " pp_doclayout_v3",
        "MultiScaleDeformableAttention.forward",
        AttentionModule,
    ),
    *_in_models("rt_detr_v2 d_fine deimv2", "multi_scale_deformable_attention_v2", UnevenAttention),
    *_in_models("mask2former oneformer", "multi_scale_deformable_attention", detr.Attention),
)
