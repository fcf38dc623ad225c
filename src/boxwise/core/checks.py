"""Checks of options. Each error names the argument, what came and what is allowed."""

import math
import numbers
import reprlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from boxwise.core.arrays import Array, dtype_name, is_tensor, on_host

T = TypeVar("T")


def choice(name: str, value: Any, options: Mapping[Any, T]) -> T:
    """Return what `options` holds for `value`."""
    try:
        return options[value]
    except (KeyError, TypeError):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}") from None


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool. A string or an array has a truth value too, but seldom the one that was meant."""
    return value if type(value) is bool else choice(name, value, {False: False, True: True})


def refuse_gradient(name: str, array: Any) -> None:
    if getattr(array, "requires_grad", False):
        raise TypeError(f"{name} gets no gradient, so it must be detached, got a tensor that requires one")


def check_valid(valid: Array, shape: Sequence[int], each: str, fits: bool | None = None) -> None:
    """Refuse a mask that is not of bools, or that lacks the shape. Where other shapes do too, `fits` decides."""
    if not (valid.shape == shape if fits is None else fits) or (dtype_name(valid) != "bool" and 0 not in valid.shape):
        came = f"{dtype_name(valid)} of shape {tuple(valid.shape)}"
        raise ValueError(f"valid must be bool of shape {tuple(shape)}, one for each {each}, got {came}")


def check_labels(boxes: Array, scores: Array, truths: Array, classes: Array, valid: Array) -> None:
    """Refuse unless `scores` has a row for each box, and `classes` and any `valid` an element for each truth."""
    if scores.shape[:-1] != boxes.shape[:-1]:
        wanted = ", ".join(map(str, boxes.shape[:-1]))
        raise ValueError(f"scores must have shape ({wanted}, C), a row for each box, got {tuple(scores.shape)}")
    shape = truths.shape[:-1]
    if classes.shape != shape:
        raise ValueError(f"classes must have shape {tuple(shape)}, one for each truth, got {tuple(classes.shape)}")
    if valid is not None:
        check_valid(valid, shape, "truth")


def several(name: str, value: Any, count: int, purpose: str) -> Sequence[Any]:
    """Return the `count` elements of a sequence or of an array of one axis, each yet to be checked as a number."""
    listed = list(value) if getattr(value, "ndim", None) == 1 else value
    if not isinstance(listed, Sequence) or len(listed) != count:
        raise ValueError(f"{name} must be {count} numbers, {purpose}, got {value!r}")
    return listed


def _number(name: str, value: Any, kind: type, wanted: str) -> Any:
    """Return a number of this kind, or that which an array of no axes holds, if reading it waits for nothing."""
    is_array = (type(value) is np.ndarray or is_tensor(value)) and value.ndim == 0
    if is_array:
        refuse_gradient(name, value)
    number = value.item() if is_array and on_host(value) else value
    if not isinstance(number, kind) or (kind is numbers.Integral and isinstance(number, bool)):
        raise TypeError(f"{name} must be {wanted}{' on the host' * (is_array and number is value)}, got {value!r}")
    return number


def real(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a float in [low, high]."""
    if type(value) is not float and type(value) is not int:
        value = _number(name, value, numbers.Real, "a number")
    try:
        number = float(value)
    except OverflowError:
        raise ValueError(f"{name} must fit a float, got {reprlib.repr(value)}") from None
    if not low <= number <= high:
        allowed = "be a number" if high == -low == math.inf else f"lie in [{low:g}, {high:g}]"
        raise ValueError(f"{name} must {allowed}, got {value!r}")
    return number


def positive(name: str, value: Any) -> float:
    """Return `value` as a finite float above zero."""
    number = real(name, value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be finite and above 0, got {value!r}")
    return number


def is_symbolic(value: Any) -> bool:
    """Tell whether `value` is a size that `torch.export` leaves open. Under `torch.compile` those pass for int."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) is torch.SymInt


def whole(name: str, value: Any, low: int = 0) -> int:
    """Return `value` as an int of at least `low`."""
    if type(value) is not int:
        if is_symbolic(value):
            return value
        value = _number(name, value, numbers.Integral, "an integer")
    if value < low:
        raise ValueError(f"{name} must be at least {low}, got {value!r}")
    return int(value)
