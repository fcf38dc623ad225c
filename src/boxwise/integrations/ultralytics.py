"""Ultralytics: the assigners, anchor points, CIoU and NMS of YOLO, and the matcher, loss and attention of RT-DETR."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import boxwise
from boxwise.geometry.overlap import ASPECT_SCALE
from boxwise.integrations import detr, ultralytics_nms
from boxwise.integrations.calls import Call, Samples, check_classes, methods_of
from boxwise.integrations.replacing import Replacement

if TYPE_CHECKING:
    from torch import Tensor

_ASSIGNERS = "ultralytics.utils.tal"
_MATCHER = "ultralytics.models.utils.ops"
_DETR_LOSS = "ultralytics.models.utils.loss"

_UPRIGHT = {"fmt": "xyxy", "mode": "ciou", "outline": "outside"}
_ROTATED = {"fmt": "obb", "mode": "probiou", "outline": "inside"}
_QUALITY_EPS = 1e-9  # of `assign_task_aligned`
_OVERLAP_EPS = 1e-7  # which Ultralytics adds to areas
_LEAST_SIDE = 0.05  # in cells; from here on, that is lost in rounding
_CLASSES = 5  # of a matcher's sample
_GROWTH = 0.0, 0.0, 0.3, 0.3  # of the boxes in the first layer of a loss's sample


def _with_positive_sides(boxes: Tensor) -> Tensor:
    """YOLO26 can predict a negative side. Ultralytics' ProbIoU squares it, where Boxwise would see an empty box."""
    boxes = boxes.clone()
    boxes[..., 2:4].abs_()
    return boxes


@dataclass
class Assigner(Call):
    assigner: Any
    pd_scores: Tensor
    pd_bboxes: Tensor
    anc_points: Tensor
    gt_labels: Tensor
    gt_bboxes: Tensor
    mask_gt: Tensor

    def is_rotated(self) -> bool:
        return isinstance(self.assigner, sys.modules[_ASSIGNERS].RotatedTaskAlignedAssigner)

    def options(self) -> dict[str, Any]:
        own = self.assigner
        return {
            "top_k": own.topk, "max_matches": None if own.topk2 == own.topk else own.topk2, "alpha": own.alpha,
            "beta": own.beta, "min_side": own.stride_val, **(_ROTATED if self.is_rotated() else _UPRIGHT),
        }  # fmt: skip

    def case(self) -> Hashable | None:
        own, module = self.assigner, sys.modules[_ASSIGNERS]
        rules = methods_of(own, module.RotatedTaskAlignedAssigner if self.is_rotated() else module.TaskAlignedAssigner)
        usual = own.eps == _QUALITY_EPS and own.num_classes == self.pd_scores.shape[-1]
        return (rules, *self.options().values()) if rules and usual and self.gt_bboxes.shape[1] else None

    def sample(self, samples: Samples) -> Self:
        """Truths that contest points, some below the least side, one with points on its outline, and some padding.

        Every prediction overlaps each truth that holds its point, since the order of equal metrics is open.
        """
        rng, unit = samples.rng, self.assigner.stride_val / 16
        points = np.mgrid[2:64:4, 2:64:4].reshape(2, -1).T
        around = points + rng.uniform(-1, 1, (2, *points.shape))
        boxes = np.concatenate([around, rng.uniform([28, 28, -1], [34, 34, 1], (2, len(points), 3))], -1)
        truths = rng.uniform([16, 16, 12, 12, -1], [48, 48, 24, 24, 1], (2, 12, 5))
        truths[:, 0] = 10, 10, 16, 16, 0
        if self.is_rotated():
            boxes[:, ::5, 2] *= -1
        valid = (np.arange(12) < [[12], [7]])[..., None]
        scores = rng.uniform(0.1, 0.9, (2, len(points), self.assigner.num_classes))
        scores[:, (abs(points - 10) < 8).all(1)] /= 10_000  # so that the points on that outline would be picked

        def put(rows: np.ndarray) -> Tensor:
            centres, sides = rows[..., :2] * unit, rows[..., 2:4] * unit
            parts = [centres, sides, rows[..., 4:]] if self.is_rotated() else [centres - sides / 2, centres + sides / 2]
            return samples.put(np.concatenate(parts, -1))

        labels = rng.integers(0, self.assigner.num_classes, valid.shape) * valid
        return type(self)(
            copy.copy(self.assigner), samples.put(scores), put(boxes), samples.put(points * unit),
            samples.put(labels * 1.0), put(truths * valid), samples.put(valid * 1.0),
        )  # fmt: skip

    def run(self) -> tuple[Tensor, ...]:
        """Return each point's class, box and target scores, whether it is matched, and its truth; else truth 0."""
        truths, valid = self.gt_bboxes, self.mask_gt[..., 0].bool()
        classes = self.gt_labels[..., 0].long() * valid
        predicted = _with_positive_sides(self.pd_bboxes) if self.is_rotated() else self.pd_bboxes
        matches, quality = boxwise.assign_task_aligned(
            self.anc_points, predicted, self.pd_scores, truths, classes, valid=valid, **self.options()
        )
        check_classes(classes, self.pd_scores)
        self.assigner.bs, self.assigner.n_max_boxes = truths.shape[:2]
        index = matches.clamp(min=0)
        labels = classes.gather(1, index)
        boxes = truths.gather(1, index[..., None].expand(-1, -1, truths.shape[-1]))
        scores = quality.new_zeros(self.pd_scores.shape).scatter_(2, labels[..., None], quality[..., None])
        return labels, boxes, scores, matches >= 0, index


@functools.lru_cache(8)
def _cells(sizes: tuple[tuple[int, int], ...], dtype: Any, device: Any) -> tuple[Tensor, Tensor]:
    """Return the x and y of every cell of a pyramid, row by row, and the (cells, 1) level of each."""
    import torch

    cells = np.concatenate([np.indices(size)[::-1].reshape(2, -1).T for size in sizes])
    levels = np.repeat(range(len(sizes)), np.prod(sizes, 1))[:, None]
    return torch.tensor(cells, device=device).to(dtype).contiguous(), torch.tensor(levels, device=device)


@dataclass
class AnchorPoints(Call):
    """The loss makes them anew at each step, and waits for the GPU three times a level."""

    feats: list[Tensor]
    strides: Tensor
    grid_cell_offset: float = 0.5

    def case(self) -> Hashable | None:
        if not isinstance(self.feats, list) or getattr(self.strides, "device", None) != self.feats[0].device:
            return None
        return () if len(self.strides) >= len(self.feats) else None

    def sample(self, samples: Samples) -> Self:
        maps = [samples.uniform(0, 1, 1, 1, *size) for size in ((4, 6), (2, 3))]
        return type(self)(maps, samples.put([8.0, 16.0]), 0.25)

    def run(self) -> tuple[Tensor, Tensor]:
        first = self.feats[0]
        cells, levels = _cells(tuple(level.shape[2:] for level in self.feats), first.dtype, first.device)
        return cells + self.grid_cell_offset, self.strides.to(first.dtype)[levels]


@dataclass
class CompleteIou(Call):
    """The overlap of the upright loss. Unlike that of `iou_loss`, it holds the weight of the aspect constant."""

    box1: Tensor
    box2: Tensor
    xywh: bool = True
    GIoU: bool = False
    DIoU: bool = False
    CIoU: bool = False
    eps: float = _OVERLAP_EPS

    def case(self) -> Hashable | None:
        usual = self.CIoU and not (self.xywh or self.GIoU or self.DIoU) and self.eps == _OVERLAP_EPS
        paired = self.box1.ndim == 2 and self.box1.shape == self.box2.shape and len(self.box1) > 0
        return () if usual and paired and self.box1.requires_grad else None  # which no assigner's or metric's does

    def sample(self, samples: Samples) -> Self:
        low, high = [0, 0, 5, 5], [4, 4, 9, 9]
        return replace(self, box1=samples.uniform(low, high, 20, 4, leaf=True), box2=samples.uniform(low, high, 20, 4))

    def run(self) -> Tensor:
        import torch

        both = torch.stack([self.box1, self.box2])
        starts, ends = both.chunk(2, -1)
        sides = ends - starts
        if not sides.detach().min().item() >= _LEAST_SIDE:  # the loss has just waited, so the GPU has nothing queued
            raise ValueError("a box is too thin, or not finite")
        pair, (widths, heights) = both.unbind(), sides.unbind(-1)
        unlike = ASPECT_SCALE * widths.atan2(heights).diff(dim=0)[0].square()
        with torch.no_grad():
            weight = unlike / (unlike - boxwise.iou(*pair, paired=True) + (1 + self.eps))
        return boxwise.iou(*pair, mode="diou", paired=True).addcmul(unlike, weight, value=-1)[:, None]


def _cost_options(matcher: Any) -> dict[str, Any]:
    return {
        "weights": tuple(matcher.cost_gain[name] for name in ("class", "bbox", "giou")),
        "class_cost": "focal" if matcher.use_fl else "softmax", "alpha": matcher.alpha, "gamma": matcher.gamma,
    }  # fmt: skip


def _matches(matcher: Any, boxes: Tensor, logits: Tensor, truths: detr.Truths) -> Tensor:
    """Return each query's place in the list of all truths, or -1. Each image gets as many matches as it can have."""
    check_classes(truths.classes, logits)
    matches = boxwise.assign_hungarian(
        boxes, logits, truths.boxes, truths.classes, valid=truths.valid, logits=True, nan_cost=0.0, fmt="cxcywh",
        **_cost_options(matcher),
    )  # fmt: skip
    return (matches + truths.rows[:, :1]).where(matches >= 0, -1)


@dataclass
class Matcher(Call):
    matcher: Any
    pred_bboxes: Tensor
    pred_scores: Tensor
    gt_bboxes: Tensor
    gt_cls: Tensor
    gt_groups: Sequence[int]

    def case(self) -> Hashable | None:
        return tuple(_cost_options(self.matcher).values()) if any(self.gt_groups) else None

    def sample(self, samples: Samples) -> Self:
        shape, count = (len(detr.SAMPLE_COUNTS), detr.SAMPLE_QUERIES), sum(detr.SAMPLE_COUNTS)
        return type(self)(
            self.matcher, detr.sample_boxes(samples, *shape), samples.uniform(-4, 4, *shape, _CLASSES),
            detr.sample_boxes(samples, count), samples.integers(_CLASSES, count), detr.SAMPLE_COUNTS,
        )  # fmt: skip

    def run(self) -> list[tuple[Tensor, Tensor]]:
        truths = detr.padded(self.gt_bboxes, self.gt_cls, self.gt_groups)
        return detr.pairs_by_image(_matches(self.matcher, self.pred_bboxes, self.pred_scores, truths), self.gt_groups)


@dataclass
class DetrLoss(Call):
    """Matches all the layers of the decoder in one call, and keeps the matches on the device.

    The terms are still Ultralytics' own. Each is a sum over queries, divided by the number of matches. So the queries
    of all images, and of all the auxiliary layers, can pass through them as one image.
    """

    loss: Any
    pred_bboxes: Tensor
    pred_scores: Tensor
    batch: Mapping[str, Any]
    postfix: str = ""
    match_indices: Sequence[tuple[Tensor, Tensor]] | None = None

    def case(self) -> Hashable | None:
        own, matcher, module = self.loss, self.loss.matcher, sys.modules[_DETR_LOSS]
        rules = methods_of(own, module.DETRLoss)
        own_matcher = type(matcher) is not sys.modules[_MATCHER].HungarianMatcher or "forward" in vars(matcher)
        layered = own.aux_loss and not own.use_uni_match and len(self.pred_bboxes) > 1
        divided_by_matches = own.fl is not None and any(self.batch["gt_groups"])
        stock_terms = {type(own.fl), type(own.vfl)} <= {module.FocalLoss, module.VarifocalLoss, type(None)}
        if own_matcher or not (rules and stock_terms and layered and divided_by_matches):
            return None
        costs = tuple(_cost_options(matcher).values()) if self.match_indices is None else None
        return rules, type(matcher).forward, own.fl.__class__, own.vfl.__class__, costs

    def sample(self, samples: Samples) -> Self:
        """The first layer is unlike the rest, so that a term which takes a statistic of its layer shows."""
        counts, queries, classes = detr.SAMPLE_COUNTS, detr.SAMPLE_QUERIES, self.loss.nc
        shape, total = (3, len(counts), queries), sum(counts)
        batch = {"cls": samples.integers(classes, total), "bboxes": detr.sample_boxes(samples, total)}
        given = [
            (samples.put(samples.rng.permutation(queries)[:count]).cpu(), samples.integers(total, count).cpu())
            for count in (4, 0, 9)
        ]
        first = samples.put(np.reshape([1.0, 0, 0], (-1, 1, 1, 1)))
        return type(self)(
            copy.deepcopy(self.loss), detr.sample_boxes(samples, *shape, leaf=True) + first * samples.put(_GROWTH),
            samples.uniform(-4, 4, *shape, classes, leaf=True) - 2 * first, batch | {"gt_groups": counts}, self.postfix,
            None if self.match_indices is None else given,
        )  # fmt: skip

    def run(self) -> dict[str, Tensor]:
        boxes, scores, postfix = self.pred_bboxes, self.pred_scores, self.postfix
        queries, truths = self._found_pairs() if self.match_indices is None else self._given_pairs(self.match_indices)
        self.loss.device, last = boxes.device, len(boxes) - 1

        def mean_terms(layers: slice, pairs: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
            return self.loss._get_loss(
                boxes[layers].flatten(0, 2)[None], scores[layers].flatten(0, 2)[None], self.batch["bboxes"],
                self.batch["cls"], [len(self.batch["cls"])], postfix=postfix, match_indices=[pairs],
            )  # fmt: skip

        final = mean_terms(slice(last, None), (queries[last] - last * boxes.shape[1:3].numel(), truths[last]))
        auxiliary = mean_terms(slice(last), (queries[:last].flatten(), truths[:last].flatten()))
        return final | {f"{name.removesuffix(postfix)}_aux{postfix}": last * mean for name, mean in auxiliary.items()}

    def _found_pairs(self) -> tuple[Tensor, Tensor]:
        """Return two (layers, matches) arrays: the places of the matched among all queries, and among all truths."""
        counts, (layers, _, queries, _) = self.batch["gt_groups"], self.pred_bboxes.shape
        truths = detr.padded(self.batch["bboxes"], self.batch["cls"], counts)
        matches = _matches(self.loss.matcher, self.pred_bboxes, self.pred_scores, truths).flatten()
        matched = (matches >= 0).nonzero_static(size=layers * sum(min(count, queries) for count in counts))
        return matched.view(layers, -1), matches[matched].view(layers, -1)

    def _given_pairs(self, by_image: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """The same for the denoising queries, whose truths are known, and alike in every layer."""
        import torch

        (layers, images, queries, _), sizes = self.pred_bboxes.shape, [len(own) for own, _ in by_image]
        if not any(sizes):
            raise ValueError("there are no matches to divide by")
        starts = np.repeat(np.arange(layers * images).reshape(layers, images) * queries, sizes, 1)
        parts = torch.from_numpy(starts), *map(torch.cat, zip(*by_image, strict=True))
        first, matched, truths = (part.to(self.pred_bboxes.device, non_blocking=True) for part in parts)
        return first + matched, truths.expand(layers, -1)


REPLACEMENTS = (
    Replacement(_ASSIGNERS, "TaskAlignedAssigner.forward", Assigner),
    Replacement(_ASSIGNERS, "make_anchors", AnchorPoints),
    Replacement("ultralytics.utils.metrics", "bbox_iou", CompleteIou),
    Replacement("ultralytics.utils.nms", "non_max_suppression", ultralytics_nms.Suppression),
    Replacement(_MATCHER, "HungarianMatcher.forward", Matcher),
    Replacement(_DETR_LOSS, "DETRLoss.forward", DetrLoss),
    Replacement("ultralytics.nn.modules.utils", "multi_scale_deformable_attn_pytorch", detr.Attention),
)
