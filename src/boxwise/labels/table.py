"""The table that every format is read into."""

import copy
import dataclasses
import functools
import reprlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from boxwise import convert
from boxwise.labels.wording import counted

CUT = 2
"""The difficulty of a sliver: an object that a tile shows too little of."""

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
_OPTIONAL = ("scores", "xywh", "area", "ids")


def _column(name: str, value: Any, dtype: type, shape: tuple[int, ...]) -> np.ndarray:
    if value is None and name in ("difficulty", "crowd", "sizes"):
        return np.zeros(shape, dtype)
    given = np.asarray(value)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {reprlib.repr(value)}")
    if name == "quads" and given.shape[1:] == (4, 2):
        given = given.reshape(-1, 8)
    if given.shape != shape and (given.size or shape[0]):
        raise ValueError(f"{name} must have shape {shape}, got {given.shape}")
    if dtype is np.int64 and given.dtype.kind == "f" and not (np.isfinite(given) & (given == np.rint(given))).all():
        raise ValueError(f"{name} must hold whole numbers, got {reprlib.repr(value)}")
    return np.ascontiguousarray(given, dtype).reshape(shape)


def _listed(name: str, values: Any, *kinds: type) -> list[Any]:
    """Return a list of Python's own strings or integers."""
    if np.iterable(values) and not isinstance(values, str):
        listed = list(values)
        if set(map(type, listed)) <= set(kinds):
            return listed
        listed = [value.item() if isinstance(value, np.generic) else value for value in listed]
        if all(isinstance(value, kinds) for value in listed):
            return listed
    allowed = " or ".join(kind.__name__ for kind in kinds)
    raise TypeError(f"{name} must be a list of {allowed}, got {reprlib.repr(values)}")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Labels:
    """The N objects or detections of a set of I images and C classes, as columns.

    `read` returns one. To make one, give the first five fields, and any others, by keyword; lists become arrays.

    Example:
        >>> from boxwise.labels import Labels
        >>> Labels(quads=[[0, 0, 4, 0, 4, 2, 0, 2]], image_index=[1], class_index=[0], images=["a", "b"], classes=["s"])
        <Labels: 1 object, 2 images, 1 class>
    """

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
        put = functools.partial(object.__setattr__, self)
        put("images", _listed("images", self.images, str))
        put("classes", _listed("classes", self.classes, str))
        put("sizes", _column("sizes", self.sizes, np.int64, (len(self.images), 2)))
        rows = len(self.quads) if np.iterable(self.quads) else 0
        for name, (dtype, tail) in _ROWS.items():
            if (value := getattr(self, name)) is not None or name not in _OPTIONAL:
                put(name, _column(name, value, dtype, (rows, *tail)))
        for name, index, count in ("image", self.image_index, self.images), ("class", self.class_index, self.classes):
            if index.size and not 0 <= index.min() <= index.max() < len(count):
                raise ValueError(f"{name}_index must lie in [0, {len(count)}), got {index.min()} to {index.max()}")
        for name, names, kinds in (
            ("file_names", self.images, [str]),
            ("image_ids", self.images, [int, str]),
            ("class_ids", self.classes, [int]),
        ):
            if (value := getattr(self, name)) is not None:
                put(name, value := _listed(name, value, *kinds))
                if len(value) != len(names):
                    raise ValueError(f"{name} must have {len(names)} entries, got {len(value)}")

    def __len__(self) -> int:
        return len(self.quads)

    def __repr__(self) -> str:
        rows = counted(len(self), "object" if self.scores is None else "detection")
        return f"<Labels: {rows}, {counted(len(self.images), 'image')}, {counted(len(self.classes), 'class')}>"

    def select(self, rows: np.ndarray | Sequence[int] | slice) -> Self:
        """Return the rows that a mask, indices or a slice picks. All images and classes stay listed.

        Args:
            rows: An (N,) mask, a sequence of row numbers, or a slice.

        Returns:
            A table of those rows, in the order given.

        Example:
            >>> from boxwise.labels import Labels
            >>> found = Labels(
            ...     quads=[[0, 0, 4, 0, 4, 4, 0, 4]] * 2, image_index=[0, 0], class_index=[0, 0], images=["a"],
            ...     classes=["ship"], scores=[0.9, 0.1],
            ... )
            >>> found.select(found.scores > 0.5).scores
            array([0.9])
        """
        if isinstance(rows, tuple) and len(rows) == 1 and np.ndim(rows[0]) == 1:  # from `nonzero`
            rows = np.asarray(rows[0])
        if not isinstance(rows, slice):
            if (picks := np.asarray(rows)).ndim != 1 or (picks.size and picks.dtype.kind not in "biu"):
                raise TypeError(f"rows must be a mask, a sequence of indices or a slice, got {reprlib.repr(rows)}")
            rows = picks if picks.size else slice(0)
        part = copy.copy(self)  # checking the lists again would cost every call the length of the whole set
        for name in _ROWS:
            if (column := getattr(self, name)) is not None:
                object.__setattr__(part, name, np.ascontiguousarray(column[rows]))
        return part


def corners(xywh: np.ndarray) -> np.ndarray:
    """Return the quads of (N, 4) upright boxes. This needs no kernel, so reading a file compiles nothing."""
    left, top, width, height = xywh.T
    right, bottom = left + width, top + height
    return np.stack([left, top, right, top, right, bottom, left, bottom], 1)


def envelopes(labels: Labels) -> np.ndarray:
    """Return the (N, 4) `xywh` boxes that the file had, or else those around the quads."""
    return convert(labels.quads, "quad", "xywh") if labels.xywh is None else labels.xywh


def class_ids(labels: Labels) -> list[int]:
    """Return COCO's id for each class. Without ids of their own, classes count from 1."""
    return labels.class_ids or list(range(1, len(labels.classes) + 1))


def is_slanted(quads: np.ndarray) -> np.ndarray:
    """Tell which quads are not upright rectangles, whose sides run along the axes in turn."""
    moves = np.roll(quads, 2, 1).reshape(-1, 4, 2) != quads.reshape(-1, 4, 2)
    across_first = ~(moves[:, ::2, 0] | moves[:, 1::2, 1]).any(1)
    down_first = ~(moves[:, ::2, 1] | moves[:, 1::2, 0]).any(1)
    return ~(across_first | down_first)


def count_slanted(quads: np.ndarray) -> int:
    return int(is_slanted(quads).sum())


def rows_by(index: np.ndarray, count: int) -> list[np.ndarray]:
    """Return, for each value below `count`, the rows of `index` that hold it, in order."""
    return np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index, minlength=count)))[:count]
