"""Which back end serves a device."""

import functools
import sys
import warnings
from typing import Any

from boxwise.core.loading import load
from boxwise.runtime.torch.state import untraced

TRITON_DEVICES = {"cuda"}
"""Tests add "cpu", to send tensors through Triton's interpreter."""

_AVOID = "Pass CPU tensors to avoid the copies"
_warned: set[str] = set()


@functools.cache
def gpu_obstacle(device: str) -> str | None:
    """Return why the Triton kernels cannot run on `device`, and what would mend that; or None if they can."""
    if sys.modules["torch"].version.hip:
        return f"its GPU kernels are written for NVIDIA's cards, and this PyTorch is built for ROCm. {_AVOID}"
    try:
        load("boxwise.runtime.triton.probe").try_kernel(device)
    except sys.modules["torch"].OutOfMemoryError:
        raise
    except Exception as error:  # a compiler may raise anything
        if isinstance(error, ModuleNotFoundError) and error.name == "triton":
            package = "triton-windows" if sys.platform == "win32" else "triton"
            return f"Triton is not installed. Run `pip install {package}`"
        return str(error).strip().removesuffix(".")
    return None


def _obstacle(device: str) -> str | None:
    kind = device.partition(":")[0]
    return gpu_obstacle(device) if kind in TRITON_DEVICES else f"it has no {kind} kernels. {_AVOID}"


def runs_on_gpu(device: Any) -> bool:
    """Tell whether the Triton kernels, rather than the Numba ones, get the tensors of `device`."""
    return untraced(_obstacle, str(device)) is None


def has_kernels(device: Any) -> bool:
    """Tell whether the tensors of `device` can be computed where they are."""
    return device.type in ("cpu", "meta") or runs_on_gpu(device)


def _warn(device: str) -> None:
    if (obstacle := str(_obstacle(device))) not in _warned:
        _warned.add(obstacle)
        message = f"Boxwise computes {device} tensors on the CPU and copies them back, since {obstacle}."
        warnings.warn(message, stacklevel=6)


def warn_of_copies(device: Any) -> None:
    """Say once why the tensors of this device go to the host."""
    untraced(_warn, str(device))
