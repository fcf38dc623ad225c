"""The most memory that a call holds, its result included."""

import ctypes
import re
from pathlib import Path

import torch

_PROCESS = Path("/proc/self")
_RESET_PEAK = "5"


def _resident_peak():
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", (_PROCESS / "status").read_text())[1])


def _on_cpu(call):
    """The growth of resident memory, which unlike `tracemalloc` sees the peers' allocations too."""
    try:
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages that are still resident
        (_PROCESS / "clear_refs").write_text(_RESET_PEAK)
        before = _resident_peak()
    except (AttributeError, OSError, TypeError):  # not Linux with glibc
        return None
    call()
    return (_resident_peak() - before) / 1e6


def _on_gpu(call):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def peak_megabytes(call, device):
    """None where the system does not tell."""
    return _on_gpu(call) if device == "cuda" else _on_cpu(call)
