"""Compile plain Python kernels, and the formulas that they call, with Triton, and launch them.

Launching through the compiled handle skips most of Triton's cost a call, and leaves specialisation to us:
on element types, on compile-time constants and on whether all pointers are aligned, never on a size.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import math
import re
import subprocess
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends.nvidia import compiler as nvidia_backend
from triton.compiler import ASTSource

from boxwise.core.loading import LOADING
from boxwise.runtime import primitives
from boxwise.runtime.binding import Binder
from boxwise.runtime.numba.sources import digest
from boxwise.runtime.status import announce_compilation
from boxwise.runtime.triton import primitives as gpu_primitives
from boxwise.runtime.triton.launch import launcher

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

_LOADING_SECONDS = 0.3  # a kernel comes from the cache in less
_SCALARS = {"Int": "i64", "Int32": "i32", "Float": "fp64"}
_TUPLES = {"Ints": "i64", "Floats": "fp64"}
_ELEMENTS = {
    torch.bool: "u1", torch.uint8: "u8", torch.uint16: "u16", torch.uint32: "u32", torch.uint64: "u64",
    torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64",
    torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32", torch.float64: "fp64",
}  # fmt: skip


class DriverError(RuntimeError):
    """Triton cannot build the C code through which it reaches any card."""


class _NaN(float):
    """Triton refuses a global that differs from itself."""

    def __ne__(self, other: Any) -> bool:
        return not isinstance(other, _NaN)


class _Source(ASTSource):
    """Triton's key for its cache misses constants: those read from a module, and in 3.4 all that are global."""

    edition: str

    def hash(self) -> str:
        return hashlib.sha256(f"{super().hash()}-{self.edition}".encode()).hexdigest()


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
    from boxwise.runtime.triton import interpreter

    return Binder(lambda function: function, lambda value: value, chosen | interpreter.SUBSTITUTES)


@contextlib.contextmanager
def _keeping_denormals() -> Iterator[None]:
    """Before 3.6, Triton has no `enable_reflect_ftz`. All that the option does is to skip one call, so skip that.

    A kernel that another thread compiles meanwhile is not ours, and still gets the call.
    """
    if hasattr(nvidia_backend.CUDAOptions, "enable_reflect_ftz"):
        yield
        return
    passes, ours = nvidia_backend.nvidia, threading.get_ident()
    flush = passes.set_nvvm_reflect_ftz
    try:
        passes.set_nvvm_reflect_ftz = lambda module: None if threading.get_ident() == ours else flush(module)
        yield
    finally:
        passes.set_nvvm_reflect_ftz = flush


def _with_ftz_answered(ir: str) -> str:
    """LLVM IR in which each call that asks whether denormals are flushed has become a zero."""
    for name in re.findall(r'^(@[\w.]+) = .* c"__CUDA_FTZ\\00"', ir, re.MULTILINE):
        ir = re.sub(rf"(tail )?call i32 @__nvvm_reflect\([^()]*{re.escape(name)}\)( #\d+)?", "add i32 0, 0", ir)
    return ir


@contextlib.contextmanager
def _answering_ftz() -> Iterator[None]:
    """Every float32 function of libdevice asks that, and LLVM answers only after it has packed the calls into vectors.

    In Triton 3.6 it then reads freed memory if one answer reaches an instruction by two ways. The PTX is the same.
    """
    backend, ours = nvidia_backend.CUDABackend, threading.get_ident()
    make_ptx = backend.make_ptx

    def answered(self: Any, ir: str, *rest: Any) -> Any:
        return make_ptx(self, _with_ftz_answered(ir) if threading.get_ident() == ours else ir, *rest)

    try:
        backend.make_ptx = answered
        yield
    finally:
        backend.make_ptx = make_ptx


@contextlib.contextmanager
def _announced(module: str) -> Iterator[None]:
    """Triton does not say beforehand whether its cache has a kernel, so the clock tells."""
    timer = threading.Timer(_LOADING_SECONDS, announce_compilation, ("GPU", module))
    if ".runtime." not in module:  # the first kernel of a process also pays for Triton's start
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Kernel:
    """One function with its substitutes, and the way to compile each of its specialisations."""

    def __init__(self, function: Any, substitutes: tuple[tuple[Any, Any], ...]) -> None:
        self._function = function
        self._substitutes = substitutes
        self._loaded: list[Any] = []
        self.parameters = dict(zip(inspect.signature(function).parameters, _annotations(function), strict=True))

    def kinds_of(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Triton's name for the type of each run-time argument."""
        kinds: list[Any] = []
        for annotation, value in zip(self.parameters.values(), args, strict=False):
            if annotation == "Pointer":
                kinds.append("constexpr" if value is None else "*" + _ELEMENTS[value.dtype])
            elif annotation == "Pointers":
                kinds.append(tuple("*" + _ELEMENTS[tensor.dtype] for tensor in value))
            else:
                kinds.append((_TUPLES[annotation],) * len(value) if annotation in _TUPLES else _SCALARS[annotation])
        return tuple(kinds)

    def _edition(self) -> str:
        """Name what the kernel is made of, with a digest of its sources."""
        parts = [self._function, *(new for _, new in self._substitutes)]
        modules = [getattr(part, "__module__", part.__name__) for part in parts]
        return "-".join([*(part.__name__ for part in parts), digest(__name__, *modules)])

    def compile(
        self, kinds: tuple[Any, ...], constants: dict[str, Any], warps: int, aligned: bool, target: Any = None
    ) -> Any:
        """Compile one specialisation, for the current device or for a `GPUTarget` that need not be present."""
        signature: dict[str, Any] = dict.fromkeys(self.parameters, "constexpr")
        signature.update(zip(self.parameters, kinds, strict=False))
        fixed: dict[tuple[int, ...], Any] = {}
        for place, (name, kind) in enumerate(signature.items()):
            if isinstance(constants.get(name), tuple):  # given item by item, it can be unpacked with a star
                signature[name] = ("constexpr",) * len(constants[name])
                fixed |= {(place, item): value for item, value in enumerate(constants[name])}
            elif kind == "constexpr":
                fixed[place,] = constants.get(name)
        hints: dict[tuple[int, ...], Any] = {}
        for place, kind in enumerate(kinds):
            items = {(place, k): item for k, item in enumerate(kind)} if isinstance(kind, tuple) else {(place,): kind}
            hints |= {path: [["tt.divisibility", 16]] for path, item in items.items() if item.startswith("*")}
        with LOADING, _keeping_denormals(), _answering_ftz():
            function = _jit(_binder(self._substitutes, False).copy(self._function))
            source = _Source(function, signature, fixed, hints if aligned else {})
            source.edition = self._edition()
            # Only an explicit `fma` fuses, and denormals are kept, as on the CPU.
            options: dict[str, Any] = {"num_warps": warps, "enable_fp_fusion": False, "enable_reflect_ftz": False}
            options["maxnreg"] = constants.get("REGISTERS")
            return triton.compile(source, target, options)

    def load(self, kinds: tuple[Any, ...], constants: dict[str, Any], warps: int, aligned: bool) -> Any:
        """Return a specialisation, loaded on the current device."""
        with LOADING:
            try:
                target = triton.runtime.driver.active.get_current_target()  # builds Triton's C driver at first use
            except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
                raise DriverError(
                    "Triton could not build its driver. Install a C compiler and Python's headers "
                    "(on Debian or Ubuntu: apt install gcc python3-dev), or point CC at a compiler. "
                    "Before 3.6, Triton also needs a link named libcuda.so beside libcuda.so.1"
                ) from error
            with _announced(self._function.__module__):
                kernel = self.compile(kinds, constants, warps, aligned, target)
            kernel[1, 1, 1]  # loads it, and launches nothing
        self._loaded.append(kernel)  # its handle is valid only while this lives
        return kernel

    def interpret(self, grid: int | tuple[int, ...], *args: Any, warps: int = 4, **constants: Any) -> None:
        sides = (grid,) if isinstance(grid, int) else grid
        if all(sides):
            self._interpret(sides, args, warps, constants)

    def _interpret(self, grid: tuple[int, ...], args: tuple[Any, ...], warps: int, constants: dict[str, Any]) -> None:
        from boxwise.runtime.triton import interpreter

        with LOADING:  # the interpreter patches Triton's globals while it runs
            function = _binder(self._substitutes, True).copy(self._function)
            interpreter.run(function, grid, args, self.kinds_of(args), constants)


@functools.cache
def compiled(function: Any, *substitutes: tuple[Any, Any]) -> Callable[..., None]:
    """Return `function` as `kernel(grid, *arguments, warps=4, **constants)`, which compiles at its first call.

    It runs on the current stream of the first argument's device. `grid` is a count of programs or a tuple of them;
    an empty grid launches nothing. The function may call any plain function of the package. Each substitute pairs
    a module or function with the one that takes its place. A constant named REGISTERS, unless it is None, limits
    the registers of a thread, for a kernel where the assembler's own choice is poor.
    """
    kernel = Kernel(function, substitutes)
    return kernel.interpret if INTERPRETED else launcher(kernel)


def blocks(count: int, size: int) -> int:
    """How many blocks of `size` cover `count` items."""
    return (count + size - 1) // size
