"""`boxwise info`: versions, threads and which back ends work."""

import importlib.metadata
import platform
from collections.abc import Callable
from pathlib import Path

import boxwise

_PACKAGES = ("numpy", "numba", "pillow", "torch", "triton")
_BOXES = [[0.0, 0.0, 2.0, 2.0], [1.0, 0.0, 2.0, 2.0]]


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    for line in details.read_text().splitlines() if details.is_file() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _try_cpu() -> tuple[float, str]:
    return float(boxwise.iou(_BOXES, _BOXES)[0, 1]), _processor()


def _try_gpu() -> tuple[float, str]:
    try:
        import torch
    except ModuleNotFoundError:
        raise RuntimeError("PyTorch is not installed; the extra 'torch' brings it") from None
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch sees no CUDA device")
    boxes = torch.tensor(_BOXES, device="cuda")
    return float(boxwise.iou(boxes, boxes)[0, 1]), torch.cuda.get_device_name()


def _status(attempt: Callable[[], tuple[float, str]]) -> str:
    try:
        overlap, hardware = attempt()
    except Exception as error:  # whatever stops a back end is what this command is for
        return f"unavailable ({error})"
    return f"works on {hardware}" if overlap == 0.5 else f"gives wrong results on {hardware}"


def describe() -> dict[str, str]:
    """Return the set-up. Each back end is tried with a real call."""
    return {
        "boxwise": boxwise.__version__,
        "python": platform.python_version(),
        **{package: _version(package) for package in _PACKAGES},
        "threads": str(boxwise.get_num_threads()),
        "cpu back end": _status(_try_cpu),
        "gpu back end": _status(_try_gpu),
    }


def info() -> None:
    """Print versions, threads and which back ends work."""
    for name, value in describe().items():
        print(f"{name:<14}{value}")
