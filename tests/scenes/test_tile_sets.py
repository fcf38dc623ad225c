"""The sets that `tile` writes for trainers, and what it does about an earlier one."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from boxwise.labels import FileError, read
from boxwise.scenes import tile
from tests.scenes.helpers import INPUTS, contents, objects, square

SHIP_AND_CAR = objects([square(10, 10), square(60, 10)], class_index=[0, 1])
"""The first tile shows 40% of the car, and the second all of it."""
FIRST, SECOND = "a__1.0__0___0", "a__1.0__36___0"


@pytest.fixture(autouse=True)
def _scene(_in_an_empty_folder):
    Image.new("RGB", (100, 64), "navy").save("a.png")


def cut(labels=SHIP_AND_CAR, **options):
    return tile("a.png", labels, "out", **{"size": 64, "overlap": 8} | options)


def data_yaml():
    return yaml.safe_load(Path("out/data.yaml").read_text("utf-8"))


@pytest.mark.parametrize(("to", "box"), [("yolo", [29, 15, 10, 10]), ("yolo-obb", square(24, 10))])
def test_a_yolo_set(to, box):
    tiles, notes = cut(to=to, names=["car", "no", "ship"])
    assert sorted(contents("out")) == [
        "data.yaml", f"images/{FIRST}.png", f"images/{SECOND}.png",
        f"labels/{FIRST}.txt", f"labels/{SECOND}.txt", "labels/classes.txt",
    ]  # fmt: skip
    assert data_yaml() == {"train": "images", "val": "images", "names": {0: "car", 1: "no", 2: "ship"}}
    assert np.loadtxt(f"out/labels/{SECOND}.txt").tolist() == [0, *(np.array(box) / 64)]
    assert np.loadtxt(f"out/labels/{FIRST}.txt")[0] == 2
    assert "Left out 1 sliver" in notes[0]
    np.testing.assert_array_equal(read("out").quads, tiles.quads)


def test_a_coco_set():
    coco = pytest.importorskip("pycocotools.coco")
    cut(to="coco")
    index = coco.COCO("out/annotations/tiles.json")
    assert [Image.open(f"out/images/{image['file_name']}").size for image in index.imgs.values()] == [(64, 64)] * 2
    found = [(row["image_id"], index.cats[row["category_id"]]["name"], row["bbox"]) for row in index.anns.values()]
    assert found == [(1, "ship", [10, 10, 10, 10]), (2, "car", [24, 10, 10, 10])]


def test_an_upright_set_keeps_the_tight_box_of_a_polygon():
    cut(objects([[70, 10, 80, 20, 70, 30, 60, 20]], xywh=[[62, 12, 16, 16]]), to="yolo", scales=2, skip_empty=True)
    assert read("out").xywh.tolist() == [[12, 24, 32, 32]]


def test_a_split_is_read_from_a_source_that_has_it(command):
    for split, name in ("train", "ship"), ("val", "car"):
        Path("truth", split).mkdir(parents=True)
        Path("truth", split, "a.txt").write_text(f"0 0 9 0 9 9 0 9 {name} 0\n")
    assert command("tile", "a.png", "truth", "out", "--to", "yolo", "--split", "val")[0] == 0
    assert data_yaml()["names"] == {0: "car"}


def test_a_class_name_stays_text_in_the_yaml():
    names = ["a: b # c", "'", '"x"', "[1]", "*ship", "船 🚢", "1e3", "a\\nb"]
    cut(objects([square(0, 0)], classes=names), to="yolo")
    assert list(data_yaml()["names"].values()) == names


def test_tiles_of_only_slivers_count_as_empty_and_lost_objects_are_counted():
    labels = objects([square(60, 10), square(0, 0, 100)])
    tiles, notes = cut(labels, to="yolo-obb", skip_empty=True)
    assert (tiles.images, len(tiles)) == ([SECOND], 1)
    assert notes[0].startswith("No tile shows enough of 1 object")


def test_splits_share_one_numbering_and_one_yaml():
    cut(objects([square(10, 10)], classes=["ship"]), to="yolo", split="train")
    assert data_yaml() == {"train": "images/train", "val": "images/train", "names": {0: "ship"}}
    cut(objects([square(10, 10)], classes=["car", "ship"], class_index=[1]), to="yolo", split="val")
    cut(objects([square(10, 10)], classes=["ship"]), to="yolo", split="train")
    assert data_yaml() == {"train": "images/train", "val": "images/val", "names": {0: "ship", 1: "car"}}
    assert [np.loadtxt(f"out/labels/{split}/{FIRST}.txt")[0] for split in ("train", "val")] == [0, 0]
    with pytest.raises(FileError, match="would not have one number"):
        cut(to="yolo", split="test", names=["car", "ship"])
    with pytest.raises(FileError, match="holds the split train; give --split"):
        cut(overwrite=True)


def test_coco_splits_share_their_ids():
    cut(objects([square(10, 10)], classes=["ship"]), to="coco", split="train")
    cut(objects([square(10, 10)], classes=["car", "ship"]), to="coco", split="val")
    categories = json.loads(Path("out/annotations/val.json").read_text())["categories"]
    assert categories == [{"id": 1, "name": "ship"}, {"id": 2, "name": "car"}]


def test_an_unlisted_class_is_refused_before_any_pixel_is_cut():
    with pytest.raises(FileError, match="gives no number to 1 class: 'car'"):
        cut(to="yolo", names=["ship"])
    assert not Path("out").exists()


def test_deep_tiles_for_yolo_on_request(rasterio):
    tile(INPUTS / "rasters/four-bands.tif", objects([square(1, 1)]), "out", to="yolo", image_format="tif")
    assert data_yaml()["channels"] == 4


@pytest.mark.parametrize("to", ["dota", "yolo-obb", "coco"])
@pytest.mark.parametrize(
    "second", [{"size": 128}, {"image_format": "jpg"}, {"labels": None, "to": "dota"}, {"split": "val"}, {}], ids=str
)
def test_a_folder_holds_one_set(to, second):
    second = {"to": to} | second if second else {"to": "yolo" if to == "dota" else "dota"}
    cut(**second)
    expected = contents("out")
    Path("out").rename("fresh")
    cut(to=to)
    cut(to=to)
    before = contents("out")
    with pytest.raises(FileError, match="give --overwrite"):
        cut(**second)
    assert contents("out") == before
    cut(**second, overwrite=True)
    assert contents("out") == expected
    assert all(any(folder.iterdir()) for folder in Path("out").iterdir() if folder.is_dir())


@pytest.mark.parametrize("name", ["images/holiday.jpg", "labels/notes.txt", "data.yaml", "images/raw/P1.png"])
def test_overwrite_removes_nothing_that_tile_did_not_write(name):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("mine")
    with pytest.raises(FileError, match=r"name another"):
        cut(to="yolo", overwrite=True)
    assert contents("out") == {name: b"mine"}


def test_a_data_sets_own_annotations_are_not_replaced():
    Path("out/annotations").mkdir(parents=True)
    Path("out/annotations/val.json").write_text('{"images":[{"id":1,"file_name":"holiday.jpg"}]}')
    with pytest.raises(FileError, match="was not written by tile"):
        cut(to="coco", split="val", overwrite=True)


def test_what_a_killed_run_of_another_format_left_is_cleared():
    Path("out/labelTxt/.boxwise-0123456789abcdef.partial").mkdir(parents=True)
    Path("out/labelTxt/.boxwise-unfinished").touch()
    cut(to="yolo")
    assert read("out").format == "yolo"


def test_overwrite_removes_no_input(command):
    cut()
    Path("out/images").rename("scenes")
    before = contents("out")
    for to in "dota", "yolo":
        status, text = command("tile", "scenes", "out/labelTxt", "out", "--to", to, "--overwrite")
        assert (status, contents("out")) == (1, before)
        assert "holds the input" in text


def test_labels_for_another_size_are_refused_or_on_request_scaled(command):
    image, labels = INPUTS / "wrong-size/images/a.png", INPUTS / "wrong-size/labels.json"
    for arguments in ("tile", image.parent, labels, "out"), ("draw", image, labels, "-o", "out.png"):
        status, text = command(*arguments)
        assert (status, Path(arguments[-1]).exists()) == (1, False)
        assert "the labels say 200 × 200 and the image is 400 × 400" in text
        assert "--scale-labels" in text
        assert command(*arguments, "--scale-labels")[0] == 0
    assert read("out").quads.tolist() == [square(300, 300, 40)]
    assert Image.open("out.png").getpixel((300, 320)) != Image.open("out.png").getpixel((150, 160))
