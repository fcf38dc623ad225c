"""The usual calls, for `boxwise warmup`."""

from boxwise.ops.flip.api import flip, random_flip
from boxwise.ops.samples import Samples


def warm_up(samples: Samples) -> None:
    for fmt in "xyxy", "obb":
        for layout, images in (*samples.images("uint8"), *samples.images(samples.dtype)):
            flip(images, samples.boxes(fmt), layout=layout, fmt=fmt)
            flip(images[0], samples.boxes(fmt), layout=layout, fmt=fmt)
            random_flip(images, samples.boxes(fmt), samples.index(), layout=layout, fmt=fmt)
