"""Whether a call may skip PyTorch's dispatcher, which costs as much as a small kernel.

Only private functions tell. If one has changed, every call on tensors goes through the dispatcher.
"""

import sys
from collections.abc import Callable
from typing import Any

from boxwise.core.arrays import is_compiling
from boxwise.runtime.status import EAGER_CALLS, give_up


def eager_state() -> bool | None:
    """Return whether gradients are on; or None, if something traces or transforms the calls of this thread."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    try:
        if torch.compiler.is_compiling():
            return None
        state = torch._C
        if state._len_torch_dispatch_stack() or state._are_functorch_transforms_active() or state._is_tracing():
            return None
        return None if torch.autograd.forward_ad._current_level >= 0 else torch.is_grad_enabled()
    except (AttributeError, TypeError) as error:
        if hasattr(torch, "compiler"):  # or else another thread is still importing it
            give_up(EAGER_CALLS, error)
        return None


def has_data(tensor: Any) -> bool:
    """Tell a dense tensor from a sparse one, and from the wrappers of batched gradients."""
    try:
        return sys.modules["torch"]._C._has_storage(tensor)
    except AttributeError as error:
        give_up(EAGER_CALLS, error)
        return False


def holds_values(tensor: Any) -> bool:
    """Tell an ordinary tensor from a subclass, a meta tensor and all else that a kernel cannot read."""
    kind, torch = type(tensor), sys.modules["torch"]
    return (kind is torch.Tensor or kind is torch.nn.Parameter) and not tensor.is_meta and has_data(tensor)


def is_plain(tensor: Any) -> bool:
    """Tell whether `tensor` holds values, and nothing is tracing or transforming it."""
    return eager_state() is not None and holds_values(tensor)


def untraced(look_up: Callable[..., Any], *constants: Any) -> Any:
    """Return `look_up(*constants)`, which `torch.compile` runs once and does not follow."""
    if is_compiling():
        from boxwise.runtime.torch.constants import outside_the_trace

        return outside_the_trace(look_up, *constants)
    return look_up(*constants)
