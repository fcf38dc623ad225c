"""Exported NMS in ONNX Runtime, beside the one that Ultralytics exports, which is Fast NMS by ProbIoU."""

import io
import os
from types import SimpleNamespace

import numpy as np
import torch

import boxwise
from benchmarks import inputs
from benchmarks.harness.rows import Row, Target, deferred, optional
from benchmarks.inputs import THRESHOLD

MAX_KEEP, MIN_SCORE = 300, 0.0


class _Detect(torch.nn.Module):
    """From the (B, 4 + 1 + 1, N) output of a rotated YOLO head with one class."""

    def __init__(self, **options):
        super().__init__()
        self.options = options | {"iou_threshold": THRESHOLD, "min_score": MIN_SCORE, "max_keep": MAX_KEEP}

    def forward(self, raw):
        return boxwise.multiclass_nms(
            torch.cat([raw[:, :4], raw[:, 5:]], 1).mT, raw[:, 4:5].mT, fmt="obb", **self.options
        )


def _call(model, raw):
    runtime = optional("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = boxwise.get_num_threads()
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: raw.numpy()}
    return lambda: session.run(None, feed)


def _ultralytics(raw):
    """What `export(format="onnx", nms=True)` puts after the network."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
    if not (exporter := optional("ultralytics.engine.exporter")):
        return None
    optional("torchvision")  # it cannot be imported for the first time under a trace
    network, file = torch.nn.Identity(), io.BytesIO()
    network.task, network.names = "obb", {0: "object"}
    options = SimpleNamespace(
        format="onnx", opset=18, dynamic=False, batch=1, agnostic_nms=False,
        conf=MIN_SCORE, iou=THRESHOLD, max_det=MAX_KEEP,
    )  # fmt: skip
    torch.onnx.export(exporter.NMSModel(network, options).eval(), (raw.clone(),), file, dynamo=False, opset_version=18)
    return _call(file.getvalue(), raw)


@deferred
def _row(name, make, target=None, **options):
    boxes, scores = make()
    raw, model = torch.from_numpy(np.insert(boxes, 4, scores, 1).T[None].copy()), _Detect(**options).eval()
    program = torch.onnx.export(model, (raw,), dynamo=True, verbose=False)

    def check(found):
        for part, expected in zip(found, model(raw), strict=True):
            np.testing.assert_array_equal(part, expected)

    ours = _call(program.model_proto.SerializeToString(), raw)
    return Row(name, ours, check, {"Ultralytics": _ultralytics(raw)}, target=target)


def rows(device):
    if not (optional("onnxruntime") and optional("onnxscript")):
        return
    name = "rotated NMS of 1,000 candidates in ONNX Runtime"
    yield _row(name, lambda: inputs.clusters(1000, 1024), Target(speedup=1))
    yield _row(f"{name}, fast by ProbIoU", lambda: inputs.clusters(1000, 1024), mode="probiou", method="fast")
    yield _row(f"{name}, coincident", lambda: (inputs.coincident(1000), np.linspace(1, 0.5, 1000)))
