"""The two halves of `MaskedConv2d`, which convolves only the chosen pixels of one image, and has no gradient."""

import torch
from torch import Tensor

from boxwise.integrations.filling import fill


def masked_im2col_forward(
    im: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    col: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
) -> None:
    """Give each chosen pixel a column, which holds its window in every channel."""
    padded = torch.nn.functional.pad(im[0], (pad_w, kernel_w, pad_h, kernel_h))
    windows = padded.unfold(1, kernel_h, 1).unfold(2, kernel_w, 1)
    fill(col, windows[:, mask_h_idx, mask_w_idx].movedim(1, -1))


def masked_col2im_forward(
    col: Tensor, mask_h_idx: Tensor, mask_w_idx: Tensor, im: Tensor, height: int, width: int, channels: int
) -> None:
    im[0, :, mask_h_idx, mask_w_idx] = col.to(im.dtype)
