"""The flip of NVIDIA's SSD training code."""

from boxwise import random_flip
from boxwise.core.arrays import Array, Kind, as_arrays, as_indices, namespace, on_host

__all__ = ["random_horiz_flip"]


def random_horiz_flip(img: Kind, bboxes: Array, bbox_offsets: Array, p: float, nhwc: bool) -> list[Kind]:
    """Flip each image and its boxes with probability `p`, and return `[new_img, new_bboxes]`.

    `img` is (N, C, H, W), or (N, H, W, C) if `nhwc`. `bboxes` are (M, 4): left, top, right and bottom, from 0 to 1.
    Image n owns the rows from `bbox_offsets[n]` up to `bbox_offsets[n + 1]`. The inputs do not change.
    """
    img, bboxes, offsets = as_arrays(img=img, bboxes=bboxes, bbox_offsets=bbox_offsets)
    if img.ndim != 4:
        raise ValueError(f"img must have shape {'(N, H, W, C)' if nhwc else '(N, C, H, W)'}, got {tuple(img.shape)}")
    if bboxes.ndim != 2 or bboxes.shape[1] != 4:
        raise ValueError(f"bboxes must have shape (M, 4), got {tuple(bboxes.shape)}")
    if offsets.shape != (len(img) + 1,):
        came = tuple(offsets.shape)
        raise ValueError(f"bbox_offsets must have shape ({len(img) + 1},) for {len(img)} images, got {came}")
    offsets = as_indices("bbox_offsets", offsets)
    if on_host(offsets) and (offsets[0] != 0 or offsets[-1] > len(bboxes) or (offsets[1:] < offsets[:-1]).any()):
        raise ValueError(f"bbox_offsets must rise from 0 to at most {len(bboxes)} boxes, got {offsets.tolist()}")
    xp = namespace(offsets)
    rows = xp.arange(len(bboxes), device=offsets.device)
    index = xp.searchsorted(offsets[1:], rows, side="right")
    layout = "channels_last" if nhwc else "channels_first"
    return list(random_flip(img, bboxes, index, p=p, layout=layout, normalized=True)[:2])
