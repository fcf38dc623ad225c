"""Compare a replacement with its original on a small input, and leave no trace in the program that is running."""

import contextlib
import dataclasses
import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from boxwise.integrations.calls import Call, Samples, tensors_in

_TOLERANCE = {"rtol": 5e-4, "atol": 5e-5}


def difference(call: Call, original: Callable[..., Any], device: torch.device, gradients: bool) -> str | None:
    """Return how the two differ in the case of this call, or None if they agree."""
    if not _same_parameters(type(call), original):
        return "its parameters have changed"
    with _apart(device, gradients):
        try:
            theirs = _outcome(lambda sample: original(*sample.arguments()), call, Samples(device, gradients))
            ours = _outcome(type(call).run, call, Samples(device, gradients))
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:  # a framework that has changed may raise anything
            return f"a small test input raised {type(error).__name__}: {error}"
        for part, found in ours.items():
            try:
                torch.testing.assert_close(found, theirs[part], **_TOLERANCE)  # type: ignore[arg-type]
            except (AssertionError, TypeError):
                return f"it gives other {part} than Boxwise on a small test input"
    return None


def _same_parameters(kind: type[Call], original: Callable[..., Any]) -> bool:
    """The original may have more at the end."""
    fields, parameters = dataclasses.fields(kind), list(inspect.signature(original).parameters.values())
    return len(parameters) >= len(fields) and all(
        parameter.name in (field.name, "self")
        and parameter.default == (parameter.empty if field.default is dataclasses.MISSING else field.default)
        for field, parameter in zip(fields, parameters, strict=False)
    )


def _outcome(function: Callable[[Call], Any], call: Call, samples: Samples) -> dict[str, Any]:
    results = call.contents(function(call.sample(samples)))
    outputs = [tensor for tensor in tensors_in(results, torch.Tensor) if tensor.requires_grad]
    if not (outputs and samples.leaves):
        return {"results": results, "gradients": ()}
    upstream = [samples.uniform(0.5, 1, *output.shape) for output in outputs]
    gradients = torch.autograd.grad(outputs, samples.leaves, upstream, materialize_grads=True)
    return {"results": results, "gradients": gradients}


@contextlib.contextmanager
def _apart(device: torch.device, gradients: bool) -> Iterator[None]:
    """Leave the caller's modes of PyTorch, and put every global generator back afterwards."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(gradients))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        # Activation checkpointing counts the saved tensors, and would miss these when it runs the block again.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved))
        yield
