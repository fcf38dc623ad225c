"""Proposals, beside the decoding and filtering of torchvision's region proposal network."""

import numpy as np
import torch
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RegionProposalNetwork

import boxwise
from benchmarks.harness.rows import Row, Target, deferred, put

SIZE, STRIDES, BATCH = (800, 1216), (4, 8, 16, 32, 64), 2


@deferred
def _row(name, device, pre_nms):
    """Faster R-CNN's pyramid, with distinct random scores so that both sides have one right answer."""
    grids = [torch.empty(1, 1, -(-SIZE[0] // stride), -(-SIZE[1] // stride)) for stride in STRIDES]
    generator = AnchorGenerator([(8 * stride,) for stride in STRIDES], [(0.5, 1.0, 2.0)] * len(STRIDES))
    anchors = generator(ImageList(torch.empty(1, 1, *SIZE), [SIZE]), grids)[0].numpy()
    counts, rng = [3 * grid.numel() for grid in grids], np.random.default_rng(0)
    logits = rng.permutation(np.linspace(-3, 1, BATCH * len(anchors), dtype=np.float32)).reshape(BATCH, -1)
    deltas = rng.normal(0, 0.2, (BATCH, len(anchors), 4)).astype(np.float32)
    levels = [
        [put(level.copy(), device) for level in np.split(array, np.cumsum(counts)[:-1], axis)]
        for array, axis in ((logits, 1), (deltas, 1), (anchors, 0))
    ]
    logits, deltas, anchors = (torch.from_numpy(array).to(device) for array in (logits, deltas, anchors))
    limits = {"training": pre_nms}
    network = RegionProposalNetwork(generator, torch.nn.Identity(), 0.7, 0.3, 256, 0.5, limits, limits, 0.7)

    def theirs():
        boxes = network.box_coder.decode(deltas.view(-1, 4), [anchors] * BATCH).view(BATCH, -1, 4)
        return network.filter_proposals(boxes, logits, [SIZE] * BATCH, counts)[0]

    def check(result):
        for boxes, expected in zip(result.boxes, theirs(), strict=True):
            torch.testing.assert_close(torch.as_tensor(boxes), expected, atol=1e-2, rtol=0)

    return Row(
        name,
        lambda: boxwise.propose(*levels, SIZE, pre_nms=pre_nms, max_keep=pre_nms, min_size=network.min_size),
        check,
        {"torchvision RPN": theirs},
        target=Target(speedup=4),
    )


def rows(device):
    for pre_nms in 2000, 1000:
        yield _row(f"propose {pre_nms:,} of {BATCH} × 242,991 anchors", device, pre_nms)
