"""One call of a framework's function, as a replacement sees it."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


class Samples:
    """Makes the tensors of a small call: the same each time, and from a generator of its own."""

    def __init__(self, device: Any, gradients: bool) -> None:
        self.rng, self.device, self.gradients = np.random.default_rng(0), device, gradients
        self.leaves: list[Tensor] = []

    def put(self, values: Any, *, leaf: bool = False) -> Tensor:
        """Return floats as float32. A `leaf` is one whose gradient is compared, if the real call needs gradients."""
        import torch

        array = np.asarray(values)
        tensor = torch.as_tensor(array.astype(np.float32) if array.dtype.kind == "f" else array, device=self.device)
        if leaf and self.gradients:
            self.leaves.append(tensor.requires_grad_())
        return tensor

    def uniform(self, low: Any, high: Any, *shape: int, leaf: bool = False) -> Tensor:
        return self.put(self.rng.uniform(low, high, shape), leaf=leaf)

    def integers(self, stop: int, *shape: int) -> Tensor:
        return self.put(self.rng.integers(0, stop, shape))


def sample_crowds(samples: Samples, images: int, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `obb` boxes that crowd round a dozen objects, and their scores for each class.

    The first three are a chain of high scores: each has an overlap above 0.6 with the next, and the ends have less.
    """
    objects = samples.rng.uniform([40, 40, 30, 15, -1], [300, 300, 50, 30, 1], (12, 5))
    boxes = np.tile(objects, (6, 1)) + samples.rng.uniform(-1, 1, (images, 72, 5)) * [6, 4, 2, 2, 0.1]
    scores = samples.rng.uniform(0, 0.98, (images, 72, class_count)) ** 2
    boxes[:, :3], scores[:, :3, 0] = [[x, 400, 40, 20, 0] for x in (100, 108, 116)], [0.99, 0.98, 0.97]
    return boxes, scores


@dataclasses.dataclass
class Call(abc.ABC):
    """A subclass's fields are the parameters of the original, with their names and defaults. `self` may be renamed."""

    def case(self) -> Hashable | None:
        """Return the options that decide what the original computes; or None, if this call is to be left to it.

        Each case is compared with the original once.
        """
        return ()

    @abc.abstractmethod
    def sample(self, samples: Samples) -> Self:
        """Return a call of the same case on a small input, which has no ties, and shows each rule of the method."""

    @abc.abstractmethod
    def run(self) -> Any:
        """Return the original's result. After a `TypeError` or a `ValueError`, the original gets the call."""

    @staticmethod
    def contents(value: Any) -> Any:
        """Return an argument or a result with the framework's own containers opened, so that its tensors are found."""
        return value

    def arguments(self) -> list[Any]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]


def tensors_in(value: Any, kind: type) -> Iterator[Any]:
    """Yield the instances of `kind` in nested lists, tuples and mappings."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(part, kind)


def check_classes(classes: Tensor, scores: Tensor) -> None:
    """Fail as the frameworks do on a class that has no score, with no wait. Boxwise would leave that truth out."""
    scores.new_empty(scores.shape[-1]).gather(0, classes.flatten())


def methods_of(instance: object, stock: type) -> tuple[Any, ...] | None:
    """Return the methods that `stock` and its framework's bases define; None if `instance` overrides one.

    `__init__` and `forward` do not count: an override of `forward` reaches a replacement only by asking for it.
    """
    package = stock.__module__.partition(".")[0]
    bases = [base for base in stock.__mro__ if base.__module__.partition(".")[0] == package]
    names = [name for base in bases for name in vars(base) if name != "forward" and not name.startswith("__")]
    methods = {name: method for name in names if callable(method := getattr(stock, name))}
    for name, method in methods.items():
        if name in vars(instance) or getattr(type(instance), name) != method:
            return None
    return tuple(methods.values())
