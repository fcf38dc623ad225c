"""Tests in the real frameworks, which `make test-frameworks` installs. They run offline, with telemetry off."""

import os
import shutil
import socket
from pathlib import Path

import pytest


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
    """The package. Its models import mmcv's compiled operators, which mmcv-lite lacks and no assigner calls."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmcv.utils.ext_loader.load_ext", lambda name, functions: None)
        import mmdet.models
    return mmdet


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
