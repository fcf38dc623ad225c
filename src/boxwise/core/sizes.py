"""Image sizes: one (height, width), or one for each image of a batch."""

from typing import Any

from boxwise.core.arrays import Array, as_array, as_arrays, beside, dense, is_compiling, is_tensor, namespace, on_host
from boxwise.core.checks import is_symbolic, real, refuse_gradient

_UNUSED = [0.0, 0.0]
NO_SIZES = None, _UNUSED
_HUGE = 2**62  # a longer integer may not fit a float


def _is_pair(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and len(value) == 2 and not isinstance(value[0], (tuple, list))


def _side(name: str, value: Any) -> Any:
    """A whole side stays as it is, so that a compiled program need not fix it."""
    return value if (type(value) is int and 0 <= value < _HUGE) or is_symbolic(value) else real(name, value, 0)


def listed_sizes(sizes: Any) -> list[Any] | None:
    """Return one pair or a list of them as a list of pairs, and an array as None."""
    if _is_pair(sizes) and (type(sizes[0]) is int or not hasattr(sizes[0], "shape")):
        return [sizes]
    if isinstance(sizes, (tuple, list)) and sizes and all(_is_pair(pair) for pair in sizes):
        return list(sizes)
    return None


def image_sizes(name: str, sizes: Any, like: Array, batch: int | None, dtype: str) -> tuple[Array, list[float]]:
    """Return (B, 2) sizes on `like`'s device, or else None and the one size of every image as plain numbers.

    Sizes are options rather than data, so a list serves with tensors too. `batch` is None if there is none.
    A tensor on `like`'s device is taken as it is: its values are not read.
    """
    if type(sizes) is tuple and len(sizes) == 2:
        height, width = sizes
        if type(height) is int and type(width) is int and 0 <= height < _HUGE and 0 <= width < _HUGE:
            return None, [1.0 * height, 1.0 * width]
    pairs = listed_sizes(sizes)
    if pairs is None:
        sizes = as_array(name, sizes)
        refuse_gradient(name, sizes)
    shape = tuple(sizes.shape) if pairs is None else (2,) if pairs[0] is sizes else (len(pairs), 2)
    if shape != ((2,) if len(shape) == 1 else (batch, 2)):  # to compare a traced batch with 2 could fix it
        allowed = "(height, width)" if batch is None else f"(height, width) or of shape ({batch}, 2)"
        raise ValueError(f"{name} must be {allowed}, got shape {shape}")
    if pairs is None:
        if is_tensor(sizes) and (not sizes.is_cpu or (is_tensor(like) and like.is_cpu)):
            as_arrays(**{"boxes": like, name: sizes})
            return dense(sizes.expand(1 if batch is None else batch, 2), dtype), _UNUSED
        if len(shape) == 2 and not is_tensor(like) and not is_tensor(sizes) and (sizes >= 0).all():
            return dense(sizes, dtype), _UNUSED
        pairs = sizes.reshape(-1, 2).tolist()
    sides = [[1.0 * _side(name, height), 1.0 * _side(name, width)] for height, width in pairs]
    return (None, sides[0]) if len(shape) == 1 else (beside(like, sides, dtype).reshape(-1, 2), _UNUSED)


def check_within(sizes: Any, limits: tuple[int, int]) -> None:
    """Sizes on a GPU cannot be checked without waiting for it, so the kernels clamp them too."""
    pairs = listed_sizes(sizes)
    if pairs is None:
        given = as_array("sizes", sizes)
        pairs = given.reshape(-1, 2).tolist() if on_host(given) else []
    for height, width in pairs:
        if height > limits[0] or width > limits[1] or height % 1 or width % 1:
            raise ValueError(
                f"sizes must be whole numbers within the images' (height, width) of "
                f"({limits[0]}, {limits[1]}), got ({height}, {width})"
            )


def traceable(sizes: Array, size: list[float], like: Array, batch: int, dtype: str) -> tuple[Array, list[float]]:
    """Return the results of `image_sizes`, but always as a tensor under `torch.compile`.

    An operator's floats are constants of the graph, which would be compiled anew for each size of image.
    """
    if sizes is not None or not is_tensor(like) or not is_compiling():
        return sizes, size
    torch = namespace(like)
    return torch.stack([like.new_full((batch,), side, dtype=getattr(torch, dtype)) for side in size], 1), _UNUSED
