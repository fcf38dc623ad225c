"""The table that every format is read into."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from boxwise.ops.geometry import convert

_ROWS = {
    "quads": (np.float64, (8,)),
    "image_index": (np.int64, ()),
    "class_index": (np.int64, ()),
    "scores": (np.float64, ()),
    "difficulty": (np.int64, ()),
    "crowd": (np.bool_, ()),
    "xywh": (np.float64, (4,)),
    "area": (np.float64, ()),
    "ids": (np.int64, ()),
}
_ZEROS: Any = None  # stands for a column of zeros until the length is known


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Labels:
    """The N objects or detections of a set of I images and C classes, as columns."""

    quads: np.ndarray
    """(N, 8) float64 corners in pixels, as written: of either winding, perhaps flat or off the image."""
    image_index: np.ndarray
    """(N,) int64 positions in `images`."""
    class_index: np.ndarray
    """(N,) int64 positions in `classes`."""
    images: list[str]
    """Names without an extension. COCO results know only ids, which then serve as names."""
    classes: list[str]
    scores: np.ndarray | None = None
    """(N,) float64, or None for ground truth."""
    difficulty: np.ndarray = _ZEROS
    """(N,) int64 flags. Any but 0 means difficult."""
    crowd: np.ndarray = _ZEROS
    """(N,) bool, COCO's `iscrowd`."""
    xywh: np.ndarray | None = None
    """(N, 4) float64 upright boxes, where the format has them; COCO's are exactly as written."""
    area: np.ndarray | None = None
    """(N,) float64, COCO's `area`."""
    ids: np.ndarray | None = None
    """(N,) int64 ids of COCO annotations."""
    sizes: np.ndarray = _ZEROS
    """(I, 2) int64 heights and widths, 0 where unknown."""
    file_names: list[str] | None = None
    """The file of each image, where known."""
    image_ids: list[int | str] | None = None
    """COCO's id for each image."""
    class_ids: list[int] | None = None
    """COCO's id for each class."""
    format: str | None = None
    """The format that was read."""
    unread: tuple[str, ...] = ()
    """What the source held beyond these columns, such as `segmentation` or `gsd`."""

    def __post_init__(self) -> None:
        columns = {name: (dtype, (len(self.quads), *tail)) for name, (dtype, tail) in _ROWS.items()}
        for name, (dtype, shape) in (columns | {"sizes": (np.int64, (len(self.images), 2))}).items():
            value = getattr(self, name)
            if value is None and name not in ("difficulty", "crowd", "sizes"):
                continue
            array = np.zeros(shape, dtype) if value is None else np.ascontiguousarray(value, dtype)
            if array.shape != shape and (array.size or shape[0]):
                raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
            object.__setattr__(self, name, array.reshape(shape))
        for name, index, count in ("image", self.image_index, self.images), ("class", self.class_index, self.classes):
            if index.size and not 0 <= index.min() <= index.max() < len(count):
                raise ValueError(f"{name}_index must lie in [0, {len(count)}), got {index.min()} to {index.max()}")
        for name, names in ("file_names", self.images), ("image_ids", self.images), ("class_ids", self.classes):
            if (values := getattr(self, name)) is not None and len(values) != len(names):
                raise ValueError(f"{name} must have {len(names)} entries, got {len(values)}")

    def __len__(self) -> int:
        return len(self.quads)

    def __repr__(self) -> str:
        kind = "objects" if self.scores is None else "detections"
        return f"<Labels: {len(self):,} {kind}, {len(self.images):,} images, {len(self.classes):,} classes>"

    def select(self, rows: np.ndarray | Sequence[int] | slice) -> Self:
        """Return the rows that a mask, indices or a slice picks. All images and classes stay listed."""
        columns = {name: column[rows] for name in _ROWS if (column := getattr(self, name)) is not None}
        return dataclasses.replace(self, **columns)


def corners(xywh: np.ndarray) -> np.ndarray:
    """Return the quads of (N, 4) upright boxes. This needs no kernel, so reading a file compiles nothing."""
    left, top, width, height = xywh.T
    right, bottom = left + width, top + height
    return np.stack([left, top, right, top, right, bottom, left, bottom], 1)


def envelopes(labels: Labels) -> np.ndarray:
    """Return the (N, 4) `xywh` boxes that the file had, or else those around the quads."""
    return convert(labels.quads, "quad", "xywh") if labels.xywh is None else labels.xywh


def count_slanted(quads: np.ndarray) -> int:
    """Count the quads that are not upright rectangles, whose sides run along the axes in turn."""
    moves = np.roll(quads, 2, 1).reshape(-1, 4, 2) != quads.reshape(-1, 4, 2)
    across_first = ~(moves[:, ::2, 0] | moves[:, 1::2, 1]).any(1)
    down_first = ~(moves[:, ::2, 1] | moves[:, 1::2, 0]).any(1)
    return int((~(across_first | down_first)).sum())


def rows_by(index: np.ndarray, count: int) -> list[np.ndarray]:
    """Return, for each value below `count`, the rows of `index` that hold it, in order."""
    return np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index, minlength=count)))[:count]
