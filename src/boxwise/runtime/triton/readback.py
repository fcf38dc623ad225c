"""Get a count from a kernel sooner than a copy would: the kernel writes it straight to the host's memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_POLLS = 4000  # about a tenth of a millisecond, for which the thread keeps the GIL

_slots: list[Tensor] = []  # none is ever freed, since after Ctrl-C a kernel may still write to it
_idle: list[tuple[Tensor, Any]] = []


def _new_slot(pinned: bool) -> tuple[Tensor, Any]:
    _slots.append(slot := torch.empty(1, dtype=torch.int64, device="cpu", pin_memory=pinned))
    return slot, slot.numpy().data


def read_count(like: Tensor, launch: Callable[..., None], *args: Any) -> int:
    """Call `launch(count, *args)`, and wait for the number, at least 0, that it stores in the int64 tensor `count`."""
    try:
        idle = _idle.pop()
    except IndexError:
        idle = _new_slot(like.is_cuda)
    slot, view = idle
    view[0] = -1
    launch(slot, *args)
    for _ in range(_POLLS):
        if view[0] >= 0:
            break
    else:
        torch.cuda.current_stream(like.device).synchronize()
    count = view[0]
    _idle.append(idle)
    return count
