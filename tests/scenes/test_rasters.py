"""Reading pixels: exactly, by windows, and from no other file."""

import contextlib
import os
import pickle
import random
import shutil
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.labels import FileError
from boxwise.labels.images import read_image, read_size
from boxwise.labels.rasters import Window, georeference, open_raster, raster
from tests.scenes.helpers import INPUTS, UTM, levels, opened, pixels_of, save_raster

pytestmark = pytest.mark.filterwarnings("error")


def read_all(path):
    scene = open_raster(Path(path))
    return scene.read(scene.extent)


@pytest.mark.parametrize("form", ["grey", "16-bit", "float", "alpha", "palette", "turned"])
def test_images_as_people_save_them(tmp_path, rng, form):
    grey = rng.integers(0, 256, (6, 9), np.uint8)
    grey[0, :2] = 0, 255
    image, path, exif = Image.fromarray(grey), tmp_path / ("A.TIF" if form == "float" else "A.PNG"), Image.Exif()
    if form == "16-bit":
        image = Image.fromarray(grey.astype(np.uint16) * 257)
    elif form == "float":
        image = Image.fromarray(grey.astype(np.float32) / 255)
    elif form == "turned":
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    elif form != "grey":
        image = image.convert("RGBA" if form == "alpha" else "P")
    image.save(path, exif=exif)
    np.testing.assert_array_equal(read_image(path), np.stack([grey] * 3, -1), strict=True)


def test_broken_and_oversized_images(tmp_path, rng, monkeypatch):
    whole, cut = tmp_path / "whole.png", tmp_path / "cut.png"
    Image.fromarray(rng.integers(0, 256, (50, 50), np.uint8)).save(whole)
    cut.write_bytes(whole.read_bytes()[:500])
    with pytest.raises(FileError, match=r"cut\.png: .*truncated"):
        read_image(cut)
    monkeypatch.setattr(raster, "MAX_PIXELS", 100)
    with pytest.raises(FileError, match="exceeds the limit"):
        read_image(whole)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".bmp", ".avif"])
@pytest.mark.filterwarnings("ignore")
def test_any_byte_of_an_image_may_be_anything(tmp_path, suffix):
    if suffix not in Image.registered_extensions():
        pytest.skip("this Pillow lacks the format")
    path, choices = tmp_path / f"a{suffix}", random.Random(0)
    Image.new("RGB", (9, 7)).save(path)
    whole = path.read_bytes()
    for at in range(min(len(whole), 300)):
        path.unlink()  # overwriting it would wait for the disk
        path.write_bytes(whole[:at] + bytes([choices.choice([0, 1, 2, 255])]) + whole[at + 1 :])
        with contextlib.suppress(FileError):
            if np.prod(size := read_size(path)) < 10_000:
                assert read_image(path).shape == (*size, 3)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
def test_an_uncompressed_tiff_is_turned(tmp_path, mode):
    grey, exif = np.arange(63, dtype=np.uint8).reshape(7, 9), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(grey).convert(mode).save(tmp_path / "a.tif", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif")[..., 0], np.rot90(grey, -1))


def test_formats_that_could_run_another_program_are_not_opened():
    Image.new("L", (1, 1)).save("a.png", "EPS")
    fields = {(3, 60): b"\1\0", (3, 20): b"\1", (3, 30): b"\1", (3, 120): b"\5", (8, 10): Path("a.png").read_bytes()}
    Path("b.png").write_bytes(
        b"".join(bytes([28, *tag]) + len(data).to_bytes(2) + data for tag, data in fields.items())
    )
    for name, format in ("a.png", "EPS"), ("b.png", "IPTC"):
        with Image.open(name) as file:
            assert file.format == format
        with pytest.raises(FileError, match="not an image"):
            read_size(Path(name))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_no_image(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(FileError, match="not a plain file"):
        read_size(tmp_path / "a.png")


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interleave": "band"},
        {"interleave": "band", "compress": "lzw", "tiled": True, "blockxsize": 16, "blockysize": 16},
        {"compress": "deflate", "predictor": 2, "endianness": "big"},
        {"endianness": "big", "bigtiff": "yes"},
        {"compress": "zstd", "bigtiff": "yes"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_any_tiff_is_read_exactly_or_without_rasterio_refused(rasterio, monkeypatch, rng, dtype, options):
    scenes = {}
    for count in range(1, 6):
        pixels = levels(rng, (19, 23, count), dtype)
        scenes[save_raster(f"{count}.tif", pixels, **options)] = pixels
        if count > 2:
            scenes[save_raster(f"{count}-rgb.tif", pixels, photometric="RGB", **options)] = pixels
    for path, pixels in scenes.items():
        np.testing.assert_array_equal(read_all(path), pixels, path.name, strict=True)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    for path, pixels in scenes.items():
        assert read_size(path) == (19, 23)
        try:
            outcome = np.array_equal(read_all(path), pixels)
        except FileError as error:
            outcome = "the extra 'geo'" in error.cause
        assert outcome, path


@pytest.mark.parametrize(
    ("name", "count", "dtype", "options"),
    [
        *(("a.png", count, "u2", {"driver": "PNG"}) for count in (1, 2, 3, 4)),
        *(("a.ppm", count, "u2", {"driver": "PNM", "maxval": most}) for count in (1, 3) for most in (4095, 65535)),
        *(
            ("a.jp2", count, dtype, {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100} | options)
            for count in (1, 3, 4)
            for dtype, options in (("u1", {}), ("u2", {}), ("u2", {"nbits": 12}))
        ),
        ("a.tif", 3, "u2", {"nbits": 12}),
        ("a.tif", 1, "u2", {"nbits": 12}),
    ],
)
def test_other_formats_keep_their_levels(rasterio, rng, name, count, dtype, options):
    pixels = rng.integers(0, 256 if dtype == "u1" else 4096, (19, 23, count), dtype)
    np.testing.assert_array_equal(read_all(save_raster(name, pixels, **options)), pixels, strict=True)


@pytest.mark.parametrize("name", ["rgb16-by-band", "rgb11", "four-bands", "float-nodata"])
def test_without_rasterio_a_scene_has_a_size_and_names_the_extra(without_rasterio, name):
    path = INPUTS / "rasters" / f"{name}.tif"
    assert read_size(path) == (16, 16)
    with pytest.raises(FileError, match="needs rasterio; the extra 'geo' brings it"):
        open_raster(path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_pixels_are_turned_as_pillow_turns_others(rasterio, rng, orientation):
    pixels, exif = levels(rng, (5, 7, 3), "u1"), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save("a.tif", exif=exif)
    Image.fromarray(pixels).save("nodata.tif", tiffinfo={0x0112: orientation, 42113: "0"})
    assert type(open_raster(Path("nodata.tif"))).__name__ == "GdalRaster"
    np.testing.assert_array_equal(read_all("nodata.tif"), read_all("a.tif"))


def test_a_palette_stands_for_its_colours_and_a_mask_is_a_band(rasterio):
    indices = np.uint8([[[0], [1], [2]]])
    save_raster("palette.tif", indices, colormap={0: (9, 8, 7), 1: (1, 2, 3), 2: (4, 5, 6)}, nodata=2, **UTM)
    assert read_all("palette.tif").tolist() == [[[9, 8, 7, 255], [1, 2, 3, 255], [4, 5, 6, 0]]]
    save_raster("masked.tif", indices, mask=np.array([[True, False, True]]))
    assert open_raster(Path("masked.tif")).profile.roles == ("gray", "mask")
    assert read_all("masked.tif").tolist() == [[[0, 255], [1, 0], [2, 255]]]


@pytest.mark.parametrize("layout", [{"blockysize": 3}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
def test_windows_in_any_order_and_no_large_read(rasterio, monkeypatch, rng, layout):
    from boxwise.labels.rasters import gdal

    for name, most in ("_CHUNK_BYTES", 3000), ("_BLOCKS_BYTES", 8000), ("_STRIPS_BYTES", 8000):
        monkeypatch.setattr(gdal, name, most)
    pixels = levels(rng, (90, 120, 4), "u2")
    scene = pickle.loads(pickle.dumps(open_raster(save_raster("a.tif", pixels, compress="deflate", **layout))))
    windows = [Window(x, y, x + 20, y + 20) for y in (0, 15, 70) for x in range(0, 101, 10)]
    areas, read = [], scene.read
    monkeypatch.setattr(scene, "read", lambda window: areas.append(window.area) or read(window))
    for order in random.Random(0).sample(windows, 10), windows:
        areas.clear()
        for (left, top, right, bottom), part in zip(order, scene.read_each(order), strict=True):
            np.testing.assert_array_equal(part, pixels[top:bottom, left:right], strict=True)
    assert len(areas) == 9
    assert max(areas) * 8 <= 8000


def test_reading_changes_no_setting_of_the_process(rasterio, monkeypatch, rng):
    from boxwise.labels.rasters import gdal

    def settings():
        return list(warnings.filters), Image.MAX_IMAGE_PIXELS, rasterio.env.get_gdal_config("GDAL_PAM_ENABLED")

    def watched(function):
        def call(*arguments, **options):
            onlooker = threading.Thread(target=lambda: seen.append(settings()))
            onlooker.start()
            onlooker.join()
            return function(*arguments, **options)

        return call

    Image.new("L", (300, 300)).save("a.png")
    Image.new("L", (300, 300)).save("a.tif", compression="tiff_lzw")
    save_raster("deep.tif", levels(rng, (9, 9, 4), "u2"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    monkeypatch.setattr("boxwise.labels.rasters.pillow._CROP_PIXELS", 1000)
    monkeypatch.setattr(Image.Image, "crop", watched(Image.Image.crop))
    monkeypatch.setattr(gdal, "_Reader", watched(gdal._Reader))
    before, seen = settings(), []
    assert [read_all(name).shape for name in ("a.png", "a.tif", "deep.tif")] == [(300, 300, 1)] * 2 + [(9, 9, 4)]
    assert len(seen) > 3
    assert all(now == before for now in seen)


def virtual_raster(source):
    band = f"<SimpleSource><SourceFilename>{Path(source).absolute()}</SourceFilename></SimpleSource>"
    return (
        '<VRTDataset rasterXSize="4" rasterYSize="4"><Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
        f'<VRTRasterBand dataType="Byte" band="1">{band}</VRTRasterBand></VRTDataset>'
    )


def test_a_file_that_refers_to_another_is_not_followed(rasterio):
    save_raster("other.tif", np.uint8(np.eye(4)[..., None] * 255))
    Path("virtual.tif").write_text(virtual_raster("other.tif"))
    assert pixels_of("virtual.tif").any()
    with pytest.raises(FileError, match="not an image"):
        open_raster(Path("virtual.tif"))

    save_raster("a.tif", np.ones((4, 4, 1), np.uint8), **UTM)
    Path("a.tif.msk").write_text(virtual_raster("other.tif"))
    with opened("a.tif") as file:
        assert not file.read_masks().all()
    np.testing.assert_array_equal(read_all("a.tif"), np.ones((4, 4, 1)))


@pytest.mark.skipif(sys.platform == "win32", reason="needs such names")
@pytest.mark.parametrize("name", ["zip:a.tif", "GTIFF_DIR:2:a.tif", "a?b#c!d.tif", "<VRTDataset.tif", "море 1.tif"])
def test_a_name_is_only_a_name(rasterio, name):
    shutil.copy(source := INPUTS / "rasters/four-bands.tif", name)
    np.testing.assert_array_equal(read_all(name), pixels_of(source))


@pytest.mark.filterwarnings("ignore")
def test_any_byte_of_a_geotiff_may_be_anything(rasterio, capfd):
    whole, choices = (INPUTS / "rasters/four-bands.tif").read_bytes(), random.Random(0)
    for at in range(0, 400, 5):
        Path("a.tif").write_bytes(whole[:at] + bytes([choices.choice([0, 1, 2, 255])]) + whole[at + 1 :])
        with contextlib.suppress(FileError):
            if np.prod(size := read_size(Path("a.tif"))) < 10_000:
                assert read_image(Path("a.tif")).shape == (*size, 3)
                georeference(Path("a.tif"))
    Path("a.tif").write_bytes(whole[:-900])
    with pytest.raises(FileError, match=r"a\.tif: cannot be read as an image"):
        read_all("a.tif")
    assert "ERROR" not in capfd.readouterr().err


def test_a_picture_is_stretched_and_nodata_stays_out_of_it(rasterio):
    for name in "rgb11", "float-nodata":
        source = pixels_of(path := INPUTS / "rasters" / f"{name}.tif")
        shown, is_data = read_image(path), source[..., 0] != -9999
        assert not shown[~is_data].any()
        assert (shown[is_data].min(), shown[is_data].max()) == (name == "float-nodata", 255)
        assert np.corrcoef(shown[is_data][:, 0], source[is_data][:, 0])[0, 1] > 0.999


def test_a_small_object_on_an_even_scene_stays_visible():
    sea = np.full((100, 100), 300, np.uint16)
    sea[50, 50] = 900
    Image.fromarray(sea).save("a.png")
    np.testing.assert_array_equal(read_image(Path("a.png"))[..., 0], 255 * (sea == 900))
    Image.fromarray(np.full((4, 4), np.nan, np.float32)).save("a.tif")
    assert not read_image(Path("a.tif")).any()
