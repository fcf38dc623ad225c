"""The memory format of a batch of maps."""

import numpy as np

from boxwise.core.arrays import Array


def is_interleaved(maps: Array, default: bool = False) -> bool:
    """Tell whether (N, C, H, W) maps have their channels innermost in memory; `default` if the strides do not say."""
    _, channels, height, width = maps.shape
    _, channel_step, row_step, column_step = maps.strides if type(maps) is np.ndarray else maps.stride()
    pixel_step = column_step if width > 1 else row_step
    if channels <= 1 or height * width <= 1 or channel_step == 0 or pixel_step == 0:
        return default
    return abs(channel_step) < abs(pixel_step)
