import math
import re

import numpy as np
import pytest
import torch
from PIL import Image

import boxwise
from examples import train_oriented, yolo_obb_postprocess
from examples.train_oriented import Detections, Detector, SceneMaker, Scenes
from tests.iou import reference as overlap
from tests.nms import reference as slow_nms

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def test_scenes_hold_separate_objects_of_every_class_and_follow_their_seed():
    scenes, again, other = (SceneMaker(128, DEVICE, seed)(8) for seed in (0, 0, 1))
    assert all(map(torch.equal, scenes, again))
    assert not torch.equal(scenes.boxes, other.boxes)
    assert scenes.labels.unique().tolist() == [-1, *range(len(train_oriented.CLASSES))]
    assert not scenes.boxes[scenes.labels < 0].any()
    for boxes, labels in zip(scenes.boxes.cpu().numpy(), scenes.labels.cpu().numpy(), strict=True):
        real = boxes[labels >= 0]
        np.testing.assert_allclose(overlap.matrix(real, real, "obb"), np.eye(len(real)), atol=1e-6)


def test_augmented_boxes_stay_on_their_objects():
    torch.manual_seed(0)
    _, boxes, labels = SceneMaker(96, DEVICE, 0)(8)
    plain = torch.zeros(8, 3, 96, 96, device=DEVICE)
    colors = (labels[..., None] + 1.0).expand(-1, -1, 3) * 51
    images = boxwise.draw(plain, boxes, colors=colors, width=0, fill=1.0, fmt="obb")
    images, boxes, labels = train_oriented.augment(Scenes(images, boxes, labels))
    centres = boxwise.roi_sample(images, boxes, None, 1, interpolation="nearest", fmt="obb")[..., 0, 0, 0]
    assert (labels >= 0).sum() > 8
    torch.testing.assert_close(centres[labels >= 0], (labels[labels >= 0] + 1) / 5, atol=0.02, rtol=0)
    assert not boxes[labels < 0].any()


def test_tally_counts_duplicates_wrong_classes_and_loose_fits_as_false():
    a, b, c = ([x, 20.0, 30, 10, 0] for x in (20, 60, 100))
    scenes = Scenes(None, torch.tensor([[a, b, c, [0] * 5]]), torch.tensor([[0, 1, 2, -1]]))
    found = Detections(torch.tensor([[a, a, b, [111, *c[1:]], c]]), torch.tensor([[0, 0, 2, 2, -1]]))
    assert train_oriented.tally(found, scenes).tolist() == [1, 3, 4]


def test_detector_learns_a_few_mosaics_by_heart_and_finds_the_same_in_onnx(tmp_path):
    torch.manual_seed(0)
    count, steps = (4, 80) if DEVICE.type == "cpu" else (12, 300)  # a GPU draws other scenes, which may be emptier
    model, scenes = Detector(96).to(DEVICE), SceneMaker(96, DEVICE, 0)(count)

    def with_the_same_draws(batch):
        torch.manual_seed(1)
        return scenes

    mosaics = train_oriented.augment(with_the_same_draws(count))
    assert train_oriented.tally(model.eval().detect(mosaics.images), mosaics)[0] == 0
    train_oriented.train(model, with_the_same_draws, count, steps)
    hits, objects, detections = train_oriented.tally(model.eval().detect(mosaics.images), mosaics)
    assert objects >= 8
    assert hits >= 0.8 * max(objects, detections)

    from tests.onnx.helpers import onnx, session_of  # this skips what is left, if they are missing

    train_oriented.export(model, tmp_path / "detector.onnx")
    images = mosaics.images[:3].cpu()
    boxes, labels = session_of(onnx.load(tmp_path / "detector.onnx"))(images.numpy())
    expected = model.cpu().detect(images)
    np.testing.assert_array_equal(labels, expected.labels)
    np.testing.assert_allclose(boxes, expected.boxes, atol=1e-3)  # the convolutions round in their own way


def test_training_on_mosaics_finds_the_objects_of_new_scenes(cuda, tmp_path, capsys):
    train_oriented.main(["-o", str(tmp_path / "found.png")])
    recall, precision = re.search(r"recall ([\d.]+)%, precision ([\d.]+)%", capsys.readouterr().out).groups()
    assert float(recall) > 90
    assert float(precision) > 90


@pytest.mark.parametrize(("limit", "steps"), [(["--steps", "3"], 3), (["--seconds", "1e-12"], 1)])
def test_training_command_reports_and_writes_its_picture(limit, steps, tmp_path, capsys):
    path = tmp_path / "found.png"
    train_oriented.main([*limit, "--size", "64", "--batch", "2", "--held-out", "4", "-o", str(path)])
    *_, last_step, score, _ = capsys.readouterr().out.splitlines()
    assert int(last_step.split()[1]) == steps
    assert all(0 < float(loss) < math.inf for loss in last_step.split()[5::2])
    assert re.match(r"recall [\d.]+%, precision [\d.]+% at IoU 0.5, on \d+ objects in 4 held-out scenes", score)
    assert list(tmp_path.iterdir()) == [path]
    assert np.asarray(Image.open(path)).shape == (128, 256, 3)


def test_picture_shows_each_detection_on_its_image_in_the_colour_of_its_class(tmp_path):
    boxes = torch.tensor([32.0, 40, 20, 10, 0]).expand(2, 1, 5)
    train_oriented.save_picture(torch.zeros(2, 3, 64, 64), Detections(boxes, torch.tensor([[-1], [1]])), tmp_path / "p")
    picture = np.asarray(Image.open(tmp_path / "p"))
    assert not picture[:, :128].any()
    assert (picture[88:90, 128 + 44 : 128 + 84] == (0, 200, 255)).all()


@pytest.mark.parametrize(
    "option", [("--size", "100"), ("--steps", "0"), ("--seconds", "nan"), ("--output", "."), ("--onnx", ".")]
)
def test_training_command_refuses_bad_options(option, capsys):
    with pytest.raises(SystemExit):
        train_oriented.main(list(option))
    assert f"{option[0]} must" in capsys.readouterr().err


@pytest.mark.parametrize(("agnostic", "max_keep"), [(False, 50), (True, 50), (False, 4)])
def test_yolo_postprocessing_is_greedy_suppression(tensors, rng, agnostic, max_keep):
    boxes = rng.uniform([0, 0, 20, 8, -0.7], [40, 40, 50, 20, 2.3], (3, 30, 5)).astype(np.float32)
    scores = rng.random((3, 30, 3), np.float32) ** 2
    scores[1] *= 0.2  # an image with nothing in it
    raw = np.concatenate([boxes[..., :4], scores, boxes[..., 4:]], -1).transpose(0, 2, 1)
    found = tensors.run(yolo_obb_postprocess.postprocess, raw, iou_threshold=0.2, max_keep=max_keep, agnostic=agnostic)
    for image, (kept_boxes, kept_scores, kept_classes, count) in enumerate(zip(*found, strict=True)):
        best, classes = scores[image].max(-1), scores[image].argmax(-1)
        overlaps = overlap.matrix(boxes[image], boxes[image], "obb")
        kept = slow_nms.greedy(overlaps, best, 0.2, None if agnostic else classes, 0.25, max_keep=max_keep)
        spare = max_keep - len(kept)
        assert count == len(kept)
        assert 0 < count < (best > 0.25).sum() or image == 1
        assert kept_boxes.tolist() == boxes[image, kept].tolist() + [[0] * 5] * spare
        assert kept_scores.tolist() == best[kept].tolist() + [0] * spare
        assert kept_classes.tolist() == classes[kept].tolist() + [-1] * spare


@pytest.mark.parametrize("shape", [(20, 100), (1, 5, 100), (1, 20, 0)])
def test_yolo_postprocessing_refuses_other_shapes(shape):
    with pytest.raises(ValueError, match="raw must have shape"):
        yolo_obb_postprocess.postprocess(torch.zeros(shape))


def test_yolo_command_finds_each_made_up_object_once(capsys):
    yolo_obb_postprocess.main([])
    counts = re.findall(r"(\d+) objects, (\d+) detections", capsys.readouterr().out)
    assert len(counts) == 4
    assert all(objects == detections for objects, detections in counts)


def test_the_default_threshold_merges_what_ultralytics_would():
    """Two boxes of exact IoU 0.6, whose ProbIoU is above Ultralytics' 0.7."""
    width, shift = 40, 10
    assert 1 - math.sqrt(1 - math.exp(-(shift**2) / (8 * width**2 / 12))) > 0.7
    raw = torch.tensor([[50, 50, width, 20, 0.9, 0], [50 + shift, 50, width, 20, 0.8, 0]]).T[None]
    assert yolo_obb_postprocess.postprocess(raw).counts.tolist() == [1]
