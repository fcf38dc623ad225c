import sys

import pytest

from boxwise.runtime.status import LOGGER


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _the_same_with_a_cold_cache(monkeypatch):
    """A command says when it is compiling."""
    monkeypatch.setattr(LOGGER, "disabled", True)


@pytest.fixture
def rasterio():
    return pytest.importorskip("rasterio")


@pytest.fixture
def without_rasterio(monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
