"""Whole training steps of Ultralytics' models, stock and patched: forward, loss and backward under float16 autocast.

It needs a GPU, and the extra `frameworks`.
"""

import importlib.util
import os
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import training_inputs
from benchmarks.harness.memory import peak_megabytes
from benchmarks.harness.patching import patched
from benchmarks.harness.rows import Row, Target
from benchmarks.training_inputs import WORKLOADS
from boxwise.integrations.replacing import originals

SECONDS = 3  # at least, for each side: a step takes a tenth of a second or more


def new_model(name, classes):
    """An untrained model from its YAML, ready for a batch with labels."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
    from ultralytics.cfg import get_cfg
    from ultralytics.nn import tasks

    kind = tasks.OBBModel if "obb" in name else tasks.RTDETRDetectionModel if "detr" in name else tasks.DetectionModel
    torch.manual_seed(0)
    model = kind(f"{name}.yaml", nc=classes, verbose=False)
    model.args, model.nc = get_cfg(), classes
    return model.train()


def new_batch(workload, rotated, device):
    """Images of noise, and labels as Ultralytics' loader lists them."""
    truths, classes, valid = training_inputs.labels(workload)
    boxes = truths[valid] / np.float32([workload.side] * 4 + [1])
    labels = {"batch_idx": valid.nonzero()[0], "cls": classes[valid][:, None], "bboxes": boxes[:, : 4 + rotated]}
    shape, generator = (workload.batch, 3, workload.side, workload.side), torch.Generator(device).manual_seed(0)
    batch = {name: torch.as_tensor(values, dtype=torch.float32, device=device) for name, values in labels.items()}
    return batch | {"img": torch.rand(shape, generator=generator, device=device)}


def step(model, batch):
    """Return the losses."""
    device = batch["img"].device.type
    torch.manual_seed(0)  # for RT-DETR's denoising queries
    with torch.autocast(device, torch.float16, enabled=device == "cuda"):
        losses = model(batch)[0]
    losses.sum().backward()
    model.zero_grad()
    return losses.detach()


class Step(NamedTuple):
    model: str
    inputs: str
    speedup: float
    memory: float | None = None
    """The most that the patched step may take, as a share of the stock one's."""
    batch: int | None = None

    @property
    def workload(self):
        return WORKLOADS[self.inputs]._replace(batch=self.batch or WORKLOADS[self.inputs].batch)

    @property
    def name(self):
        return f"{self.model}, {self.inputs}, batch {self.workload.batch}, training step"

    def measure(self, device, seconds):
        model = new_model(self.model, self.workload.classes).to(device)
        batch = new_batch(self.workload, "obb" in self.model, device)

        def ours():
            return step(model, batch)

        stock = originals()(ours)
        with patched("ultralytics"):
            expected = stock()
            megabytes = self.memory and round(self.memory * peak_megabytes(stock, device))
            row = Row(
                self.name, ours, lambda found: torch.testing.assert_close(found, expected, rtol=1e-3, atol=0),
                {"stock": stock}, target=Target(speedup=self.speedup, megabytes=megabytes),
            )  # fmt: skip
            return row.measure(device, max(seconds, SECONDS))


STEPS = (
    Step("yolo11s-obb", "aerial", speedup=1.4, memory=0.55),
    Step("yolo26s-obb", "aerial", speedup=1.6, memory=0.6),
    Step("yolo26n", "everyday", speedup=1.1),
    Step("rtdetr-l", "everyday", speedup=1.25, batch=16),
)


def rows(device):
    return STEPS if importlib.util.find_spec("ultralytics") else ()
