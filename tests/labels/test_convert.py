import json
from pathlib import Path

import pytest

QUAD = "10 10 30 10 30 20 10 20"


def test_convert_finds_the_image_and_reports(command):
    Path("a.txt").write_text("15 10 30 20 15 30 0 20 ship 1")
    status, text = command("convert", "a.txt", "yolo", "--to", "yolo")
    assert status == 0
    assert "1 rotated box grew" in text
    assert "no difficulty flag" in text
    assert Path("yolo/a.txt").read_text() == "0 0.25 0.5 0.5 0.5\n"
    assert command("convert", "yolo", "a.json", "--to", "coco", "--image-size", "60x40")[0] == 0
    document = json.loads(Path("a.json").read_text())
    assert document["annotations"][0]["bbox"] == [0, 10, 30, 20]
    assert document["categories"] == [{"id": 1, "name": "ship"}]


def test_detections_become_results_or_on_request_labels(command):
    Path("Task1_ship.txt").write_text(f"a 0.5 {QUAD}\n")
    assert command("convert", "Task1_ship.txt", "r.json", "--to", "coco")[0] == 0
    assert json.loads(Path("r.json").read_text())[0]["score"] == 0.5
    assert command("convert", "Task1_ship.txt", "out", "--to", "dota", "--drop-scores")[0] == 0
    assert Path("out/a.txt").read_text() == f"{QUAD} ship 0\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("draw a.png a.txt -o a.png", 1, "overwrite an input"),
        ("draw a.txt a.txt -o b.png", 1, "a.txt: not an image"),
        ("convert a.txt a.txt --to yolo", 1, "overwrite an input"),
        ("convert a.txt a.png --to coco", 1, "named like an image"),
        ("convert a.txt . --to yolo", 1, "holds the input"),
        ("convert a.txt a.png --to yolo", 1, "cannot be made a folder"),
        ("convert \x1b[2Jgone out --to yolo", 1, r"\x1b[2Jgone: No such file"),
        ("convert a.txt out --to yolo --image-size big", 2, "WIDTHxHEIGHT"),
        ("tile a.png a.txt out --overlap 1024", 2, "overlap must be less than size"),
        ("tile a.png a.txt out --scale half", 2, "expected numbers"),
        ("convert a.txt new/.. --to yolo", 1, "holds the input"),
        pytest.param(f"tile {'x' * 300} - out", 1, "xxx: ", id="a name too long"),
        ("tile gone - out", 1, "gone: No such file"),
        ("merge a.txt out", 1, "'a' is not the name of a tile"),
        ("merge a.txt out --iou nan", 2, "must lie in"),
    ],
)
def test_refusals_change_nothing(command, arguments, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    got, text = command(*arguments.split())
    assert got == status
    assert message in text
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("target", "to", "message"),
    [("set", "yolo-obb", "holds the input"), ("set/classes.txt", "dota", "overwrite an input")],
)
def test_convert_keeps_the_class_list_that_it_reads(command, target, to, message):
    Path("set/labels").mkdir(parents=True)
    Path("set/labels/a.txt").write_text("0 .5 .5 .2 .2\n")
    Path("set/classes.txt").write_bytes(b"ship\r\n")
    status, text = command("convert", "set/labels", target, "--to", to, "--image-size", 100)
    assert (status, Path("set/classes.txt").read_bytes()) == (1, b"ship\r\n")
    assert message in text


def test_overwrite_spares_a_class_list_that_the_result_does_not_need(command):
    Path("set/boxes").mkdir(parents=True)
    Path("set/boxes/b.txt").write_text("0 0.5 0.5 0.2 0.2")
    Path("set/classes.txt").write_text("ship")
    assert command("convert", "set/boxes", "set", "--to", "voc", "--image-size", 9, "--overwrite")[0] == 0
    assert Path("set/classes.txt").read_text() == "ship"
