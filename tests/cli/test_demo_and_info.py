import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import boxwise
from boxwise.cli.demo.scene import generate_scene
from boxwise.cli.demo.steps import CROP, Runner, run_steps
from tests.vectors import data_file

STEPS = ("convert", "flip", "decode", "iou", "roi_sample", "draw")


def test_version(command):
    assert command("--version") == (0, f"boxwise {boxwise.__version__}")


def test_info(command):
    status, text = command("info")
    assert status == 0
    assert f"numpy {np.__version__}" in text
    assert "cpu back end works" in text


def test_demo_times_each_step_and_repeats_its_picture(command):
    status, text = command("demo")
    assert status == 0
    for step in STEPS:
        assert re.search(rf" {step} .*? [\d,]+\.\d [\d,]+\.\d{{3}} ", text)
    assert 0.7 < float(re.search(r"truth: (\S+)", text)[1]) < 0.9
    assert command("demo", "-o", "again.PNG")[0] == 0
    assert Path("demo.png").read_bytes() == Path("again.PNG").read_bytes()
    assert sorted(path.name for path in Path().iterdir()) == ["a.png", "a.txt", "again.PNG", "demo.png"]


def test_demo_needs_no_pytorch(tmp_path):
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('boxwise', run_name='__main__')"
    arguments = [sys.executable, "-c", script, "demo", "-o", tmp_path / "out.jpg"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    with Image.open(tmp_path / "out.jpg") as picture:
        assert picture.format == "JPEG"
    done = subprocess.run([*arguments, "--device", "cuda"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "PyTorch" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_slanted_object_is_mirrored_and_cropped_upright():
    y, x = np.mgrid[:300, :420] + 0.5
    place = (x - 100 + 1j * (y - 150)) * np.exp(-0.5j)
    pixels = np.repeat(((abs(place.real) < 60) & (abs(place.imag) < 15))[..., None] * np.uint8(255), 3, 2)
    quads = boxwise.convert(np.array([[100, 150, 120, 30, 0.5]], np.float32), "obb", "quad")
    result = run_steps(Runner("cpu", print), pixels, quads, ["bar"])
    assert result.panels[0, 300, 200].min() > 200 > result.panels[1, 300, 200].max()
    assert result.panels[1, 300, 640].min() > 200 > result.panels[0, 300, 640].max()
    rows, columns = np.nonzero(result.crops[0].min(-1) > 200)
    assert np.ptp(rows) > 0.7 * CROP
    assert np.ptp(columns) < 0.22 * CROP
    assert 0.6 < result.overlaps[0] < 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("size", "labels", "objects"),
    [
        ((60, 40), "", 0),
        ((1, 3000), "0 0 1 0 1 9 0 9 飞机", 1),
        ((60, 40), "1 1 1 1 1 1 1 1 dot\n-90 0 -80 0 -80 9 -90 9 outside\n1e15 0 1 0 1 1 0 1 far", 3),
        ((60, 40), "".join(f"{k} 0 {k} 9 50 9 50 0 class-{k}\n" for k in range(40)), 40),
    ],
    ids=["no objects", "thin image", "odd quads", "many classes"],
)
def test_demo_on_unusual_files(command, size, labels, objects):
    Image.new("L", size).save("a.png")
    Path("a.txt").write_text(labels, "utf-8")
    status, text = command("demo", "a.png", "a.txt")
    assert status == 0
    assert f"{objects} objects" in text
    assert Path("demo.png").is_file()


def test_demo_on_a_real_scene(command):
    status, text = command("demo", data_file("dota/P1888.png"), data_file("dota/P1888.txt"))
    assert status == 0
    assert "712 x 557 pixels, 64 objects" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.png"], "label file too"),
        (["b.png", "a.txt"], "b.png: No such file"),
        (["a.png", "b.txt"], "b.txt: No such file"),
        (["a.txt", "a.png"], "a.txt: not an image"),
        (["a.png", "a.png"], "a.png, line 1: not UTF-8 text"),
        (["a.png", "."], "Is a directory"),
        (["a.png", "a.txt", "-o", "./a.png"], "would overwrite an input"),
        (["-o", "nowhere/out.png"], "there is no folder nowhere"),
        (["-o", "out.txt"], "must end in one of .png"),
        (["--device", "tpu"], "tpu"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(command, arguments, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, text = command("demo", *arguments)
    assert status in (1, 2)
    assert message in text
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_cuda_without_a_device(command, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, text = command("demo", "--device", "cuda")
    assert status == 2
    assert "no CUDA device" in text


def test_the_gpu_gives_the_same_picture(cuda):
    on_cpu, on_gpu = (run_steps(Runner(device, print), *generate_scene()) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu.overlaps, on_cpu.overlaps, atol=1e-5)
    # Sines and exponentials may differ in their last bit, and so tip a pixel on an edge.
    assert (on_gpu.panels != on_cpu.panels).mean() < 1e-4
    assert (on_gpu.crops != on_cpu.crops).mean() < 1e-3
