"""Arrays that are neither NumPy's nor plain tensors: DLPack arrays, torchvision's `BoundingBoxes`, PIL images.

A public function sees only NumPy arrays and tensors. Its decorator converts the rest on the way in and out.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from boxwise.core.arrays import is_tensor
from boxwise.core.empty import add_columns, is_bare
from boxwise.core.formats import split_formats

P = ParamSpec("P")
R = TypeVar("R")

_FAMILIAR = {np.ndarray, str, int, float, bool, type(None)}
_BOXES = ("boxes", "a", "b", "pred", "target", "anchors", "truths")
_OPTIONS = ("size", "sizes", "clip_to", "image_sizes", "which", "colors", "labels", "weights", "scale", "output_size")
_TORCHVISION_FORMATS = {
    "XYXY": "xyxy",
    "XYWH": "xywh",
    "CXCYWH": "cxcywh",
    "CXCYWHR": "obb_deg_ccw",
    "XYXYXYXY": "quad",
}
_MODES_OF_LEVELS = ("L", "RGB", "RGBA", "I", "I;16", "F")
_DLPACK_CPU = 1

Restore = Callable[[Any], Any]


def public(returns: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Let a function take foreign arrays. `returns` says that its result is "boxes" or "images".

    Fields of a named tuple with those names count as such without it.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def adapted(*args: P.args, **options: P.kwargs) -> R:
            value: Any
            tensor = getattr(sys.modules.get("torch"), "Tensor", None)
            for value in (*args, *options.values()):
                if type(value) is not tensor and type(value) not in _FAMILIAR and _is_foreign(value, tensor):
                    return _call(function, returns, args, options)
            try:
                return function(*args, **options)
            except ValueError:  # looking for bare lists only now costs other calls nothing
                if not any(map(is_bare, (*args, *options.values()))):
                    raise
            return _call(function, returns, args, options)

        return adapted

    return decorate


def _is_a(kind: type, module: str, name: str) -> bool:
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name))


def _speaks_dlpack(kind: type) -> bool:
    return not _is_a(kind, "torch", "Tensor") and not issubclass(kind, np.ndarray) and hasattr(kind, "__dlpack__")


def _is_foreign(value: Any, tensor: type | None) -> bool:
    """A list or a pair is judged by its first item."""
    kind = type(value)
    if (kind is list or kind is tuple) and value:
        kind = type(value[0])
    if kind is tensor or kind in _FAMILIAR or issubclass(kind, (list, tuple)):
        return False
    return (
        _is_a(kind, "torchvision.tv_tensors", "TVTensor") or _is_a(kind, "PIL.Image", "Image") or _speaks_dlpack(kind)
    )


def _call(function: Callable[..., Any], returns: str | None, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    given = dict(inspect.signature(function).bind(*args, **options).arguments)
    out = given.get("out")
    restorers = {"boxes": _take_bounding_boxes(given), "images": _take_picture(given, returns == "images")}
    restore_array = _take_dlpack(given)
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


def _unchanged(value: Any) -> Any:
    return value


def _each(convert: Restore, value: Any) -> Any:
    """Convert an argument, or each array of one that is a list of levels or a pair."""
    if type(value) in (list, tuple) and any(hasattr(item, "shape") for item in value[:2]):
        return [convert(item) for item in value]
    return convert(value)


def _typed(name: str, value: Any) -> Any:
    """Return the `BoundingBoxes` that gives an argument, which may be a list of levels, its format; or None."""
    levels = value if type(value) in (list, tuple) else [value]
    typed = [level for level in levels if _is_a(type(level), "torchvision.tv_tensors", "BoundingBoxes")]
    if len(formats := sorted({level.format.name for level in typed})) > 1:
        raise ValueError(f"{name} must have one format on every level, got {' and '.join(formats)}")
    return typed[0] if typed else None


def _take_bounding_boxes(given: dict[str, Any]) -> Restore:
    """Replace torchvision's tensors in `given` with plain ones, and let each `BoundingBoxes` name its format."""
    tv_tensors = sys.modules.get("torchvision.tv_tensors")
    if tv_tensors is None:
        return _unchanged
    from torchvision.transforms.v2.functional import convert_bounding_box_format as reformat

    names = [name for name in given if name in _BOXES]
    typed = {name: boxes for name in names if (boxes := _typed(name, given[name])) is not None}
    key, in_place = "src" if "src" in given else "fmt", given.get("out") is not None
    formats = list(split_formats(given.get(key))) if typed else []
    for name, value in given.items():
        given[name] = _each(
            lambda item: (
                item.as_subclass(sys.modules["torch"].Tensor) if isinstance(item, tv_tensors.TVTensor) else item
            ),
            value,
        )
    for name, boxes in typed.items():
        own, place = boxes.format.name, 1 if "deltas" in given else names.index(name)
        if own == "XYWHR":  # no Boxwise format turns about a corner
            if in_place:
                raise ValueError(f"out cannot be used with {name} in torchvision's XYWHR format; convert to CXCYWHR")
            centred = functools.partial(reformat, old_format=boxes.format, new_format="CXCYWHR")
            given[name], own = _each(centred, given[name]), "CXCYWHR"
        mixes = given.get("coder") == "midpoint" and name == "anchors"
        if formats[place] not in (None, _TORCHVISION_FORMATS[own]) and not mixes:
            raise ValueError(
                f"{key} must agree with {name}, which are {_TORCHVISION_FORMATS[own]!r}, got {formats[place]!r}"
            )
        formats[place] = _TORCHVISION_FORMATS[own]
    if not typed:
        return _unchanged
    given[key] = tuple(formats) if len(names) > 1 or "deltas" in given else formats[0]
    model = next(iter(typed.values()))
    result_format = given.get("dst") or formats[0] or formats[1]

    def restore(boxes: Any) -> Any:
        known = [name for name, ours in _TORCHVISION_FORMATS.items() if ours == result_format]
        if not known or boxes.ndim != 2 or ("deltas" in given and boxes.shape[1] > 5):
            return boxes  # a `BoundingBoxes` cannot hold these
        if known[0] == "CXCYWHR" and model.format.name == "XYWHR" and "dst" not in given:
            return tv_tensors.wrap(reformat(boxes, tv_tensors.BoundingBoxFormat.CXCYWHR, model.format), like=model)
        return tv_tensors.wrap(boxes, like=model, format=tv_tensors.BoundingBoxFormat[known[0]])

    return restore


def _take_picture(given: dict[str, Any], painted: bool) -> Restore:
    """Replace a PIL image in `given` with its pixels."""
    name = "features" if "features" in given else "images"
    picture = given.get(name)
    if not _is_a(type(picture), "PIL.Image", "Image"):
        return _unchanged
    assert picture is not None
    if given.get("layout") == "channels_first" or given.get("out") is not None:
        raise ValueError(f"out and layout='channels_first' need {name} that are an array, got a PIL image")
    cropped = "output_size" in given
    if (painted or cropped) and picture.mode not in _MODES_OF_LEVELS:
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    pixels = np.asarray(picture)
    given[name] = np.atleast_3d(pixels)[None] if cropped else pixels

    def restore(pixels: Any) -> Any:
        result = picture.copy()  # keeps the mode, the palette and the metadata
        result.frombytes(
            sys.modules["PIL.Image"].fromarray(pixels).tobytes() if picture.mode == "1" else pixels.tobytes()
        )
        return result

    return restore


def _take_dlpack(given: dict[str, Any]) -> Restore:
    """Replace DLPack arrays in `given` with NumPy arrays or tensors on the same memory."""
    libraries: dict[str, str] = {}
    model = None

    def take(name: str, array: Any) -> Any:
        nonlocal model
        foreign = _speaks_dlpack(type(array))
        if name not in _OPTIONS and (foreign or is_tensor(array) or isinstance(array, (np.ndarray, list))):
            libraries.setdefault(type(array).__module__.partition(".")[0].replace("builtins", "numpy"), name)
            model = array if foreign else model
        if foreign and name == "out" and not hasattr(array, "fill"):
            raise TypeError(f"out must be an array that can be written, got {type(array).__name__}")
        return _borrowed(name, array) if foreign else array

    for name, value in given.items():
        given[name] = _each(functools.partial(take, name), value)
    if model is None:
        return _unchanged
    if len(libraries) > 1:
        came = " and ".join(f"{name} from {library}" for library, name in libraries.items())
        raise TypeError(f"arrays must be of one kind (lists count as NumPy), got {came}")
    module = (
        model.__array_namespace__() if hasattr(model, "__array_namespace__") else sys.modules[next(iter(libraries))]
    )
    return lambda result: module.from_dlpack(
        result.contiguous() if is_tensor(result) else np.array(result, copy=None, order="C")
    )


def _borrowed(name: str, array: Any) -> Any:
    try:
        on_cpu = array.__dlpack_device__()[0] == _DLPACK_CPU
        if on_cpu and "bfloat16" not in str(array.dtype):
            return np.from_dlpack(array)
        import torch

        if min(getattr(array, "strides", None) or (0,)) < 0:  # PyTorch has no negative strides
            if name == "out":
                raise BufferError("its strides are negative")
            array = array.copy()
        return torch.from_dlpack(array)
    except ModuleNotFoundError:
        raise RuntimeError(
            f"{name} is on a GPU or in bfloat16, which needs PyTorch: install the extra 'torch'"
        ) from None
    except (AttributeError, BufferError, TypeError) as error:
        raise TypeError(f"{name} must be an eager array that DLPack can share: {error}") from None
