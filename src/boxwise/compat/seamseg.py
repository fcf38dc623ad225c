"""The RoI sampling of Mapillary's seamless scene segmentation."""

from collections.abc import Sequence

from boxwise import roi_sample
from boxwise.core.arrays import HALVES, Array, Kind, as_arrays, cast, dtype_name

__all__ = ["roi_sampling"]


def roi_sampling(
    x: Kind,
    bbx: Array,
    idx: Array,
    roi_size: Sequence[int],
    interpolation: str = "bilinear",
    padding: str = "border",
    valid_mask: bool = False,
) -> Kind | tuple[Kind, Kind]:
    """Crop boxes out of images, with one sample at the centre of each cell.

    Cell (i, j) is the sample at y0 + (i + 0.5) / h · (y1 − y0), and likewise in x, with pixel centres at half-integers.

    Args:
        x: (N, C, H, W) images of float32, float64 or integers.
        bbx: (K, 4) boxes of y0, x0, y1 and x1. They are taken as float32, whatever `x` is.
        idx: (K,) integers, the image of each box.
        roi_size: The (h, w) of a crop.
        interpolation: `bilinear`, or `nearest`, which alone takes integer images.
        padding: What lies off the image: its `border`, or `zero`.
        valid_mask: Whether to tell which samples lie on the image.

    Returns:
        The (K, C, h, w) crops. With `valid_mask`, those and a uint8 (K, h, w) mask.

    Example:
        >>> from boxwise.compat.seamseg import roi_sampling
        >>> images = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> roi_sampling(images, torch.tensor([[0.0, 1, 2, 3]]), torch.tensor([0]), (2, 2)).tolist()
        [[[[1.0, 2.0], [5.0, 6.0]]]]
    """
    x, bbx, idx = as_arrays(x=x, bbx=bbx, idx=idx)
    if dtype_name(x) in (*HALVES, "bool"):
        raise TypeError(f"x must be float32, float64 or of integers, got {dtype_name(x)}; roi_sample takes any type")
    if x.ndim != 4 or bbx.ndim != 2 or bbx.shape[1] != 4 or idx.shape != bbx.shape[:1]:
        raise ValueError(
            "x, bbx and idx must have shapes (N, C, H, W), (K, 4) and (K,), "
            f"got {tuple(x.shape)}, {tuple(bbx.shape)} and {tuple(idx.shape)}"
        )
    result = roi_sample(
        x, cast(bbx, "float32"), idx, roi_size,
        interpolation=interpolation, padding=padding, return_mask=valid_mask, layout="channels_first", fmt="yxyx",
    )  # fmt: skip
    return (result.values, cast(result.mask, "uint8")) if valid_mask else result
