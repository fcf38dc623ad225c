"""Register a kernel with `torch.library`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import _register_namedtuple

from boxwise.core.results import RESULTS
from boxwise.runtime.dispatch import on_device, operator_of, run_on_tensors
from boxwise.runtime.onnx.exporter import join_export
from boxwise.runtime.torch.state import eager_state, holds_values

for _result in RESULTS:  # or `torch.export.save` would refuse a model that returns one
    _register_namedtuple(_result, serialized_type_name=f"boxwise.{_result.__name__}")


def register(part: str | None = None, mutates: Sequence[str] = ()) -> Callable[[Callable[..., Any]], Any]:
    """Register the kernel that has the family and name of a fake, as `torch.ops.boxwise.<name>`.

    The fake gives the schema through its annotations, and returns empty results of the right shapes and strides.
    """

    def decorate(fake: Callable[..., Any]) -> Any:
        name = ".".join(filter(None, [fake.__module__.split(".")[-2], part, fake.__name__]))
        registered = torch.library.custom_op(
            f"boxwise::{fake.__name__}",
            functools.partial(run_on_tensors, name),
            mutates_args=mutates,
            schema=torch.library.infer_schema(fake, mutates_args=mutates),
        )

        @registered.register_fake
        @functools.wraps(fake)
        def traced(*args: Any, **options: Any) -> Any:
            join_export(name)
            return fake(*args, **options)

        return registered

    return decorate


def keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """A `setup_context` that keeps every input for `kept_inputs`."""
    tensors = [value if isinstance(value, torch.Tensor) else None for value in inputs]
    ctx.save_for_backward(*tensors)
    ctx.options = [value if tensor is None else None for tensor, value in zip(tensors, inputs, strict=True)]


def kept_inputs(ctx: Any) -> list[Any]:
    """Return the inputs that `keep_inputs` kept."""
    return [option if tensor is None else tensor for tensor, option in zip(ctx.saved_tensors, ctx.options, strict=True)]


def differentiable(
    name: str, registered: Any, backward: Callable[..., Any], keep: Callable[..., None] = keep_inputs
) -> Callable[..., Any]:
    """Give the operator "family.function" a backward rule over what `keep` keeps, and return its eager form.

    That skips the dispatcher, which takes several times as long as a small kernel. The first input may be a list.
    """
    registered.register_autograd(backward, setup_context=keep)
    schema = operator_of(name).default._schema
    count, listed = len(schema.arguments), isinstance(schema.arguments[0].type, torch.ListType)

    # Autograd sees no tensor inside a list. Its items go last, so that the other inputs keep their places.
    def forward(ctx: Any, *inputs: Any) -> Any:
        if listed:
            inputs = list(inputs[count:]), *inputs[1:count]
        keep(ctx, inputs, None)
        return run_on_tensors(name, *inputs)

    def backward_of_items(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        of_items, *of_others = backward(ctx, gradient)
        return None, *of_others, *of_items

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward_of_items if listed else backward)}
    function: Any = type(name.replace(".", "_"), (torch.autograd.Function,), methods)
    apply = super(torch.autograd.Function, function).apply  # what `Function` adds is for transforms, never eager calls
    return (lambda items, *others: apply(None, *others, *items)) if listed else apply


def in_backward(name: str, gradient: torch.Tensor, *args: Any) -> Any:
    """Run the backward kernel "family.function": through the dispatcher only if it is traced or differentiated."""
    if eager_state() is False and holds_values(gradient):
        return on_device(name, gradient.device)(gradient, *args)
    return operator_of(name)(gradient, *args)


def refuse_gradient(registered: Any, message: str) -> None:
    """Let an operator run on inputs that need a gradient, and raise only if one is asked of it."""

    def backward(ctx: Any, *gradients: Any) -> Any:
        raise RuntimeError(message)

    registered.register_autograd(backward)
