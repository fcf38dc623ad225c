"""The four operators that detectron2's compiled module registers, for a detectron2 that has no such module.

`detectron2._C` itself stays missing: detectron2 tests for it, to choose between its own code and a fallback.
"""

from types import ModuleType

from boxwise.core.loading import load
from boxwise.runtime.status import LOGGER

SCHEMAS = {
    "box_iou_rotated": "(Tensor boxes1, Tensor boxes2) -> Tensor",
    "nms_rotated": "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    "roi_align_rotated_forward": (
        "(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, int sampling_ratio)"
        " -> Tensor"
    ),
    "roi_align_rotated_backward": (
        "(Tensor grad, Tensor rois, float spatial_scale, int pooled_height, int pooled_width,"
        " int batch_size, int channels, int height, int width, int sampling_ratio) -> Tensor"
    ),
}


class _Operator:
    """One name under `torch.ops.detectron2`."""

    module = "detectron2.layers"  # once that has run, the compiled module has been loaded if it can be

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return f"torch.ops.detectron2.{self.name}"

    def install(self, module: ModuleType) -> None:
        torch = load("torch")
        if not hasattr(torch.ops.detectron2, self.name):
            function = getattr(load("boxwise.integrations.detectron2_ops"), self.name)
            torch.library.define(f"detectron2::{self.name}", SCHEMAS[self.name])
            torch.library.impl(f"detectron2::{self.name}", "CompositeImplicitAutograd", function)
            LOGGER.info("Boxwise supplies %s", self)

    def uninstall(self) -> None:
        """An operator stays for as long as the process, since scripted models may hold it."""


REPLACEMENTS = [_Operator(name) for name in SCHEMAS]
