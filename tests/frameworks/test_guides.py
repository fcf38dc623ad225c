"""The manual's examples that are marked `frameworks`. Training commands get options that make them short.

They run in this process, under `patch`, to spare the imports. `test_run_*.py` test `boxwise run` itself.
"""

import functools
import json
import logging
import math
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import boxwise
from tests.manual import DOCS, PAGES, ROOT, only, read, run_python, write_files


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write_files()
    caplog.set_level(logging.INFO, "boxwise")
    monkeypatch.setenv("PYTHONPATH", str(Path(boxwise.__file__).parents[1]), prepend=os.pathsep)
    with mock.patch.dict(os.environ):  # trainers set variables
        yield


def patched_command(page):
    """Run a page's commands in a shell, but return the words after `boxwise run` for the test to start."""
    script = f"""
        python() {{ {shlex.quote(sys.executable)} "$@"; }}
        boxwise() {{ if [ $1 = run ]; then printf '%s\\n' "${{@:2}}"; else python -m boxwise "$@" >&2; fi; }}
    """ + "\n".join(only("sh frameworks", page))
    return subprocess.run(["bash", "-ec", script], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


def test_these_are_all_the_pages_with_such_examples():
    marked = {page.name for page in PAGES if " frameworks\n" in read(page)}
    assert marked == {"README.md", "frameworks.md", "mmrotate.md", "scenes.md"}


def test_a_set_is_tiled_and_trained_on_and_the_model_searches_a_scene(ultralytics, command, caplog, monkeypatch):
    from ultralytics.cfg import entrypoint

    for line in [line for line in only("sh", DOCS / "datasets.md") if " set --to " in line]:
        assert command(*line.split()[1:])[0] == 0
    train = patched_command(DOCS / "frameworks.md")
    assert patched_command(ROOT / "README.md") == train
    short = "epochs=1 imgsz=128 batch=2 device=cpu workers=0 amp=False plots=False pretrained=False"
    boxwise.patch()
    entrypoint(" ".join([*train, short, f"project={Path.cwd()} name=run"]))
    assert "Boxwise replaces ultralytics.utils.tal.TaskAlignedAssigner.forward" in caplog.text

    Path("run/weights/best.pt").rename("best.pt")
    at_any_score = functools.partialmethod(ultralytics.YOLO.predict, conf=0)  # one step teaches it nothing
    monkeypatch.setattr(ultralytics.YOLO, "predict", at_any_score)
    found = run_python("python frameworks", DOCS / "scenes.md")["found"]
    assert len(found) > 0
    assert (found.images, found.classes) == (["P0001"], ["plane", "ship"])


def test_a_step_of_rt_detr_is_patched(transformers, caplog):
    model = run_python("python frameworks", DOCS / "frameworks.md")["model"]
    assert "RTDetrHungarianMatcher.forward" in caplog.text
    assert "MultiScaleDeformableAttention.forward" in caplog.text
    assert all(torch.isfinite(each.grad).all() for each in model.parameters() if each.grad is not None)


def test_mmrotate_trains_on_the_tiles(mmrotate, caplog, monkeypatch):
    from mmengine import DefaultScope

    _, *train = patched_command(DOCS / "mmrotate.md")
    short = (
        "model.backbone.init_cfg=None model.backbone.depth=18 model.neck.in_channels=[64,128,256,512]"
        " model.roi_head.bbox_head.fc_out_channels=32 model.train_cfg.rcnn.sampler.num=16"
        " train_dataloader.dataset.pipeline.3.scale=(128,128) train_dataloader.num_workers=0"
        " train_dataloader.persistent_workers=False train_cfg.max_epochs=1"
        " val_cfg=None val_dataloader=None val_evaluator=None default_hooks.checkpoint=None"
    )
    monkeypatch.setattr(DefaultScope, "_instance_dict", DefaultScope._instance_dict.copy())  # the script sets its own
    monkeypatch.setattr(sys, "argv", [*train, "--cfg-options", *short.split()])
    boxwise.patch()
    runpy.run_path(train[0], run_name="__main__")
    assert "MaxIoUAssigner.assign" in caplog.text
    (scalars,) = Path("work_dirs").rglob("scalars.json")
    assert 0 < json.loads(scalars.read_text())["loss"] < math.inf


def test_mmdet_is_imported_after_the_patch(mmdet):
    assert callable(run_python("python frameworks", DOCS / "mmrotate.md")["init_detector"])
