"""Tensors on a device for which there are no kernels. They are computed on the CPU."""

import sys
from typing import Any

from boxwise.core.arrays import is_tensor
from boxwise.core.foreign import Restore, Roles, each
from boxwise.core.roles import Arguments, Out, Role


def take_to_host(roles: Roles, given: Arguments, device: Any) -> Restore:
    """Replace the tensors on `device` in `given` with copies on the host, through which gradients flow."""
    originals: dict[int, Any] = {}

    def take(value: Any) -> Any:
        if not (is_tensor(value) and value.device == device):
            return value
        copy = value.cpu()
        originals[id(copy)] = value
        return copy

    def restore(part: Any, role: Role) -> Any:
        if isinstance(role, Out):
            return originals[id(part)].copy_(part)
        too_wide = device.type == "mps" and part.dtype is sys.modules["torch"].float64  # it has no such type
        return (part.float() if too_wide else part).to(device)

    for name in roles:
        given[name] = each(take, given[name])
    return restore
