"""The function that launches a kernel, written out for that kernel's own parameters.

A small call is all overhead, and straight-line code takes less than half the time of a loop over the arguments.
"""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from boxwise.runtime.status import DIRECT_LAUNCH, GIVEN_UP, give_up

# Locals end in an underscore, so that no parameter of a kernel hides one.
_SOURCE = """
def launch(grid_, {arguments}, *, warps=4, {constants}):
    x_, y_, z_ = (grid_, 1, 1) if type(grid_) is int else (*grid_, 1, 1)[:3]
    if not (x_ and y_ and z_):
        return
    device_ = {first}.get_device()
    if device_ != current_device_():
        with on_device_(device_):
            return launch(grid_, {arguments}, warps=warps, {keywords})
    {addresses}
    aligned_ = not ({address_bits}) & 15
    key_ = device_, warps, aligned_, {dtypes}, {constants}
    try:
        run_, middle_ = handle_ = handles_[key_]
    except KeyError:
        loaded_ = kernel_.load(kernel_.kinds_of(({arguments},)), dict({keywords}), warps, aligned_)
        handle_ = handles_[key_] = first_launch_(loaded_, x_, y_, z_, stream_(device_), {values}, {constants})
    else:
        run_(x_, y_, z_, stream_(device_), *middle_, {values}, {constants})
    return handle_
"""

Handle = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function of the grid, the stream, then these fixed arguments, and then the kernel's own."""


def _direct(loaded: Any) -> Handle:
    """Triton's own launcher, less its hooks for profilers and their metadata.

    Where its Python only adds constants to the arguments of its C function, that function itself.
    A trial on an empty grid, with a list in the place of the function, shows whether that is so.
    """
    run, middle = loaded.run, (loaded.function, loaded.packed_metadata, None, None, None)
    trial, passed, values = copy.copy(run), list[Any](), object()
    trial.launch = lambda *arguments: passed.extend(arguments)
    trial(0, 0, 0, 0, *middle, values)
    added = tuple(passed[4:-1])
    if passed[:4] + passed[-1:] == [0, 0, 0, 0, values] and all(isinstance(each, int | tuple | None) for each in added):
        return run.launch, added
    return run, middle


def _public(loaded: Any, x: int, y: int, z: int, stream: int, *values: Any) -> None:
    loaded[x, y, z](*values, stream=stream)


def _first_launch(loaded: Any, x: int, y: int, z: int, stream: int, *values: Any) -> Handle:
    """Launch in the quickest way that works, and return that way. Arguments are refused before anything runs."""
    if DIRECT_LAUNCH not in GIVEN_UP:
        try:
            run, middle = _direct(loaded)
            run(x, y, z, stream, *middle, *values)
            return run, middle
        except (AttributeError, TypeError) as error:
            give_up(DIRECT_LAUNCH, error)
    _public(loaded, x, y, z, stream, *values)
    return functools.partial(_public, loaded), ()


def _public_stream(device: int) -> int:
    return torch.cuda.current_stream(device).cuda_stream


def device_and_stream() -> tuple[Callable[[], int], Callable[[int], int]]:
    """The ways to the current device, and to a device's current stream."""
    try:
        return torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream
    except AttributeError as error:
        give_up(DIRECT_LAUNCH, error)
        return torch.cuda.current_device, _public_stream


def launcher(kernel: Any) -> Callable[..., None]:
    """Return `launch(grid, *arguments, warps=4, **constants)` for a `Kernel`."""
    parameters = kernel.parameters
    constants = [name for name, kind in parameters.items() if kind == "tl.constexpr"]
    arguments = [name for name in parameters if name not in constants]
    addresses, address_bits, dtypes = [], [], []
    for name, kind in parameters.items():
        if kind == "Pointer":
            addresses.append(f"{name}_at_ = None if {name} is None else {name}.data_ptr()")
            address_bits.append(f"({name}_at_ or 0)")
            dtypes.append(f"None if {name} is None else {name}.dtype")
        elif kind == "Pointers":
            addresses.append(f"{name}_at_ = tuple(map(address_, {name}))")
            address_bits.append(f"gcd_(16, *{name}_at_)")
            dtypes.append(f"{name}[0].dtype")
        if kind in ("Pointers", "Floats", "Ints"):
            dtypes.append(f"len({name})")
    source = _SOURCE.format(
        arguments=", ".join(arguments),
        first=arguments[0] + ("[0]" if parameters[arguments[0]] == "Pointers" else ""),
        constants=", ".join(constants),
        keywords=", ".join(f"{name}={name}" for name in constants),
        addresses="; ".join(addresses),
        address_bits=" | ".join(address_bits),
        dtypes=", ".join(dtypes),
        values=", ".join(f"{name}_at_" if parameters[name].startswith("Pointer") else name for name in arguments),
    )
    scope: dict[str, Any] = {"handles_": {}, "kernel_": kernel, "first_launch_": _first_launch}
    scope |= {"address_": torch.Tensor.data_ptr, "gcd_": math.gcd}
    scope["on_device_"], (scope["current_device_"], scope["stream_"]) = torch.cuda.device, device_and_stream()
    exec(source, scope)
    return scope["launch"]
