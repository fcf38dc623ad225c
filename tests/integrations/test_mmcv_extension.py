"""When `mmcv._ext` is Boxwise's, in a package of that name which holds only mmcv's way of loading it."""

import importlib
import importlib.machinery
import importlib.util
import logging
import sys

import pytest
import torch

import boxwise


@pytest.fixture
def package(tmp_path, monkeypatch):
    root = tmp_path / "mmcv"
    (root / "utils").mkdir(parents=True)
    for name in "__init__.py", "utils/__init__.py", "utils/ext_loader.py":
        (root / name).touch()
    (root / "ops.py").write_text("import mmcv.utils.ext_loader, mmcv._ext")
    monkeypatch.syspath_prepend(tmp_path)
    yield root
    for name in [name for name in sys.modules if name.partition(".")[0] == "mmcv"]:
        del sys.modules[name]


def extension():
    importlib.import_module("mmcv.ops")
    assert sys.modules["mmcv"]._ext is sys.modules["mmcv._ext"]
    return sys.modules["mmcv._ext"]


def assert_is_the_stand_in(module):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [20, 0, 30, 8]])
    assert module.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), iou_threshold=0.5, offset=0).tolist() == [1, 2]
    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.indice_conv_forward"):
        module.indice_conv_forward(boxes, name=1)
    assert not hasattr(module, "__path__")


@pytest.mark.parametrize("imported_before", [False, True])
def test_a_missing_module_is_supplied(package, imported_before):
    if imported_before:
        importlib.import_module("mmcv")
    boxwise.patch("mmcv")
    assert importlib.util.find_spec("mmcv._ext")
    assert_is_the_stand_in(extension())
    assert importlib.util.find_spec("mmcv._ext")


def test_a_module_that_fails_to_load_is_supplied_and_the_log_says_why(package, caplog):
    (package / f"_ext{importlib.machinery.EXTENSION_SUFFIXES[0]}").write_bytes(b"built for another machine")
    boxwise.patch("mmcv")
    with caplog.at_level(logging.INFO, "boxwise"):
        assert_is_the_stand_in(extension())
    assert "Boxwise supplies mmcv._ext, which fails to load: " in caplog.text


def test_a_module_that_loads_stays(package):
    (package / "_ext.py").write_text("nms = 'their own'")
    boxwise.patch("mmcv")
    assert extension().nms == "their own"
    assert extension().__spec__.origin == str(package / "_ext.py")
    assert not hasattr(extension(), "softnms")


def test_a_patch_that_comes_after_a_failed_import_warns(package):
    with pytest.raises(ModuleNotFoundError):
        extension()
    with pytest.warns(RuntimeWarning, match="before importing mmcv"):
        boxwise.patch("mmcv")
    assert_is_the_stand_in(extension())
