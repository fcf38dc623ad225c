"""`boxwise info`: versions, threads, which back ends work, which shortcuts are on, and what `patch` replaces."""

import contextlib
import importlib.machinery
import importlib.metadata
import math
import platform
from collections.abc import Callable
from pathlib import Path

import numpy as np

import boxwise
from boxwise.cli.devices import torch_with_cuda
from boxwise.integrations.api import FRAMEWORKS, replacements
from boxwise.runtime import status
from boxwise.runtime.devices import gpu_obstacle
from boxwise.runtime.torch.state import is_plain

_PACKAGES = ("numpy", "numba", "pillow", "torch", "triton")
_BOXES = [[0.0, 0.0, 2.0, 2.0, 0.0], [0.0, 0.0, 2.0, 2.0, math.pi / 4]]  # turned, as the most demanding kernel needs
_OVERLAP = 0.5**0.5


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # it may come under another name, as mmcv does from mmcv-lite
        there = importlib.machinery.PathFinder.find_spec(package)
        names = importlib.metadata.packages_distributions().get(package, []) if there else []
        return ", ".join(f"{importlib.metadata.version(name)} ({name})" for name in sorted({*names})) or "not installed"


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    for line in details.read_text().splitlines() if details.is_file() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _try_cpu() -> tuple[float, str]:
    boxes = np.array(_BOXES, np.float32)
    return float(boxwise.iou(boxes, boxes, fmt="obb")[0, 1]), _processor()


def _try_gpu() -> tuple[float, str]:
    torch = torch_with_cuda()
    boxes = torch.tensor(_BOXES, device="cuda")
    if obstacle := gpu_obstacle(str(boxes.device)):
        raise RuntimeError(f"its tensors are computed on the CPU, since {obstacle}")
    return float(boxwise.iou(boxes, boxes, fmt="obb")[0, 1]), torch.cuda.get_device_name()


def _status(attempt: Callable[[], tuple[float, str]]) -> str:
    try:
        overlap, hardware = attempt()
    except Exception as error:  # whatever stops a back end is what this command is for
        return f"unavailable ({error})"
    return f"works on {hardware}" if abs(overlap - _OVERLAP) < 1e-6 else f"gives wrong results on {hardware}"


def gpu_status() -> str:
    """Whether the GPU back end works, or why not."""
    return _status(_try_gpu)


def describe() -> dict[str, str]:
    """Return the set-up. Each back end is tried with a real call."""
    return {
        "boxwise": boxwise.__version__,
        "python": platform.python_version(),
        **{package: _version(package) for package in _PACKAGES},
        "threads": str(boxwise.get_num_threads()),
        "cpu back end": _status(_try_cpu),
        "gpu back end": gpu_status(),
    }


def info() -> None:
    """Print versions, threads, which back ends work, which shortcuts are on, and what a patch would replace."""
    setup = describe()
    for name, value in setup.items():
        print(f"{name:<14}{value}")
    used = {status.NUMBA_COMPILER: True, status.PORTABLE_CACHE: True}
    used[status.EAGER_CALLS] = setup["torch"] != "not installed" and _tries_eager_call()
    used[status.DIRECT_LAUNCH] = setup["gpu back end"].startswith("works")
    for shortcut, tried in used.items():
        state = f"off ({status.GIVEN_UP[shortcut]})" if shortcut in status.GIVEN_UP else "on" if tried else "not used"
        print(f"{'shortcut':<14}{shortcut}: {state}")
    for framework in FRAMEWORKS:
        version = _version(framework)
        print(f"{framework:<14}{version}" + (version != "not installed") * "; a patch would replace:")
        for replacement in replacements(framework) if version != "not installed" else ():
            print(f"{'':<14}{str(replacement).removeprefix(f'{framework}.')}")


def _tries_eager_call() -> bool:
    with contextlib.suppress(ImportError):
        import torch

        return is_plain(torch.zeros(1))
    return False
