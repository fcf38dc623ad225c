"""The results of several parts. Pickles and exported programs store their names, so none may move or be renamed."""

from typing import Generic, NamedTuple

from boxwise.core.arrays import Kind


class Pairs(NamedTuple, Generic[Kind]):
    """What `overlapping_pairs` returns."""

    rows: Kind
    cols: Kind
    values: Kind


class Assignment(NamedTuple, Generic[Kind]):
    """What `assign` and `assign_simota` return."""

    matches: Kind
    iou: Kind


class Alignment(NamedTuple, Generic[Kind]):
    """What `assign_task_aligned` returns."""

    matches: Kind
    quality: Kind


class Kept(NamedTuple, Generic[Kind]):
    """What `nms_padded` returns."""

    indices: Kind
    counts: Kind


class Rescored(NamedTuple, Generic[Kind]):
    """What `soft_nms` returns."""

    indices: Kind
    scores: Kind


class Detections(NamedTuple, Generic[Kind]):
    """What `multiclass_nms` returns."""

    boxes: Kind
    scores: Kind
    classes: Kind
    indices: Kind
    counts: Kind


class Proposals(NamedTuple, Generic[Kind]):
    """What `propose` returns."""

    boxes: Kind
    scores: Kind
    counts: Kind


class Crops(NamedTuple, Generic[Kind]):
    """What `roi_sample` returns with `return_mask`. The mask is true for each sample that lies on its image."""

    values: Kind
    mask: Kind


class Flipped(NamedTuple, Generic[Kind]):
    """What `flip` returns. A part that was not given is None."""

    images: Kind
    boxes: Kind


class RandomlyFlipped(NamedTuple, Generic[Kind]):
    """What `random_flip` returns. `which` has one boolean an image, true where it was flipped."""

    images: Kind
    boxes: Kind
    which: Kind


class Warped(NamedTuple, Generic[Kind]):
    """What `warp` returns. Without boxes, the last two are None."""

    images: Kind
    boxes: Kind
    visible: Kind


class Letterboxed(NamedTuple, Generic[Kind]):
    """What `letterbox` returns."""

    images: Kind
    boxes: Kind
    matrices: Kind


class RandomlyWarped(NamedTuple, Generic[Kind]):
    """What `random_affine` returns."""

    images: Kind
    boxes: Kind
    visible: Kind
    matrices: Kind


class Mosaics(NamedTuple, Generic[Kind]):
    """What `mosaic` returns. `index` has the mosaic of each box."""

    images: Kind
    boxes: Kind
    index: Kind  # type: ignore[assignment]
    visible: Kind
    matrices: Kind


RESULTS = (
    Pairs, Assignment, Alignment, Kept, Rescored, Detections, Proposals, Crops, Flipped, RandomlyFlipped,
    Warped, Letterboxed, RandomlyWarped, Mosaics,
)  # fmt: skip
