"""The flip of NVIDIA's SSD training code."""

from boxwise import random_flip
from boxwise.core.arrays import Array, Kind, as_arrays, as_indices, namespace, on_host

__all__ = ["random_horiz_flip"]


def random_horiz_flip(img: Kind, bboxes: Array, bbox_offsets: Array, p: float, nhwc: bool) -> list[Kind]:
    """Flip each image and its boxes from left to right, by chance.

    Args:
        img: (N, C, H, W) images, or (N, H, W, C) if `nhwc`.
        bboxes: (M, 4) boxes of left, top, right and bottom, from 0 to 1.
        bbox_offsets: (N + 1,) integers. Image n owns the boxes from `bbox_offsets[n]` up to `bbox_offsets[n + 1]`.
        p: The chance of a flip.
        nhwc: Whether the channels come last.

    Returns:
        The list `[new_img, new_bboxes]`. The inputs do not change.

    Example:
        >>> from boxwise.compat.ssd import random_horiz_flip
        >>> img, bboxes = torch.tensor([[[[1, 2, 3]]]]), torch.tensor([[0, 0, 0.25, 1]])
        >>> random_horiz_flip(img, bboxes, torch.tensor([0, 1]), 1.0, False)
        [tensor([[[[3, 2, 1]]]]), tensor([[0.7500, 0.0000, 1.0000, 1.0000]])]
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
