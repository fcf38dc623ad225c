"""One replacement, in a made-up framework."""

import copy
import dataclasses
import importlib
import inspect
import io
import pickle
import random
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from boxwise.integrations import imports, replacing
from boxwise.integrations.calls import Call, methods_of
from boxwise.integrations.replacing import Replacement, originals

pytestmark = pytest.mark.filterwarnings("error:Boxwise leaves")

SOURCE = '''
import random, numpy, torch

def area(sides: torch.Tensor, scale: float = 1.0):
    """Its own words."""
    return sides[:, 0] * sides[:, 1] * scale

class Base(torch.nn.Module):
    def forward(self, sides, scale=1.0):
        return sides.prod(1) * scale

class Head(Base):
    def __init__(self):
        super().__init__()
        self.measure = area

    @torch.no_grad()
    def forward(self, sides, scale=1.0):
        return super().forward(self.rule(sides), scale)

    def rule(self, sides):
        return sides
'''
SIDES = torch.tensor([[2.0, 3.0], [4.0, 5.0]])
AREAS = torch.tensor([6.0, 20.0])
runs = []


@dataclasses.dataclass
class Area(Call):
    sides: torch.Tensor
    scale: float = 1.0

    def case(self):
        return self.scale if self.scale > 0 else None

    def sample(self, samples):
        return dataclasses.replace(self, sides=samples.uniform(1, 2, 7, 2, leaf=True))

    def run(self):
        if self.sides.shape[1] != 2:
            raise ValueError("sides must have two columns")
        runs.append(len(self.sides))
        return (self.sides[:, :1, None] @ self.sides[:, None, 1:]).flatten() * self.scale  # which autocast would round


@dataclasses.dataclass
class HeadArea(Call):
    head: torch.nn.Module
    sides: torch.Tensor
    scale: float = 1.0

    def case(self):
        return methods_of(self.head, sys.modules["toy"].Head)

    sample, run = Area.sample, Area.run


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Write the framework, with one piece of its text changed. Return a function that patches and imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    runs.clear()

    def start(old="", new="", *, early=False):
        assert old in SOURCE
        (tmp_path / "toy.py").write_text(SOURCE.replace(old, new, 1))
        importlib.invalidate_caches()
        before = early and early(importlib.import_module("toy"))
        for replacement in Replacement("toy", "area", Area), Replacement("toy", "Head.forward", HeadArea):
            imports.after_import("toy", replacement.install)
        assert ("toy" in sys.modules) == bool(early)
        return before or importlib.import_module("toy")

    yield start
    sys.modules.pop("toy", None)


def test_each_case_is_compared_once_and_the_others_keep_the_original(toy):
    area = toy().area
    for scale in 1.0, 1.0, 2.0, -1.0:
        assert_close(area(sides=SIDES, scale=scale), AREAS * scale)
    assert runs == [7, 2, 2, 7, 2]


def test_the_module_keeps_its_own_loader_and_is_patched_again_after_a_reload(toy):
    module = toy()
    assert type(module.__loader__) is type(module.__spec__.loader) is importlib.machinery.SourceFileLoader
    assert_close(importlib.reload(module).area(SIDES), AREAS)
    assert runs == [7, 2]


def test_names_and_models_from_before_the_patch_are_reached_and_pickle_as_before(toy):
    area, head, stored = toy(early=lambda module: (module.area, (head := module.Head()), pickle.dumps(head)))
    for function in area, head.measure, head, copy.deepcopy(head):
        assert_close(function(SIDES), AREAS)
    assert runs == [7, 2, 2, 7, 2, 2]
    assert pickle.dumps(head) == stored


def test_the_function_looks_as_it_did(toy):
    area = toy().area
    assert (area.__module__, area.__name__, area.__doc__) == ("toy", "area", "Its own words.")
    assert inspect.getfullargspec(area).args == ["sides", "scale"]
    assert "sides[:, 0]" in inspect.getsource(area)


def test_decorators_stay(toy):
    assert not toy().Head()(SIDES.clone().requires_grad_()).requires_grad
    assert runs == [7, 2]


def test_a_subclass_or_an_object_that_overrides_a_rule_keeps_it(toy):
    stock = toy().Head
    own, changed = type("Own", (stock,), {"rule": lambda self, sides: 2 * sides})(), stock()
    changed.rule = lambda sides: 2 * sides
    assert_close([own(SIDES), changed(SIDES)], [4 * AREAS] * 2)
    assert runs == []
    assert_close(type("Same", (stock,), {"other": lambda self: None})()(SIDES), AREAS)
    assert runs == [7, 2]


def test_a_rule_that_is_changed_later_is_noticed(toy):
    head = toy().Head()
    head(SIDES)
    type(head).rule = lambda self, sides: 2 * sides
    with pytest.warns(RuntimeWarning, match="toy.Head.forward"):
        assert_close(head(SIDES), 4 * AREAS)


@pytest.mark.parametrize(
    ("old", "new", "given", "reason"),
    [
        ("1] * scale", "1] * scale * 1.01", (), "other results"),
        ("sides[:, 0] *", "sides[:, 0].detach() *", (), "other gradients"),
        ("1] * scale", "1] * scale * torch.ones(2)", (), "raised RuntimeError"),
        ("float = 1.0", "float = 2.0", (), "parameters have changed"),
        ("float = 1.0", "float = 1.0, more=0", (1.0, 5), "a call that Boxwise does not know"),
    ],
)
def test_a_changed_original_is_left_as_it_is_with_one_warning(toy, old, new, given, reason):
    area, sides = toy(old, new).area, SIDES.clone().requires_grad_()
    with pytest.warns(RuntimeWarning, match=f"Boxwise leaves toy.area as it is .*{reason}") as caught:
        found = [area(sides, *given) for _ in range(3)]
    assert len(caught) == 1
    assert 2 not in runs
    with originals():
        assert_close(found, [area(sides, *given)] * 3)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("@torch.no_grad()\n    def forward", "def onward", "no such"),
        ("class Base", "area = random.choice\nclass Base", "moved"),
    ],
)
def test_a_function_that_is_gone_is_named(toy, old, new, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        toy(old, new)


def test_a_new_option_that_nobody_gives_does_no_harm(toy):
    assert_close(toy("float = 1.0", "float = 1.0, more=0").area(SIDES), AREAS)
    assert runs == [7, 2]


def test_the_original_gets_what_boxwise_refuses_and_raises_its_own_errors(toy):
    area = toy().area
    assert_close(area(torch.ones(1, 3)), torch.ones(1))
    with pytest.raises(TypeError, match=r"area\(\) got an unexpected keyword argument 'size'"):
        area(SIDES, size=2)
    with pytest.raises(IndexError):
        area(torch.ones(1, 1))
    assert_close(area(SIDES), AREAS)
    assert runs == [7, 2]


def test_subclasses_of_tensors_and_devices_without_kernels_keep_the_original(toy, monkeypatch):
    area, own = toy().area, type("Own", (torch.Tensor,), {})
    assert type(area(SIDES.as_subclass(own))) is own
    assert area(SIDES.to("meta")).is_meta
    monkeypatch.setattr(replacing, "has_kernels", lambda device: False)
    assert_close(area(SIDES), AREAS)
    assert runs == []


def test_the_comparison_advances_no_generator(toy):
    draws = "    random.random(), numpy.random.rand(), torch.rand(1)\n    return sides[:, 0]"
    area, states = (
        toy("    return sides[:, 0]", draws).area,
        (random.getstate, np.random.get_state, torch.get_rng_state),
    )
    before = [state() for state in states]
    area(SIDES)
    assert runs == [7, 2]
    np.testing.assert_equal([random.getstate(), np.random.get_state()], before[:2])
    assert torch.equal(torch.get_rng_state(), before[2])


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, torch.enable_grad, lambda: torch.autocast("cpu", torch.bfloat16)]
)
def test_the_comparison_leaves_the_modes_of_pytorch_as_they_are(toy, mode):
    def modes():
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")

    area = toy().area
    with mode():
        before = modes()
        assert area(SIDES.clone().requires_grad_()).tolist() == AREAS.tolist()
        assert modes() == before
    assert runs == [7, 2]


@pytest.mark.parametrize("reentrant", [False, True])
def test_the_first_use_may_be_in_a_checkpointed_block(toy, reentrant):
    sides = SIDES.clone().requires_grad_()
    checkpoint(toy().area, sides, use_reentrant=reentrant).sum().backward()
    assert_close(sides.grad, SIDES.flip(1))
    assert runs.count(2) == 2


def test_scripted_traced_compiled_and_exported_programs_hold_the_original(toy):
    area = toy().area
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, sides: area(sides)})()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit")
        scripted, file = torch.jit.script(area), io.BytesIO()
        torch.jit.save(scripted, file)
        programs = [scripted, torch.jit.trace(area, SIDES, check_trace=False), torch.fx.symbolic_trace(module)]
    programs += [torch.compile(module, backend="eager", fullgraph=True), torch.export.export(module, (SIDES,)).module()]
    assert_close([program(SIDES) for program in programs], [AREAS] * 5)
    assert runs == []
