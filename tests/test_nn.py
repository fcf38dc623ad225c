import inspect
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import boxwise
from boxwise import nn
from tests.references.boxes import random_boxes

FUNCTIONS = {
    nn.RoIAlign: boxwise.roi_align,
    nn.RoISample: boxwise.roi_sample,
    nn.IoULoss: boxwise.iou_loss,
    nn.RandomFlip: boxwise.random_flip,
    nn.Letterbox: boxwise.letterbox,
    nn.RandomAffine: boxwise.random_affine,
    nn.Mosaic: boxwise.mosaic,
}


@pytest.fixture
def scene(tensors, rng):
    boxes = random_boxes(rng, 3, "obb", 8) / np.float32(2) + np.float32([8, 8, 0, 0, 0])
    return tensors.put(rng.normal(size=(2, 3, 16, 16)), np.float32), tensors.put(boxes), tensors.put([1, 0, 1])


@pytest.mark.parametrize(("module", "function"), FUNCTIONS.items())
def test_a_module_has_the_options_and_defaults_of_its_function(module, function):
    options, arguments = inspect.signature(module).parameters, inspect.signature(module.forward).parameters
    expected = inspect.signature(function).parameters
    assert {*options, *arguments} - {"self"} == set(expected) - {"out"}
    assert all(option.default == expected[name].default for name, option in options.items())
    given = {name: 0.25 + n for n, name in enumerate(options)}
    made = pickle.loads(pickle.dumps(module(**given)))
    assert repr(made) == f"{module.__name__}({', '.join(f'{name}={value}' for name, value in given.items())})"
    assert not made.state_dict()


def test_roi_align(scene):
    images, boxes, index = scene
    maps = [images.requires_grad_(), images[..., ::2, ::2]]
    options = {"scale": [1, 0.5], "sampling_ratio": 2, "fmt": "obb"}
    found = nn.RoIAlign((2, 3), **options)(maps, boxes, index, 1 - index)
    expected = boxwise.roi_align(maps, boxes, index, (2, 3), levels=1 - index, **options)
    assert torch.equal(found, expected)
    assert_close(*(torch.autograd.grad(each.sum(), images) for each in (found, expected)))


def test_roi_sample_follows_its_attributes(scene):
    module = nn.RoISample(3, padding="zero", return_mask=True, fmt="obb")
    module.output_size = 4
    assert_close(module(*scene), boxwise.roi_sample(*scene, 4, padding="zero", return_mask=True, fmt="obb"))


def test_iou_loss(tensors):
    pred, target = tensors.put([[0.0, 0, 2, 2], [0, 0, 1, 1]]).requires_grad_(), tensors.put([[0.0, 0, 4, 2]] * 2)
    loss = nn.IoULoss(reduction="sum")(pred, target, tensors.put([3.0, 0]))
    loss.backward()
    assert loss.item() == pytest.approx(1.5)
    assert pred.grad[:, 2].tolist() == pytest.approx([-0.75, 0])


def test_random_flip_acts_only_in_training(scene):
    module = nn.RandomFlip(1.0, direction="vertical", fmt="obb")
    flipped = module(*scene)
    assert flipped.which.all()
    assert_close(flipped[:2], boxwise.flip(*scene, direction="vertical", fmt="obb"))
    unchanged = module.eval()(*scene)
    assert not unchanged.which.any()
    assert_close(unchanged[:2], scene[:2], rtol=0, atol=0)


def test_random_flip_takes_sizes_and_a_generator():
    boxes = torch.tensor([0.0, 0, 1, 1]).expand(32, 1, 4)
    found = nn.RandomFlip()(None, boxes, sizes=(4, 9), generator=torch.Generator().manual_seed(0))
    assert torch.equal(found.which, torch.rand(32, generator=torch.Generator().manual_seed(0)) < 0.5)
    assert torch.equal(found.boxes[:, 0, 0], 8.0 * found.which)


def test_random_flip_draws_no_number_in_eval_mode():
    module, images, generator = nn.RandomFlip().eval(), torch.ones(4, 1, 2, 2), torch.Generator()
    before = torch.get_rng_state(), generator.get_state()
    assert module(images).which.tolist() == module(images, generator=generator).which.tolist() == [False] * 4
    assert_close((torch.get_rng_state(), generator.get_state()), before, rtol=0, atol=0)


def test_letterbox():
    images, boxes = torch.rand(2, 3, 8, 16), torch.rand(2, 3, 5)
    assert_close(
        nn.Letterbox(8, std=2, fmt="obb")(images, boxes), boxwise.letterbox(images, 8, boxes, std=2, fmt="obb")
    )


@pytest.mark.parametrize("module", [nn.RandomAffine, nn.Mosaic])
def test_random_warps_act_only_in_training(module):
    images, boxes = torch.rand(4, 3, 8, 8), torch.rand(4, 3, 5) * 4
    options, generator = {"degrees": 30, "scale": (2, 3), "std": 2, "fmt": "obb"}, torch.Generator().manual_seed(0)
    expected = FUNCTIONS[module](images, boxes, generator=torch.Generator().manual_seed(0), **options)
    assert_close(module(**options)(images, boxes, generator=generator), expected)
    before = generator.get_state()
    found = module(**options).eval()(images, boxes, generator=generator)
    assert_close((found.images, found.boxes, generator.get_state()), (images / 2, boxes, before), rtol=0, atol=0)
    assert module is nn.RandomAffine or found.index.tolist() == [[image] * 3 for image in range(4)]
