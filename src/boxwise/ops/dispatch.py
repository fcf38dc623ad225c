"""The one way from a public function to its kernel."""

import importlib
import sys
from typing import Any

import numpy as np

from boxwise.devices import launcher, run_on_tensors


def call(name: str, *args: Any) -> Any:
    """Run "family.function" on the arrays in `args`, which begins with an array or a list of them.

    PyTorch's dispatcher costs as much as a small kernel, so only calls that need a gradient go through it.
    """
    first = args[0][0] if type(args[0]) is list else args[0]
    if type(first) is np.ndarray:
        return launcher("cpu", name)(*args)
    torch = sys.modules["torch"]
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
        family, function = name.split(".")
        return getattr(importlib.import_module(f"boxwise.autograd.{family}"), function)(*args)
    return run_on_tensors(name, *args)
