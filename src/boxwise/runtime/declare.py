"""The decorator of the public functions, which lets them see only NumPy arrays and tensors."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from boxwise.core.foreign import is_a
from boxwise.core.foreign.dlpack import speaks_dlpack, take_dlpack
from boxwise.core.foreign.empty import BARE_ARGUMENTS, add_columns, is_bare
from boxwise.core.foreign.pictures import take_picture
from boxwise.core.foreign.tv_tensors import take_bounding_boxes, take_images

P = ParamSpec("P")
R = TypeVar("R")

_FAMILIAR = {np.ndarray, str, int, float, bool, type(None)}


def public(returns: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Let a function take foreign arrays. `returns` says that its result is "boxes" or "images".

    Fields of a named tuple with those names count as such without it.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        box_places = tuple((place, name) for place, name in enumerate(names) if name in BARE_ARGUMENTS)

        def adapted(*args: P.args, **options: P.kwargs) -> R:
            value: Any
            tensor = getattr(sys.modules.get("torch"), "Tensor", None)
            for value in (*args, *options.values()):
                if type(value) is not tensor and type(value) not in _FAMILIAR and _is_foreign(value, tensor):
                    return _call(function, returns, args, options)
            for place, name in box_places:
                value = args[place] if place < len(args) else options.get(name)
                if getattr(value, "ndim", 1) == 1 and is_bare(value):
                    return _call(function, returns, args, options)
            return function(*args, **options)

        # `torch.compile` limits the compilations of a code object, so each function needs its own.
        adapted.__code__ = adapted.__code__.replace(co_name=function.__name__)
        return functools.wraps(function)(adapted)

    return decorate


def _is_foreign(value: Any, tensor: type | None) -> bool:
    """A list or a pair is judged by its first item."""
    kind = type(value)
    if (kind is list or kind is tuple) and value:
        kind = type(value[0])
    if kind is tensor or kind in _FAMILIAR or issubclass(kind, (list, tuple)):
        return False
    return is_a(kind, "torchvision.tv_tensors", "TVTensor") or is_a(kind, "PIL.Image", "Image") or speaks_dlpack(kind)


def _call(function: Callable[..., Any], returns: str | None, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    given = dict(inspect.signature(function).bind(*args, **options).arguments)
    out = given.get("out")
    rewrap, restore_boxes = take_images(given), take_bounding_boxes(given)
    to_picture = take_picture(given, returns == "images")
    restorers = {"boxes": restore_boxes, "images": lambda images: rewrap(to_picture(images))}
    restore_array = take_dlpack(given)
    add_columns(function.__name__, given)

    def restored(name: str | None, part: Any, target: Any) -> Any:
        if part is None or target is not None:
            return target
        return restorers[name](restore_array(part)) if name in restorers else restore_array(part)

    result = function(**given)
    if not isinstance(result, tuple):
        return restored(returns, result, out)
    targets = dict(zip(("images", "boxes"), out or (), strict=False))
    return type(result)(*(restored(name, getattr(result, name), targets.get(name)) for name in result._fields))  # type: ignore[attr-defined]
