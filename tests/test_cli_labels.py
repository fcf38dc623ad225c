import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.cli import messages

QUAD = "10 10 30 10 30 20 10 20"


def colors(path):
    return {tuple(color) for color in np.array(Image.open(path)).reshape(-1, 3).tolist()}


def test_draw_gives_each_class_a_colour_and_prints_names_as_they_are(command):
    Path("a.txt").write_text(f"{QUAD} [bold]ship 0\n40 25 50 25 50 35 40 35 [/car] 0\n")
    status, text = command("draw", "a.png", "a.txt", "-o", "plain.png", "--no-text")
    assert (status, text) == (0, "1 #ff2626 [/car] 1 #2665ff [bold]ship Wrote 2 boxes to plain.png")
    assert colors("plain.png") == {(0, 0, 128), (0xFF, 0x26, 0x26), (0x26, 0x65, 0xFF)}
    assert Image.open("plain.png").getpixel((10, 15)) == (0x26, 0x65, 0xFF)
    assert command("draw", "a.png", ".", "-o", "named.png")[0] == 0
    assert len(colors("named.png")) > 3


def test_draw_picks_an_images_detections_and_writes_their_scores(command):
    for score in "0.9", "0.8":
        Path("Task1_ship.txt").write_text(f"a {score} {QUAD}\na 0.1 {QUAD}\nb 1 {QUAD}\n")
        status, text = command("draw", "a.png", "Task1_ship.txt", "-o", f"{score}.png", "--min-score", 0.5)
        assert status == 0
        assert "Wrote 1 box" in text
        assert "Left out 1 detection" in text
    assert Path("0.9.png").read_bytes() != Path("0.8.png").read_bytes()
    status, text = command("draw", "0.9.png", "Task1_ship.txt", "-o", "x.png")
    assert status == 1
    assert "has nothing on the image '0.9'" in text


def test_draw_leaves_out_a_caption_that_another_would_cover(command):
    for name, first in ("one", "ship"), ("other", "a-longer-ship"):
        Path("a.txt").write_text(f"{QUAD} {first}\n{QUAD} z\n")
        assert command("draw", "a.png", "a.txt", "-o", f"{name}.png")[0] == 0
    assert Path("one.png").read_bytes() == Path("other.png").read_bytes()
    Path("a.txt").write_text("")
    assert command("draw", "a.png", "a.txt", "-o", "none.png")[0] == 0
    assert colors("none.png") == {(0, 0, 128)}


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


def test_tile_then_merge_with_progress(command, monkeypatch):
    monkeypatch.setattr(messages, "_LOG_SECONDS", 0)
    status, text = command("tile", ".", ".", "out", "--size", 32, "--overlap", 8, "--scale", "1,0.5", "--scale", 2)
    assert status == 0
    assert "22 of 22" in text
    assert command("merge", "out", "back")[0] == 0
    assert Path("back/a.txt").read_text() == Path("a.txt").read_text()


def test_tile_on_a_dask_cluster(command):
    distributed = pytest.importorskip("distributed")
    Image.new("L", (40, 40)).save("b.png")
    options = "--size", 32, "--overlap", 8
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
                                 worker_dashboard_address="127.0.0.1:0") as cluster,
        distributed.Client(cluster) as client,
    ):  # fmt: skip
        assert command("tile", ".", ".", "spread", *options, "--scheduler", cluster.scheduler_address)[0] == 0
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) == 2
        assert command("tile", ".", ".", "alone", *options)[0] == 0
        Path("a.png").write_bytes(Path("a.png").read_bytes()[:-40])
        status, text = command("tile", ".", ".", "broken", *options, "--scheduler", cluster.scheduler_address)
    assert status == 1
    assert "a.png: cannot be read" in text
    spread, alone = ({path.name: path.read_bytes() for path in Path(out).glob("*/*")} for out in ("spread", "alone"))
    assert len(spread) == 20
    assert spread == alone


def test_a_scheduler_needs_the_extra(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, text = command("tile", "a.png", "a.txt", "out", "--scheduler", "inproc://none")
    assert status == 2
    assert "extra 'dask'" in text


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


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_terminated_command_leaves_only_whole_files(tmp_path, rng):
    Image.fromarray(rng.integers(0, 256, (1500, 1500), np.uint8)).save(tmp_path / "a.bmp")
    arguments = [sys.executable, "-m", "boxwise", "tile", tmp_path / "a.bmp", "-", tmp_path, "--overlap", "1020"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(tmp_path.glob("images/*.png")):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 143
    for path in (tmp_path / "images").iterdir():
        assert path.suffix == ".png"
        assert np.array(Image.open(path)).shape == (1024, 1024)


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


@pytest.mark.parametrize("first", [0, 1])
def test_ids_counted_through_a_list_are_noted(command, first):
    Path("r.json").write_text(json.dumps([{"image_id": 1, "category_id": first, "bbox": [0, 0, 1, 1], "score": 1}]))
    Path("names.txt").write_text("ship\ncar\n")
    text = command("convert", "r.json", "out", "--to", "dota", "--names", "names.txt")[1]
    assert f"Took category_id {first} for the first class, 'ship'." in text


def test_draw_uses_a_single_file_whatever_the_names_list(command):
    assert command("convert", "a.txt", "names.json", "--to", "coco")[0] == 0
    Path("a.txt").rename("other.txt")
    assert "Wrote 1 box" in command("draw", "a.png", "other.txt", "-o", "out.png", "--names", "names.json")[1]
