"""The usual calls, for `boxwise warmup`."""

from boxwise.ops.draw.api import draw
from boxwise.ops.samples import Samples


def warm_up(samples: Samples) -> None:
    for fmt in "xyxy", "obb", "quad":
        for layout, images in samples.images("uint8"):
            for fill in 0.0, 0.5:
                draw(images, samples.boxes(fmt), fill=fill, layout=layout, fmt=fmt)
