"""`draw`, `tile` and `merge` from the command line."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.cli import messages
from tests.scenes.helpers import levels, pixels_of, save_raster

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


def test_draw_uses_a_single_file_whatever_the_names_list(command):
    assert command("convert", "a.txt", "names.json", "--to", "coco")[0] == 0
    Path("a.txt").rename("other.txt")
    assert "Wrote 1 box" in command("draw", "a.png", "other.txt", "-o", "out.png", "--names", "names.json")[1]


def test_draw_stretches_a_deep_scene_and_takes_its_bands(rasterio, command, rng):
    source = save_raster("deep.tif", levels(rng, (16, 16, 4), "u2") >> 5)
    Path("none.txt").write_text("")
    for options, picks in ((), [0, 1, 2]), (("--bands", "4,3,2"), [3, 2, 1]), (("--bands", "4"), [3, 3, 3]):
        assert command("draw", source, "none.txt", "-o", "out.png", *options)[0] == 0
        drawn = np.array(Image.open("out.png"))
        assert (drawn.min(), drawn.max()) == (0, 255)
        assert np.corrcoef(drawn.ravel(), pixels_of(source)[..., picks].ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("draw a.png a.txt -o b.png --bands 1,2", "one band or three"),
        ("tile a.png a.txt out --bands 0,1,2", "bands count from 1"),
        ("tile a.png a.txt out --bands red", "expected numbers such as 3,2,1"),
        ("tile a.png a.txt out --levels 9,1", "a finite level and a higher one"),
        ("tile a.png - out --to yolo", "needs labels"),
    ],
)
def test_wrong_arguments(command, arguments, message):
    status, text = command(*arguments.split())
    assert status == 2
    assert message in text
