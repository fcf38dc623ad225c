"""Calls off the beaten track: sizes that a tracer leaves open, autograd's rarer modes, and missing arguments."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torchvision import tv_tensors

import boxwise

BOXES = torch.tensor([[1.0, 2, 30, 40], [3, 4, 20, 50], [5, 1, 9, 8]])
DELTAS = torch.linspace(-0.3, 0.3, 12).reshape(3, 4)
SCORES = torch.tensor([[0.5, 0.9, 0.7]])


class Clipping(torch.nn.Module):
    def forward(self, image, boxes):
        size = image.shape[-2:]
        proposals = boxwise.propose(SCORES, DELTAS[None], boxes, size, max_keep=3)
        return boxwise.clip(boxes, size), boxwise.decode(DELTAS.expand(3, 3, 4), boxes, clip_to=size), proposals.boxes


def test_one_compiled_graph_serves_all_image_sizes():
    torch._dynamo.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(Clipping(), fullgraph=True, backend=counter)
    for side in range(10, 15):
        image = torch.zeros(3, side, side + 7)
        torch.testing.assert_close(compiled(image, BOXES), Clipping()(image, BOXES), rtol=0, atol=0)
    assert counter.frame_count == 2  # the first takes the size for a constant


def test_an_exported_program_takes_any_image_size():
    free = {1: torch.export.Dim("height"), 2: torch.export.Dim("width")}
    program = torch.export.export(Clipping(), (torch.zeros(3, 10, 12), BOXES), dynamic_shapes=(free, None))
    image = torch.zeros(3, 21, 25)
    torch.testing.assert_close(program.module()(image, BOXES), Clipping()(image, BOXES), rtol=0, atol=0)


def test_an_exported_program_may_pad_to_the_box_count():
    class Padded(torch.nn.Module):
        def forward(self, boxes, scores):
            return boxwise.nms_padded(boxes, scores, 0.3, boxes.shape[1]).indices

    free = {1: torch.export.Dim("count")}
    program = torch.export.export(Padded(), (BOXES[None], SCORES), dynamic_shapes=(free, free))
    assert program.module()(BOXES[None, :2], SCORES[:, :2]).tolist() == [[1, -1]]


def test_backward_runs_under_hooks_on_saved_tensors():
    deltas = DELTAS.clone().requires_grad_()
    expected = torch.autograd.grad(boxwise.decode(deltas, BOXES).square().sum(), deltas, create_graph=True)
    with torch.autograd.graph.save_on_cpu():
        found = torch.autograd.grad(boxwise.decode(deltas, BOXES).square().sum(), deltas)
    torch.testing.assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_jvp_raises_rather_than_giving_zeros():
    with pytest.raises(RuntimeError, match="no forward-mode gradients"):
        torch.func.jvp(boxwise.area, (BOXES,), (DELTAS,))
    _, tangent = torch.func.jvp(lambda x: x * boxwise.area(BOXES), (SCORES,), (torch.ones(1, 3),))
    assert torch.equal(tangent[0], boxwise.area(BOXES))


@pytest.mark.parametrize(
    ("function", "name"),
    [(boxwise.iou, "b"), (boxwise.iou_loss, "target"), (boxwise.encode, "anchors"), (boxwise.decode, "anchors")],
)
def test_missing_boxes_are_named(function, name):
    with pytest.raises(TypeError, match=f"{name} must be an array of boxes, got None"):
        function(np.zeros((1, 4)), None)


def test_levels_of_bounding_boxes_bring_their_format():
    def typed(fmt):
        return tv_tensors.BoundingBoxes(BOXES, format=fmt, canvas_size=(60, 60))

    def proposed(anchors, **options):
        return boxwise.propose([SCORES] * 2, [DELTAS[None]] * 2, anchors, (60, 60), max_keep=6, **options).boxes

    assert torch.equal(proposed([typed("XYWH")] * 2), proposed([BOXES] * 2, fmt="xywh"))
    with pytest.raises(ValueError, match="anchors must have one format on every level"):
        proposed([typed("XYWH"), typed("XYXY")])


@pytest.mark.parametrize("options", [{"sizes": (50, 60)}, {"sizes": [(50, 60)]}, {"normalized": True, "which": [True]}])
def test_boxes_alone_flip_under_compile_with_listed_options(options):
    def flipped(boxes):
        return boxwise.flip(None, boxes, **options).boxes

    torch._dynamo.reset()
    assert torch.equal(torch.compile(flipped, fullgraph=True, backend="aot_eager")(BOXES), flipped(BOXES))
