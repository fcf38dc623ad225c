"""How an export meets Boxwise: what it refuses, and the other ways to start one."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import boxwise
from tests.calls import CALLS
from tests.onnx.helpers import Model, session_of
from tests.records import inputs
from tests.references.boxes import random_boxes


class Tried(BaseException):
    """Ends an export, which would answer an `Exception` by trying another tracer."""


def test_what_the_manual_does_not_list_is_refused_by_name():
    manual = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    table = manual.partition("## What exports")[2].partition("They take")[0]
    given, errors = inputs(torch.tensor), {}

    def try_all(*arrays):
        for name, call in CALLS.items():
            try:
                call(type(given)(*arrays))
            except NotImplementedError as error:
                errors[name] = str(error)
        raise Tried

    with pytest.raises(Tried):
        torch.onnx.export(Model(try_all).eval(), tuple(given), dynamo=True, verbose=False)
    assert set(CALLS) - set(errors) == set(re.findall(r"`(\w+)`", table))
    assert all(error.startswith(f"boxwise.{name} cannot be exported to ONNX") for name, error in errors.items())


def test_a_program_that_was_traced_before_exports_or_is_refused(rng):
    deltas, anchors = torch.tensor(rng.normal(0, 1, (6, 4))), torch.tensor(random_boxes(rng, 6, "xyxy"))
    # The optimiser would drop a product with a number so near to 1.
    model = Model(lambda deltas, anchors: boxwise.decode(deltas, anchors, weights=(1.000001, 1, 2, 2)))
    program = torch.onnx.export(torch.export.export(model, (deltas, anchors)), verbose=False, opset_version=18)
    (found,) = session_of(program.model_proto)(deltas.numpy(), anchors.numpy())
    np.testing.assert_allclose(found, model(deltas, anchors), 1e-12)

    soft = Model(lambda boxes: boxwise.soft_nms(boxes, boxes[:, 0]).indices)
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"boxwise\.soft_nms cannot be exported to ONNX"):
        torch.onnx.export(torch.export.export(soft, (anchors,)), verbose=False)


@pytest.mark.filterwarnings("ignore")
def test_the_torchscript_exporter_raises_rather_than_record_one_result(rng):
    model = Model(lambda boxes: boxwise.iou(boxes, boxes))
    with pytest.raises((RuntimeError, ValueError, TypeError)):
        torch.onnx.export(model, (torch.tensor(random_boxes(rng, 6, "xyxy")),), io.BytesIO(), dynamo=False)


def test_a_model_on_the_gpu_exports_in_half_precision(cuda, rng):
    def pool(maps, boxes):
        return boxwise.roi_align(maps, boxes, None, 2, sampling_ratio=2, fmt="obb")

    arrays = rng.random((1, 3, 20, 20)).astype(np.float16), random_boxes(rng, 9, span=20)
    on_gpu = tuple(torch.tensor(array, device="cuda") for array in arrays)
    program = torch.onnx.export(Model(pool).eval(), on_gpu, dynamo=True, verbose=False)
    np.testing.assert_allclose(session_of(program.model_proto)(*arrays)[0], pool(*on_gpu).cpu(), 2**-10)
