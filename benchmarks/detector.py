"""torchvision's Faster R-CNN, with its own box operators and with Boxwise's. GPU only."""

import contextlib
import functools

import torch
import torchvision

from benchmarks import inputs
from benchmarks.harness.rows import Row
from boxwise.compat import torchvision as stand_ins

CLASSES, TRUTHS, IMAGE_SIZES = 91, 20, [(800, 1333), (800, 1200)]
CANDIDATES = 1000  # an image, in the last suppression


@contextlib.contextmanager
def with_boxwise(model):
    """Swap Boxwise's suppression, overlap and pooling into a two-stage torchvision detector, for a while."""
    theirs = model.roi_heads.box_roi_pool
    pool = stand_ins.MultiScaleRoIAlign(theirs.featmap_names, theirs.output_size, theirs.sampling_ratio)
    swaps = [
        (torchvision.ops.boxes, "batched_nms", stand_ins.batched_nms),
        (torchvision.ops.boxes, "box_iou", stand_ins.box_iou),
        (model.rpn, "box_similarity", stand_ins.box_iou),
        (model.roi_heads, "box_roi_pool", pool),
    ]
    originals = [(owner, name, getattr(owner, name)) for owner, name, _ in swaps]
    try:
        for swap in swaps:
            setattr(*swap)
        yield
    finally:
        for original in originals:
            setattr(*original)


def batch(device):
    generator = torch.Generator().manual_seed(0)
    images = [torch.rand(3, *size, generator=generator).to(device) for size in IMAGE_SIZES]
    targets = []
    for seed in range(len(images)):
        boxes = inputs.scatter(TRUTHS, 500, seed)
        boxes[:, :2] += 150
        boxes[:, 2:4] *= 3
        labels = torch.randint(1, CLASSES, (TRUTHS,), generator=generator)
        targets.append({"boxes": torch.from_numpy(inputs.upright(boxes)).to(device), "labels": labels.to(device)})
    return images, targets


@torch.no_grad()
def calibrate(model, images, targets):
    """Make an untrained model infer like a trained one: with fitted batch norms, and some scores over the threshold."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    model.train()(images, targets)
    logits = []
    with model.roi_heads.box_predictor.register_forward_hook(lambda module, given, result: logits.append(result[0])):
        model.eval()(images)
    scores = logits[0].softmax(1)[:, 1:].flatten()
    model.roi_heads.score_thresh = scores.topk(CANDIDATES * len(images)).values[-1].item()


def rows(device):
    torch.manual_seed(0)
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=CLASSES).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, momentum=0.9)  # all the work, on weights that stay put
    images, targets = batch(device)
    calibrate(model, images, targets)

    def train(half):
        torch.cuda.manual_seed(0)  # for the samplers of anchors and proposals
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16, half):
            losses = model(images, targets)
        sum(losses.values()).backward()
        optimizer.step()
        return {name: loss.detach() for name, loss in losses.items()}

    @torch.inference_mode()
    def infer(half):
        with torch.autocast(device, torch.float16, half):
            return [found["scores"] for found in model(images)]

    def row(name, step, half):
        theirs = functools.partial(step, half)
        tolerance = 1e-2 if half else 1e-4

        def ours():
            with with_boxwise(model):
                return theirs()

        def check(found):
            torch.testing.assert_close(found, theirs(), rtol=tolerance, atol=0)

        name = f"Faster R-CNN R50-FPN, 2 images, {name}, {'float16 autocast' if half else 'float32'}"
        return Row(name, ours, check, {"torchvision": theirs})

    for name, step in (("inference", infer), ("training step", train)):
        model.train(step is train)
        for half in (False, True):
            yield row(name, step, half)
