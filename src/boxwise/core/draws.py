"""Random numbers from a caller's generator, on the device of the call and without waiting for it."""

import math
import os
from typing import Any

import numpy as np

from boxwise.core.arrays import Array, namespace


class NoDraw:
    """As a generator, this changes nothing and takes no random number."""


def uniform(like: Array, shape: tuple[int, ...], generator: Any) -> Array:
    """Numbers in [0, 1) beside `like`: float64 for NumPy, and float32 for tensors."""
    if type(like) is np.ndarray:
        if generator is None:  # seeding a new generator would take longer than a small call
            return np.frombuffer(os.urandom(4 * math.prod(shape)), np.uint32).reshape(shape) * 2.0**-32
        if not isinstance(generator, np.random.Generator):
            raise TypeError(f"generator must be a numpy.random.Generator for NumPy arrays, got {generator!r}")
        return generator.random(shape)
    torch = namespace(like)
    if generator is None:
        return torch.rand(shape, dtype=torch.float32, device=like.device)
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator for tensors, got {generator!r}")
    draws = torch.rand(shape, generator=generator, dtype=torch.float32, device=generator.device)
    return draws.to(like.device, non_blocking=draws.is_cpu)
