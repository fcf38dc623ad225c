"""Label files that a release wrote read as it read them. Where it had to guess, the changelog names an option.

`stored/VERSION-labels.json` holds the tables that it read from `stored/VERSION-labels/`. Neither may ever change.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from boxwise.labels import FileError, read

STORED = Path(__file__).parent.parent / "stored"
IMAGE_SIZE, NAMES = (100, 200), ["ship", "small car"]
TABLES = {
    f"{path.stem}/{name}": table
    for path in sorted(STORED.glob("*-labels.json"))
    for name, table in json.loads(path.read_text()).items()
}
UPGRADES = {
    "0.1.0-labels/percent": ("--from", {"format": "yolo"}),
    "0.1.0-labels/overhanging": ("--from", {"format": "yolo"}),
    "0.1.0-labels/numbered": ("--from", {"format": "dota"}),
    "0.1.0-labels/first-class.json": ("--first-id", {"first_id": 1}),
    "0.1.0-labels/nested": ("*.txt", {"path": STORED / "0.1.0-labels/nested/*.txt"}),
}


def arguments_for(path, format):
    needs = {"coco-results": {"names": NAMES}, "geojson": {"images": path.with_name("scenes")}}
    return {"path": path, "image_size": IMAGE_SIZE, **needs.get(format, {})}


@pytest.mark.parametrize("name", TABLES)
def test_files_read_as_they_did(name):
    arguments = arguments_for(STORED / name, TABLES[name]["format"])
    if "images" in arguments:
        pytest.importorskip("rasterio")
    if name in UPGRADES:
        option, settled = UPGRADES[name]
        with pytest.raises(FileError) as refusal:
            read(**arguments)
        assert option in str(refusal.value)
        assert option in (STORED.parent.parent / "CHANGELOG.md").read_text(encoding="utf-8")
        arguments |= settled
    labels = read(**arguments)
    for field, value in TABLES[name].items():
        if (labels.format, field) == ("geojson", "quads"):  # by way of the projection library
            np.testing.assert_allclose(labels.quads, value, atol=1e-6)
        else:
            np.testing.assert_equal(getattr(labels, field), value, field)


def test_splits_that_were_numbered_apart_are_not_read_as_one(command):
    source = STORED / "0.1.0-labels/labels"
    with pytest.raises(FileError, match="numbers the classes otherwise"):
        read(source, image_size=(100, 200))
    assert command("convert", source, "mended", "--to", "yolo", "--image-size", "200x100")[0] == 0
    mended = read("mended", image_size=(100, 200))
    in_a = [mended.classes[at] for at in mended.class_index[mended.image_index == mended.images.index("val/a")]]
    assert in_a == ["small car", "ship"]


def test_results_with_ids_past_the_list_read_with_their_annotations():
    results = STORED / "0.1.0-labels/gaps-results.json"
    with pytest.raises(FileError, match="give --names the COCO annotations"):
        read(results, names=["ship", "small car"])
    labels = read(results, names=results.with_name("gaps.json"))
    assert [labels.classes[at] for at in labels.class_index] == ["ship", "small car", "small car"]
