"""Try one kernel that needs all that the others need of a card and its compiler."""

import torch
import triton
import triton.language as tl

from boxwise.runtime.primitives import fma, reciprocal, saturate
from boxwise.runtime.triton.compiler import INTERPRETED, DriverError, Kernel, Pointer
from boxwise.runtime.triton.primitives import lowest_bit


def _probe(values: Pointer) -> None:
    i = tl.arange(0, 32)
    x = tl.gather(tl.load(values + i), 31 - i, 0)
    tl.store(values + i, fma(saturate(x), reciprocal(x), 1.0) + lowest_bit(x.to(tl.int32)))


def try_kernel(device: str) -> None:
    """Raise, in words for a user, unless the kernel compiles for `device` and loads there. It is not launched."""
    if INTERPRETED:
        return
    with torch.cuda.device(device):
        try:
            Kernel(_probe, ()).load(("*fp32",), {}, 1, True)
        except DriverError:
            raise
        except Exception as error:
            cause = (str(error).strip() or repr(error)).splitlines()[-1].removesuffix(".")
            raise RuntimeError(
                f"Triton {triton.__version__} cannot compile for the {torch.cuda.get_device_name()} ({cause}). "
                "Install the Triton that came with this PyTorch, and a driver that supports it"
            ) from error
