"""Spare Numba work that these kernels do not need, when it compiles one.

This leans on Numba's internals. Where they are not as expected, Numba's own way is taken: slower, with the same result.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba import njit, types
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.functions import BaseFunction

from boxwise.core.collector import collector_paused
from boxwise.core.loading import LOADING, hold_over_fork
from boxwise.runtime.numba.cache import KernelCache
from boxwise.runtime.numba.target import portable_codegen
from boxwise.runtime.status import NUMBA_COMPILER, give_up

_UNEXPECTED = (AttributeError, TypeError)
# For closures, `with`, array expressions, Numba's own inlining, and dropping references.
_IDLE_PASSES = {
    "inline_closure_likes", "with_lifting", "nopython_rewrites", "inline_inlinables", "inline_overloads",
    "ir_legalization",
}  # fmt: skip

hold_over_fork(global_compiler_lock)


class _HelperLibrary(JITCodeLibrary):
    """Code that is only ever inlined: it needs no optimiser and no machine code of its own."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes, builder = self._codegen._function_pass_manager(opt=1)
        for function in module.functions:
            if not function.is_declaration:
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._arguments = arguments

    def define_pipelines(self) -> list[Any]:
        pipelines = super().define_pipelines()
        for pipeline in pipelines:
            pipeline.passes = [step for step in pipeline.passes if step[0].name() not in _IDLE_PASSES]
        return pipelines

    def compile_extra(self, function: Any) -> Any:
        try:
            return self._compile_quickly(function)
        except _UNEXPECTED as error:
            give_up(NUMBA_COMPILER, error)
        return Compiler(*self._arguments).compile_extra(function)

    def _compile_quickly(self, function: Any) -> Any:
        self.state.library = portable_codegen().create_library(function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _HelperCompiler(_KernelCompiler):
    def _compile_quickly(self, function: Any) -> Any:
        state = self.state
        entry_point: Any = [].copy  # never called: any unique builtin serves as its key
        state.library = _HelperLibrary(portable_codegen(), function.__qualname__)
        state.flags = state.flags.copy()
        state.flags.no_compile = True
        result = Compiler.compile_extra(self, function)
        state.targetctx.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


@contextmanager
def _operators_remembered() -> Iterator[None]:
    """Numba searches all its templates, three times over, for each `+` that it meets."""
    owner: Any = BaseFunction
    resolve = owner.get_call_type
    recall = functools.cache(lambda function, context, kinds: resolve(function, context, kinds, {}))

    def get_call_type(function: Any, context: Any, kinds: Any, keywords: Any) -> Any:
        if keywords or getattr(function.typing_key, "__module__", None) != "_operator":
            return resolve(function, context, kinds, keywords)
        return recall(function, context, tuple(kinds))

    owner.get_call_type = get_call_type
    try:
        yield
    finally:
        owner.get_call_type = resolve


def kernel_jit(function: Any, name: str, edition: str, **options: Any) -> Any:
    """`njit` with a cache, in which the kernel has a `name`, and its sources an `edition`."""
    kernel = njit(pipeline_class=_KernelCompiler, **options)(function)
    compile_, compile_for_arguments = kernel.compile, kernel._compile_for_args
    if not isinstance(kernel._cache, NullCache):
        raise TypeError("Numba keeps a function's cache in another way")
    kernel._cache = KernelCache(function, name, edition)

    def compile_quickly(signature: Any) -> Any:
        with LOADING, global_compiler_lock, collector_paused(then_old=True):
            try:
                with _operators_remembered():
                    return compile_(signature)
            except _UNEXPECTED as error:
                give_up(NUMBA_COMPILER, error)
            kernel._cache = NullCache()
            return compile_(signature)

    def at_first_call(*arguments: Any) -> Any:
        with LOADING:  # Numba imports much before it takes its own lock
            return compile_for_arguments(*arguments)

    kernel.compile, kernel._compile_for_args = compile_quickly, at_first_call
    return kernel


def helper_jit(function: Any, **options: Any) -> Any:
    helper = njit(pipeline_class=_HelperCompiler, **options)(function)
    if resolve := getattr(helper, "get_call_template", None):
        # Compile once for all integers, and not again for each constant.
        helper.get_call_template = lambda kinds, *rest: resolve(tuple(map(types.unliteral, kinds)), *rest)
    return helper
