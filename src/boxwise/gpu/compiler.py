"""Compile plain Python kernels, and the formulas that they call, with Triton, and launch them.

Launching through the compiled handle skips most of Triton's cost a call, and leaves specialisation to us:
on element types, on compile-time constants and on whether all pointers are aligned, never on a size.
"""

import ast
import functools
import inspect
import math
import subprocess
import threading
from types import FunctionType
from typing import Any

import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

from boxwise.core.binding import Binder
from boxwise.formulas import primitives
from boxwise.gpu import primitives as gpu_primitives

# A kernel's annotations are its signature. Compile-time constants come last, and are passed by keyword.
Pointer = Any
"""A tensor; or None, which the kernel tests with `is None` as it compiles."""
Pointers = Any
"""A tuple of tensors of one element type."""
Int = Any
"""An int64."""
Ints = Any
"""A tuple of int64. Its length must follow from the constants or from a tuple of tensors."""
Int32 = Any
"""An int32, for small counts whose arithmetic matters."""
Float = Any
"""A float64."""
Floats = Any
"""A tuple of float64."""
Block = Any
"""A block of values inside a kernel."""

INTERPRETED: bool = triton.knobs.runtime.interpret

_SCALARS = {"Int": "i64", "Int32": "i32", "Float": "fp64"}
_TUPLES = {"Ints": "i64", "Floats": "fp64"}
_ELEMENTS = {
    torch.bool: "u1", torch.uint8: "u8", torch.uint16: "u16", torch.uint32: "u32", torch.uint64: "u64",
    torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64",
    torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32", torch.float64: "fp64",
}  # fmt: skip
_compiling = threading.RLock()


class _NaN(float):
    """Triton refuses a global that differs from itself."""

    def __ne__(self, other: Any) -> bool:
        return not isinstance(other, _NaN)


def _constant(value: float) -> Any:
    return tl.constexpr(_NaN(value) if math.isnan(value) else value)


def _jit(function: FunctionType) -> Any:
    # Triton looks up the name in each parameter's annotation, and accepts only its own types.
    function.__globals__.setdefault("tl", tl)
    for annotation in _annotations(function):
        if annotation.isidentifier() and annotation not in ("int", "float"):
            function.__globals__.setdefault(annotation, tl.tensor)
    function.__annotations__ = {name: kind for name, kind in function.__annotations__.items() if kind is tl.constexpr}
    return triton.JITFunction(function)


def _annotations(function: Any) -> list[str]:
    """Each parameter's annotation as it is written, since the aliases above are all one object."""
    definition: Any = ast.parse(inspect.getsource(function)).body[0]
    return [ast.unparse(parameter.annotation) for parameter in definition.args.args]


@functools.cache
def _binder(substitutes: tuple[tuple[Any, Any], ...], interpreted: bool) -> Binder:
    chosen = {primitives: gpu_primitives, **dict(substitutes)}
    if not interpreted:
        return Binder(_jit, _constant, chosen)
    from boxwise.gpu import interpreter

    return Binder(lambda function: function, lambda value: value, chosen | interpreter.SUBSTITUTES)


class Kernel:
    """A kernel, called as `kernel(grid, *arguments, warps=4, **constants)` on the current stream.

    `grid` is a count of programs or a tuple of them; an empty grid launches nothing.
    The first argument is a tensor, and its device is the one used.
    """

    def __init__(self, function: Any, substitutes: tuple[tuple[Any, Any], ...]) -> None:
        self._function = function
        self._substitutes = substitutes
        self._handles: dict[Any, Any] = {}

    @functools.cached_property
    def _parameters(self) -> dict[str, str]:
        return dict(zip(inspect.signature(self._function).parameters, _annotations(self._function), strict=True))

    @functools.cached_property
    def _pointers(self) -> list[int]:
        return [place for place, kind in enumerate(self._parameters.values()) if kind == "Pointer"]

    @functools.cached_property
    def _pointer_tuples(self) -> list[int]:
        return [place for place, kind in enumerate(self._parameters.values()) if kind == "Pointers"]

    def __call__(self, grid: int | tuple[int, ...], *args: Any, warps: int = 4, **constants: Any) -> None:
        x, y, z = (grid, 1, 1) if isinstance(grid, int) else (*grid, 1, 1)[:3]
        if not (x and y and z):
            return
        if INTERPRETED:
            self._interpret((x, y, z), args, warps, constants)
            return
        device = args[0].get_device()
        if device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                self(grid, *args, warps=warps, **constants)
            return
        values, key, address_bits = list(args), [device, warps, *constants, *constants.values()], 0
        for place in self._pointers:
            tensor = args[place]
            if tensor is None:
                key.append(None)
            else:
                values[place] = address = tensor.data_ptr()
                address_bits |= address
                key.append(tensor.dtype)
        for place in self._pointer_tuples:
            values[place] = addresses = tuple([tensor.data_ptr() for tensor in args[place]])
            for address in addresses:
                address_bits |= address
            key.append((args[place][0].dtype, len(addresses)))
        aligned = address_bits % 16 == 0
        handle = self._handles.get((aligned, *key))
        if handle is None:
            handle = self._handles[aligned, *key] = self._load(self._kinds(args), constants, warps, aligned)
        run, function, metadata, filler = handle
        stream = torch._C._cuda_getCurrentRawStream(device)
        run(x, y, z, stream, function, metadata, None, None, None, *values, *filler)

    def _kinds(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Triton's name for the type of each run-time argument."""
        kinds: list[Any] = []
        for annotation, value in zip(self._parameters.values(), args, strict=False):
            if annotation == "Pointer":
                kinds.append("constexpr" if value is None else "*" + _ELEMENTS[value.dtype])
            elif annotation == "Pointers":
                kinds.append(tuple("*" + _ELEMENTS[tensor.dtype] for tensor in value))
            else:
                kinds.append((_TUPLES[annotation],) * len(value) if annotation in _TUPLES else _SCALARS[annotation])
        return tuple(kinds)

    def compile(
        self, kinds: tuple[Any, ...], constants: dict[str, Any], warps: int, aligned: bool, target: Any = None
    ) -> Any:
        """Compile one specialisation, for the current device or for a `GPUTarget` that need not be present."""
        signature: dict[str, Any] = dict.fromkeys(self._parameters, "constexpr")
        signature.update(zip(self._parameters, kinds, strict=False))
        fixed: dict[tuple[int, ...], Any] = {}
        for place, (name, kind) in enumerate(signature.items()):
            if isinstance(constants.get(name), tuple):  # given item by item, it can be unpacked with a star
                signature[name] = ("constexpr",) * len(constants[name])
                fixed |= {(place, item): value for item, value in enumerate(constants[name])}
            elif kind == "constexpr":
                fixed[place,] = constants.get(name)
        pointers: list[tuple[int, ...]] = [(place,) for place in self._pointers if kinds[place] != "constexpr"]
        pointers += [(place, item) for place in self._pointer_tuples for item in range(len(kinds[place]))]
        hints = {path: [["tt.divisibility", 16]] for path in pointers}
        with _compiling:
            function = _jit(_binder(self._substitutes, False).copy(self._function))
            source = ASTSource(function, signature, fixed, hints if aligned else {})
            # Only an explicit `fma` fuses, and denormals are kept, as on the CPU.
            options = {"num_warps": warps, "enable_fp_fusion": False, "enable_reflect_ftz": False}
            return triton.compile(source, target, options)

    def _load(self, kinds: tuple[Any, ...], constants: dict[str, Any], warps: int, aligned: bool) -> Any:
        try:
            target = triton.runtime.driver.active.get_current_target()  # builds Triton's C driver at first use
        except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
            raise RuntimeError(
                "Triton could not build its driver, which CUDA tensors need. Install a C compiler and Python's "
                "headers (on Debian or Ubuntu: apt install gcc python3-dev), or point CC at a compiler."
            ) from error
        kernel = self.compile(kinds, constants, warps, aligned, target)
        with _compiling:
            run = kernel.run
        # The launcher takes a value for each constant, and ignores it.
        filler = tuple(constants[name] for name in list(self._parameters)[len(kinds) :])
        return run, kernel.function, kernel.packed_metadata, filler

    def _interpret(self, grid: tuple[int, ...], args: tuple[Any, ...], warps: int, constants: dict[str, Any]) -> None:
        from boxwise.gpu import interpreter

        with _compiling:  # the interpreter patches Triton's globals while it runs
            function = _binder(self._substitutes, True).copy(self._function)
            interpreter.run(function, grid, args, self._kinds(args), constants)


@functools.cache
def compiled(function: Any, *substitutes: tuple[Any, Any]) -> Kernel:
    """Return `function` as a kernel that compiles at its first call. It may call any plain function of the package.

    Each substitute pairs a module or function with the one that takes its place.
    """
    return Kernel(function, substitutes)


def blocks(count: int, size: int) -> int:
    """How many blocks of `size` cover `count` items."""
    return (count + size - 1) // size
