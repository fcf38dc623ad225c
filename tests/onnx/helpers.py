"""Export calls as a user would, and run the file in ONNX Runtime.

An export takes seconds, so each test exports many calls as one model, and tries it on many inputs. The time of the
exporter's optimiser grows with the square of a graph's nodes, so the largest models go without it.
"""

import inspect

import numpy as np
import pytest
import torch

onnx, onnxruntime, _ = (pytest.importorskip(name) for name in ("onnx", "onnxruntime", "onnxscript"))


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arrays):
        return self.function(*arrays)


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def session_of(model):
    """A function of NumPy arrays that runs a model, once that is known to be valid and standard."""
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in _nodes(model.graph)} == {""}
    assert not model.functions
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda *arrays: session.run(None, {i.name: a for i, a in zip(session.get_inputs(), arrays, strict=True)})


class Exported:
    """Named calls as one model. A call's parameters name its inputs, and `axes` names the free axes of each input.

    Results in float32 must have the very bits of Boxwise's own, but for the calls that are named `inexact`.
    """

    def __init__(self, calls, example, axes, inexact=(), **options):
        self.calls, self.names, self.inexact = calls, list(example), inexact
        shapes = tuple(dict.fromkeys(axes.get(name, ()), torch.export.Dim.DYNAMIC) for name in example)
        arrays = tuple(map(torch.tensor, example.values()))
        model = Model(lambda *arrays: [part for _, part in self.eagerly(*arrays)]).eval()
        program = torch.onnx.export(model, arrays, dynamo=True, dynamic_shapes=(shapes,), verbose=False, **options)
        assert (
            program._capture_strategy == "TorchExportNonStrictStrategy"
        )  # the exporter hides a failure of its first try
        self.session = session_of(program.model_proto)

    def eagerly(self, *arrays):
        given = dict(zip(self.names, arrays, strict=True))
        for name, call in self.calls.items():
            result = call(*(given[each] for each in inspect.signature(call).parameters))
            for part in result if isinstance(result, tuple) else [result]:
                yield name, part

    def check(self, inputs):
        """Hold each result to Boxwise's own, and return them by name. float64 may differ in its last digits."""
        arrays, results = [inputs[name] for name in self.names], {}
        wanted = self.eagerly(*map(torch.tensor, arrays))
        for found, (name, expected) in zip(self.session(*arrays), wanted, strict=True):
            if found.dtype.kind == "f":
                error = 1e-11 if found.dtype == np.float64 else 1e-6 * (name in self.inexact)
                np.testing.assert_allclose(found, expected.numpy(), error, error, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(found, expected.numpy(), name, strict=True)
            results.setdefault(name, []).append(found)
        return results


def spoilt(rng, array):
    """A copy in which a few numbers are NaN, infinite, zero or of the other sign."""
    array, draw = array.copy(), rng.integers(0, 100, array.shape)
    for number, value in enumerate([np.nan, np.inf, -np.inf, 0]):
        array[draw == number] = value
    return np.where(draw == 4, -array, array)
