"""What a format cannot hold."""

from collections.abc import Iterator

import numpy as np

from boxwise.labels.formats import TABLE, dota, is_yolo
from boxwise.labels.formats.format import Holds
from boxwise.labels.table import Labels, count_slanted
from boxwise.labels.wording import counted, some

_LISTED = 20


def not_kept(labels: Labels, format: str) -> Iterator[str]:
    """Yield a sentence for each kind of thing in `labels` that `format` cannot hold."""
    holds = TABLE[format].holds
    is_coco = Holds.IDS in holds
    count: int | np.integer
    if (Holds.ROTATION not in holds or is_coco) and (count := count_slanted(labels.quads)):
        kept = "; the corners are kept as a segmentation" if is_coco else ""
        fate = "grew to fit" if labels.xywh is None else "became upright"
        yield f"Boxes are upright in {format}: {counted(count, 'rotated box')} {fate}{kept}."
    if Holds.DIFFICULTY not in holds and (count := np.count_nonzero(labels.difficulty)):
        fate = 'kept under the key "difficult", which COCO tools ignore' if format == "coco" else "lost"
        yield f"There is no difficulty flag in {format}: that of {counted(count, 'object')} is {fate}."
    if format == "dota" and (count := np.count_nonzero(np.abs(labels.difficulty) > (most := dota.MAX_FLAG))):
        yield f"A flag is one digit in dota: that of {counted(count, 'object')} became {most} or -{most}."
    if Holds.CROWDS not in holds and (count := np.count_nonzero(labels.crowd)):
        fate = "difficult" if Holds.DIFFICULTY in holds else "ordinary"
        yield f"There is no crowd flag in {format}: {counted(count, 'crowd region')} became {fate}."
    if is_yolo(format):
        far = np.tile(labels.sizes[labels.image_index, ::-1], 4)
        if count := np.count_nonzero(((labels.quads < -1e-6) | (labels.quads > far + 1e-6)).any(1)):
            yield f"Coordinates leave the range 0 to 1 for {counted(count, 'box')} not wholly on the image."
    if Holds.SIZES in holds and (count := np.count_nonzero(~labels.sizes.all(1))):
        yield f"No height and width are known for {counted(count, 'image')}; --images gives them."
    if Holds.SIZES in holds and labels.images and not labels.file_names:
        yield "No image files are known, so their names are given the extension .png."
    if format == "coco-results" and labels.classes and labels.class_ids is None:
        numbered = some(f"{at} {name}" for at, name in enumerate(labels.classes, 1))
        yield f"There are no class names in {format}: they are numbered {numbered}. --names gives a data set's ids."
    if labels.format == "coco-results" and not is_coco and any(name.isdecimal() for name in labels.classes):
        yield "COCO results hold only ids, which serve as names; --names with the annotation file gives the real ones."
    if words := _dropped_columns(labels, holds, format) + [some([key]) for key in labels.unread[:_LISTED]]:
        yield f"Not kept: {', '.join(words)}{' and more' if len(labels.unread) > _LISTED else ''}."


def _dropped_columns(labels: Labels, holds: Holds, format: str) -> list[str]:
    had = TABLE[labels.format].holds if labels.format in TABLE else Holds.NOTHING
    lost = {
        "COCO ids": Holds.IDS in had & ~holds or (format != "coco" and labels.ids is not None),
        "areas": format != "coco" and labels.area is not None,
        "image sizes": Holds.SIZES in had & ~holds and labels.sizes.any(),
        "classes without objects": (
            Holds.UNUSED_CLASSES not in holds and len(np.unique(labels.class_index)) < len(labels.classes)
        ),
    }
    return [word for word, is_lost in lost.items() if is_lost]
