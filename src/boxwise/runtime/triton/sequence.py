"""Several launches on the same tensors, kept for their sizes, in half the Python that they take one by one."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from boxwise.runtime.triton.launch import device_and_stream


class Sequence:
    """Launches of compiled kernels, whose arguments begin with tensors of the call. Their types must stay the same."""

    def __init__(self) -> None:
        self._launches: list[tuple[Callable[..., Any], int, int, tuple[Any, ...], dict[str, Any]]] = []
        self._direct: dict[int, list[tuple[Any, ...]]] = {}
        self._current_device, self._stream = device_and_stream()

    def add(self, launch: Callable[..., Any], grid: int, taken: int, *fixed: Any, **constants: Any) -> None:
        """The kernel takes the first `taken` tensors, and then what is `fixed`. Give `constants` in its order."""
        self._launches.append((launch, grid, taken, fixed, constants))

    def run(self, *tensors: Tensor) -> None:
        addresses, device = tuple(map(Tensor.data_ptr, tensors)), tensors[0].get_device()
        aligned = math.gcd(16, *addresses) == 16
        if aligned and device in self._direct and device == self._current_device():
            stream = self._stream(device)
            for run, grid, middle, taken, rest in self._direct[device]:
                run(grid, 1, 1, stream, *middle, *addresses[:taken], *rest)
            return
        direct = []
        for launch, grid, taken, fixed, constants in self._launches:
            if handle := launch(grid, *tensors[:taken], *fixed, **constants):  # the interpreter gives none
                values = [value for name, value in constants.items() if name != "warps"]
                direct.append((handle[0], grid, handle[1], taken, (*fixed, *values)))
        if aligned and direct:
            self._direct[device] = direct
