"""Give `torch.onnx.export` the graph of each operator that it meets.

The exporter takes translations only as an argument, `custom_translation_table`. To spare users that, an operator's fake
finds the registry of the export that is calling it, and adds its translation as that argument would have.
"""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from boxwise.core.loading import load
from boxwise.runtime.dispatch import operator_of

_EXPORTER = "torch.onnx._internal.exporter"


def join_export(name: str) -> None:
    """If an export to ONNX is tracing the kernel `name`, tell it how to translate that, or raise."""
    if f"{_EXPORTER}._core" not in sys.modules or not sys.modules["torch"].onnx.is_in_onnx_export():
        return
    # While one thread exports, another may be compiling.
    exports = [frame for frame in _callers() if frame.f_globals.get("__name__") == f"{_EXPORTER}._core"]
    if not exports:
        return
    write, operator = _writer(name), operator_of(name).default
    if write is None:
        raise NotImplementedError(
            f"boxwise.{_public_name() or name.split('.')[-1]} cannot be exported to ONNX; call it outside the model. "
            "The page docs/onnx.md of the manual lists the functions that can."
        )
    for frame in exports:
        registry = frame.f_locals.get("registry")
        if registry is not None and not registry.is_registered(operator):
            registry.register_op(operator, _translation(write))


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _public_name() -> str | None:
    """The function that the model called; or None, if the model was traced before."""
    names = [frame.f_code.co_name for frame in _callers() if frame.f_code.co_filename.startswith("<boxwise.")]
    return names[-1] if names else None


def _writer(name: str) -> Callable[..., Any] | None:
    family, *_, function = name.split(".")
    module = f"boxwise.ops.{family}.onnx_ops"
    return getattr(load(module), function, None) if importlib.util.find_spec(module) else None


def _translation(write: Callable[..., Any]) -> Callable[..., Any]:
    def translate(*arguments: Any) -> Any:
        graph, recorder = load("boxwise.runtime.onnx.graph").Graph(), sys.modules[f"{_EXPORTER}._core"].current_tracer
        result = write(*graph.adopt(arguments))
        parts = result if type(result) is tuple else (result,)
        for node in graph.nodes_for(parts):
            node.version = recorder.opset.version
            recorder.nodes.append(node)
        outputs = [recorder.opset.Identity(part.inner) for part in parts]
        return outputs if type(result) is tuple else outputs[0]

    return translate
