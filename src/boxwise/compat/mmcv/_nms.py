"""Non-maximum suppression."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

import boxwise
from boxwise.compat._common import categories, one_each, rows
from boxwise.compat.mmcv._options import continuous, direction, renamed, with_old_names
from boxwise.core.arrays import Array, Kind, as_array, as_arrays, cast, detached, namespace, working_dtype
from boxwise.core.checks import choice, real

_METHODS = {"naive": None, "linear": "linear", "gaussian": "gaussian"}


@with_old_names
def nms(
    boxes: Kind, scores: Array, iou_threshold: float, offset: int = 0, score_threshold: float = 0, max_num: int = -1
) -> tuple[Kind, Kind]:
    """Keep the best of the upright boxes that overlap, by greedy suppression.

    Args:
        boxes: (N, 4) `xyxy` boxes, as a tensor or a NumPy array.
        scores: (N,) scores.
        iou_threshold: A kept box suppresses those whose IoU with it is greater.
        offset: 0, or 1 to add one to each width and height.
        score_threshold: If above 0, only boxes with a greater score take part.
        max_num: If above 0, the most to keep.

    Returns:
        The (K, 5) kept boxes with their scores, best first, and their indices.

    Example:
        >>> from boxwise.compat.mmcv import nms
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8]])
        >>> dets, keep = nms(boxes, torch.tensor([0.5, 0.75]), 0.5)
        >>> dets.tolist(), keep
        ([[0.0, 0.0, 10.0, 8.0, 0.75]], tensor([1]))
    """
    return _nms(boxes, scores, None, iou_threshold, offset, score_threshold, max_num)


@with_old_names
def soft_nms(
    boxes: Kind,
    scores: Array,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> tuple[Kind, Kind]:
    """Keep the best upright box and lower the scores of those that it overlaps, over and over.

    Args:
        boxes: (N, 4) `xyxy` boxes, as a tensor or a NumPy array.
        scores: (N,) scores.
        iou_threshold: `linear` and `naive` act only where the IoU is greater.
        sigma: The width of the Gaussian.
        min_score: A box takes part while its score is greater.
        method: `linear` multiplies a score by 1 − IoU, and `gaussian` by exp(−IoU² / `sigma`). `naive` drops the box.
        offset: As in `nms`.

    Returns:
        The (K, 5) kept boxes with their lowered scores, best first, and their indices.

    Example:
        >>> from boxwise.compat.mmcv import soft_nms
        >>> dets, keep = soft_nms(torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]]), torch.tensor([0.9, 0.8]))
        >>> dets[:, -1], keep
        (tensor([0.9000, 0.4000]), tensor([0, 1]))
    """
    return _soft_nms(boxes, scores, None, iou_threshold, sigma, min_score, method, offset, -1)


def nms_rotated(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, clockwise: bool = True
) -> tuple[Tensor, Tensor | None]:
    """Keep the best of the rotated boxes that overlap, by greedy suppression.

    Args:
        dets: (N, 5) boxes: cx, cy, w, h and radians.
        scores: (N,) scores.
        iou_threshold: As in `nms`.
        labels: (N,) categories. Boxes with different labels never suppress each other.
        clockwise: Whether angles run clockwise on screen.

    Returns:
        The (K, 6) kept boxes with their scores, best first, and their indices. No boxes give `dets` and None.

    Example:
        >>> from boxwise.compat.mmcv import nms_rotated
        >>> boxes = torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 4, 2, 0.1], [0, 0, 4, 2, 1.5]])
        >>> dets, keep = nms_rotated(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5)
        >>> dets.shape, keep
        (torch.Size([2, 6]), tensor([1, 2]))
    """
    dets, scores = as_arrays(dets=dets, scores=scores)
    if dets.shape[:1] == (0,):
        return dets, None
    return _nms_rotated(dets, scores, _labels(labels, dets), iou_threshold, clockwise, -1)


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Keep the best of the quadrilaterals that overlap, by greedy suppression.

    Args:
        dets: (N, 8) quads: the x and y of each corner in turn.
        scores: (N,) scores.
        iou_threshold: As in `nms`.
        labels: As in `nms_rotated`.

    Returns:
        The (K, 9) kept quads with their scores, best first, and their indices. No quads give `dets` and None.

    Example:
        >>> from boxwise.compat.mmcv import nms_quadri
        >>> quads = torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4], [2, 0, 4, 2, 2, 4, 0, 2]])
        >>> dets, keep = nms_quadri(quads, torch.tensor([0.8, 0.9]), 0.4)
        >>> dets.shape, keep
        (torch.Size([1, 9]), tensor([1]))
    """
    dets, scores = as_arrays(dets=dets, scores=scores)
    if dets.shape[:1] == (0,):
        return dets, None
    return _nms_quadri(dets, scores, _labels(labels, dets), iou_threshold, -1)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, nms_cfg: Mapping[str, Any] | None, class_agnostic: bool = False
) -> tuple[Tensor, Tensor]:
    """Suppress within each category, in the way that a configuration names.

    Args:
        boxes: (N, D) boxes, as that type of suppression takes them.
        scores: (N,) scores.
        idxs: (N,) categories. Boxes of different categories never suppress each other.
        nms_cfg: The `type` and that function's options. The type is `nms` by default, `soft_nms`, `nms_rotated`,
            `nms_quadri`, or any function that is called like them. The mapping may also hold `max_num`,
            `class_agnostic` and `split_thr`, which has no effect. None only sorts by score.
        class_agnostic: Whether to ignore `idxs`, unless `nms_cfg` says.

    Returns:
        The (K, D + 1) kept boxes with their scores, best first, and their indices.

    Example:
        >>> from boxwise.compat.mmcv import batched_nms
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 9]])
        >>> scores, idxs = torch.tensor([0.8, 0.9, 0.7]), torch.tensor([0, 1, 1])
        >>> batched_nms(boxes, scores, idxs, {"type": "nms", "iou_threshold": 0.5})[1]
        tensor([1, 0])
    """
    boxes, scores = as_arrays(boxes=boxes, scores=scores)
    if not isinstance(nms_cfg, (Mapping, type(None))):
        raise TypeError(f"nms_cfg must be a mapping or None, got {nms_cfg!r}")
    if nms_cfg is None:
        return _by_score(boxes, scores)
    options = renamed(nms_cfg)
    nms_type = options.pop("type", "nms")
    nms_type = next((name for name, (public, _) in _TYPES.items() if nms_type is public), nms_type)
    groups = None if options.pop("class_agnostic", class_agnostic) else categories("idxs", idxs, boxes)
    options.pop("split_thr", None)
    if callable(nms_type):
        return _by_callable(nms_type, boxes, scores, groups, options)
    run_nms, defaults = choice("nms_cfg['type']", nms_type, _TYPES)[1], _DEFAULTS[nms_type]
    options = defaults | options
    if len(options) > len(defaults) or options["iou_threshold"] is inspect.Parameter.empty:
        raise ValueError(
            f"nms_cfg of type {nms_type!r} takes {', '.join(defaults)}, class_agnostic and split_thr, "
            f"and all but 'soft_nms' need iou_threshold; got {', '.join(nms_cfg) or 'nothing'}"
        )
    return run_nms(boxes, scores, groups, **options)


def nms_match(dets: Kind, iou_threshold: float) -> list[Kind]:
    """Group upright boxes under the box that suppresses them. The work is done on the CPU.

    Args:
        dets: (N, 5) `xyxy` boxes and their scores, as a tensor or a NumPy array.
        iou_threshold: A kept box takes those whose IoU with it is as great or greater.

    Returns:
        The int64 indices of each group. The groups, and the boxes in each, are in the order of falling score.

    Example:
        >>> from boxwise.compat.mmcv import nms_match
        >>> nms_match(torch.tensor([[0.0, 0, 10, 8, 0.8], [20, 0, 30, 10, 0.7], [0, 0, 10, 10, 0.9]]), 0.5)
        [tensor([2, 0]), tensor([1])]
    """
    given, threshold = as_array("dets", dets), real("iou_threshold", iou_threshold, 0, 1)
    if given.shape[:1] == (0,):
        return []
    table = cast(detached(rows("dets", given, 5)), working_dtype(given))
    table = table.cpu().numpy() if isinstance(table, Tensor) else table
    left = np.argsort(-table[:, 4], stable=True)
    groups: list[Array] = []
    while len(left):
        taken = boxwise.iou(table[left[:1], :4], table[left, :4])[0] >= threshold
        taken[0] = True
        groups.append(left[taken])
        left = left[~taken]
    if isinstance(given, Tensor):
        return list(torch.from_numpy(np.concatenate(groups)).to(given.device).split([*map(len, groups)]))
    return groups


def _labels(labels: Tensor | None, dets: Tensor) -> Tensor | None:
    return None if labels is None else categories("labels", labels, dets)


def _limit(max_num: int) -> int | None:
    return max_num if real("max_num", max_num) > 0 else None


def _detections(boxes: Array, keep: Array, kept_scores: Array) -> tuple[Array, Array]:
    return namespace(boxes).hstack([boxes[keep], kept_scores[:, None]]), keep


def _by_score(boxes: Array, scores: Array) -> tuple[Array, Array]:
    if boxes.ndim != 2:
        raise ValueError(f"boxes must have shape (N, D), got {tuple(boxes.shape)}")
    order = (-cast(one_each("scores", scores, boxes), working_dtype(scores))).argsort(stable=True)
    return _detections(boxes, order, scores[order])


def _by_callable(
    run_nms: Callable[..., Any], boxes: Array, scores: Array, groups: Array, options: dict[str, Any]
) -> tuple[Array, Array]:
    """Run a function like `nms` on each category, and put all that it keeps in the order of their new scores."""
    xp, limit = namespace(boxes), _limit(options.pop("max_num", -1))
    if not len(one_each("scores", scores, boxes)):
        return _by_score(boxes, scores)
    everyone, kept, kept_scores = xp.arange(len(boxes), device=boxes.device), [], []
    for members in [everyone] if groups is None else [everyone[groups == group] for group in xp.unique(groups)]:
        dets, keep = run_nms(boxes[members], scores[members], **options)
        kept.append(members[keep])
        kept_scores.append(dets[:, -1])
    keep, final = xp.concatenate(kept), xp.concatenate(kept_scores)
    by_index = keep.argsort()
    order = by_index[(-final[by_index]).argsort(stable=True)][:limit]
    return _detections(boxes, keep[order], final[order])


def _nms(
    boxes: Array, scores: Array, groups: Array, iou_threshold: float, offset: int, score_threshold: float, max_num: int
) -> tuple[Array, Array]:
    boxes, scores = as_arrays(boxes=boxes, scores=scores)
    keep = boxwise.nms(
        continuous(boxes, offset), scores, iou_threshold, groups=groups,
        min_score=score_threshold if real("score_threshold", score_threshold) > 0 else None,
        max_keep=_limit(max_num), fmt="xyxy",
    )  # fmt: skip
    return _detections(boxes, keep, scores[keep])


def _soft_nms(
    boxes: Array, scores: Array, groups: Array,
    iou_threshold: float, sigma: float, min_score: float, method: str, offset: int, max_num: int,
) -> tuple[Array, Array]:  # fmt: skip
    boxes, scores = as_arrays(boxes=boxes, scores=scores)
    candidates, scores, decay = continuous(boxes, offset), detached(scores), choice("method", method, _METHODS)
    options = {"iou_threshold": iou_threshold, "min_score": min_score, "groups": groups, "max_keep": _limit(max_num)}
    if decay is None:
        keep = boxwise.nms(candidates, scores, **options, fmt="xyxy")
        return _detections(boxes, keep, scores[keep])
    return _detections(boxes, *boxwise.soft_nms(candidates, scores, method=decay, sigma=sigma, **options, fmt="xyxy"))


def _nms_rotated(
    dets: Tensor, scores: Tensor, groups: Tensor | None, iou_threshold: float, clockwise: bool, max_num: int
) -> tuple[Tensor, Tensor]:
    dets, fmt = rows("dets", dets, 5), direction(clockwise)
    keep = boxwise.nms(dets, scores, iou_threshold, groups=groups, max_keep=_limit(max_num), fmt=fmt)
    return _detections(dets, keep, scores[keep])


def _nms_quadri(
    dets: Tensor, scores: Tensor, groups: Tensor | None, iou_threshold: float, max_num: int
) -> tuple[Tensor, Tensor]:
    dets = rows("dets", dets, 8)
    keep = boxwise.nms(dets, scores, iou_threshold, groups=groups, max_keep=_limit(max_num), fmt="quad")
    return _detections(dets, keep, scores[keep])


def _options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Return what `nms_cfg` may hold for a type, with the defaults."""
    parameters = list(inspect.signature(function).parameters.values())[2:]
    return {each.name: each.default for each in parameters if each.name != "labels"} | {"max_num": -1}


_TYPES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "nms": (nms, _nms),
    "soft_nms": (soft_nms, _soft_nms),
    "nms_rotated": (nms_rotated, _nms_rotated),
    "nms_quadri": (nms_quadri, _nms_quadri),
}
_DEFAULTS = {name: _options_of(public) for name, (public, _) in _TYPES.items()}
