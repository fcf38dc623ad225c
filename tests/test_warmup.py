"""`boxwise warmup` leaves nothing for the demo and the commands to compile."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from boxwise.cli import warmup
from boxwise.runtime import status

# Every kernel that a process has not yet used goes through `load_overload`, whether it is on the disk or not.
_SCRIPT = """
import sys
from boxwise.cli import app, warmup
from boxwise.runtime.numba.cache import KernelCache

of_training = "assign", "dynamic_assign", "matching", "deform", "proposals", "roi", "warp"  # one type will do for these
for job in warmup.jobs("cpu"):
    if job.dtype == "float32" or job.module.split(".")[2] not in of_training:
        job.run()
load = KernelCache.load_overload
KernelCache.load_overload = lambda self, kinds, *rest: print("NEW", self._stem, kinds) or load(self, kinds, *rest)
for line in sys.argv[1:]:
    assert not app(line.split(), standalone_mode=False), line
"""


def test_the_demo_and_the_commands_need_no_further_kernel(tmp_path):
    for folder in "images", "deep", "few", "many", "few-found", "many-found":
        (tmp_path / folder).mkdir()
    Image.new("RGB", (300, 200)).save(tmp_path / "images/a.png")
    Image.fromarray(np.arange(60_000, dtype=np.uint16).reshape(200, 300)).save(tmp_path / "deep/a.png")
    lines = ["info", "demo", "demo images/a.png few/a.txt", "draw deep/a.png few/a.txt -o deep.png"]
    pieces = "a__1__0___0 1 9 9 128 9 128 20 9 21\na__1__90___0 1 0 9 99 9 99 20 0 20\n"
    (tmp_path / "Task1_ship.txt").write_text(pieces)
    lines += ["merge Task1_ship.txt joined --size 128"]
    for name, count in ("few", 5), ("many", 33_000):
        places = np.column_stack(np.divmod(np.arange(count), 190)) * (1.5, 1)
        corners = np.tile(places, 4) + np.array([0, 0, 1, 0, 1.1, 0.5, 0, 0.5])
        rows = [" ".join(f"{number:.2f}" for number in quad) for quad in corners + 2]
        (tmp_path / name / "a.txt").write_text("".join(f"{row} ship 0\n" for row in rows))
        (tmp_path / f"{name}-found/Task1_ship.txt").write_text("".join(f"a__1__0___0 0.5 {row}\n" for row in rows))
        (tmp_path / f"{name}.txt").write_text("0 0.5 0.5 0.1 0.1 30\n" * count)
        lines += [
            f"convert {name}.txt {name}-turned --to dota --from yolo-degrees --image-size 99",
            f"draw images/a.png {name}/a.txt -o {name}.png --no-text",
            f"tile images {name} {name}-tiles --size 128 --overlap 16",
            f"tile images {name} {name}-set --size 128 --overlap 16 --to yolo-obb",
            f"merge {name}-found {name}-merged",
            f"merge {name}-tiles {name}-back --size 128",
            f"eval {name} {name}-merged --protocol dota --overlap probiou --confusion 0.5",
            f"eval {name} {name}-merged --protocol coco --plot {name}-curves.png",
        ]
        for to, target in ("yolo", name + "-yolo"), ("yolo-obb", name + "-obb"), ("coco", name + ".json"):
            lines += [f"convert {name} {target} --to {to} --images images"]
            lines += [f"convert {target} {target}-back --to dota --images images"]
        lines += [f"convert {name}-merged {name}-found.json --to coco-results", f"eval {name}.json {name}-merged"]
    done = subprocess.run([sys.executable, "-c", _SCRIPT, *lines], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("NEW")] == []


@pytest.fixture
def one_job(monkeypatch):
    monkeypatch.setattr(warmup, "jobs", lambda device: [warmup.Job("boxwise.ops.flip.warmup", "cpu", "float32")])


def test_warmup_leaves_its_kernels_on_the_disk(command, one_job, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    code, text = command("warmup")
    assert (code, "compiled and cached" in text) == (0, True)
    assert {path.name.split(".")[1] for path in tmp_path.glob("cache/*/*.kernel")} == {"_flip_boxes", "_flip_rows"}


@pytest.fixture
def in_threads(monkeypatch):
    monkeypatch.setattr(warmup, "ProcessPoolExecutor", lambda count, *_: ThreadPoolExecutor(count))


@pytest.mark.parametrize(
    ("error", "message"),
    [(BrokenProcessPool(), "was killed or crashed"), (KeyError(7), "flip.warmup failed for float32 on cpu: KeyError")],
)
def test_warmup_says_what_failed(command, one_job, in_threads, monkeypatch, error, message):
    monkeypatch.setattr(warmup.Job, "run", Mock(side_effect=error))
    code, text = command("warmup")
    assert (code, message in text) == (1, True)


def test_warmup_starts_no_more_processes_than_the_card_holds(monkeypatch, set_threads):
    set_threads(8)
    monkeypatch.setattr(warmup, "host_bytes", lambda: 2**40)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda: (3 * 2**30, 8 * 2**30))
    assert [warmup._process_count(device) for device in warmup.Device] == [8, 3]


def test_warmup_for_a_missing_device(command, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    code, text = command("warmup", "--device", "cuda")
    assert (code, "PyTorch sees no CUDA device" in text) == (2, True)


def test_warmup_fails_if_it_can_keep_nothing(command, one_job, in_threads, monkeypatch):
    monkeypatch.setattr(status, "UNWRITABLE", {"/somewhere"})
    assert command("warmup") == (1, "Error: kernels cannot be kept in /somewhere; set NUMBA_CACHE_DIR")


def test_a_command_says_that_it_is_compiling(command, monkeypatch):
    monkeypatch.setattr(status, "_announced", set())
    monkeypatch.setattr(
        "boxwise.cli.info._processor", lambda: status.announce_compilation("CPU", "boxwise.ops.iou.cpu")
    )
    assert "Boxwise is compiling its iou kernels for the CPU" in command("info")[1]
