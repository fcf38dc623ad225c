"""mmcv: a stand-in for its compiled module, and the functions that Boxwise does better whole than through that."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np

import boxwise
from boxwise.core.arrays import as_stored, cast, working_dtype
from boxwise.core.loading import load
from boxwise.integrations import detr, imports
from boxwise.integrations.calls import Call, Samples
from boxwise.integrations.replacing import Replacement, needs_originals
from boxwise.runtime.status import LOGGER

if TYPE_CHECKING:
    from torch import Tensor

_EXTENSION = "mmcv._ext"
_STAND_INS = "boxwise.compat.mmcv"
_OPERATORS = "boxwise.integrations.mmcv_ext"


class Extension:
    """Takes the place of a `Replacement`, for the module that `mmcv.ops` cannot be imported without."""

    module = "mmcv"

    def __str__(self) -> str:
        return f"{_EXTENSION}, if it is missing or fails to load"

    def install(self, _package: ModuleType) -> None:
        imports.supply(_EXTENSION, _fill)
        if "mmcv.utils.ext_loader" in sys.modules and _EXTENSION not in sys.modules:
            message = (
                "Boxwise patches mmcv after an import of mmcv.ops has failed, so what was imported until now may lack"
                " its operators. Call boxwise.patch before importing mmcv, or use `boxwise run`."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def uninstall(self) -> None:
        """A stand-in stays, since mmcv's modules hold it."""


def _fill(module: ModuleType, failure: ImportError | None) -> None:
    LOGGER.info("Boxwise supplies %s, which %s", _EXTENSION, f"fails to load: {failure}" if failure else "is missing")
    vars(module).update(load(_OPERATORS).FUNCTIONS, __getattr__=_lacking)
    vars(module).update(get_compiler_version=_no_compiler, get_compiling_cuda_version=_no_compiler)


def _no_compiler() -> str:
    """What mmcv's `collect_env` reports."""
    return "n/a (Boxwise's stand-in)"


def _lacking(name: str) -> Callable[..., NoReturn]:
    """mmcv checks for all its operators as it is imported. So one that Boxwise lacks fails only when it is called."""
    if name.startswith("_"):
        raise AttributeError(f"module {_EXTENSION!r} has no attribute {name!r}")
    return functools.partial(_refuse, name)


def _refuse(name: str, /, *_args: Any, **_kwargs: Any) -> NoReturn:
    raise NotImplementedError(f"Boxwise has no stand-in for {_EXTENSION}.{name}; this operator needs a compiled mmcv")


class Bypass:
    """Binds a name of `mmcv.ops` straight to the function that the stand-in would end up calling.

    The compiled interface keeps no graph, so through it each backward pass would repeat the forward one. There is
    nothing to compare, and a compiled mmcv keeps its own.
    """

    def __init__(self, module: str, name: str, stand_in: str | None = None) -> None:
        self.module, self.name, self.stand_in = f"mmcv.ops.{module}", name, stand_in or name
        self._undo = contextlib.ExitStack()

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"

    def install(self, module: ModuleType) -> None:
        holder, _, name = self.name.rpartition(".")
        owner = getattr(module, holder, None) if holder else module
        original = getattr(owner, name, None)
        if original is None or getattr(sys.modules.get(_EXTENSION), "__getattr__", None) is not _lacking:
            return
        direct = getattr(load(_STAND_INS), self.stand_in)

        @functools.wraps(original)
        def bypass(*args: Any, **kwargs: Any) -> Any:
            return (original if needs_originals() else direct)(*args, **kwargs)

        self._undo.callback(setattr, owner, name, original)
        setattr(owner, name, staticmethod(bypass) if holder else bypass)

    def uninstall(self) -> None:
        self._undo.close()


def _boxes(samples: Samples, count: int, width: int) -> np.ndarray:
    """Boxes that overlap much: `xyxy`, `obb`, `box3d` or quads, by their `width`. No coordinate is negative."""
    centres, sides = samples.rng.uniform(20, 40, (count, 3)), samples.rng.uniform(10, 25, (count, 3))
    angles = samples.rng.uniform(-3, 3, (count, 1))
    low, high = (centres - sides / 2)[:, :2], (centres + sides / 2)[:, :2]
    slanted = [low, high[:, :1], low[:, 1:] + 2, high, low[:, :1] + 3, high[:, 1:]]
    parts = {4: [low, high], 5: [centres[:, :2], sides[:, :2], angles], 7: [centres, sides, angles], 8: slanted}
    return np.hstack(parts[width])


def split_count(nms_cfg: Mapping[str, Any]) -> int:
    """From so many boxes on, mmcv takes the categories one by one, even if it is asked to ignore them."""
    return nms_cfg.get("split_thr", 10_000)


@dataclass
class BatchedNms(Call):
    """mmcv moves each category's boxes aside, or loops over the categories."""

    boxes: Tensor
    scores: Tensor
    idxs: Tensor
    nms_cfg: Mapping[str, Any] | None
    class_agnostic: bool = False

    def case(self) -> Hashable | None:
        widths = {"nms": 4, "soft_nms": 4, "nms_rotated": 5, "nms_quadri": 8}
        if self.nms_cfg is None or widths.get(self.nms_cfg.get("type", "nms")) != self.boxes.shape[-1]:
            return None
        if self.nms_cfg.get("class_agnostic", self.class_agnostic) and len(self.boxes) >= split_count(self.nms_cfg):
            return None
        return None if self.idxs.is_floating_point() else (frozenset(self.nms_cfg.items()), self.class_agnostic)

    def sample(self, samples: Samples) -> Self:
        boxes = samples.put(_boxes(samples, 60, self.boxes.shape[-1]), leaf=True)
        return replace(self, boxes=boxes, scores=samples.uniform(0.1, 1, 60), idxs=samples.integers(3, 60))

    def run(self) -> tuple[Tensor, Tensor]:
        return load(_STAND_INS).batched_nms(*self.arguments())


def _pairs(samples: Samples, sides: slice) -> list[Tensor]:
    """Two sets of (2, 6) boxes that end in their `sides` and an angle. Two of the first set have negative sides."""
    first, second = (_boxes(samples, 12, sides.stop + 1) for _ in range(2))
    first[:2] = second[:2] + 0.5
    first[:2, sides.start : sides.start + 2] *= [[-0.3, 0.5], [-0.7, -1.2]]
    return [samples.put(boxes.reshape(2, 6, -1), leaf=True) for boxes in (first, second)]


def _signed_iou(overlap: Callable[..., Tensor], a: Tensor, b: Tensor, sides: slice) -> Tensor:
    """Return mmcv's IoU of paired boxes. The small RTMDet-R models predict negative sides, and learn from them.

    Where Boxwise would see an empty box, mmcv mirrors the footprint, and keeps the sign of its size in the union.
    """
    import torch

    if a.shape != b.shape:
        raise ValueError(f"paired boxes must have one shape, got {tuple(a.shape)} and {tuple(b.shape)}")
    both = torch.stack([a, b])
    both = cast(both, working_dtype(both))
    centres, footprints, rest = both.tensor_split((sides.start, sides.start + 2), -1)
    shared = overlap(*torch.cat([centres, footprints.abs(), rest], -1), mode="intersection", paired=True)
    sizes = functools.reduce(torch.mul, both[..., sides].unbind(-1))
    return as_stored(shared / (sizes.sum(0) - shared), a, b)


@dataclass
class PairedIou(Call):
    sides: ClassVar[slice] = slice(2, 4)

    box1: Tensor
    box2: Tensor

    def sample(self, samples: Samples) -> Self:
        return type(self)(*_pairs(samples, self.sides))

    def run(self) -> Tensor:
        return _signed_iou(functools.partial(boxwise.iou, fmt="obb"), self.box1, self.box2, self.sides)


@dataclass
class PairedIou3d(Call):
    sides: ClassVar[slice] = slice(3, 6)

    box3d1: Tensor
    box3d2: Tensor

    def sample(self, samples: Samples) -> Self:
        return type(self)(*_pairs(samples, self.sides))

    def run(self) -> Tensor:
        return _signed_iou(boxwise.iou3d, self.box3d1, self.box3d2, self.sides)


@dataclass
class RoiAlign(Call):
    """The module's `forward`. Through the compiled interface, each result and gradient would be copied once more."""

    layer: Any
    input: Tensor
    rois: Tensor

    def options(self) -> tuple[Any, ...]:
        own = self.layer
        return tuple(own.output_size), own.spatial_scale, own.sampling_ratio, own.pool_mode, own.aligned

    def case(self) -> Hashable | None:
        return self.options() if self.layer.pool_mode == "avg" and not self.layer.use_torchvision else None

    def sample_boxes(self, samples: Samples) -> np.ndarray:
        return _boxes(samples, 6, 4) / (5 * self.layer.spatial_scale)

    def sample(self, samples: Samples) -> Self:
        """Some of the boxes reach past the maps."""
        rois = samples.put(np.column_stack([np.arange(6) % 2, self.sample_boxes(samples)]))
        return replace(self, input=samples.uniform(0, 1, 2, 3, 8, 9, leaf=True), rois=rois)

    def run(self) -> Tensor:
        return load(_STAND_INS).roi_align(self.input, self.rois, *self.options())


class RoiAlignRotated(RoiAlign):
    def options(self) -> tuple[Any, ...]:
        own = self.layer
        return tuple(own.output_size), own.spatial_scale, own.sampling_ratio, own.aligned, own.clockwise

    def case(self) -> Hashable | None:
        return self.options()

    def sample_boxes(self, samples: Samples) -> np.ndarray:
        return _boxes(samples, 6, 5) / ([5 * self.layer.spatial_scale] * 4 + [1])

    def run(self) -> Tensor:
        return load(_STAND_INS).roi_align_rotated(self.input, self.rois, *self.options())


REPLACEMENTS = (
    Extension(),
    Replacement("mmcv.ops.nms", "batched_nms", BatchedNms),
    Replacement("mmcv.ops.diff_iou_rotated", "diff_iou_rotated_2d", PairedIou),
    Replacement("mmcv.ops.diff_iou_rotated", "diff_iou_rotated_3d", PairedIou3d),
    Replacement("mmcv.ops.roi_align", "RoIAlign.forward", RoiAlign),
    Replacement("mmcv.ops.roi_align_rotated", "RoIAlignRotated.forward", RoiAlignRotated),
    Replacement("mmcv.ops.multi_scale_deform_attn", "multi_scale_deformable_attn_pytorch", detr.Attention),
    Bypass("multi_scale_deform_attn", "MultiScaleDeformableAttnFunction.apply", "ms_deform_attn"),
    Bypass("deform_conv", "deform_conv2d"),
    Bypass("modulated_deform_conv", "modulated_deform_conv2d"),
    Bypass("points_in_boxes", "points_in_boxes_part"),  # mmcv's own ask for the current GPU, even on the CPU
    Bypass("points_in_boxes", "points_in_boxes_all"),
)
