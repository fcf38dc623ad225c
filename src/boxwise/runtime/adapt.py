"""Bring the arguments of a call to NumPy arrays or plain tensors, by their roles, and its results back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxwise.core.arrays import Array, as_array, check_together, is_tensor
from boxwise.core.foreign import Restore, Roles, is_a
from boxwise.core.foreign.dlpack import speaks_dlpack, take_dlpack
from boxwise.core.foreign.empty import add_columns
from boxwise.core.foreign.pictures import take_picture
from boxwise.core.foreign.tv_tensors import take_bounding_boxes, take_images
from boxwise.core.roles import Arguments, Data, Out, Role, is_pyramid

_FAMILIAR = (np.ndarray, str, int, float, bool, type(None))
_DATA, _OUT = Data(), Out()


def is_foreign(value: Any) -> bool:
    """Tell whether another library's adapter must take this argument. A list is judged by its first two items."""
    if isinstance(value, (list, tuple)):
        return any(not isinstance(item, (list, tuple)) and is_foreign(item) for item in value[:2])
    kind = type(value)
    if kind in _FAMILIAR:
        return False
    return is_a(kind, "torchvision.tv_tensors", "TVTensor") or is_a(kind, "PIL.Image", "Image") or speaks_dlpack(kind)


def take_foreign(roles: Roles, given: Arguments) -> list[Restore]:
    """Replace the foreign arrays in `given`, and return the ways back, the outermost first."""
    return [take(roles, given) for take in (take_images, take_bounding_boxes, take_picture, take_dlpack)]


def check_arrays(roles: Roles, given: Arguments) -> Array | None:
    """Make each array in `given` a NumPy array or a tensor, all of one kind on one device. Returns the first."""
    add_columns(roles, given)
    named: dict[str, Array] = {}
    for name, role in roles.items():
        value = given[name]
        if is_pyramid(role, value):
            given[name] = [as_array(f"{name}[{level}]", each) for level, each in enumerate(value)]
            named.update({f"{name}[{level}]": each for level, each in enumerate(given[name])})
        elif isinstance(role, Data) and not (value is None and role.optional):
            if type(value) is list and len(value) > 0 and is_tensor(value[0]) and value[0].ndim > 1:
                raise TypeError(f"{name} must be one array, got a list of tensors; concatenate or stack them")
            named[name] = given[name] = as_array(name, value)
    check_together(named)
    return next(iter(named.values())) if named else None  # PyTorch 2.8 cannot trace a default of `next`


def _outs(roles: Roles, given: Arguments) -> Sequence[Any]:
    for name, role in roles.items():
        if isinstance(role, Out):
            return given[name] if type(given[name]) in (list, tuple) else [given[name]]
    return []


def call_adapted(
    function: Callable[..., Any], roles: Roles, returns: Sequence[Role], given: Arguments,
    take: Callable[[Roles, Arguments], list[Restore]],
) -> Any:  # fmt: skip
    """Call `function` on what `take` makes of the arguments, and bring each part of its result back."""
    outs = _outs(roles, given)
    restorers = take(roles, given)
    result = function(**given)

    def restored(place: int, part: Any) -> Any:
        out = outs[place] if place < len(outs) else None
        role = _OUT if out is not None else returns[place] if place < len(returns) else _DATA
        if part is not None:
            for restore in reversed(restorers):
                part = restore(part, role)
        return part if out is None else out

    if isinstance(result, tuple):
        return type(result)(*[restored(place, part) for place, part in enumerate(result)])
    return restored(0, result)
