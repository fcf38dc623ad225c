"""The box operators of `mmcv.ops`, version 2. Rotated boxes are cx, cy, w, h and radians."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from torch import Tensor

import boxwise
from boxwise.compat._common import categories, grown, one_each, pair, pooled, rows, split_rois
from boxwise.core.arrays import (
    Array,
    Kind,
    as_array,
    as_arrays,
    as_stored,
    cast,
    detached,
    namespace,
    working_dtype,
)
from boxwise.core.checks import choice, positive, real
from boxwise.nn import OptionsModule

__all__ = [
    "RoIAlign",
    "RoIAlignRotated",
    "batched_nms",
    "box_iou_quadri",
    "box_iou_rotated",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "nms",
    "nms_quadri",
    "nms_rotated",
    "roi_align",
    "roi_align_rotated",
    "soft_nms",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MODES = {"iou": "iou", "iof": "iof"}
_OFFSETS = {0: 0, 1: 1}
_METHODS = {"naive": None, "linear": "linear", "gaussian": "gaussian"}
_POOL_MODES = {"avg": None}
_OLD_NAMES = {"iou_thr": "iou_threshold", "out_size": "output_size", "sample_num": "sampling_ratio"}


def _renamed(options: Mapping[str, Any]) -> dict[str, Any]:
    for old, new in _OLD_NAMES.items():
        if old in options and new in options:
            raise TypeError(f"give either {new} or its old name {old}, got both")
    return {_OLD_NAMES.get(name, name): value for name, value in options.items()}


def _with_old_names(function: _Function) -> _Function:
    """Accept the keywords that mmcv has deprecated, since published configurations still use them."""

    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> Any:
        return function(*args, **_renamed(options))

    return wrapper  # type: ignore[return-value]


def box_iou_rotated(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """Measure the overlap of rotated boxes.

    Args:
        bboxes1: (N, 5) boxes: cx, cy, w, h and radians. A sixth column, of scores, is ignored.
        bboxes2: (M, 5) likewise. Either set may have the shape (0,) if it is empty.
        mode: `iou`, or `iof` for the share of a box of `bboxes1`.
        aligned: Whether to compare each box only with the one at its own place.
        clockwise: Whether angles run clockwise on screen.

    Returns:
        The (N, M) overlaps, or (N,) if `aligned`, with no gradient.

    Example:
        >>> from boxwise.compat.mmcv import box_iou_rotated
        >>> box_iou_rotated(torch.tensor([[0.0, 0, 4, 2, 0]]), torch.tensor([[0.0, 0, 4, 2, np.pi / 2]]))
        tensor([[0.3333]])
    """
    return _overlap(bboxes1, bboxes2, 5, mode, aligned, _direction(clockwise))


def box_iou_quadri(bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False) -> Tensor:
    """Measure the overlap of quadrilaterals.

    Args:
        bboxes1: (N, 8) quads: the x and y of each corner in turn. A ninth column, of scores, is ignored.
        bboxes2: (M, 8) likewise. Either set may have the shape (0,) if it is empty.
        mode: `iou`, or `iof` for the share of a quad of `bboxes1`.
        aligned: Whether to compare each quad only with the one at its own place.

    Returns:
        The (N, M) overlaps, or (N,) if `aligned`, with no gradient.

    Example:
        >>> from boxwise.compat.mmcv import box_iou_quadri
        >>> box_iou_quadri(torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4]]), torch.tensor([[2.0, 0, 4, 2, 2, 4, 0, 2]]))
        tensor([[0.5000]])
    """
    return _overlap(bboxes1, bboxes2, 8, mode, aligned, "quad")


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Measure the IoU of paired rotated boxes, with gradients.

    Args:
        box1: (B, N, 5) boxes: cx, cy, w, h and clockwise radians.
        box2: (B, N, 5) boxes, one for each of `box1`.

    Returns:
        The (B, N) IoU, whose gradient reaches both sets.

    Example:
        >>> from boxwise.compat.mmcv import diff_iou_rotated_2d
        >>> diff_iou_rotated_2d(torch.tensor([[[0.0, 0, 4, 2, 0]]]), torch.tensor([[[1.0, 0, 4, 2, 0]]]))
        tensor([[0.6000]])
    """
    box1, box2 = as_arrays(box1=box1, box2=box2)
    return as_stored(boxwise.iou(box1, box2, paired=True, fmt="obb"), box1, box2)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """Measure the IoU of paired boxes in space, with gradients.

    Args:
        box3d1: (B, N, 7) boxes: the centre, the three sides and the yaw in radians.
        box3d2: (B, N, 7) boxes, one for each of `box3d1`.

    Returns:
        The (B, N) IoU by volume, whose gradient reaches both sets.

    Example:
        >>> from boxwise.compat.mmcv import diff_iou_rotated_3d
        >>> box = torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0]]])
        >>> diff_iou_rotated_3d(box, torch.tensor([[[0.0, 0, 0.5, 4, 2, 2, 0]]]))
        tensor([[0.6000]])
    """
    box3d1, box3d2 = as_arrays(box3d1=box3d1, box3d2=box3d2)
    return as_stored(boxwise.iou3d(box3d1, box3d2, paired=True), box3d1, box3d2)


@_with_old_names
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


@_with_old_names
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
    options = _renamed(nms_cfg)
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


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """Pool each upright box of a feature map into a grid of fixed size.

    Args:
        input: (N, C, H, W) feature maps.
        rois: (K, 5) rows of the image's number, x1, y1, x2 and y2.
        output_size: The (h, w) of the grid, or one number for both.
        spatial_scale: The factor from the coordinates of the boxes to those of the maps.
        sampling_ratio: The samples along each side of a cell. Zero or less takes about one for each pixel.
        pool_mode: Only `avg`.
        aligned: Whether to move the boxes back by half a pixel, which puts pixel centres at half-integers.

    Returns:
        The (K, C, h, w) averages, in a contiguous tensor.

    Example:
        >>> from boxwise.compat.mmcv import roi_align
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> roi_align(maps, torch.tensor([[0.0, 1, 1, 3, 3]]), 2).tolist()
        [[[[5.0, 6.0], [9.0, 10.0]]]]
    """
    choice("pool_mode", pool_mode, _POOL_MODES)
    boxes, index = split_rois("rois", rois, 4, input)
    return pooled(input, boxes, index, output_size, sampling_ratio, scale=spatial_scale, aligned=aligned, fmt="xyxy")


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Pool each rotated box of a feature map into an upright grid of fixed size.

    Args:
        input: (N, C, H, W) feature maps.
        rois: (K, 6) rows of the image's number, cx, cy, w, h and radians.
        output_size: As in `roi_align`.
        spatial_scale: As in `roi_align`.
        sampling_ratio: As in `roi_align`.
        aligned: As in `roi_align`.
        clockwise: Whether angles run clockwise on screen. By default they do not, against those of `box_iou_rotated`
            and `nms_rotated`.

    Returns:
        The (K, C, h, w) averages, in a contiguous tensor.

    Example:
        >>> from boxwise.compat.mmcv import roi_align_rotated
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> roi_align_rotated(maps, torch.tensor([[0.0, 2, 2, 2, 2, np.pi / 2]]), 2, 1.0).round().tolist()
        [[[[9.0, 5.0], [10.0, 6.0]]]]
    """
    boxes, index = split_rois("rois", rois, 5, input)
    scale, fmt = positive("spatial_scale", spatial_scale), _direction(clockwise)
    if not aligned:  # mmcv grows a side under one pixel about the centre, and `boxwise.roi_align` from a corner
        lengths, scale = boxes[:, :4] * scale, 1.0
        boxes = namespace(boxes).hstack([lengths[:, :2], lengths[:, 2:].clip(min=1), boxes[:, 4:]])
    return pooled(input, boxes, index, output_size, sampling_ratio, scale=scale, aligned=aligned, fmt=fmt)


class RoIAlign(OptionsModule):
    """`roi_align` as a module. It is built with that function's options, and called with the maps and the boxes.

    `use_torchvision` has no effect.

    Example:
        >>> from boxwise.compat.mmcv import RoIAlign
        >>> RoIAlign(7, spatial_scale=1 / 4)(torch.ones(1, 3, 16, 16), torch.tensor([[0.0, 8, 8, 40, 40]])).shape
        torch.Size([1, 3, 7, 7])
    """

    @_with_old_names
    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: str = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
    ) -> None:
        choice("pool_mode", pool_mode, _POOL_MODES)
        super().__init__(
            output_size=pair(output_size), spatial_scale=float(spatial_scale), sampling_ratio=int(sampling_ratio),
            pool_mode=pool_mode, aligned=aligned,
        )  # fmt: skip
        self.use_torchvision = use_torchvision

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align(input, rois, **self._options())


class RoIAlignRotated(OptionsModule):
    """`roi_align_rotated` as a module. It is built with that function's options, and called with the maps and boxes.

    Example:
        >>> from boxwise.compat.mmcv import RoIAlignRotated
        >>> pool = RoIAlignRotated(7, spatial_scale=1 / 4, clockwise=True)
        >>> pool(torch.ones(1, 3, 16, 16), torch.tensor([[0.0, 32, 32, 24, 12, 0.3]])).shape
        torch.Size([1, 3, 7, 7])
    """

    @_with_old_names
    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__(
            output_size=pair(output_size), spatial_scale=float(spatial_scale), sampling_ratio=int(sampling_ratio),
            aligned=aligned, clockwise=clockwise,
        )  # fmt: skip

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align_rotated(input, rois, **self._options())


def _direction(clockwise: bool) -> str:
    return "obb" if clockwise else "obb_ccw"


def _without_scores(name: str, boxes: Any, width: int) -> Array:
    """Return (N, `width`) boxes of those that may end in a column of scores, or have the shape (0,)."""
    boxes = detached(as_array(name, boxes))
    if boxes.shape == (0,):
        return boxes.reshape(0, width)
    return rows(name, boxes[:, :width] if boxes.ndim == 2 and boxes.shape[1] == width + 1 else boxes, width)


def _overlap(bboxes1: Tensor, bboxes2: Tensor, width: int, mode: str, aligned: bool, fmt: str) -> Tensor:
    a, b = _without_scores("bboxes1", bboxes1, width), _without_scores("bboxes2", bboxes2, width)
    return as_stored(boxwise.iou(a, b, mode=choice("mode", mode, _MODES), paired=aligned, fmt=fmt), a, b)


def _labels(labels: Tensor | None, dets: Tensor) -> Tensor | None:
    return None if labels is None else categories("labels", labels, dets)


def _limit(max_num: int) -> int | None:
    return max_num if real("max_num", max_num) > 0 else None


def _continuous(boxes: Array, offset: int) -> Array:
    """Return (N, 4) boxes in continuous coordinates: with `offset` 1, x2 and y2 name the last pixel."""
    boxes = detached(rows("boxes", boxes, 4))
    return grown(cast(boxes, working_dtype(boxes)), 1) if choice("offset", offset, _OFFSETS) else boxes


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
        _continuous(boxes, offset), scores, iou_threshold, groups=groups,
        min_score=score_threshold if real("score_threshold", score_threshold) > 0 else None,
        max_keep=_limit(max_num), fmt="xyxy",
    )  # fmt: skip
    return _detections(boxes, keep, scores[keep])


def _soft_nms(
    boxes: Array, scores: Array, groups: Array,
    iou_threshold: float, sigma: float, min_score: float, method: str, offset: int, max_num: int,
) -> tuple[Array, Array]:  # fmt: skip
    boxes, scores = as_arrays(boxes=boxes, scores=scores)
    candidates, scores, decay = _continuous(boxes, offset), detached(scores), choice("method", method, _METHODS)
    options = {"iou_threshold": iou_threshold, "min_score": min_score, "groups": groups, "max_keep": _limit(max_num)}
    if decay is None:
        keep = boxwise.nms(candidates, scores, **options, fmt="xyxy")
        return _detections(boxes, keep, scores[keep])
    return _detections(boxes, *boxwise.soft_nms(candidates, scores, method=decay, sigma=sigma, **options, fmt="xyxy"))


def _nms_rotated(
    dets: Tensor, scores: Tensor, groups: Tensor | None, iou_threshold: float, clockwise: bool, max_num: int
) -> tuple[Tensor, Tensor]:
    dets, fmt = rows("dets", dets, 5), _direction(clockwise)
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
