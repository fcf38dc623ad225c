"""Ground truth for trainers: no slivers, no box that Ultralytics rejects, and one number for a class."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from boxwise import convert, iou
from boxwise.labels import FileError, Labels, read, write

pytestmark = pytest.mark.usefixtures("inputs")

HEIGHT, WIDTH = 100, 200
TRAINERS = ["yolo", "yolo-obb", "coco"]


def table(quads, **changes):
    zeros = np.zeros(len(quads))
    columns = {"image_index": zeros, "class_index": zeros, "images": ["a"], "classes": ["ship"]}
    return Labels(**{"quads": quads, "sizes": [[HEIGHT, WIDTH]]} | columns | changes)


def through(labels, format):
    notes = write(labels, "out", format)
    return read("out", format=format, image_size=(HEIGHT, WIDTH)), " ".join(notes)


def accepted(quads):
    """The centre and the sides of the envelope lie from 0 to 1, in float32."""
    points = np.float32(quads.reshape(-1, 4, 2) / [WIDTH, HEIGHT])
    checked = np.hstack([(points.min(1) + points.max(1)) / 2, np.ptp(points, axis=1)])
    return ((checked >= 0) & (checked <= 1 + 1e-6)).all(1)


@pytest.mark.parametrize("format", TRAINERS)
def test_slivers_go_and_only_rejected_boxes_are_cut(format):
    boxes = [[10, 10, 30, 30], [-5, 10, 30, 30], [-50, 10, 30, 30], [-9, 5, 209, 9], [300, 0, 310, 9], [0, 0, 5, 5]]
    back, notes = through(table(convert(np.float64(boxes), "xyxy", "quad"), difficulty=[1, 0, 0, 0, 0, 2]), format)
    expected = [[10, 10, 30, 30], [-5, 10, 30, 30], [0, 10, 30, 30], [0, 5, 200, 9]]
    np.testing.assert_allclose(convert(back.quads, "quad", "xyxy"), expected, atol=1e-7)
    assert all(part in notes for part in ("Left out 1 sliver", "Cut 2 boxes", "Left out 1 object"))


def test_a_rotated_box_is_cut_along_its_own_axes(rng):
    boxes = rng.uniform([-60, -60, 5, 2, -4], [260, 160, 300, 100, 4], (900, 5))
    quads, image = convert(boxes, "obb", "quad"), np.float64([[0, 0, WIDTH, HEIGHT]])
    shown = iou(quads, image, mode="iof")[:, 0]
    cut = through(table(quads), "yolo-obb")[0].quads
    boxes, quads, shown = boxes[shown > 0], quads[shown > 0], shown[shown > 0]
    whole = accepted(quads)
    assert accepted(cut).all()
    assert 50 < whole.sum() < len(cut) - 50
    np.testing.assert_allclose(cut[whole], quads[whole], atol=1e-6)
    np.testing.assert_allclose(iou(cut, quads, mode="iof", paired=True), 1, atol=1e-5)
    sides = cut[:, 2:4] - cut[:, :2]
    np.testing.assert_allclose(np.sin(2 * (np.arctan2(sides[:, 1], sides[:, 0]) - boxes[:, 4])), 0, atol=1e-5)

    # Unless its envelope had to shrink to the image's size, a box still holds all that showed of it.
    roomy = (np.ptp(cut.reshape(-1, 4, 2), axis=1) < [WIDTH - 1e-3, HEIGHT - 1e-3]).all(1)
    on_image = [iou(image, each, mode="iof")[0] for each in (cut, quads)]
    np.testing.assert_allclose(on_image[0][roomy], on_image[1][roomy], atol=1e-7)
    assert (on_image[0] > 0.4 * on_image[1]).all()


def test_a_long_box_loses_length_and_keeps_its_width():
    cut = through(table(convert(np.float64([[100, 50, 900, 10, 0.5]]), "obb", "quad")), "yolo-obb")[0]
    length = (HEIGHT - 10 * np.cos(0.5)) / np.sin(0.5)
    np.testing.assert_allclose(convert(cut.quads, "quad", "obb"), [[100, 50, length, 10, 0.5]], atol=1e-6)


def test_the_area_and_the_upright_box_follow_a_cut():
    back, _ = through(table([[-30, 50, -10, 30, 10, 50, -10, 70]], area=[800]), "coco")
    np.testing.assert_allclose(back.xywh, [[0, 40, 10, 20]], atol=1e-9)
    np.testing.assert_allclose(back.area, [200])


@pytest.mark.parametrize("format", TRAINERS)
def test_detections_are_never_cut(format):
    quads = [[-50, 10, 30, 10, 30, 30, -50, 30], [300, 0, 310, 0, 310, 9, 300, 9]]
    np.testing.assert_allclose(through(table(quads, scores=[0.5, 0.25], difficulty=[2, 0]), format)[0].quads, quads)


def numbers_in(path):
    """The number that each object of a split has, from left to right."""
    if path.endswith(".json"):
        return [row["category_id"] for row in json.loads(Path(path).read_text())["annotations"]]
    return [int(line.split()[0]) for line in next(Path(path).glob("?.txt")).read_text().splitlines()]


@pytest.mark.parametrize("order", [("train", "val"), ("val", "train")])
@pytest.mark.parametrize("layout", ["labels/{}", "set/{}/labels", "instances_{}2017.json", "{}/{}.json"])
def test_a_class_has_one_number_in_every_split(command, layout, order):
    for split in order:
        to = "coco" if layout.endswith(".json") else "yolo"
        assert (
            command("convert", f"splits/{split}", layout.replace("{}", split), "--to", to, "--image-size", 200)[0] == 0
        )
    (harbor, *in_train), in_val = (numbers_in(layout.replace("{}", split)) for split in ("train", "val"))
    assert in_train == in_val
    assert harbor not in in_val


def test_the_splits_of_one_source_are_one_result(command):
    convert = "convert", "splits", "labels", "--to", "yolo", "--image-size", 200
    Path("splits/test").mkdir()
    Path("splits/test/c.txt").write_text("0 0 9 0 9 9 0 9 tank")
    status, _ = command(*convert, "--names", "class-ids/names.txt")
    assert (status, Path("labels").exists()) == (1, False)
    assert command(*convert)[0] == 0
    assert numbers_in("labels/train")[1:] == numbers_in("labels/val")

    shutil.rmtree("splits/test")
    Path("names.txt").write_text("ship\nplane\nharbor")
    assert "--overwrite" in command(*convert, "--names", "names.txt")[1]
    assert command(*convert, "--names", "names.txt", "--overwrite")[0] == 0
    assert (numbers_in("labels/train"), numbers_in("labels/val")) == ([2, 1, 0], [1, 0])
    assert not Path("labels/test").exists()


def test_folders_that_are_no_splits_do_not_share_numbers():
    for split, out in ("train", "one/labels"), ("val", "other/labels"):
        write(read(f"splits/{split}", image_size=(200, 200)), out, "yolo")
    assert numbers_in("other/labels") == [0, 1]


def test_a_list_that_contradicts_another_split_is_refused():
    train, val = (read(f"splits/{split}", image_size=(200, 200)) for split in ("train", "val"))
    write(train, "labels/train", "yolo")
    with pytest.raises(FileError, match="'plane' would not have one number"):
        write(val, "labels/val", "yolo", names=["plane", "ship"])
    assert not Path("labels/val").exists()


def test_the_data_yaml_of_the_target_gives_the_numbers():
    Path("data.yaml").write_text("names: [ship, plane]")
    write(read("splits/val", image_size=(200, 200)), "labels/val", "yolo")
    assert numbers_in("labels/val") == [1, 0]
    with pytest.raises(FileError, match=r"data\.yaml gives no number to 1 class: 'harbor'"):
        write(read("splits/train", image_size=(200, 200)), "labels/train", "yolo")


@pytest.mark.parametrize("to", [*TRAINERS, "dota"])
def test_an_unlisted_class_is_an_error_when_writing_numbers(command, to):
    status, text = command(
        "convert", "splits/train", "out", "--to", to, "--names", "class-ids/names.txt", "--image-size", 200
    )
    assert (status, Path("out").exists()) == ((0, True) if to == "dota" else (1, False))
    assert ("--names gives no number to 1 class: 'harbor'" in text) == (to != "dota")
