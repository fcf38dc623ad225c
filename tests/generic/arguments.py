"""The arguments of a typical call by name, and the ways in which callers get them wrong."""

import inspect
import math
import re
import traceback
from unittest import mock

import numpy as np
import torch

import boxwise
from boxwise.labels import FileError
from tests.calls import CALLS, parts
from tests.records import inputs

ODD_OPTIONS = [
    None, True, "", "x", b"x", 1j, object(), {}, [], [None], (1,), (1, 2, 3), ("x", "x"), (None, None), [[1, 2], [3]],
    -1, 0, 1, 2**40, 2**63, -(2**63) - 1, 10**400, math.nan, math.inf, -math.inf, 1e38, 1e-38, 1e308, 5e-324,
    (0, 0), (-1, -1), (2**40, 2**40), (10**400, 1), (math.nan, 1), (math.inf, 1), (1e308, 1e308), (1.5, 2.5),
    np.int8(2), np.uint64(2), np.float32(0.5), np.True_, np.array(2), np.array([2, 3]), np.ones((2, 2)), np.empty(0),
    torch.tensor(2), torch.tensor([2, 3]),
]  # fmt: skip
NOT_ARRAYS = [
    None, "boxes", 3.0, object(), {}, [], [[]], [None], [[1, 2], [3]], [[10**400] * 4], np.array(["1"]),
    np.zeros(3, "M8[s]"), np.zeros(3, "f4,f4"), torch.ones(3, 4).to_sparse(), [torch.ones(4), torch.ones(3)],
]  # fmt: skip
EXTREMES = np.float32([np.nan, np.inf, -np.inf, 3e38, 1e38, -1e38, 1e19, 2**31, -(2**31), 1e-38, 1e-45, 0, -0.0, -5])
BAD_INDICES = np.array([-1, -2, 2, 2**31, 2**32, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63)])


def named(function, *args, **options):
    """`function`, and all its arguments by name."""
    bound = inspect.signature(function).bind(*args, **options)
    bound.apply_defaults()
    return function, dict(bound.arguments)


def typical(name, put, count=9):
    """A public function, and the arguments of its call in `CALLS`."""
    function = getattr(boxwise, name)
    with mock.patch.object(boxwise, name, lambda *args, **options: named(function, *args, **options)):
        return CALLS[name](inputs(put, count))


def is_data(value):
    return isinstance(value, np.ndarray | torch.Tensor) or (type(value) is list and any(map(is_data, value)))


def each(change, value):
    """Change an array, or each of a list of them."""
    return [each(change, item) for item in value] if type(value) is list else change(value) if is_data(value) else value


def as_numpy(value):
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else value


def contents(arguments):
    return {name: each(lambda array: as_numpy(array).tobytes(), value) for name, value in arguments.items()}


def assert_identical(result, expected, note=""):
    for part, wanted in zip(parts(result), parts(expected), strict=True):
        np.testing.assert_array_equal(as_numpy(part), as_numpy(wanted), note, strict=True)


def misshapen(array):
    """`array` with axes cut, added and taken away, and as things that hold no real numbers."""
    yield from (array[None], array[..., None], array[0], array.reshape(-1), array.reshape(-1)[0], array * 1j)
    for axis in range(array.ndim):
        yield from (array[(slice(None),) * axis + (slice(stop),)] for stop in (0, 1, -1))
    yield torch.from_numpy(array) if isinstance(array, np.ndarray) else as_numpy(array)


def wrong_values(value):
    if not is_data(value):
        return ODD_OPTIONS
    if type(value) is not list:
        return [*NOT_ARRAYS, *misshapen(value)]
    return [*NOT_ARRAYS, value[:1], *([*value[:-1], last] for last in (None, "x", *misshapen(value[-1])))]


def unclear_errors(function, arguments, values=wrong_values, aliases=()):
    """Try wrong values for each argument, and list the errors that Boxwise did not word itself, naming an argument.

    That may be another than the wrong one, since two that disagree are equally to blame.
    """
    found, names = [], "|".join([*arguments, *aliases])
    for name, usual in arguments.items():
        for value in values(usual):
            try:
                function(**arguments | {name: value})
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                clear = isinstance(error, ValueError | TypeError) and re.search(rf"\b({names})\b", str(error))
                clear = clear or isinstance(error, MemoryError | torch.OutOfMemoryError | FileError)
                if not (clear and "boxwise" in place.filename and place.line.startswith("raise")):
                    shown = f"array{tuple(value.shape)}" if hasattr(value, "shape") else f"{value!r:.40}"
                    found.append(f"{name}={shown}: {error!r:.150} in {place.name}")
    return found


def spoiled(rng, array):
    """Put extremes into about half of the rows, in one place or in many. Returns the copy, and the untouched rows."""
    rows = array.reshape(len(array), -1)
    hit = rng.random(rows.shape) < rng.choice([0, 0, 0, 0.25, 0.6, 1], (len(rows), 1))
    finite_only = rng.random((len(rows), 1)) < 0.6
    values = EXTREMES[rng.integers(3 * finite_only, len(EXTREMES), rows.shape)]
    return np.where(hit, values, rows).reshape(array.shape), ~hit.any(1)
