"""Random numbers from a caller's generator, on the device of the call and without waiting for it."""

import functools
import os
from typing import Any

import numpy as np

from boxwise.core.arrays import Array, namespace


class NoDraw:
    """As a generator, this changes nothing and takes no random number."""


@functools.cache
def _own_generator() -> Any:
    """Seeded by the system, once in each process: to seed it takes longer than a small call."""
    return np.random.default_rng()


if hasattr(os, "register_at_fork"):  # or the workers of a data loader would all draw the same numbers
    os.register_at_fork(after_in_child=_own_generator.cache_clear)


def uniform(like: Array, shape: tuple[int, ...] | None, generator: Any) -> Array:
    """Numbers in [0, 1) beside `like`: float64 for NumPy, and float32 for tensors. NumPy needs no shape for one."""
    if type(like) is np.ndarray:
        if generator is None:
            return _own_generator().random(shape)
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
