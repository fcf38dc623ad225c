"""Public test vectors and data, which live outside the repository, in the folder that BOXWISE_TEST_DATA names."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

ROOT = os.environ.get("BOXWISE_TEST_DATA")
REASON = "set BOXWISE_TEST_DATA to the folder that holds vectors/ and data/"


def data_file(name):
    if ROOT is None:
        pytest.skip(REASON)
    return Path(ROOT, "data", name)


def cases(name, *kinds):
    """Parametrise the argument `case` with the cases of vectors/`name`.json; all of them, or those of `kinds`."""
    if ROOT is None:
        return pytest.mark.parametrize("case", [pytest.param(None, marks=pytest.mark.skip(reason=REASON))])
    found = json.loads(Path(ROOT, "vectors", f"{name}.json").read_text())["cases"]
    chosen = [case for case in found if not kinds or case["kind"] in kinds]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=[case.get("name", str(n)) for n, case in enumerate(chosen)])


def floats(case, name):
    return np.array(case["inputs"][name], np.float32)
