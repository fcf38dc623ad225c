"""Constants of a compiled graph. This imports PyTorch's compiler, which takes seconds: import it only while tracing."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.assume_constant_result
def outside_the_trace(look_up: Callable[..., Any], *constants: Any) -> Any:
    return look_up(*constants)
