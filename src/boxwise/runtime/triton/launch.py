"""The function that launches a kernel, written out for that kernel's own parameters.

A small call is all overhead, and straight-line code takes less than half the time of a loop over the arguments.
"""

from collections.abc import Callable
from typing import Any

import torch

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
    handle_ = handles_.get(key_)
    if handle_ is None:
        handle_ = handles_[key_] = load_(({arguments},), dict({keywords}), warps, aligned_)
    run_, function_, metadata_ = handle_
    run_(x_, y_, z_, stream_(device_), function_, metadata_, None, None, None, {values}, {constants})
"""


def launcher(parameters: dict[str, str], load: Callable[..., Any]) -> Callable[..., None]:
    """Return `launch(grid, *arguments, warps=4, **constants)` for a kernel with these annotated parameters.

    `load(arguments, constants, warps, aligned)` gives the handle of a specialisation, when that is first needed.
    """
    constants = [name for name, kind in parameters.items() if kind == "tl.constexpr"]
    arguments = [name for name in parameters if name not in constants]
    addresses, address_bits, dtypes = [], [], []
    for name, kind in parameters.items():
        if kind == "Pointer":
            addresses.append(f"{name}_at_ = None if {name} is None else {name}.data_ptr()")
            address_bits.append(f"({name}_at_ or 0)")
            dtypes.append(f"None if {name} is None else {name}.dtype")
        elif kind == "Pointers":
            addresses.append(f"{name}_at_ = tuple([tensor_.data_ptr() for tensor_ in {name}])")
            address_bits.append(f"any([at_ & 15 for at_ in {name}_at_])")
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
    scope: dict[str, Any] = {
        "handles_": {},
        "load_": load,
        "current_device_": torch._C._cuda_getDevice,
        "on_device_": torch.cuda.device,
        "stream_": torch._C._cuda_getCurrentRawStream,
    }
    exec(source, scope)
    return scope["launch"]
