"""GeoJSON, to and from pixels by way of each scene's own transform."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.labels import FileError, Labels, read, write
from tests.labels.samples import CAR, SHIP

rasterio = pytest.importorskip("rasterio")

RADIUS = 6378137
TURNED = (0.4, 0.3, 1_000_000, 0.3, -0.4, 6_000_000)  # metres of web Mercator, whose formula is short


def scene(name, transform=TURNED, crs="EPSG:3857"):
    options = {"width": 200, "height": 100, "count": 1, "dtype": "uint8"}
    with rasterio.open(f"scenes/{name}.tif", "w", crs=crs, transform=rasterio.Affine(*transform), **options):
        pass


@pytest.fixture(autouse=True)
def scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scenes").mkdir()
    scene("a")


def on_map(quad):
    a, b, c, d, e, f = TURNED
    return [[a * x + b * y + c, d * x + e * y + f] for x, y in np.reshape(quad + quad[:2], (-1, 2)).tolist()]


def lonlat(quad):
    return [[math.degrees(x / RADIUS), math.degrees(math.atan(math.sinh(y / RADIUS)))] for x, y in on_map(quad)]


def table(**changes):
    columns = {
        "image_index": [0, 0],
        "class_index": [0, 2],
        "images": ["a", "b"],
        "classes": ["ship", "unused", "小车"],
    }
    return Labels(**{"quads": [SHIP, CAR]} | columns | changes)


def collection(*geometries, properties=None, name="a.geojson", **members):
    features = [{"type": "Feature", "properties": properties, "geometry": geometry} for geometry in geometries]
    Path(name).write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))
    return name


def polygon(ring):
    return {"type": "Polygon", "coordinates": [ring]}


def test_rings_are_closed_counter_clockwise_and_in_longitude_and_latitude():
    assert write(table(scores=[0.5, 0.25]), "out.geojson", "geojson", images="scenes") == []
    features = json.loads(Path("out.geojson").read_text())["features"]
    assert features[1]["properties"] == {"image": "a", "class": "小车", "score": 0.25}
    for feature, quad in zip(features, (SHIP, CAR), strict=True):
        np.testing.assert_allclose(feature["geometry"]["coordinates"], [lonlat(quad)[::-1]], rtol=0, atol=1e-11)


@pytest.mark.parametrize("changes", [{"scores": [0.5, 0.25]}, {"difficulty": [0, 2]}])
def test_scenes_in_different_systems_share_a_file(changes):
    scene("b", (0.5, 0, 500_000, 0, -0.5, 4_000_000), "EPSG:32616")
    labels = table(image_index=[0, 1], images=["a", "b", "empty"], **changes)
    write(labels, "out.geojson", "geojson", images="scenes")
    back = read("out.geojson", images="scenes")
    np.testing.assert_allclose(back.quads, labels.quads, rtol=0, atol=1e-6)
    for field in "images", "classes", "image_index", "class_index", "scores", "difficulty":
        np.testing.assert_equal(getattr(back, field), getattr(labels, field))


def test_a_box_across_the_antimeridian_stays_small():
    scene("a", (1, 0, 833_950, 0, -1, 100), "EPSG:32660")
    write(table(), "out.geojson", "geojson", images="scenes")
    (ring,) = json.loads(Path("out.geojson").read_text())["features"][0]["geometry"]["coordinates"]
    assert 179.999 < np.min(ring, 0)[0] < 180 < np.max(ring, 0)[0] < 180.001
    np.testing.assert_allclose(read("out.geojson", images="scenes").quads, [SHIP, CAR], atol=1e-6)


def test_a_gis_export_is_read_in_its_own_system_with_its_shapes():
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    halves = [[[[*point, 12.5] for point in on_map(half)]] for half in (SHIP[:6], SHIP[4:] + SHIP[:2])]
    geometries = polygon(on_map(CAR)), {"type": "MultiPolygon", "coordinates": halves}, {"type": "Point"}, None
    path = collection(*geometries, properties={"type_id": 73, "conf": 0.5, "osm_id": 1}, name="other.json", crs=crs)
    labels = read(path, images="scenes/a.tif")
    np.testing.assert_allclose(labels.quads[0], CAR, atol=1e-6)
    np.testing.assert_allclose(labels.xywh[1], [10, 20, 40, 20], atol=1e-6)
    assert (labels.images, labels.classes, labels.scores.tolist()) == (["a"], ["73"], [0.5, 0.5])
    assert labels.unread == ("Point shapes", "null shapes", "osm_id", "polygons")


def test_a_folder_has_a_file_for_each_scene(command):
    scene("b")
    for name, quad in ("a", SHIP), ("b", CAR):
        collection(polygon(lonlat(quad)), name=f"scenes/{name}.geojson")
    assert command("convert", "scenes", "scenes/labelTxt", "--to", "dota")[0] == 0
    assert command("convert", "scenes", "all.geojson", "--to", "geojson", "--images", "scenes")[0] == 0
    labels = read("all.geojson", images="scenes")
    np.testing.assert_allclose(labels.quads, [SHIP, CAR], atol=1e-6)
    assert (labels.images, labels.image_index.tolist(), labels.classes) == (["a", "b"], [0, 1], ["object"])


@pytest.mark.parametrize(
    ("ring", "images", "cause"),
    [
        (lonlat(SHIP), None, "no image 'a' was found.* --images"),
        ([point[::-1] for point in lonlat(SHIP)], "scenes", "none of its polygons lies on .* latitude first"),
        (on_map(SHIP), "scenes", "no longitude and latitude"),
        ([[1, "2"]], "scenes", r"features\[0\]: coordinates must be a finite number"),
    ],
)
def test_what_cannot_be_placed_is_refused(ring, images, cause):
    with pytest.raises(FileError, match=cause):
        read(collection(polygon(ring)), images=images)


def test_writing_needs_a_georeferenced_scene():
    with pytest.raises(FileError, match=r"no image 'a' was found.* --images"):
        write(table(), "out.geojson", "geojson")
    Image.new("L", (9, 9)).save("a.png")
    with pytest.raises(FileError, match=r"a\.png: has no georeferencing"):
        write(table(), "out.geojson", "geojson", images=".")
    assert not Path("out.geojson").exists()
