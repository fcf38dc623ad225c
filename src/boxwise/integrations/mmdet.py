"""MMDetection: the assigners that store a matrix of truths × predictions, and NMS. MMRotate uses the same ones."""

from __future__ import annotations

import abc
import itertools
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

import boxwise
from boxwise.integrations import detr, mmdet_nms
from boxwise.integrations.calls import Call, Samples, check_classes, methods_of
from boxwise.integrations.replacing import Replacement

if TYPE_CHECKING:
    from torch import Tensor

_ASSIGNERS = "mmdet.models.task_modules.assigners"
_BOXES = "mmdet.structures.bbox"
_CLASSES = 5  # of a sample

# By MMDetection's names for the types of boxes.
_FORMATS = {"hbox": "xyxy", "rbox": "obb", "qbox": "quad"}
_WIDTHS = {"hbox": 4, "rbox": 5, "qbox": 8}
_LEAST_SIDE = 1e-3  # of a rotated box, in MMRotate's overlaps


class _Routes(NamedTuple):
    """The types that an IoU calculator takes each set of boxes through. It compares them in the last."""

    truths: tuple[str, ...]
    anchors: tuple[str, ...]


_UPRIGHT, _ROTATED, _UNKNOWN = _Routes(("hbox",), ("hbox",)), _Routes(("rbox",), ("rbox",)), _Routes((), ())
_CALCULATORS = {
    "mmdet.BboxOverlaps2D": _UPRIGHT,
    "mmrotate.RBboxOverlaps2D": _ROTATED,
    "mmrotate.FakeRBboxOverlaps2D": _Routes(("rbox", "hbox", "rbox"), ("rbox", "hbox", "rbox")),
    "mmrotate.RBbox2HBboxOverlaps2D": _Routes(("rbox", "hbox"), ("hbox",)),
    "mmrotate.QBbox2HBboxOverlaps2D": _Routes(("qbox", "hbox"), ("hbox",)),
}


def _class_name(value: object) -> str:
    """As a config would give it. A subclass has another."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _tensor(boxes: Any) -> Tensor:
    return sys.modules[_BOXES].get_box_tensor(boxes)


def _converted(boxes: Any, route: tuple[str, ...]) -> Tensor:
    """Return boxes as a calculator compares them. It drops a last column of scores, and raises rotated sides."""
    rows = _tensor(boxes)
    if rows.ndim != 2 or rows.shape[1] - _WIDTHS[route[0]] not in (0, 1):
        raise ValueError(f"boxes of the type {route[0]} cannot have the shape {tuple(rows.shape)}")
    rows = rows[:, : _WIDTHS[route[0]]]
    for source, target in itertools.pairwise(route):
        rows = sys.modules[_BOXES].convert_box_type(rows, src_type=source, dst_type=target)
    if route[-1] == "rbox":
        rows = rows.clone()
        rows[:, 2:4].clamp_(min=_LEAST_SIDE)
    return rows


def _sample_boxes(samples: Samples, rows: np.ndarray, kind: str, like: Any) -> Any:
    """Turn `obb` rows into boxes of the type `kind`, in the class of `like`."""
    centres, halves = rows[:, :2], rows[:, 2:4] / 2
    if kind == "qbox":
        turns = np.exp(1j * rows[:, 4:])
        corners = centres @ [[1], [1j]] + halves @ [[-1, 1, 1, -1], [-1j, -1j, 1j, 1j]] * turns
        rows = corners.view(float)
    tensor = samples.put(np.hstack([centres - halves, centres + halves]) if kind == "hbox" else rows)
    return tensor if _tensor(like) is like else type(like)(tensor)


def _jittered(samples: Samples, rows: np.ndarray, most: Any) -> np.ndarray:
    """Move `obb` rows by up to the share `most` of their sides."""
    sizes = np.column_stack([rows[:, 2:4], rows[:, 2:4], np.ones(len(rows))])
    return rows + most * sizes * samples.rng.uniform(-1, 1, rows.shape)


@dataclass
class Assigner(Call):
    """The method `assign` of the class `stock`, which takes one image."""

    stock: ClassVar[str]

    assigner: Any
    pred_instances: Any
    gt_instances: Any

    @staticmethod
    def contents(value: Any) -> Any:
        if isinstance(value, sys.modules["mmengine.structures"].InstanceData):
            return [getattr(field, "tensor", field) for field in value.values()]
        return value.info if _class_name(value) == "mmdet.AssignResult" else value

    @abc.abstractmethod
    def options(self) -> Mapping[str, Any] | None:
        """Return all that decides the result; or None, if Boxwise does not cover it."""

    def case(self) -> Hashable | None:
        rules = methods_of(self.assigner, getattr(sys.modules[_ASSIGNERS], self.stock))
        options = self.options() if rules and len(self.pred_instances) and len(self.gt_instances) else None
        return None if options is None else (rules, _class_name(self.gt_instances.bboxes), *options.items())

    def routes(self) -> _Routes:
        calculator = self.assigner.iou_calculator
        return _UNKNOWN if getattr(calculator, "dtype", None) else _CALCULATORS.get(_class_name(calculator), _UNKNOWN)

    def instances(self, **fields: Any) -> Any:
        return type(self.gt_instances)(**fields)

    def result(self, matches: Tensor, overlaps: Tensor | None) -> Any:
        """`matches` holds each prediction's truth, -1 for background or -2 for ignored."""
        labels = self.gt_instances.labels.long()[matches.clamp(min=0)].where(matches >= 0, -1)
        return sys.modules[_ASSIGNERS].AssignResult(len(self.gt_instances), matches + 1, overlaps, labels)


@dataclass
class MaxIou(Assigner):
    stock = "MaxIoUAssigner"

    gt_instances_ignore: Any = None

    def has_regions_to_ignore(self) -> bool:
        regions = self.gt_instances_ignore
        return self.assigner.ignore_iof_thr > 0 and regions is not None and len(regions.bboxes) > 0

    def options(self) -> Mapping[str, Any] | None:
        own, routes, anchors = self.assigner, self.routes(), self.pred_instances.priors
        perturbs = getattr(own, "perm_repeat_gt_cfg", None) is not None
        has_background = isinstance(own.neg_iou_thr, (float, tuple))  # MMDetection passes over any other type
        if routes == _UNKNOWN or perturbs or not has_background or _tensor(anchors).requires_grad:
            return None
        return {
            "routes": routes, "anchors": _class_name(anchors), "thresholds": (own.neg_iou_thr, own.pos_iou_thr),
            "low_quality": own.match_low_quality and (own.min_pos_iou, own.gt_max_assign_all),
            "ignoring": self.has_regions_to_ignore() and (own.ignore_iof_thr, own.ignore_wrt_candidates),
        }  # fmt: skip

    def sample(self, samples: Samples) -> Self:
        """Anchors of every overlap, each twice so that they tie, and truths so alike that they share their best.

        Each truth has anchors of its own distance, so that its best overlap may lie anywhere among the thresholds.
        """
        rng, routes, like = samples.rng, self.routes(), self.gt_instances.bboxes
        truths = rng.uniform([0, 0, 20, 20, -0.3], [400, 400, 40, 40, 0.3], (24, 5))
        anchors = _jittered(samples, truths.repeat(3, 0), np.linspace(0.02, 0.6, 72)[:, None])
        truths = np.vstack([truths, _jittered(samples, truths[::2], 0.05)])
        boxes = _sample_boxes(samples, truths, routes.truths[0], like)
        priors = _sample_boxes(samples, anchors.repeat(2, 0), routes.anchors[0], self.pred_instances.priors)
        regions = _sample_boxes(samples, _jittered(samples, truths[:24:4], 0.1), routes.truths[0], like)
        return type(self)(
            self.assigner, self.instances(priors=priors),
            self.instances(bboxes=boxes, labels=samples.integers(_CLASSES, len(truths))),
            self.instances(bboxes=regions) if self.has_regions_to_ignore() else None,
        )  # fmt: skip

    def run(self) -> Any:
        own, routes = self.assigner, self.routes()
        truths = _converted(self.gt_instances.bboxes, routes.truths)
        anchors, fmt = _converted(self.pred_instances.priors, routes.anchors), _FORMATS[routes.truths[-1]]
        if self.has_regions_to_ignore():
            anchors = anchors.masked_fill(self._ignored()[:, None], np.nan)
        least = max(own.min_pos_iou, 0.0) if own.match_low_quality else None
        found, overlaps = boxwise.assign(
            anchors, truths, low=own.pos_iou_thr, high=own.pos_iou_thr, low_quality=least, fmt=fmt
        )
        low, high = own.neg_iou_thr if isinstance(own.neg_iou_thr, tuple) else (0.0, own.neg_iou_thr)
        matches = found.where(overlaps >= own.pos_iou_thr, ((overlaps >= low) & (overlaps < high)).long() - 2)
        if own.match_low_quality:
            claims = self._claims(anchors, truths, found, fmt)
            matches = claims.where(claims >= 0, matches)
        return self.result(matches, overlaps.nan_to_num(-1.0))

    def _ignored(self) -> Tensor:
        own, anchors, regions = self.assigner, self.pred_instances.priors, self.gt_instances_ignore.bboxes
        if own.ignore_wrt_candidates:
            return own.iou_calculator(anchors, regions, mode="iof").amax(1) > own.ignore_iof_thr
        return own.iou_calculator(regions, anchors, mode="iof").amax(0) > own.ignore_iof_thr

    def _claims(self, anchors: Tensor, truths: Tensor, found: Tensor, fmt: str) -> Tensor:
        """Return for each anchor the last truth whose best anchor it is, or -1.

        `assign` has `found` a match for every such anchor, but gives it its own best truth. So only the matched are
        compared with the truths again.
        """
        import torch

        own, count = self.assigner, len(truths)
        matched = (found >= 0).nonzero()[:, 0]
        places, owners, overlaps = boxwise.overlapping_pairs(anchors[matched], truths, fmt=fmt)
        places, best = matched[places], overlaps.new_zeros(count).scatter_reduce_(0, owners, overlaps, "amax")
        claimed = (overlaps == best[owners]) & (overlaps >= own.min_pos_iou)
        if not own.gt_max_assign_all:
            first = places.new_full((count,), len(anchors))
            claimed &= places == first.scatter_reduce_(0, owners, places.where(claimed, len(anchors)), "amin")[owners]
        claims = torch.full_like(found, -1).scatter_reduce_(0, places, owners.where(claimed, -1), "amax")
        if own.min_pos_iou > 0:
            return claims
        # For a truth that overlaps nothing, all the anchors that are not ignored tie at 0.
        lonely = torch.arange(count, device=best.device).where((best == 0) & truths.isfinite().all(1), -1).amax()
        tied = found >= -1
        return claims.maximum(lonely).where(tied if own.gt_max_assign_all else tied & (tied.cumsum(0) == 1), claims)


@dataclass
class SimOta(Assigner):
    stock = "SimOTAAssigner"
    unmatched_overlap: ClassVar[float] = -1e5

    gt_instances_ignore: Any = None

    def options(self) -> Mapping[str, Any] | None:
        own = self.assigner
        if self.routes() != _UPRIGHT or _class_name(self.gt_instances.bboxes) != "torch.Tensor":
            return None
        return {
            "cost": "yolox", "top_k": own.candidate_topk, "radius": own.center_radius, "iou_weight": own.iou_weight,
            "class_weight": own.cls_weight, "fmt": "xyxy",
        }  # fmt: skip

    def case(self) -> Hashable | None:
        return None if self.pred_instances.bboxes.requires_grad else super().case()

    def sample(self, samples: Samples) -> Self:
        """Truths that contest the points of two levels. Each holds more than it picks, since the rest nearly tie."""
        rng, options = samples.rng, self.options() or {}
        kind = self.routes().truths[0]
        levels = [np.mgrid[stride / 2 : 64 : stride, stride / 2 : 64 : stride].reshape(2, -1).T for stride in (4, 8)]
        points, strides = np.vstack(levels), np.repeat([4, 8], [len(level) for level in levels])
        truths = rng.uniform([16, 16, 18, 18, -1], [48, 48, 28, 28, 1], (10, 5))
        boxes = np.hstack([points, rng.uniform([16, 16, -1], [30, 30, 1], (len(points), 3))])
        low, high = (-4, 4) if options.get("logits") else (0.02, 0.98)
        predicted = self.instances(
            bboxes=_sample_boxes(samples, _jittered(samples, boxes, 0.2), kind, self.pred_instances.bboxes),
            scores=samples.uniform(low, high, len(points), _CLASSES),
            priors=samples.put(np.column_stack([points, strides, strides])),
        )
        real = self.instances(
            bboxes=_sample_boxes(samples, truths, kind, self.gt_instances.bboxes),
            labels=samples.integers(_CLASSES, len(truths)),
        )
        return type(self)(self.assigner, predicted, real)

    def run(self) -> Any:
        options, priors, scores = self.options() or {}, self.pred_instances.priors, self.pred_instances.scores
        if options["cost"] == "yolox" and not priors[:, 2].equal(priors[:, 3]):
            raise ValueError("the strides differ between x and y")
        boxes, truths = _converted(self.pred_instances.bboxes, self.routes().anchors), _tensor(self.gt_instances.bboxes)
        classes = self.gt_instances.labels.long()
        matches, overlaps = boxwise.assign_simota(
            priors[:, :2], priors[:, 2], boxes, scores, truths, classes, **options
        )
        check_classes(classes, scores)
        matched = matches >= 0
        return self.result(matches, overlaps.float().where(matched, self.unmatched_overlap * matched.any()))


class DynamicSoftLabel(SimOta):
    stock = "DynamicSoftLabelAssigner"
    unmatched_overlap = -1e8
    by_boxes: ClassVar[Mapping[tuple[_Routes, str], Mapping[str, Any]]] = {
        (_UPRIGHT, "torch.Tensor"): {"fmt": "xyxy", "outline": "outside"},
        (_UPRIGHT, "mmdet.HorizontalBoxes"): {"fmt": "xyxy", "outline": "inside"},
        (_ROTATED, "mmrotate.RotatedBoxes"): {"fmt": "obb", "outline": "inside", "margin": -0.01},
    }

    def options(self) -> Mapping[str, Any] | None:
        own, geometry = self.assigner, self.by_boxes.get((self.routes(), _class_name(self.gt_instances.bboxes)))
        if geometry is None or hasattr(self.gt_instances, "masks"):  # their centres of mass would count
            return None
        return {
            "cost": "rtmdet", "logits": True, "top_k": own.topk, "radius": own.soft_center_radius,
            "iou_weight": own.iou_weight, **geometry,
        }  # fmt: skip


@dataclass
class Hungarian(Assigner):
    stock = "HungarianAssigner"

    img_meta: Any = None

    def options(self) -> Mapping[str, Any] | None:
        costs = {_class_name(cost): cost for cost in self.assigner.match_costs}
        focal, l1, overlap = (costs.get(f"mmdet.{name}Cost") for name in ("FocalLoss", "BBoxL1", "IoU"))
        terms = focal or costs.get("mmdet.ClassificationCost"), l1, overlap
        if len(self.assigner.match_costs) != len(terms) or not (terms[0] and l1 and overlap):
            return None
        if overlap.iou_mode not in ("iou", "giou") or (focal and focal.binary_input):
            return None
        by_class = (
            {"alpha": focal.alpha, "gamma": focal.gamma, "eps": focal.eps} if focal else {"class_cost": "softmax"}
        )
        return {
            "weights": (terms[0].weight, l1.weight, overlap.weight), "mode": overlap.iou_mode, **by_class,
            "fmt": "cxcywh" if l1.box_format == "xywh" else "xyxy",
        }  # fmt: skip

    def sample(self, samples: Samples) -> Self:
        """All boxes overlap, since L1 costs alone tie often."""

        def boxes(count: int) -> Tensor:
            rows = samples.rng.uniform([110, 75, 85, 55], [190, 125, 200, 140], (count, 4))
            return _sample_boxes(samples, rows, "hbox", self.gt_instances.bboxes)

        queries, count = detr.SAMPLE_QUERIES, detr.SAMPLE_COUNTS[0]
        return type(self)(
            self.assigner, self.instances(bboxes=boxes(queries), scores=samples.uniform(-4, 4, queries, _CLASSES)),
            self.instances(bboxes=boxes(count), labels=samples.integers(_CLASSES, count)), {"img_shape": (200, 300)},
        )  # fmt: skip

    def run(self) -> Any:
        import torch

        options, scores, classes = self.options() or {}, self.pred_instances.scores, self.gt_instances.labels
        height, width = self.img_meta["img_shape"]
        both = torch.cat([self.pred_instances.bboxes.detach().float(), self.gt_instances.bboxes.float()])
        both = boxwise.convert(both / both.new_tensor([width, height] * 2), "xyxy", options["fmt"])  # IoU stays
        boxes, truths = both.split([len(scores), len(classes)])
        matches = boxwise.assign_hungarian(boxes, scores, truths, classes, logits=True, **options)
        check_classes(classes.long(), scores)
        if not (both.sum() + scores.detach().amax()).isfinite():  # MMDetection ends a run that has diverged
            raise ValueError("a box or a score is not finite")
        return self.result(matches, None)


REPLACEMENTS = (
    Replacement(f"{_ASSIGNERS}.max_iou_assigner", "MaxIoUAssigner.assign", MaxIou),
    Replacement(f"{_ASSIGNERS}.sim_ota_assigner", "SimOTAAssigner.assign", SimOta),
    Replacement(f"{_ASSIGNERS}.dynamic_soft_label_assigner", "DynamicSoftLabelAssigner.assign", DynamicSoftLabel),
    Replacement(f"{_ASSIGNERS}.hungarian_assigner", "HungarianAssigner.assign", Hungarian),
    Replacement("mmdet.models.layers.bbox_nms", "multiclass_nms", mmdet_nms.Suppression),
)
