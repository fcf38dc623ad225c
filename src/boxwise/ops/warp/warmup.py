"""The usual calls, for `boxwise warmup`."""

from boxwise.ops.samples import Samples
from boxwise.ops.warp.api import letterbox, random_affine, transform


def warm_up(samples: Samples) -> None:
    for fmt in "xyxy", "obb":
        boxes, index = samples.boxes(fmt), samples.index()
        for layout, images in samples.images("uint8"):
            random_affine(images, boxes, index, layout=layout, fmt=fmt)
            matrices = letterbox(images, 8, std=255, layout=layout).matrices  # to shrink much takes one more kernel
            transform(boxes[None], matrices, inverse=True, fmt=fmt)
