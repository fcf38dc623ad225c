import gc
import importlib.util
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

ROOM = 40 * 2**30  # bytes
HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

from boxwise import set_num_threads  # noqa: E402
from boxwise.cli import main  # noqa: E402
from boxwise.core import container  # noqa: E402
from boxwise.integrations import api as integrations  # noqa: E402
from boxwise.integrations import children  # noqa: E402
from boxwise.runtime import devices  # noqa: E402
from boxwise.runtime.declare import forget_plans  # noqa: E402
from tests import sm90  # noqa: E402
from tests.backends import Backend  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)

collect_ignore = ["frameworks"]  # unless it is named, as by `make test-frameworks`


def pytest_addoption(parser):
    parser.addoption("--launches", metavar="FOLDER", help="note the interpreter's launches for `python -m tests.sm90`")


def pytest_configure(config):
    if config.getoption("--launches") and not HAS_GPU and importlib.util.find_spec("triton"):
        sm90.record(config.getoption("--launches"))


@pytest.fixture(autouse=True)
def _fresh_plans():
    """A plan holds its back end, which tests change."""
    forget_plans()


@pytest.fixture(autouse=True)
def _unpatched():
    """A patch that outlasted its test would make others compare Boxwise with itself."""
    before = {name: os.environ.get(name) for name in children.variables([])}
    yield
    integrations.unpatch()
    for name, value in before.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


def _backend(name, monkeypatch):
    if name != "triton":
        return Backend(name)
    pytest.importorskip("triton")
    if HAS_GPU:
        return Backend(name, "cuda")
    monkeypatch.setattr(devices, "TRITON_DEVICES", {"cpu"})
    monkeypatch.setattr("boxwise.ops.nms.gpu_small._MOST_PAIRS", 200)  # it loops over the boxes, which is slow here
    return Backend(name)


@pytest.fixture(params=["numpy", "torch", "triton"])
def backend(request, monkeypatch):
    """Every back end. Triton runs on the GPU if there is one, and otherwise in its interpreter."""
    return _backend(request.param, monkeypatch)


@pytest.fixture(params=["torch", "triton"])
def tensors(request, monkeypatch):
    """The back ends that take tensors."""
    return _backend(request.param, monkeypatch)


@pytest.fixture
def triton(monkeypatch):
    """The Triton back end alone, to compare with NumPy's."""
    return _backend("triton", monkeypatch)


@pytest.fixture
def cuda():
    """A real GPU."""
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    return Backend("triton", "cuda")


@pytest.fixture
def roomy(cuda, tmp_path_factory):
    """A GPU for a test of many gigabytes: one at a time, however many processes run, and each gives its memory back."""
    fcntl = pytest.importorskip("fcntl")
    with (tmp_path_factory.getbasetemp().parent / "gpu.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        torch.cuda.empty_cache()
        if torch.cuda.mem_get_info()[0] < ROOM:
            pytest.skip(f"needs {ROOM >> 30} GiB of free GPU memory")
        yield cuda
        gc.collect()
        torch.cuda.empty_cache()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def set_threads():
    """`boxwise.set_num_threads`, undone after the test."""
    yield set_num_threads
    set_num_threads(None)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Write the files through which Linux tells a process its limits."""

    def forget():
        container.host_bytes.cache_clear()
        container.cpu_quota.cache_clear()

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        forget()

    monkeypatch.setattr(container, "_ROOT", tmp_path)
    yield write
    forget()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command line in a folder that holds a.png and a.txt, and return its status and its words."""
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (60, 40), "navy").save("a.png")
    Path("a.txt").write_text("10 10 30 10 30 20 10 20 [bold]ship 0\n")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["boxwise", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        text = re.sub(r"\x1b\[[\d;]*m|│", "", "".join(capsys.readouterr()))
        return stop.value.code, " ".join(text.split())

    return run
