"""A damaged file is read soundly or raises `FileError`, and what fuzzing has found stays fixed."""

import contextlib
import itertools
import json
import random
import re

import numpy as np
import pytest

from boxwise import labels
from boxwise.labels import FileError
from tests.labels.samples import SAMPLES
from tests.scenes.helpers import save_raster

QUAD = "10 10 30 10 30 20 10 20"
BOX = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "height": 40, "width": 60}],
    "categories": [{"id": 1, "name": "ship"}],
    "annotations": [BOX | {"id": 1, "area": 12, "iscrowd": 0, "segmentation": [[1, 2, 4, 2, 4, 6, 1, 6]]}],
}
FILES = {
    "dota.txt": f"gsd:0.1 \n {QUAD} ship 0 \n {QUAD} car 1",
    "Task1_ship.txt": f"a 0.5 {QUAD} \n b 0.7 {QUAD}",
    "yolo.txt": "0 .5 .5 .1 .1 \n 1 .2 .2 .1 .3",
    "obb.txt": "0 .1 .1 .3 .1 .3 .2 .1 .2 .9",
    "coco.json": json.dumps(COCO, separators=(" , ", " : ")),
    "results.json": json.dumps([BOX | {"score": 0.5}], separators=(" , ", " : ")),
}
FIELDS = [
    "", "NaN", "1e400", "-1e15", "1e-320", "-1", "0", "1.5", "1_0", "٣", "²", "9" * 400, str(2**63), "\0", "\u2028",
    "a:b", "null", "true", "[]", "{}", "[[]]", '""', '"1"', '"../x"', '"\\ud800"',
]  # fmt: skip


def put(path, text):
    """A new file is much quicker than one that is overwritten, which some file systems flush to the disk."""
    path.unlink(missing_ok=True)
    path.write_text(text, "utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
def test_any_one_field_may_be_anything(tmp_path, name):
    fields, path = FILES[name].split(" "), tmp_path / name
    for at in (at for at, field in enumerate(fields) if field not in ",:"):
        for other in FIELDS:
            put(path, " ".join([*fields[:at], other, *fields[at + 1 :]]))
            with contextlib.suppress(FileError):
                assert np.isfinite(labels.read(path, image_size=(40, 60)).quads).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", SAMPLES)
def test_any_one_field_of_the_other_formats_may_be_anything(tmp_path, sample):
    """A field is a word or a number, also within quotes or a tag. The format is named in half of the cases."""
    name, text, format, _ = SAMPLES[sample]
    choices = random.Random(0)
    for field in re.finditer(r'[-\w.#]+|"[^"]*"', text):
        for other in choices.sample(FIELDS, 3 if len(text) > 200 else 10):
            put(tmp_path / name, text[: field.start()] + other + text[field.end() :])
            with contextlib.suppress(FileError):
                found = labels.read(tmp_path / name, format=choices.choice([None, format]), image_size=(40, 60))
                assert np.isfinite(found.quads).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", labels.FORMATS)
def test_any_file_may_be_called_any_format(tmp_path, format):
    samples = [(name, text) for name, text, _, _ in SAMPLES.values()]
    for name, text in [*samples, *FILES.items(), ("a.txt", ""), ("a.json", "{}")]:
        for length in len(text), len(text) // 2:
            put(tmp_path / name, text[:length])
            with contextlib.suppress(FileError):
                assert np.isfinite(labels.read(tmp_path / name, format=format, image_size=(40, 60)).quads).all()


@pytest.mark.filterwarnings("error")
def test_any_one_field_of_a_data_yaml_may_be_anything(tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("0 .5 .5 .2 .2 .5 .5")
    fields = ["path:", ".", "\ntrain:", "images", "\nkpt_shape:", "[", "1", ",", "2", "]", "\nnames:", "[", "ship", "]"]
    for at, other in itertools.product(range(len(fields)), [*FIELDS, '"\\0"', "a.txt", "a.png"]):
        put(tmp_path / "data.yaml", " ".join([*fields[:at], other, *fields[at + 1 :]]))
        with contextlib.suppress(FileError):
            assert len(labels.read(tmp_path / "data.yaml", image_size=(40, 60))) == 1


@pytest.mark.filterwarnings("error")
def test_any_one_field_of_geojson_on_a_map_may_be_anything(tmp_path):
    pytest.importorskip("rasterio")
    save_raster(tmp_path / "a.tif", np.zeros((40, 60, 1), np.uint8), crs="EPSG:3857", transform=(1, 0, 0, 0, -1, 40))
    geometry = {"type": "Polygon", "coordinates": [[[1, 1], [9, 1], [5, 7], [1, 1]]]}
    crs, values = {"properties": {"name": "EPSG:3857"}}, {"image": "a", "score": 1}
    text = json.dumps({"type": "Feature", "crs": crs, "properties": values, "geometry": geometry})
    put(path := tmp_path / "a.geojson", text)
    np.testing.assert_allclose(labels.read(path).xywh, [[1, 33, 8, 6]], atol=1e-6)
    choices = random.Random(0)
    for field in re.finditer(r'\d+|"[^"]*"(?!:)', text):
        for other in *choices.sample(FIELDS, 3), "1e15", '"EPSG:1"':
            put(path, text[: field.start()] + other + text[field.end() :])
            with contextlib.suppress(FileError):
                assert np.isfinite(labels.read(path).quads).all()


def test_the_number_in_a_class_name_is_no_flag(tmp_path):
    (tmp_path / "a.txt").write_text(f"{QUAD} ship 0\n{QUAD} Boeing 737\n")
    with pytest.raises(FileError, match=r"line 2: .*'737'; a class name that ends in a number needs a flag"):
        labels.read(tmp_path / "a.txt")
