"""torchvision's Faster R-CNN, stock and patched. GPU only."""

import functools

import torch
import torchvision

from benchmarks import inputs
from benchmarks.harness.patching import patched
from benchmarks.harness.rows import Row
from boxwise.integrations.replacing import originals

CLASSES, TRUTHS, IMAGE_SIZES = 91, 20, [(800, 1333), (800, 1200)]
CANDIDATES = 1000  # an image, in the last suppression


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
        ours = functools.partial(step, half)
        stock, tolerance = originals()(ours), 1e-2 if half else 1e-4

        def check(found):
            torch.testing.assert_close(found, stock(), rtol=tolerance, atol=0)

        name = f"Faster R-CNN R50-FPN, 2 images, {name}, {'float16 autocast' if half else 'float32'}"
        return Row(name, ours, check, {"stock": stock})

    with patched("torchvision"):
        for name, step in (("inference", infer), ("training step", train)):
            model.train(step is train)
            for half in (False, True):
                yield row(name, step, half)
