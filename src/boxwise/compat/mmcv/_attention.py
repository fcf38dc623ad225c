"""Multi-scale deformable attention."""

from torch import Tensor

import boxwise


def ms_deform_attn(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int = 64,
) -> Tensor:
    """Sample a pyramid of feature maps at each query's points, and sum the samples with their weights.

    Args:
        value: (B, S, heads, C) features: the pixels of each level row by row, and one level after another.
        value_spatial_shapes: (L, 2) integers, the height and width of each level.
        value_level_start_index: Where each level starts. It follows from the shapes, and is not read.
        sampling_locations: (B, Q, heads, L, K, 2) points, as (x, y) from 0 to 1 across their level.
        attention_weights: (B, Q, heads, L, K) weights.
        im2col_step: No effect.

    Returns:
        (B, Q, heads · C) sums, whose gradient reaches the values, the locations and the weights.

    Example:
        >>> from boxwise.compat.mmcv import ms_deform_attn
        >>> value, shapes = torch.arange(4.0).reshape(1, 4, 1, 1), torch.tensor([[2, 2]])
        >>> locations, weights = torch.full((1, 1, 1, 1, 1, 2), 0.5), torch.ones(1, 1, 1, 1, 1)
        >>> ms_deform_attn(value, shapes, torch.tensor([0]), locations, weights)
        tensor([[[1.5000]]])
    """
    return boxwise.deform_attention(value, value_spatial_shapes, sampling_locations, attention_weights)


class MultiScaleDeformableAttnFunction:
    """The name under which mmcv has `ms_deform_attn`: call its `apply`."""

    apply = staticmethod(ms_deform_attn)
