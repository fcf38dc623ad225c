"""What a release pickled or exported opens in every later one, and works as a new object does.

`python -m tests.store_release` adds the files of this version to `stored/`. None that is there may ever change.
"""

import dataclasses
import importlib
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import boxwise
from boxwise import labels, nn, scenes
from boxwise.compat import detectron2, mmcv, torchvision
from boxwise.core.results import RESULTS
from tests.references.signatures import MODULES

FOLDER = Path(__file__).with_name("stored")
RELEASES = sorted(path.stem for path in FOLDER.glob("*.pickle"))
BOXES = np.float32([[0, 0, 4, 4], [1, 1, 6, 5]])


def examples():
    """An object of each class that users hold."""
    evaluator = scenes.Evaluator("coco")
    evaluator.update("a", BOXES, [0.9, 0.8], [0, 1], BOXES[:1], [0])
    quads = [[0, 0, 4, 0, 4, 4, 0, 4]]
    table = labels.Labels(quads=quads, image_index=[0], class_index=[0], images=["a"], classes=["ship"], scores=[0.5])
    return [
        *(result(*[BOXES] * len(result._fields)) for result in RESULTS),
        evaluator, evaluator.compute(), table, scenes.Tiles(table, ["A note."]),
        labels.FileError("a.txt", "a cause", 3),
        nn.RoIAlign(2, scale=0.5), nn.RoISample((2, 3), padding="zero"), nn.IoULoss(mode="giou"), nn.RandomFlip(1.0),
        nn.Letterbox(4, fill=1), nn.RandomAffine(degrees=(90, 90)), nn.Mosaic(8).eval(),
        torchvision.RoIAlign(2, 0.5, 2), torchvision.MultiScaleRoIAlign(["a"], 2, 2),
        mmcv.RoIAlign(2, 0.5), mmcv.RoIAlignRotated(2, 0.5, clockwise=True),
        mmcv.RoIPool(2, 0.5), mmcv.RiRoIAlignRotated(2, 0.5, num_orientations=1),
        detectron2.ROIAlign(2, 0.5, 2), detectron2.ROIAlignRotated(2, 0.5, 2),
    ]  # fmt: skip


def arguments_for(module):
    maps, boxes = torch.arange(64.0).view(1, 1, 8, 8), torch.from_numpy(BOXES)
    if isinstance(module, nn.IoULoss):
        return boxes, boxes + 1
    if isinstance(module, torchvision.MultiScaleRoIAlign):
        return {"a": maps}, [boxes], [(8, 8)]
    if type(module).__module__ == nn.__name__:
        return maps, boxes
    return maps, torch.tensor([[0.0, 2, 2, 5, 4, 0.5]])[:, : 6 if "Rotated" in type(module).__name__ else 5]


def behaviour(value):
    """All that an object shows to its user, as plain data."""
    if isinstance(value, torch.nn.Module):
        return behaviour(value(*arguments_for(value)))
    if isinstance(value, scenes.Evaluator):
        value.update("b", BOXES, [0.7, 0.95], [0, 0], BOXES[1:], [0])
        return behaviour(value.compute())
    if dataclasses.is_dataclass(value):
        return {field.name: behaviour(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return {name: behaviour(part) for name, part in value._asdict().items()}
    return str(value) if isinstance(value, Exception) else value.numpy() if isinstance(value, torch.Tensor) else value


def test_every_public_class_has_an_example():
    public = [getattr(module, name) for module in map(importlib.import_module, MODULES) for name in module.__all__]
    public.remove(mmcv.MultiScaleDeformableAttnFunction)  # it is only a name for its `apply`
    assert {type(example) for example in examples()} == {*RESULTS, *filter(inspect.isclass, public)}
    assert boxwise.__version__ in RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_old_pickles_work(release):
    new = {type(example): example for example in examples()}
    for old in pickle.loads((FOLDER / f"{release}.pickle").read_bytes()):
        expected = behaviour(new[type(old)])
        if isinstance(old, scenes.Evaluation) and release == "0.1.0":  # it holds no boxes to work these out from
            expected |= {"best_f1": {}, "matches": None}
        np.testing.assert_equal(behaviour(old), expected, type(old).__name__)


@pytest.mark.parametrize("release", RELEASES)
def test_old_pickles_of_the_functions_work(release):
    functions = pickle.loads((FOLDER / release / "functions.pkl").read_bytes())
    assert len(functions) >= 22
    assert functions == {name: getattr(boxwise, name) for name in functions}
    assert b"boxwise.ops" not in pickle.dumps(functions)


@pytest.mark.parametrize("release", RELEASES)
def test_an_old_exported_program_gives_its_stored_results(release):
    if torch.__version__ < (2, 14):
        pytest.skip("the program was saved by PyTorch 2.14")
    program, stored = torch.export.load(FOLDER / release / "program.pt2"), np.load(FOLDER / release / "program.npz")
    found = program.module()(*(torch.from_numpy(stored[name]) for name in sorted(stored) if name.startswith("in")))
    expected = [stored[name] for name in sorted(stored) if name.startswith("out")]
    for part, wanted in zip(torch.utils._pytree.tree_leaves(found), expected, strict=True):
        torch.testing.assert_close(part, torch.from_numpy(wanted))
