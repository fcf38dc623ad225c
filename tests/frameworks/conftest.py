"""Tests in the real frameworks, which `make test-frameworks` installs. They run offline, with telemetry off."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import boxwise
from boxwise.integrations.api import unpatch

ROOT = Path(__file__).parents[2]
SITECUSTOMIZE = """
import logging, sys

def refuse_other_hosts(event, arguments):
    address = arguments[1] if event == "socket.connect" else arguments if event == "socket.getaddrinfo" else None
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "localhost"):
        print("REFUSED", address, file=sys.stderr)
        raise OSError("these tests run offline")

sys.addaudithook(refuse_other_hosts)
logging.getLogger("boxwise").addHandler(logging.StreamHandler())
logging.getLogger("boxwise").setLevel("DEBUG")
"""


@pytest.fixture(scope="session", autouse=True)
def _offline():
    """Any attempt to reach a host fails, and fails the run even if the framework hides the error."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("these tests run offline")

    def connect_locally(self, address, connect=socket.socket.connect):
        return connect(self, address) if self.family == socket.AF_UNIX else refuse(address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(socket.socket, "connect", connect_locally)
        yield
    assert attempts == []


@pytest.fixture(scope="session")
def ultralytics(_offline, tmp_path_factory):
    """The package, which reads its settings when it is imported. So no test imports it before this."""
    import matplotlib

    home = tmp_path_factory.mktemp("ultralytics")
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(home))
    os.environ.pop("ULTRALYTICS_API_KEY", None)
    import ultralytics

    assert not ultralytics.utils.ONLINE
    assert not ultralytics.utils.AUTOINSTALL
    ultralytics.settings.update(
        sync=False, **{f"{name}_dir": str(home / name) for name in ("datasets", "runs", "weights")}
    )
    for name in "Arial.ttf", "Arial.Unicode.ttf":  # which it would download to check a data set
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        shutil.copy(font, ultralytics.utils.USER_CONFIG_DIR / name)
    return ultralytics


@pytest.fixture(scope="session")
def mmdet(_offline):
    """The package, imported with the stand-in for mmcv's compiled module. That stays, and the rest is unpatched."""
    with mock.patch.dict(os.environ):
        boxwise.patch("mmcv")
    import mmdet.utils

    mmdet.utils.register_all_modules()
    unpatch()
    return mmdet


@pytest.fixture(scope="session")
def mmrotate(mmdet):
    import mmrotate.utils

    mmrotate.utils.register_all_modules(init_default_scope=False)
    return mmrotate


@pytest.fixture(scope="session")
def transformers(_offline):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    import transformers

    return transformers


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Where a model runs. Triton's interpreter is too slow for one."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
        monkeypatch.setattr("torch.backends.cudnn.enabled", False)  # its TF32 would magnify the last bits
    return request.param


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Run Python, offline, and return what Boxwise logged there. This `sitecustomize` has to be chained to."""
    monkeypatch.chdir(tmp_path)
    Path("sitecustomize.py").write_text(SITECUSTOMIZE)
    folders = tmp_path, ROOT, Path(boxwise.__file__).parents[1]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(*arguments):
        process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600)
        assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
        assert "REFUSED" not in process.stderr
        assert "Boxwise leaves" not in process.stderr
        return process.stderr

    return run
