"""Box formats: their names, their widths, and the codes by which kernels know them."""

from boxwise.core.arrays import Array
from boxwise.core.checks import choice

# Upright formats come first and rotated ones second, so that kernels can test ranges.
XYXY, YXYX, XYWH, CXCYWH, OBB, OBB_DEG, OBB_CCW, OBB_DEG_CCW, BOX3D, QUAD = range(10)

NAMES = ("xyxy", "yxyx", "xywh", "cxcywh", "obb", "obb_deg", "obb_ccw", "obb_deg_ccw", "box3d", "quad")
WIDTHS = (4, 4, 4, 4, 5, 5, 5, 5, 7, 8)
CODES = {name: code for code, name in enumerate(NAMES)}

Formats = str | tuple[str | None, str | None] | None

_DEFAULTS = {4: XYXY, 8: QUAD}
_NO_DEFAULT = {
    5: "'obb' (radians, clockwise: mmcv, Ultralytics), 'obb_deg' (degrees, clockwise: OpenCV), "
    "'obb_ccw' (radians, counter-clockwise) or 'obb_deg_ccw' (degrees, counter-clockwise: detectron2, "
    "torchvision, Caffe2). A column of scores or image indices must be split off",
    7: "'box3d' (x, y, z, dx, dy, dz, yaw: OpenPCDet)",
}


def format_of(name: str, boxes: Array, fmt: str | None) -> int:
    """Return the code of `fmt`, or of the default format, once it is known to fit the argument `name`."""
    shape = boxes.shape
    width = shape[-1] if shape else 0
    if fmt is not None:
        code = choice("fmt", fmt, CODES)
        if width != WIDTHS[code]:
            raise ValueError(f"{name} must have shape (..., {WIDTHS[code]}) for {fmt!r}, got {tuple(boxes.shape)}")
        return code
    if width in _NO_DEFAULT:
        raise ValueError(f"{name} has {width} columns, so fmt must name the convention: {_NO_DEFAULT[width]}")
    if width not in _DEFAULTS:
        raise ValueError(f"{name} must have shape (..., D) with D of 4, 5, 7 or 8, got {tuple(boxes.shape)}")
    return _DEFAULTS[width]


def split_formats(fmt: Formats) -> tuple[str | None, str | None]:
    """Return a format name for each of two sets of boxes."""
    if type(fmt) is str or not isinstance(fmt, (tuple, list)):
        return fmt, fmt
    if len(fmt) != 2:
        raise ValueError(f"fmt must be one name or a pair of names, got {fmt!r}")
    return fmt[0], fmt[1]
