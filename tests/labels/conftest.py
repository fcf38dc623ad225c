import shutil
from pathlib import Path

import pytest


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Work in a folder that holds a copy of `inputs/`: small files, each of a kind that is easy to misread."""
    shutil.copytree(Path(__file__).with_name("inputs"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
