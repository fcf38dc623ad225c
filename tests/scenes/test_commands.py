"""`draw`, `tile` and `merge` from the command line."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.cli import messages
from tests.scenes.helpers import INPUTS, UTM, contents, levels, opened, pixels_of, save_raster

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


def test_a_second_merge_leaves_nothing_of_the_first(command):
    rerun = INPUTS / "rerun"
    assert command("merge", rerun / "first", "out")[0] == 0
    first = contents("out")
    status, text = command("merge", rerun / "second", "out")
    assert (status, contents("out")) == (1, first)
    assert "'Task1_ship.txt'; give --overwrite" in text
    assert command("merge", rerun / "second", "out", "--overwrite")[0] == 0
    text = command("eval", rerun / "truth", "out", "--json")[1]
    assert json.JSONDecoder().raw_decode(text)[0]["map"] == pytest.approx(0.5)


def test_merge_writes_any_format_and_asks_for_the_scenes_it_needs(command):
    Path("Task1_ship.txt").write_text("a__1__20___0 0.5 10 10 25 10 25 20 10 20\n")
    for to in "yolo", "geojson":
        status, text = command("merge", "Task1_ship.txt", "out", "--to", to)
        assert (status, Path("out").exists()) == (1, False)
        assert "give its folder with --scenes" in text
    assert command("merge", "Task1_ship.txt", "out", "--to", "yolo", "--scenes", "a.png")[0] == 0
    assert Path("out/a.txt").read_text() == "0 0.625 0.375 0.25 0.25 0.5\n"
    status, text = command("merge", "Task1_ship.txt", "out.geojson", "--scenes", ".")
    assert status == 1
    assert "a.png: has no georeferencing" in text


@pytest.mark.parametrize("to", ["dota", "yolo-obb"])
def test_a_four_band_geotiff_through_tile_merge_and_geojson(rasterio, command, rng, to):
    from rasterio import warp

    Path("scenes").mkdir()
    scene = save_raster("scenes/sea.tif", pixels := levels(rng, (230, 310, 4), "u2"), **UTM)
    centres = np.stack(np.meshgrid(np.arange(25, 300, 37.3), np.arange(20, 220, 41.7)), -1).reshape(-1, 1, 2)
    turns = rng.uniform(0, np.pi, (len(centres), 1)) + np.array([0.4, np.pi - 0.4, np.pi + 0.4, -0.4])
    corners = centres + 12 * np.stack([np.cos(turns), np.sin(turns)], -1)
    np.savetxt("sea.txt", corners.reshape(-1, 8), "%.6f " * 8 + "ship 0")
    options = "--size", 96, "--overlap", 32, "--scale", "1,0.75", "--to", to, "--image-format", "tif"
    assert command("tile", "scenes", "sea.txt", "tiles", *options)[0] == 0

    mosaic = np.zeros_like(pixels)
    for path in Path("tiles/images").glob("sea__1.0__*"):
        with opened(scene) as whole, opened(path) as part:
            top, left = whole.index(*part.xy(0, 0))
            np.testing.assert_array_equal(pixels_of(path), pixels[top : top + 96, left : left + 96], strict=True)
            mosaic[top : top + 96, left : left + 96] = pixels_of(path)
    np.testing.assert_array_equal(mosaic, pixels)

    assert command("merge", "tiles", "sea.geojson", "--scenes", "scenes")[0] == 0
    features = json.loads(Path("sea.geojson").read_text())["features"]
    lonlat = np.array([feature["geometry"]["coordinates"][0][:4] for feature in features]).reshape(-1, 2)
    found = np.stack(warp.transform("EPSG:4326", UTM["crs"], *lonlat.T), 1)
    a, b, c, d, e, f = UTM["transform"]
    expected = (corners @ [[a, d], [b, e]] + [c, f]).reshape(-1, 2)
    distances = np.linalg.norm(found[:, None] - expected, axis=2) / np.hypot(a, d)
    assert len(found) == len(expected)
    assert max(distances.min(0).max(), distances.min(1).max()) < 0.01
    assert f"Wrote {len(corners)} boxes" in command("draw", scene, "sea.geojson", "-o", "sea.png")[1]
