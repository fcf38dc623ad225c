"""`boxwise.patch` and `boxwise run` in real processes, on stand-ins for the frameworks that import quickly."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import boxwise
from boxwise.integrations import children

FILES = {
    "ultralytics/__init__.py": "",
    "ultralytics/utils/__init__.py": "",
    "ultralytics/utils/tal.py": "def make_anchors(): ...\nclass TaskAlignedAssigner:\n    def forward(self): ...",
    "transformers/__init__.py": "",
    "transformers/loss/__init__.py": "",
    "transformers/loss/loss_rt_detr.py": "class RTDetrHungarianMatcher:\n    def forward(self): ...",
    "report.py": """
import multiprocessing, subprocess, sys

def patched():
    from transformers.loss.loss_rt_detr import RTDetrHungarianMatcher as matcher
    from ultralytics.utils.tal import TaskAlignedAssigner as assigner
    assert "torch" not in sys.modules
    return "".join(kind.__module__[0] for kind in (matcher, assigner) if hasattr(kind.forward, "__wrapped__"))

def everywhere():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        child = subprocess.check_output([sys.executable, "-c", "import report; print(report.patched())"], text=True)
        print(patched(), pool.apply(patched), child)
""",
}
RUN = sys.executable, "-m", "boxwise", "run"


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(boxwise.__file__).parent.parent)]))
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return lambda *command, **options: subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def words(process):
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.split()


@pytest.mark.parametrize(("only", "patched"), [((), "tu"), (("--only", "ultralytics", "--only=torchvision"), "u")])
def test_run_reaches_the_program_its_pool_and_its_child(start, only, patched):
    assert words(start(*RUN, *only, sys.executable, "-c", "import report; report.everywhere()")) == [patched] * 3


def test_patch_imports_nothing_early_adds_up_and_reaches_children(start):
    script = """
import sys, boxwise
boxwise.patch("ultralytics")
print({"ultralytics", "transformers", "torchvision", "numpy"} & set(sys.modules) or "none")
import report
print(report.patched())
boxwise.patch("transformers", "ultralytics")
report.everywhere()
"""
    assert words(start(sys.executable, "-c", script)) == ["none", "u", "tu", "tu", "tu"]


def test_nothing_is_patched_unless_asked(start):
    assert words(start(sys.executable, "-c", "from boxwise import *; import report; print(report.patched())")) == []


def test_another_sitecustomize_still_runs_under_its_name(start):
    Path("sitecustomize.py").write_text("print('theirs'); import ultralytics.utils.tal; MARK = 'kept'")
    script = "import report, sitecustomize, sys; print(sitecustomize.MARK, report.patched(), sys.argv[1] in sys.path)"
    process = start(*RUN, sys.executable, "-c", script, children.STARTUP)
    assert words(process)[-4:] == ["theirs", "kept", "tu", "False"]


def test_a_sitecustomize_that_fails_is_reported_and_the_patch_holds(start):
    Path("sitecustomize.py").write_text("raise OSError('theirs is broken')")
    process = start(
        sys.executable,
        "-c",
        "import report; print(report.patched())",
        env=os.environ | children.variables(["ultralytics"]),
    )
    assert (process.stdout, "theirs is broken" in process.stderr) == ("u\n", True)


def test_a_python_without_boxwise_runs_and_says_so_if_it_has_a_framework(start):
    Path("sitecustomize.py").write_text("import sys; sys.modules['boxwise'] = sys.modules['torchvision'] = None")
    quiet, told = (
        start(sys.executable, "-c", "print('ran')", env=os.environ | children.variables([name]))
        for name in ("torchvision", "ultralytics")
    )
    assert words(quiet) == told.stdout.split() == ["ran"]
    assert "Boxwise leaves ultralytics as it is" in told.stderr


def test_arguments_input_and_status_are_the_programs_own(start):
    arguments = "--only", "x", "--help", "--", "a b", "*", "$HOME", ""
    script = "import sys; print(sys.argv[1:], input()); sys.exit(7)"
    process = start(*RUN, sys.executable, "-c", script, *arguments, input="typed")
    assert (process.returncode, process.stdout) == (7, f"{list(arguments)} typed\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_signals_reach_the_program_as_from_a_shell(start):
    assert start(*RUN, "sh", "-c", "kill -PIPE $$; echo survived").returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["no-such-program"], 127, "found no program 'no-such-program'"),
        (["a.txt"], 126, "boxwise run python a.txt"),
        (["--only", "yolo", "python"], 2, "'yolo' is not one of"),
        ([], 2, "Missing argument"),
    ],
)
def test_what_cannot_run_is_named(command, arguments, status, text):
    found, said = command("run", *arguments)
    assert found == status
    assert text in said


@pytest.mark.parametrize(
    ("name", "error"), [("mmrotate", ValueError), ("yolo", ValueError), (["ultralytics"], TypeError)]
)
def test_an_unknown_name_patches_nothing(name, error):
    before = dict(os.environ), list(sys.meta_path)
    with pytest.raises(error, match="one of 'ultralytics', 'transformers', 'torchvision', "):
        boxwise.patch("torchvision", name)
    assert (dict(os.environ), sys.meta_path) == before


def test_info_lists_each_framework_and_what_would_be_replaced(command):
    version = pytest.importorskip("torchvision").__version__.partition("+")[0]
    text = command("info")[1]
    assert all(f" {name} " in text for name in ("ultralytics", "transformers"))
    assert "a patch would replace: ops.boxes.nms ops.boxes.batched_nms" in text.partition(f"torchvision {version}")[2]
