"""Quads shaped (..., 4, 2), as OpenCV and Ultralytics hold them. No format has two columns, so nothing else is."""

from collections.abc import Callable, Sequence
from typing import Any

from boxwise.core.arrays import Array, namespace
from boxwise.core.foreign import Roles
from boxwise.core.images import check_out
from boxwise.core.roles import Arguments, Boxes, Out, Role


def has_corners(boxes: Array) -> bool:
    return boxes.ndim > 1 and boxes.shape[-1] == 2


def as_rows(name: str, quads: Array) -> Array:
    """Return (..., 4, 2) quads as (..., 8)."""
    if quads.shape[-2] != 4:
        raise ValueError(f"{name} has two columns, so it must be quads of shape (..., 4, 2), got {tuple(quads.shape)}")
    return quads.reshape(*quads.shape[:-2], 8)


def _may_be_quads(role: Role, given: Arguments) -> bool:
    if not isinstance(role, Boxes) or not role.quads:
        return False
    fmt = role.format_in(given)
    return fmt is None or (isinstance(fmt, str) and fmt == "quad")


def plan_with_corners(
    make_plan: Callable[..., Any], roles: Roles, returns: Sequence[Role], given: Arguments
) -> Callable[..., Any]:
    """Plan a call. Its quads of that shape reach the plan as rows, and quads that it returns get that shape too."""
    names = [name for name, role in roles.items() if isinstance(role, Boxes) and hasattr(given[name], "shape")]
    names = [name for name in names if has_corners(given[name]) and _may_be_quads(roles[name], given)]
    if not names:
        return make_plan(**given)
    plan = make_plan(**{**given, **{name: as_rows(name, given[name]) for name in names}})
    parts = [place for place, role in enumerate(returns) if _may_be_quads(role, given)]
    out_name = next((name for name, role in roles.items() if isinstance(role, Out)), "")

    def run(*arguments: Any) -> Any:
        came = dict(zip(roles, arguments, strict=True))
        rows = {**came, **{name: as_rows(name, came[name]) for name in names}}
        if not parts:
            return plan(*rows.values())
        place, out, target = parts[0], came.get(out_name), None
        if isinstance(out, (tuple, list)) and len(out) > place and out[place] is not None:
            target, first = out[place], rows[names[0]]  # its strides may not let it be seen as rows
            check_out(f"{out_name}[{place}]", target, came[names[0]])
            rows[out_name] = (*out[:place], namespace(first).empty_like(first), *out[place + 1 :])
        result = plan(*rows.values())
        if not isinstance(result, tuple):
            return _as_corners(result, target)
        named: Any = type(result)
        return named(*result[:place], _as_corners(result[place], target), *result[place + 1 :])

    return run


def _as_corners(rows: Array, target: Array) -> Array:
    quads = rows.reshape(*rows.shape[:-1], 4, 2)
    if target is None:
        return quads
    target[...] = quads
    return target
