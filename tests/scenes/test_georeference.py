from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.labels import FileError
from boxwise.labels.rasters import Georeference, georeference
from boxwise.scenes import tile
from tests.scenes.helpers import UTM, opened, save_raster

pytestmark = pytest.mark.filterwarnings("error")

BLANK = np.zeros((40, 60, 1), np.uint8)
RADIUS = 6_378_137
"""Of the sphere of Web Mercator, which has a formula."""
POINTS = np.array([[[0, 0], [60, 40]], [[12.25, 7.5], [-3, 50]]])


def mercator(points):
    x, y = 1e6 + 2 * points[..., 0] + 0.5 * points[..., 1], 6e6 + 0.5 * points[..., 0] - 2 * points[..., 1]
    return x, y


def expected_lonlat(points):
    x, y = mercator(points)
    return np.degrees(np.stack([x / RADIUS, np.arctan(np.sinh(y / RADIUS))], -1))


@pytest.fixture(params=["transform", "pixel is point", "gcps", "world file", "aux.xml", "jp2"])
def scene(request, rasterio):
    """One place on the map, in each way that a file can give it."""
    crs, transform = rasterio.CRS.from_epsg(3857), (2, 0.5, 1e6, 0.5, -2, 6e6)
    if request.param == "gcps":
        corners = np.array([[0, 0], [60, 0], [60, 40], [0, 40], [30, 10]])
        gcps = [rasterio.control.GroundControlPoint(*corner[::-1], *mercator(corner)) for corner in corners]
        return save_raster("a.tif", BLANK, crs=crs, gcps=gcps)
    if request.param == "world file":
        Image.new("L", (60, 40)).save("a.jpg")
        Path("a.JGW").write_text("\ufeff2\r\n0,5\r\n0,5\r\n-2\r\n1000001,25\r\n5999999,25\r\n", "utf-8")
        Path("a.prj").write_text(crs.to_wkt(version="WKT1_ESRI"))
        return Path("a.jpg")
    name, driver = {"aux.xml": ("a.png", "PNG"), "jp2": ("a.jp2", "JP2OpenJPEG")}.get(request.param, ("a.tif", "GTiff"))
    save_raster(name, BLANK, driver=driver, crs=crs, transform=transform)
    if request.param == "pixel is point":
        with rasterio.open(name, "r+") as file:
            file.update_tags(AREA_OR_POINT="Point")
    return Path(name)


def test_points_go_to_the_map_and_back(scene):
    place = georeference(scene)
    np.testing.assert_allclose(place.to_lonlat(POINTS), expected_lonlat(POINTS), rtol=0, atol=1e-10, strict=True)
    np.testing.assert_allclose(place.to_pixels(expected_lonlat(POINTS)), POINTS, rtol=0, atol=1e-5, strict=True)
    assert place.to_lonlat(np.empty((0, 4, 2))).shape == place.to_pixels(np.empty((0, 4, 2))).shape == (0, 4, 2)


def test_each_tile_lies_where_it_was_cut(scene):
    for name in tile(scene, None, "out", size=32, overlap=4, scales=[1, 0.7]).labels.file_names:
        scale, left, top = map(float, name.removesuffix(".tif").replace("___", "__").split("__")[1:])
        found = georeference(Path("out/images", name)).to_lonlat(POINTS)
        np.testing.assert_allclose(found, expected_lonlat((POINTS + np.array([left, top])) / scale), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:3857", (10, 0, 20_037_300, 0, -10, 0)),
        ("EPSG:4326", (5.9, 0, 0, 0, -1, 40)),
        ("EPSG:32660", (900, 0, 8e5, 0, -9, 0)),
    ],
)
def test_a_scene_may_reach_beyond_180_degrees(rasterio, crs, transform):
    place = georeference(save_raster("a.tif", BLANK, crs=crs, transform=transform))
    lonlat = place.to_lonlat(corners := np.array([[1, 0], [60, 40]]))
    lonlat[:, 0] = (lonlat[:, 0] + 180) % 360 - 180
    assert lonlat[0, 0] > 0 > lonlat[1, 0]
    np.testing.assert_allclose(place.to_pixels(lonlat), corners, rtol=0, atol=1e-6)


def test_tiles_keep_a_sensor_model(rasterio):
    def terms(*first):
        return [*first, *[0] * (20 - len(first))]

    model = rasterio.rpc.RPC(
        height_off=0, height_scale=100, lat_off=48, lat_scale=0.01, long_off=9, long_scale=0.01,
        line_off=20, line_scale=20, line_num_coeff=terms(0, 0.1, -1), line_den_coeff=terms(1),
        samp_off=30, samp_scale=30, samp_num_coeff=terms(0, 1, 0.1), samp_den_coeff=terms(1),
    )  # fmt: skip

    def row_and_column(path):
        with opened(path) as file, rasterio.transform.RPCTransformer(file.rpcs) as transformer:
            return np.array(transformer.rowcol(9.002, 48.003, op=float))

    tile(save_raster("a.tif", BLANK, rpcs=model), None, "out", size=64, overlap=14, scales=2)
    np.testing.assert_allclose(row_and_column("out/images/a__2.0__50___16.tif"), row_and_column("a.tif") * 2 - [16, 50])
    with pytest.raises(FileError, match="only a sensor model"):
        georeference(Path("a.tif")).to_lonlat(POINTS)


def test_what_has_no_longitude_says_why(rasterio):
    Image.new("L", (4, 4)).save("a.png")
    assert georeference(Path("a.png")) is None
    Path("a.pgw").write_text("1 0 0 -1 5 5")
    with pytest.raises(FileError, match="names no coordinate system"):
        georeference(Path("a.png")).to_lonlat(POINTS)
    Path("a.pgw").write_text("1 0 0 -1 5")
    with pytest.raises(FileError, match=r"a\.pgw: expected the six numbers"):
        georeference(Path("a.png"))
    with pytest.raises(FileError, match="cannot be taken between it and the map"):
        georeference(save_raster("a.tif", BLANK, **UTM)).to_pixels(np.array([[9, 500]]))


def test_a_map_and_exif_data_that_disagree_are_refused():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (4, 8)).save("a.jpg", exif=exif)
    Path("a.jgw").write_text("1 0 0 -1 5 5")
    with pytest.raises(FileError, match="both georeferenced and turned"):
        georeference(Path("a.jpg"))


def test_a_coordinate_system_that_names_a_file_is_refused(rasterio):
    crs = rasterio.CRS.from_proj4("+proj=longlat +ellps=bessel +nadgrids=./grid.gsb").to_wkt(version="WKT2_2019")
    with pytest.raises(FileError, match="refers to other files"):
        Georeference(Path("a.tif"), crs, (1, 0, 0, 0, 1, 0)).to_lonlat(POINTS)
