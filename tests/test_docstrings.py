"""Every public function says what it takes and gives. It has an example that runs, and so does every PyTorch module."""

import doctest
import importlib
import inspect
import re
import types

import numpy as np
import pytest
import torch

import boxwise
from tests.references.signatures import MODULES

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
FUNCTIONS = [name for name, thing in PUBLIC.items() if inspect.isfunction(thing)]
TORCH_MODULES = [name for name, thing in PUBLIC.items() if torch.nn.Module in getattr(thing, "__mro__", ())]
FILE_CLASSES = [name for name in PUBLIC if re.match(r"boxwise\.(labels|scenes)\.[A-Z][a-z]", name)]
PUBLIC |= {
    f"{name}.{method}": getattr(PUBLIC[name], method)
    for name in FILE_CLASSES
    for method, thing in vars(PUBLIC[name]).items()
    if not method.startswith("_") and isinstance(thing, classmethod | types.FunctionType)
}
METHODS = [name for name in PUBLIC if name.rpartition(".")[0] in FILE_CLASSES]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docstring_has_every_argument_and_the_result(name):
    text = inspect.getdoc(PUBLIC[name])
    arguments = text.partition("\nArgs:\n")[2].partition("\nReturns:\n")[0]
    assert re.findall(r"^    (\w+):", arguments, re.MULTILINE) == list(inspect.signature(PUBLIC[name]).parameters)
    assert "\nReturns:\n" in text


@pytest.mark.parametrize("name", FUNCTIONS + TORCH_MODULES + FILE_CLASSES + METHODS)
def test_the_example_runs_and_prints_what_it_says(name, tmp_path, monkeypatch):
    """It may take `boxwise`, `np` and `torch` to be imported."""
    monkeypatch.chdir(tmp_path)
    text, report = inspect.getdoc(PUBLIC[name]).partition("\nExample:\n")[2], []
    example = doctest.DocTestParser().get_doctest(text, {"boxwise": boxwise, "np": np, "torch": torch}, name, None, 0)
    assert f"{name.rpartition('.')[2]}(" in text
    assert doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed == 0, "".join(report)
