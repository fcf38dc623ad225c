"""Image sizes and box counts that `torch.compile` and `torch.export` leave open."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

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
    torch.compiler.reset()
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


@pytest.mark.parametrize("options", [{"sizes": (50, 60)}, {"sizes": [(50, 60)]}, {"normalized": True, "which": [True]}])
def test_boxes_alone_flip_under_compile_with_listed_options(options):
    def flipped(boxes):
        return boxwise.flip(None, boxes, **options).boxes

    torch.compiler.reset()
    assert torch.equal(torch.compile(flipped, fullgraph=True, backend="aot_eager")(BOXES), flipped(BOXES))


@pytest.mark.parametrize("padded", [False, True])
def test_one_compiled_flip_serves_all_image_sizes(padded):
    def flipped(images, boxes):
        return boxwise.flip(images, boxes, sizes=(images.shape[2] - 1, images.shape[3] - 2) if padded else None)

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(flipped, fullgraph=True, backend=counter)
    for height, width in ((5, 7), (6, 9), (8, 11), (13, 10)):
        given = torch.rand(2, 3, height, width), torch.rand(2, 3, 4)
        torch.testing.assert_close(compiled(*given), flipped(*given), rtol=0, atol=0)
    assert counter.frame_count <= 2  # PyTorch first compiles for the very sizes that it sees
