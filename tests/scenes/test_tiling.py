import dataclasses
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.labels import FileError, read
from boxwise.labels.images import read_image, read_size
from boxwise.scenes import merge, tile
from boxwise.scenes.patches import starts
from tests.scenes.helpers import contents, objects, square
from tests.vectors import data_file


@pytest.fixture(autouse=True)
def pixels(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    pixels = rng.integers(0, 256, (50, 150, 3), np.uint8)
    Image.fromarray(pixels).save("in/a.png")
    return pixels


@pytest.mark.parametrize(
    ("length", "expected"),
    [(1, [0]), (1024, [0]), (1025, [0, 1]), (1848, [0, 824]), (1849, [0, 824, 825]), (3000, [0, 824, 1648, 1976])],
)
def test_the_last_tile_ends_with_the_scene(length, expected):
    assert starts(length, 1024, 200) == expected


def test_tiles_hold_the_scenes_pixels_and_are_padded(pixels):
    seen = []
    tiles, notes = tile("in", None, "out", size=64, overlap=14, progress=lambda *done: seen.append(done))
    assert (tiles.images, notes) == (["a__1.0__0___0", "a__1.0__50___0", "a__1.0__86___0"], [])
    assert seen == [(1, 3), (2, 3), (3, 3)]
    for name, left in zip(tiles.file_names, (0, 50, 86), strict=True):
        expected = np.pad(pixels[:, left : left + 64], ((0, 14), (0, 0), (0, 0)))
        np.testing.assert_array_equal(read_image(Path("out/images", name)), expected)


@pytest.mark.parametrize("scale", [0.5, 2.0])
def test_scaled_tiles_are_parts_of_the_scaled_scene(pixels, scale):
    whole = np.array(Image.fromarray(pixels).resize((int(150 * scale), int(50 * scale)), Image.Resampling.BICUBIC))
    for name in tile("in", None, "out", size=24, overlap=4, scales=scale).labels.images:
        left, top = map(int, name.removeprefix(f"a__{scale}__").split("___"))
        np.testing.assert_array_equal(read_image(Path(f"out/images/{name}.png")), whole[top:, left:][:24, :24])


@pytest.mark.parametrize("suffix", ["PNG", "TIF", "webp"])
def test_a_turned_image_gives_the_same_tiles(pixels, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).transpose(Image.Transpose.ROTATE_90).save(f"a.{suffix}", exif=exif, lossless=True)
    for source, out in (f"a.{suffix}", "turned"), ("in", "clean"):
        tile(source, objects([square(120, 5)]), out, size=64, overlap=14, scales=[1, 0.5])
    assert contents("turned") == contents("clean")


@pytest.mark.parametrize(
    ("dtype", "source", "format"),
    [("<u2", "png", "png"), (">u2", "tif", "png"), ("<u2", "png", "tif"), ("f4", "tif", "tif")],
)
def test_grey_keeps_its_depth(rng, dtype, source, format):
    levels = rng.choice([0, 1, 1000, 65535], (6, 8)).astype(dtype)
    Image.fromarray(levels).save(f"a.{source}")
    tiles, notes = tile(f"a.{source}", None, "out", size=16, overlap=0, scales=[1, 2], image_format=format)
    plain, doubled = (np.array(Image.open(f"out/images/{name}")) for name in tiles.file_names)
    assert notes == []
    np.testing.assert_array_equal(plain, np.pad(levels, ((0, 10), (0, 8))))
    expected = np.array(Image.fromarray(levels.astype(np.float32)).resize((16, 12), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(doubled[:12], expected if dtype == "f4" else expected.clip(0, 65535), rtol=0, atol=1.5)


def test_objects_move_whole_and_are_flagged_by_their_visible_share():
    diamond = [60, 10, 70, 20, 60, 30, 50, 20]  # 82% of it lies left of x = 64
    quads = [diamond, square(57, 0), square(58, 0), square(64, 0), [5, 5] * 4, square(0, 46), square(-50, 0)]
    labels = objects(quads, difficulty=[1, 0, 0, 0, 0, 0, 0])
    tiles, notes = tile("in", labels, "out", size=64, overlap=14, skip_empty=True)
    assert notes == ["Left out 1 object lying wholly off the image.", "Not kept: classes without objects."]
    written = read("out")
    assert written.images == tiles.images == ["a__1.0__0___0", "a__1.0__50___0"]
    assert sorted(path.stem for path in Path("out/images").iterdir()) == written.images
    first, second = (written.select(written.image_index == at) for at in range(2))
    assert first.quads.tolist() == [quads[at] for at in (0, 1, 2, 4, 5)]
    assert first.difficulty.tolist() == [1, 0, 2, 0, 2]
    assert (second.quads + [50, 0] * 4).tolist() == quads[:4]
    assert second.difficulty.tolist() == [1, 0, 0, 0]


def test_images_and_labels_without_a_partner_are_reported():
    Image.new("L", (5, 5)).save("in/b.JPG")
    _, notes = tile("in", objects([square(0, 0)] * 2, ["a", "c"], image_index=[0, 1], class_index=[0, 1]), "out")
    assert notes == [
        "Left out the labels of 1 scene with no image: 'c'.",
        "Found no labels for 1 image, taken as empty: 'b.JPG'.",
        "Not kept: classes without objects.",
    ]
    with pytest.raises(FileError, match="none of the labelled images"):
        tile("in", objects([], ["c"]), "out")


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_any_executor_writes_the_same_files(kind):
    Image.new("L", (70, 70), 9).save("in/b.png")
    options = {"labels": objects([square(55, 5)]), "size": 64, "overlap": 14}
    tile("in", out="alone", **options)
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(1, spawn) as executor:
        tile("in", out="spread", executor=executor, **options)
        assert contents("spread") == contents("alone")
        Path("in/a.png").write_bytes(Path("in/a.png").read_bytes()[:500])
        with pytest.raises(FileError, match=r"a\.png: .*truncated"):
            tile("in", out="spread", executor=executor, **options)


def test_a_scene_of_20000_pixels_a_side():
    limit, scene = Image.MAX_IMAGE_PIXELS, Image.new("L", (20_000, 20_000))
    scene.paste(200, (19_980, 19_980, 19_990, 19_990))
    scene.save("big.png", compress_level=1)
    del scene
    tiles, _ = tile("big.png", objects([square(19_980, 19_980)]), "out", skip_empty=True)
    assert (tiles.images, tiles.quads.tolist()) == (["big__1.0__18976___18976"], [square(1004, 1004)])
    assert Image.open(f"out/images/{tiles.file_names[0]}").getbbox() == (1004, 1004, 1014, 1014)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_limits_are_checked_before_any_work():
    Path("huge.ppm").write_bytes(b"P6 50000 50000 255\n")
    with pytest.raises(FileError, match="exceeds the limit of 2,147,483,648 pixels"):
        read_size(Path("huge.ppm"))
    Path("huge.ppm").write_bytes(b"P6 20000 20000 255\n")
    with pytest.raises(FileError, match="over the limit of 1,000,000"):
        tile("huge.ppm", None, "out", size=2, overlap=1)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0}, {"size": 10**6}, {"overlap": 1024}, {"scales": 0}, {"scales": []}, {"min_visible": 2},
        {"to": "voc"}, {"split": "../up"}, {"image_format": "gif"}, {"bands": [0]}, {"bands": []}, {"stretch": (5, 5)},
        {"stretch": (0, np.inf)}, {"stretch": "yes"}, {"overwrite": "no"},
    ],
)  # fmt: skip
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options)).removesuffix('s')}s? must"):
        tile("in", None, "out", **options)


@pytest.mark.parametrize(
    ("name", "middle", "scene", "quad"),
    [
        ("P1__1__100___200", None, "P1", square(100, 200)),
        ("P1__2__100___200", None, "P1", square(50, 100, 5)),
        ("P1__0.5__100___200", None, "P1", square(200, 400, 20)),
        ("P1__1024__100___200", None, "P1", square(100, 200)),
        ("P1__682__100___200", None, "P1", square(100, 200)),
        ("a__b___1.0__100___200", None, "a__b_", square(100, 200)),
        ("P1__10__100___200", "rate", "P1", square(10, 20, 1)),
        ("P1__10__100___200", "size", "P1", square(100, 200)),
    ],
)
def test_names_of_devkit_and_mmrotate(name, middle, scene, quad):
    merged = merge(objects([square(0, 0)], [name]), middle=middle)
    assert (merged.images, merged.quads.tolist()) == ([scene], [quad])


@pytest.mark.parametrize("name", ["P1__32__0___0", "P1__1024.0__0___0", "P1__0__0___0", "P1", "P1__1__0__0"])
def test_a_name_in_doubt_is_refused(name):
    with pytest.raises(ValueError, match=name):
        merge(objects([square(0, 0)], [name]))


def test_only_duplicates_within_a_scene_and_class_are_suppressed():
    found = objects(
        [square(100, 0), square(1, 0), square(0, 0), square(100, 0), [105, 5] * 4, [5, 5] * 4],
        ["a__1__0___0", "a__1__100___0", "b__1__0___0"],
        image_index=[0, 1, 1, 2, 0, 1],
        class_index=[0, 0, 1, 0, 0, 0],
        scores=[0.6, 0.7, 0.5, 0.9, 0.2, 0.1],
    )
    merged = merge(found)
    assert (merged.scores.tolist(), merged.image_index.tolist()) == ([0.7, 0.5, 0.2, 0.9], [0, 0, 0, 1])
    assert merge(found, 0.9).scores.tolist() == [0.7, 0.6, 0.5, 0.2, 0.9]


@pytest.mark.parametrize("scored", [False, True])
@pytest.mark.parametrize(("size", "scales"), [(1024, [1]), (512, [0.5, 1, 1.5])])
def test_tile_then_merge_recovers_a_real_scene(size, scales, scored):
    truth = read(data_file("dota/P0706.txt"))
    Image.new("L", (1111, 1182)).save("P0706.png")
    tile("P0706.png", truth, "out", size=size, scales=scales)
    tiles = read("out")
    assert len(tiles) > 1.5 * len(truth)
    if scored:  # a detector that finds only what a tile shows whole
        tiles = tiles.select(((tiles.quads >= 0) & (tiles.quads <= size)).all(1))
        tiles = dataclasses.replace(tiles, scores=np.ones(len(tiles)))
        corners = truth.quads.reshape(-1, 4, 2)
        expected = truth.select((np.ptp(corners, axis=1) <= 200).all(1) & (corners <= [1111, 1182]).all((1, 2)))
    else:
        expected = truth

    def keys(labels):
        return {(labels.classes[at], *quad) for at, quad in zip(labels.class_index, labels.quads.round(9), strict=True)}

    merged = merge(tiles)
    assert merged.images == ["P0706"]
    assert keys(expected) <= keys(merged) <= keys(truth)
    assert len(merged) == len(keys(merged)) > 500


def test_the_same_tile_in_two_folders_is_refused():
    tiles = objects([square(5, 5)] * 2, images=["train/a__1__0___0", "val/a__1__0___0"], image_index=[0, 1])
    with pytest.raises(ValueError, match="'train/a__1__0___0' and 'val/a__1__0___0' could be"):
        merge(tiles)


def test_labels_of_another_name_are_reported():
    notes = tile("in/a.png", objects([square(5, 5)], images=["b"]), "out", size=200, overlap=0).notes
    assert "Took the labels of 'b' for the image 'a.png'." in notes
