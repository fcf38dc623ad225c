"""`boxwise run` on Ultralytics' own command, and on `torchrun`."""

import csv
import importlib.metadata
import json
import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import boxwise

pytestmark = pytest.mark.usefixtures("ultralytics")


def write_data_set(rng, rotated):
    """One batch of images with painted boxes, so that an epoch is a step."""
    for folder in "images", "labels":
        Path(folder).mkdir()
    for name in range(2):
        boxes = rng.uniform([35, 35, 10, 10, 0], [93, 93, 45, 45, 1.5 * rotated], (6, 5))
        image = boxwise.draw(rng.integers(0, 100, (128, 128, 3), np.uint8), boxes, fill=0.5, fmt="obb")
        Image.fromarray(image).save(f"images/{name}.png")
        rows = (boxwise.convert(boxes, "obb", "quad") if rotated else boxes[:, :4]) / 128
        np.savetxt(f"labels/{name}.txt", np.column_stack([np.arange(6) % 2, rows]), "%g")
    Path("data.yaml").write_text(
        json.dumps({"path": os.getcwd(), "train": "images", "val": "images", "names": ["a", "b"]})
    )


def losses_of(run):
    with open(f"runs/{run}/results.csv") as file:
        return [
            [float(value) for name, value in row.items() if name.startswith("train/")] for row in csv.DictReader(file)
        ]


@pytest.mark.parametrize(
    ("model", "replaced"),
    [
        ("yolo11n-obb", ["TaskAlignedAssigner.forward"]),
        ("yolo26n", ["TaskAlignedAssigner.forward"]),
        ("rtdetr-l", ["DETRLoss.forward", "multi_scale_deformable_attn_pytorch"]),
    ],
)
def test_yolo_train_has_the_stock_losses_and_its_checkpoint_loads_without_boxwise(start, rng, model, replaced):
    from ultralytics.cfg import entrypoint

    write_data_set(rng, "obb" in model)
    options = (
        f"train model={model}.yaml data=data.yaml epochs=3 imgsz=128 batch=2 nbs=2 optimizer=SGD lr0=1e-5"
        " warmup_epochs=0 device=cpu workers=0 amp=False plots=False pretrained=False val=False save=False"
    ).split()
    options.append(f"project={Path('runs').resolve()}")
    logged = start("-m", "boxwise", "run", "yolo", *options, "name=patched")
    assert [name for name in replaced if f".{name}\n" not in logged] == []
    entrypoint(" ".join(["yolo", *options, "name=stock"]))
    assert np.shape(losses_of("stock"))[0] == 3
    np.testing.assert_allclose(losses_of("patched"), losses_of("stock"), rtol=1e-3)

    predict = "from ultralytics import YOLO; assert len(YOLO(sys.argv[1])('images', imgsz=128, conf=0)[0])"
    start("-c", f"import sys; sys.modules['boxwise'] = None; {predict}", "runs/patched/weights/last.pt")


RANK = """
import torch
from benchmarks import steps
from benchmarks.training_inputs import Workload

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
model, batch = steps.new_model("yolo11n-obb", 3), steps.new_batch(Workload(2, 64, 3, 5 + rank, 40), True, "cpu")
shared = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
losses = shared(batch)[0]
losses.sum().backward()
with steps.originals():
    torch.testing.assert_close(losses, model(batch)[0], rtol=1e-4, atol=0)
torch.distributed.destroy_process_group()
"""


def test_both_ranks_of_torchrun_are_patched(start, monkeypatch):
    (torchrun,) = (file.locate() for file in importlib.metadata.files("torch") if file.name == "torchrun")
    monkeypatch.setenv("PYTHON_EXEC", sys.executable)  # `torchrun` belongs to the environment without the frameworks
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # the loopback
    Path("train.py").write_text(RANK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]
    logged = start("-m", "boxwise", "run", torchrun, "--nproc-per-node", 2, *address, "train.py")
    assert logged.count("Boxwise replaces ultralytics.utils.tal.TaskAlignedAssigner.forward") == 2
