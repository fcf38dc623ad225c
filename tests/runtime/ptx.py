"""Print, as JSON, the PTX of a few small kernels for an H100. Run it without TRITON_INTERPRET."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import triton
import triton.language as tl
from triton._C.libtriton import llvm
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from boxwise.geometry import shape
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.primitives import absolute, divide, floor, fma, maximum, minimum, saturate, sqrt
from boxwise.runtime.triton.compiler import Kernel, Pointer, _keeping_denormals

H100 = GPUTarget("cuda", 90, 32)


def _primitives(values: Pointer) -> None:
    a, b = tl.load(values), tl.load(values + 1)
    tl.store(values, fma(saturate(a), floor(b), divide(sqrt(absolute(a)), minimum(a, maximum(b, 0.5)))))


def _product_and_sum(values: Pointer) -> None:
    tl.store(values, tl.load(values) * tl.load(values + 1) + tl.load(values + 2))


def _fields(values: Pointer) -> None:
    tl.store(values, shape.FIELDS)


@triton.jit
def _foreign(values):
    tl.store(values, libdevice.fma(tl.load(values), tl.load(values + 1), tl.load(values + 2)))


def ours(function, kind, *substitutes):
    return Kernel(function, substitutes).compile((kind,), {}, 1, True, H100).asm["ptx"]


def foreign(warps):
    """Each number of warps is compiled anew."""
    return triton.compile(ASTSource(_foreign, {"values": "*fp32"}), H100, {"num_warps": warps}).asm["ptx"]


def main():
    with mock.patch.object(llvm, "translate_to_asm", wraps=llvm.translate_to_asm) as translate:
        found = {"primitives": ours(_primitives, "*fp32")}
    found |= {"primitives, as LLVM gets them": translate.call_args.args[0], "foreign, afterwards": foreign(1)}
    with _keeping_denormals(), ThreadPoolExecutor(1) as other_thread:
        found["foreign, meanwhile"] = other_thread.submit(foreign, 2).result()
    found |= {f"a * b + c, f{bits}": ours(_product_and_sum, f"*fp{bits}") for bits in (32, 64)}
    found |= {each.__name__: ours(_fields, "*i32", (shape, each)) for each in SHAPES}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
