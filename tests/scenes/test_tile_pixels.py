"""Tiles keep what a scene has: bands, type, nodata and the place on the map."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.labels import FileError
from boxwise.scenes import sampling, tile
from tests.scenes.helpers import INPUTS, UTM, contents, levels, objects, opened, pixels_of, save_raster, square

pytestmark = pytest.mark.filterwarnings("error")


def only_tile(source, **options):
    (name,) = tile(source, None, "out", **{"size": 16, "overlap": 0, "overwrite": True} | options).labels.file_names
    return Path("out/images", name)


@pytest.mark.parametrize("name", ["rgb16-by-band", "rgb11", "four-bands", "float-nodata"])
def test_a_scene_keeps_its_values_type_and_place(rasterio, command, name):
    source = INPUTS / "rasters" / f"{name}.tif"
    assert command("tile", source, "-", "out", "--size", 10, "--overlap", 4) == (0, "Wrote 0 objects in 4 tiles to out")
    with opened(source) as scene:
        for left, top in (0, 0), (0, 6), (6, 0), (6, 6):
            with opened(f"out/images/{name}__1.0__{left}___{top}.tif") as part:
                np.testing.assert_array_equal(part.read(), scene.read()[:, top:, left:][:, :10, :10], strict=True)
                assert (part.crs, part.nodata, part.colorinterp) == (scene.crs, scene.nodata, scene.colorinterp)
                assert part.xy(0, 0) == scene.xy(top, left)
                assert part.res == scene.res


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "i8", "f8"])
@pytest.mark.parametrize("count", [1, 2, 4, 7])
def test_any_type_and_number_of_bands(rasterio, rng, dtype, count):
    pixels = levels(rng, (9, 12, count), dtype)
    source = save_raster("a.tif", pixels, photometric="MINISBLACK", nodata=7)
    with opened(path := only_tile(source)) as file:
        assert file.nodata == 7
        assert rasterio.enums.ColorInterp.alpha not in file.colorinterp
    expected = np.pad(pixels, ((0, 7), (0, 4), (0, 0)), constant_values=7)
    np.testing.assert_array_equal(pixels_of(path), expected, strict=True)
    assert pixels_of(only_tile(source, scales=1.3)).dtype == dtype


def test_descriptions_scales_and_a_mask_are_kept(rasterio, rng):
    attributes = {"descriptions": ("VV", "VH"), "scales": (0.5, 2.0), "offsets": (-1.0, 0.0), "units": ("dB", None)}
    mask = rng.random((16, 16)) < 0.5
    source = save_raster("a.tif", levels(rng, (16, 16, 2), "f4"), mask=mask, attributes=attributes)
    with opened(only_tile(source)) as file:
        assert {name: getattr(file, name) for name in attributes} == attributes
        np.testing.assert_array_equal(file.dataset_mask() > 0, mask)


@pytest.mark.parametrize(("mode", "suffix"), [("LA", ".png"), ("RGBA", ".png"), ("I;16", ".png"), ("F", ".tif")])
def test_what_pillow_keeps_needs_no_rasterio(without_rasterio, rng, mode, suffix):
    image = Image.frombytes(mode, (16, 16), rng.integers(0, 100, 1024, np.uint8).tobytes())
    image.save("a.tif")
    with Image.open(path := only_tile("a.tif")) as written:
        assert (path.suffix, written.mode, written.tobytes()) == (suffix, mode, image.tobytes())


def test_georeferencing_is_dropped_only_on_request(rasterio, monkeypatch, rng):
    source = save_raster("a.tif", pixels := levels(rng, (16, 16, 3), "u1"), **UTM)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(FileError, match="the extra 'geo' brings it, or --image-format png drops it"):
        tile(source, None, "out")
    tiles, notes = tile(source, None, "out", size=16, overlap=0, image_format="png")
    assert notes == ["Not kept in the tiles of 1 image, 'a.tif': georeferencing."]
    with Image.open(f"out/images/{tiles.file_names[0]}") as written:
        np.testing.assert_array_equal(written, pixels)


def test_lost_alpha_and_pages_are_reported():
    Image.new("RGBA", (4, 4)).save("a.tif", save_all=True, append_images=[Image.new("L", (4, 4))])
    notes = tile("a.tif", None, "out", size=16, overlap=0, image_format="jpg").notes
    assert [note.partition(": ")[2] for note in notes] == ["pages after the first.", "alpha."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_format": "png"}, "png tiles cannot hold 4 bands of uint16; give --stretch"),
        ({"image_format": "jpg", "stretch": True}, "jpg tiles cannot hold 4 bands of uint8"),
        ({"to": "yolo-obb"}, "4 bands of uint16, which YOLO misreads; give --stretch"),
        ({"bands": [1, 5]}, "has 4 bands, so --bands cannot pick band 5"),
    ],
)
def test_levels_are_never_lost_unasked(rasterio, options, message):
    with pytest.raises(FileError, match=message):
        tile(INPUTS / "rasters/four-bands.tif", objects([square(1, 1)]), "out", **options)
    assert not Path("out").exists()


def test_bands_alone_keep_the_type_and_levels_fix_the_stretch(rasterio):
    pixels = pixels_of(source := INPUTS / "rasters/four-bands.tif")
    np.testing.assert_array_equal(pixels_of(only_tile(source, bands=[4, 1])), pixels[..., [3, 0]], strict=True)
    with Image.open(only_tile(source, bands=[3, 2, 1], stretch=(500, 1520))) as written:
        assert written.mode == "RGB"
        assert np.abs(np.array(written) - ((pixels[..., 2::-1] - 500.0) / 4).clip(0, 255)).max() <= 0.5


def test_one_stretch_serves_a_whole_scene_and_leaves_nodata_out(rasterio):
    ramp = np.tile(np.arange(1000, 1400, dtype=np.float32), (20, 1))[..., None]
    ramp[:8], ramp[8] = -9999, np.nan
    tile(save_raster("a.tif", ramp, nodata=-9999), None, "out", size=20, overlap=0, stretch=True)
    joined = np.hstack([pixels_of(f"out/images/a__1.0__{left}___0.tif") for left in range(0, 400, 20)])[..., 0]
    assert not joined[:9].any()
    assert np.abs(joined[9:] - np.interp(ramp[9:, :, 0], [1001, 1398], [1, 255])).max() <= 0.5
    with opened("out/images/a__1.0__0___0.tif") as file:
        assert (file.nodata, file.dtypes) == (0, ("uint8",))


@pytest.mark.parametrize("scale", [0.4, 1.6])
@pytest.mark.parametrize(("dtype", "nodata"), [("f4", -9999), ("f4", np.nan), ("u1", 0), ("u2", 65535)])
def test_scaling_never_mixes_nodata_into_data(rasterio, scale, dtype, nodata):
    pixels = np.full((10, 10, 1), 100, dtype)
    pixels[:, 5:] = nodata
    side = round(10 * scale)
    scaled = pixels_of(only_tile(save_raster("a.tif", pixels, nodata=nodata), scales=scale))[:side, :side]
    np.testing.assert_array_equal(scaled[:, : side // 2], 100)
    np.testing.assert_array_equal(scaled[:, side // 2 :], nodata)


def test_ringing_makes_no_nodata(rasterio):
    pixels = np.uint8([[1, 1, 255, 255, 1, 1, 255, 1]] * 8)[..., None]
    assert pixels_of(only_tile(save_raster("a.tif", pixels, nodata=0), scales=2)).all()


def test_a_tile_that_shrinks_much_is_the_same_in_pieces(monkeypatch, rng):
    (scene := Image.fromarray(rng.random((200, 240), np.float32))).save("a.tif")
    monkeypatch.setattr(sampling, "_PIECE_BYTES", 4 * 50 * 50)
    tile("a.tif", None, "out", size=20, overlap=2, scales=0.125)
    with Image.open("out/images/a__0.125__10___5.tif") as written:
        np.testing.assert_allclose(written, np.array(scene.resize((30, 25), Image.Resampling.BICUBIC))[5:, 10:], 1e-6)


def test_another_process_writes_the_same_tiles(rasterio):
    options = {"size": 16, "overlap": 4, "stretch": True, "scales": [1, 1.5]}
    tile(INPUTS / "rasters", None, "alone", **options)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        tile(INPUTS / "rasters", None, "spread", executor=executor, **options)
    assert contents("spread") == contents("alone")


def test_a_scene_far_beyond_memory_is_read_by_windows(rasterio):
    side, corner = 200_000, np.arange(400, dtype=np.uint16).reshape(4, 10, 10)
    layout = {"tiled": True, "blockxsize": 2048, "blockysize": 2048, "sparse_ok": True, "compress": "deflate"}
    place = {"crs": UTM["crs"], "transform": rasterio.Affine(*UTM["transform"])}
    with rasterio.open("a.tif", "w", "GTiff", side, side, 4, dtype="uint16", **layout, **place) as file:
        file.write(corner, window=((side - 10, side),) * 2)
    tiles, _ = tile("a.tif", objects([square(side - 10, side - 10)]), "out", skip_empty=True)
    assert tiles.file_names == ["a__1.0__198976___198976.tif"]
    np.testing.assert_array_equal(pixels_of(f"out/images/{tiles.file_names[0]}")[-10:, -10:], corner.transpose(1, 2, 0))
