"""Declare an operator once, and call it through cached plans.

An operator is written as a function that *plans*. It checks and settles all that follows from the kind, type, device,
rank and width of its arrays and from its named options. It returns the plan: a function of the arguments that have a
role, in their order, which checks sizes and runs the kernels. Planning must not depend on a size or a value, and a
plan must keep none of the arrays that it was made from. Its module postpones annotations, since `torch.compile`
would evaluate those of the plan.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from boxwise.core.arrays import is_tensor
from boxwise.core.foreign import Restore, Roles
from boxwise.core.foreign.corners import plan_with_corners
from boxwise.core.foreign.other_devices import take_to_host
from boxwise.core.roles import Arguments, Boxes, Data, Role
from boxwise.runtime.adapt import call_adapted, check_arrays, is_foreign, take_foreign
from boxwise.runtime.devices import has_kernels, warn_of_copies
from boxwise.runtime.dispatch import on_device
from boxwise.runtime.torch.state import eager_state

P = ParamSpec("P")
R = TypeVar("R")
Plan = Callable[..., R]

_MAX_PLANS = 512  # of one operator; an option that changes at each call would otherwise fill the memory
_SCALARS = frozenset({int, float, bool})
_BARE = frozenset({str, int})  # options that are their own part of a key
_CACHES: list[dict[Any, Any]] = []

# The public function. A small call is all overhead, and straight-line code takes a third of the time of a loop.
# Its own names end in an underscore, so that no parameter hides one.
_FRONT = """
def {name}({parameters}):
    state_ = True if {has_numpy} else eager_state_()
    key_ = None
    if state_ is not None:
        try:
            key_ = state_, {key}
            plan_ = plans_[key_]
        except KeyError:
            pass
        except (AttributeError, IndexError, TypeError):
            key_ = None
        else:
            return plan_({arguments})
    return unplanned_(key_, {given})
"""


def _form(array: Any, with_width: bool) -> Any:
    """What a plan may know of any array, or of a list of levels. This raises for anything else."""
    kind = type(array)
    if kind is list or kind is tuple:
        return tuple([_form(level, with_width) for level in array])
    if kind is np.ndarray:
        return array.dtype, array.ndim, with_width and array.shape[-1]
    width = with_width and array.shape[-1]
    return kind, array.dtype, array.ndim, width, array.requires_grad, array.device, array.layout


def _frozen(option: Any) -> Any:
    """A named option as part of a key, in which 1, 1.0 and True differ. This raises for one that may change."""
    kind = type(option)
    if kind in _SCALARS:
        return kind, option
    if kind is tuple or kind is list:
        items = tuple(option)
        kinds = tuple(map(type, items))
        return (kind, kinds, items) if _SCALARS.issuperset(kinds) else (kind, *map(_frozen, items))
    if kind is str or option is None or isinstance(option, (np.number, np.dtype, type)) or kind.__name__ == "dtype":
        return kind, option
    raise TypeError


def _key_source(name: str, role: Role | None, default: Any) -> str:
    if isinstance(role, Data):
        with_width = isinstance(role, Boxes)
        of_numpy = f"({name}.dtype, {name}.ndim, {f'{name}.shape[-1]' if with_width else False})"
        return f"None if {name} is None else {of_numpy} if type({name}) is ndarray_ else form_({name}, {with_width})"
    if role is not None:
        return f"type({name})"
    usual = "" if default is inspect.Parameter.empty else f"() if {name} is default_{name}_ else "
    return f"{usual}{name} if type({name}) in bare_ else frozen_({name})"


def _front(name: str, signature: inspect.Signature, roles: Roles, scope: dict[str, Any]) -> Any:
    parameters = signature.parameters
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters.values()]
    source = _FRONT.format(
        name=name,
        parameters=str(inspect.Signature(bare))[1:-1],
        has_numpy=" or ".join(f"type({each}) is ndarray_" for each, role in roles.items() if isinstance(role, Data)),
        key=", ".join(f"({_key_source(each, roles.get(each), parameters[each].default)})" for each in parameters),
        arguments=", ".join(roles),
        given="{" + ", ".join(f"{each!r}: {each}" for each in parameters) + "}",
    )
    scope |= {"ndarray_": np.ndarray, "eager_state_": eager_state, "form_": _form, "frozen_": _frozen, "bare_": _BARE}
    scope |= {f"default_{each}_": parameter.default for each, parameter in parameters.items()}
    exec(compile(source, f"<boxwise.{name}>", "exec"), scope)
    return scope[name]


def _take_to_host(device: Any, roles: Roles, given: Arguments) -> list[Restore]:
    return [take_to_host(roles, given, device)]


def operator(*, returns: Sequence[Role] = (), **declared: Role) -> Callable[[Callable[P, Plan[R]]], Callable[P, R]]:
    """Make a public function of one that plans, given the roles of its parameters and of the parts of its result.

    The function takes lists, `[]`, foreign arrays, quads as (..., 4, 2) and tensors on any device; planning sees only
    NumPy arrays and tensors, all of one kind, with a box a row. A plan is kept for later calls, unless something is
    tracing this one.
    """

    def declare(make_plan: Callable[P, Plan[R]]) -> Callable[P, R]:
        signature = inspect.signature(make_plan)
        roles = {name: declared[name] for name in signature.parameters if name in declared}
        plans: dict[Any, Plan[R]] = {}
        _CACHES.append(plans)

        def unplanned(key: Any, given: Arguments) -> Any:
            if any(is_foreign(value) for value in given.values()):
                return call_adapted(function, roles, returns, given, take_foreign)
            came = [given[name] for name in roles]
            first = check_arrays(roles, given)
            if first is not None and is_tensor(first) and not has_kernels(first.device):
                warn_of_copies(first.device)
                return call_adapted(function, roles, returns, given, functools.partial(_take_to_host, first.device))
            plan, arguments = plan_with_corners(make_plan, roles, returns, given), [given[name] for name in roles]
            if key is not None and all(map(_is_same, came, arguments)):
                if len(plans) >= _MAX_PLANS:
                    plans.clear()
                plans[key] = plan
            return plan(*arguments)

        function = _front(make_plan.__name__, signature, roles, {"plans_": plans, "unplanned_": unplanned})
        annotations = inspect.get_annotations(make_plan, eval_str=True)
        function.__annotations__ = annotations | {"return": typing.get_args(annotations["return"])[-1]}
        function.__defaults__, function.__kwdefaults__ = make_plan.__defaults__, make_plan.__kwdefaults__
        function.__doc__, function.__module__ = make_plan.__doc__, "boxwise"  # a pickle holds the public path
        return function

    return declare


def _is_same(came: Any, checked: Any) -> bool:
    """Whether the plan may have this argument just as it came."""
    if came is checked or type(checked) is not list:
        return came is checked
    return all(level is other for level, other in zip(came, checked, strict=True))


def forget_plans() -> None:
    """For tests, which change the back end of a device."""
    for plans in _CACHES:
        plans.clear()
    on_device.cache_clear()
