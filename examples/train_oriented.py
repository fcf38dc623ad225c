"""Train a small Oriented R-CNN on generated scenes, then score it on scenes that it has not seen.

    python examples/train_oriented.py -o detections.png
    python examples/train_oriented.py --device cpu --size 128 --batch 8
    python examples/train_oriented.py --onnx detector.onnx

Boxes are `obb`: centre, width, height and clockwise radians. Every tensor of a training step has a fixed shape, with
empty boxes as padding, so the step never waits for the GPU.
"""

import argparse
import importlib.util
import math
import time
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

import boxwise

CLASSES = ("plain", "striped", "banded", "framed")
MARKS = ((0.0, 0.0), (1.0, 0.3), (0.25, 1.0), (0.7, 0.5))  # each class's dark mark, as shares of its length and width
COLORS = ("#ff3838", "#00c8ff", "#ffd600", "#28dc50")
BACKGROUND = len(CLASSES)
TRAINING_SEED, HELD_OUT_SEED = 0, 1

STRIDE = 8
ANCHORS = [(side * stretch, side / stretch) for side in (20, 36, 64) for stretch in (0.7, 1.0, 1.4)]
PROPOSAL_CODER = {"coder": "midpoint", "weights": (2, 2, 2, 2, 2, 2), "fmt": "obb"}
REFINING_CODER = {"coder": "local", "weights": (10, 10, 5, 5, 10), "fmt": "obb"}
AUGMENTATION = {"degrees": 180, "scale": (0.9, 1.1), "translate": 0.5, "flip": 0.5, "fill": 0.25}


class Scenes(NamedTuple):
    images: Tensor  # (B, 3, H, W), from 0 to 1
    boxes: Tensor  # (B, M, 5)
    labels: Tensor  # (B, M), -1 for padding


class Detections(NamedTuple):
    boxes: Tensor  # (B, K, 5)
    labels: Tensor  # (B, K), -1 for padding


def take(rows: Tensor, indices: Tensor) -> Tensor:
    """Pick rows of (B, N, D) or (B, N) by (B, K) indices. A negative index gives row 0, which the caller must mask."""
    images = torch.arange(len(rows), device=rows.device)[:, None]
    return rows[images, indices.clamp(min=0)]


class SceneMaker:
    """Paints marked rectangles of any colour among triangles, lines and specks. Only the mark tells the class."""

    def __init__(self, size: int, device: torch.device, seed: int) -> None:
        self.size, self.device = size, device
        self.generator = torch.Generator(device).manual_seed(seed)
        self.marks = torch.tensor([(1, 1, *mark, 1) for mark in MARKS], device=device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def rectangles(self, shape: tuple[int, int], lengths: tuple[float, float], aspects: tuple[float, float]) -> Tensor:
        x, y = self.uniform(12, self.size - 12, 2, *shape)
        length = self.uniform(*map(math.log, lengths), *shape).exp()
        width = length / self.uniform(*aspects, *shape)
        return torch.stack([x, y, length, width, self.uniform(-math.pi / 2, math.pi / 2, *shape)], -1)

    def __call__(self, batch: int) -> Scenes:
        count = self.size**2 // 3000 + 1
        shape = batch, count
        boxes = self.rectangles(shape, lengths=(20, 80), aspects=(1.5, 4))
        boxes[..., 3].clamp_(min=8)
        # With a threshold of 0, suppression leaves objects that do not overlap at all.
        apart = boxwise.nms_padded(boxes, self.uniform(0, 1, *shape), 0.0, count, fmt="obb").indices
        boxes = take(boxes, apart) * (apart >= 0)[..., None]
        labels = torch.randint(len(CLASSES), shape, device=self.device, generator=self.generator)

        triangles = self.rectangles(shape, lengths=(12, 48), aspects=(1, 3))
        lines = self.rectangles(shape, lengths=(30, 120), aspects=(30, 60))
        specks = self.rectangles(shape, lengths=(3, 8), aspects=(1, 2))
        shapes = torch.cat([triangles, lines, specks, boxes, boxes * self.marks[labels]], 1)
        quads = boxwise.convert(shapes, "obb", "quad")
        quads[:, :count, 6:] = quads[:, :count, 4:6]  # two corners in one place make a triangle
        quads.masked_fill_(shapes[..., 3:4] == 0, math.nan)  # padding is not drawn
        colors = torch.cat([self.uniform(110, 255, batch, 4 * count, 3), self.uniform(0, 80, *shape, 3)], 1)

        images = functional.interpolate(self.uniform(0, 0.5, batch, 3, 8, 8), self.size, mode="bilinear")
        boxwise.draw(images, quads, colors=colors, width=0, fill=1.0, out=images)
        images += self.uniform(-0.15, 0.15, *images.shape)
        return Scenes(images.clamp_(0, 1), boxes, labels.where(apart >= 0, -1))


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    """The first stage turns upright anchors into rotated proposals. The second classifies and refines each of them."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.fine = nn.Sequential(block(3, 16, 2), block(16, 32, 2), block(32, 64, 2), block(64, 64))
        self.coarse = nn.Sequential(block(64, 96, 2), block(96, 96), block(96, 64), nn.Upsample(scale_factor=2))
        self.proposer = nn.Sequential(block(64, 96), nn.Conv2d(96, len(ANCHORS) * 7, 1))
        self.refiner = nn.Sequential(
            nn.Linear(64 * 5 * 5, 256), nn.LayerNorm(256), nn.ReLU(),
            nn.Linear(256, 256), nn.ReLU(),
            nn.Linear(256, len(CLASSES) + 1 + 5),
        )  # fmt: skip
        with torch.no_grad():
            self.proposer[-1].weight.normal_(std=0.01)
            self.proposer[-1].bias.zero_()[::7] = -4.0  # few anchors hold an object
        centres = range(STRIDE // 2, size, STRIDE)
        anchors = torch.tensor([(x, y, w, h) for y in centres for x in centres for w, h in ANCHORS])
        self.register_buffer("anchors", boxwise.convert(anchors, "cxcywh", "xyxy"))

    def first_stage(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the feature map, each anchor's logit and deltas, and the proposals."""
        features = self.fine(images.contiguous(memory_format=torch.channels_last) - 0.5)
        features = features + self.coarse(features)
        outputs = self.proposer(features).permute(0, 2, 3, 1).reshape(images.shape[0], -1, 7)
        logits, deltas = outputs[..., 0], outputs[..., 1:]
        proposals = boxwise.propose(
            logits, deltas, self.anchors, (self.size, self.size),
            pre_nms=self.size**2 // 64, max_keep=self.size**2 // 512, iou_threshold=0.6, **PROPOSAL_CODER,
        )  # fmt: skip
        return features, logits, deltas, proposals.boxes

    def second_stage(self, features: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class logits and the refined box of each of the (B, K, 5) RoIs."""
        pooled = boxwise.roi_align(features, rois, None, 5, scale=1 / STRIDE, sampling_ratio=2, fmt="obb")
        logits, deltas = self.refiner(pooled.flatten(2)).split([len(CLASSES) + 1, 5], -1)
        return logits, boxwise.decode(deltas, rois, **REFINING_CODER)

    def losses(self, images: Tensor, truths: Tensor, labels: Tensor) -> dict[str, Tensor]:
        features, logits, deltas, proposals = self.first_stage(images)
        valid = labels >= 0

        # An anchor answers for the object whose upright envelope it fits. -1 is background and -2 is ignored.
        envelopes = boxwise.convert(truths, "obb", "xyxy")
        matches = boxwise.assign(self.anchors, envelopes, low=0.4, high=0.55, low_quality=0.2, valid=valid).matches
        positive = matches >= 0
        count = positive.sum().clamp(min=1)
        targets = boxwise.encode(take(truths, matches), self.anchors, **PROPOSAL_CODER)
        objectness = functional.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
        losses = {
            "objectness": objectness.where(matches != -2, 0).sum() / count,
            "proposal": (deltas - targets).where(positive[..., None], 0).abs().sum() / count,
        }

        # The truths join the proposals, so that the second stage sees objects from the first step on.
        rois = torch.cat([proposals, truths], 1)
        matches = boxwise.assign(rois, truths, low=0.5, high=0.5, valid=valid, fmt="obb").matches
        positive = matches >= 0
        classes = take(labels, matches).where(positive, BACKGROUND).where(rois[..., 2] > 0, -1)
        logits, boxes = self.second_stage(features, rois)
        misfit = boxwise.iou_loss(boxes, take(truths, matches), weight=positive.float(), reduction="sum", fmt="obb")
        return losses | {
            "class": 2 * functional.cross_entropy(logits.flatten(0, 1), classes.flatten(), ignore_index=-1),
            "iou": 2 * misfit / positive.sum().clamp(min=1),
        }

    @torch.no_grad()
    def detect(self, images: Tensor) -> Detections:
        features, _, _, proposals = self.first_stage(images)
        logits, boxes = self.second_stage(features, proposals)
        scores = logits.softmax(-1)[..., :BACKGROUND].where(proposals[..., 2:3] > 0, 0)
        found = boxwise.multiclass_nms(
            boxes, scores, iou_threshold=0.1, min_score=0.5, max_keep=boxes.shape[1], class_agnostic=True, fmt="obb"
        )
        return Detections(found.boxes, found.classes)

    forward = detect


def augment(scenes: Scenes) -> Scenes:
    """Join each scene to the next three, and warp that mosaic by chance. An object that leaves it becomes padding."""
    images, boxes, labels = (torch.stack([part.roll(-k, 0) for k in range(4)], 1).flatten(0, 1) for part in scenes)
    images, boxes, _, visible, _ = boxwise.mosaic(images, boxes, **AUGMENTATION, fmt="obb")
    shown = (visible > 0.5) & (labels >= 0)
    boxes, labels = boxwise.normalize_angle(boxes, "le90", fmt="obb") * shown[..., None], labels.where(shown, -1)
    boxes, labels = boxes.view(len(images), -1, 5), labels.view(len(images), -1)
    kept = labels.argsort(dim=1, descending=True, stable=True)[:, : 2 * scenes.labels.shape[1]]  # padding goes last
    return Scenes(images, take(boxes, kept), take(labels, kept))


def train(model: Detector, make_scenes: SceneMaker, batch: int, steps: int, seconds: float = math.inf) -> None:
    """Train for `steps`, or for `seconds` after the first step, which compiles the kernels, if that comes sooner."""
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99), weight_decay=0.05, fused=True)
    step, progress, started = 0, 0.0, None
    while progress < 1:
        optimizer.param_groups[0]["lr"] = 4e-3 * min((step + 1) / 20, 1) * min(2 * (1 - progress), 1)
        images, boxes, labels = augment(make_scenes(batch))
        losses = model.losses(images, boxes, labels)
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()

        started = started or time.perf_counter()
        step, elapsed = step + 1, time.perf_counter() - started
        progress = max(step / steps, elapsed / seconds)
        if step == 1 or step % 100 == 0 or progress >= 1:
            print(f"step {step:5} {elapsed:6.1f} s", *(f"{name} {loss:.3f}" for name, loss in losses.items()), sep="  ")


def tally(found: Detections, scenes: Scenes) -> Tensor:
    """Count the objects found with the right class at IoU > 0.5, all objects, and all detections."""
    # Objects never overlap, so a detection fits one at most. A second detection of an object counts as false.
    fits = boxwise.iou(scenes.boxes, found.boxes, fmt="obb") > 0.5
    fits &= (scenes.labels[:, :, None] == found.labels[:, None]) & (found.labels[:, None] >= 0)
    return torch.stack([fits.any(-1).sum(), (scenes.labels >= 0).sum(), (found.labels >= 0).sum()])


def save_picture(images: Tensor, found: Detections, path: Path) -> None:
    """Write the images side by side, at twice their size, with their detections."""
    images = functional.interpolate(images, scale_factor=2)
    index, slot = (found.labels >= 0).nonzero(as_tuple=True)
    boxes, labels = found.boxes[index, slot], found.labels[index, slot].tolist()
    boxes[:, :4] *= 2
    colors, names = [COLORS[label] for label in labels], [CLASSES[label] for label in labels]
    images = boxwise.draw(images, boxes, index, colors=colors, labels=names, width=2, fmt="obb")
    pixels = (torch.cat(list(images), -1) * 255).round().byte().permute(1, 2, 0)
    partial = path.with_name(f".{path.name}.partial")
    Image.fromarray(pixels.cpu().numpy()).save(partial, "PNG")
    partial.replace(path)


def export(model: Detector, path: Path) -> None:
    """Write the whole detector as one ONNX file, from a batch of images of any length to its detections."""
    images = model.anchors.new_zeros(2, 3, model.size, model.size)
    program = torch.onnx.export(
        model.eval(), (images,), dynamo=True, dynamic_shapes=[{0: "batch"}], output_names=Detections._fields
    )
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(program.model_proto.SerializeToString())
    partial.replace(path)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="cuda if there is one")
    parser.add_argument("--steps", type=int, default=1000, help="training steps (%(default)s)")
    parser.add_argument("--seconds", type=float, default=math.inf, help="fit the training into this time")
    parser.add_argument("--batch", type=int, default=32, help="scenes a step (%(default)s)")
    parser.add_argument("--size", type=int, default=256, help="a scene's side in pixels (%(default)s)")
    parser.add_argument("--held-out", type=int, default=1024, help="scenes to score on (%(default)s)")
    parser.add_argument("-o", "--output", type=Path, default="detections.png", help="a PNG file (%(default)s)")
    parser.add_argument("--onnx", type=Path, help="also export the detector to this file; needs boxwise[onnx]")
    options = parser.parse_args(arguments)
    for name in ("steps", "seconds", "batch", "held_out"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0, got {getattr(options, name)}")
    if options.size < 64 or options.size % (2 * STRIDE):
        parser.error(f"--size must be a multiple of {2 * STRIDE} from 64 up, got {options.size}")
    for name, path in ("output", options.output), ("onnx", options.onnx):
        if path and (path.is_dir() or not path.parent.is_dir()):
            parser.error(f"--{name} must name a file in a folder that exists, got {path}")
    if options.onnx and not importlib.util.find_spec("onnxscript"):
        parser.error("--onnx needs more packages: pip install 'boxwise[onnx]'")
    return options


def main(arguments: list[str] | None = None) -> None:
    options, started = parse(arguments), time.perf_counter()
    device = torch.device(options.device)
    torch.manual_seed(TRAINING_SEED)
    model = Detector(options.size).to(device, memory_format=torch.channels_last)
    train(model, SceneMaker(options.size, device, TRAINING_SEED), options.batch, options.steps, options.seconds)

    model.eval()
    make_scenes, counts = SceneMaker(options.size, device, HELD_OUT_SEED), 0
    for done in range(0, options.held_out, options.batch):
        scenes = make_scenes(min(options.batch, options.held_out - done))
        counts += tally(model.detect(scenes.images), scenes)
    hits, objects, detections = counts.tolist()
    print(
        f"recall {hits / objects:.1%}, precision {hits / max(detections, 1):.1%} at IoU 0.5, on {objects} objects "
        f"in {options.held_out} held-out scenes; {time.perf_counter() - started:.0f} s in all"
    )
    save_picture(scenes.images[:3], model.detect(scenes.images[:3]), options.output)
    print(f"wrote {options.output}")
    if options.onnx:
        export(model, options.onnx)
        print(f"wrote {options.onnx}")


if __name__ == "__main__":
    main()
