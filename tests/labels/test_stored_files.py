"""Label files that 0.1.0 wrote read as it read them, with the option that the changelog names where it had to guess.

`stored/0.1.0-labels.json` holds the tables that 0.1.0 read from `stored/0.1.0-labels/`. Neither may ever change.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from boxwise.labels import FileError, read

STORED = Path(__file__).parent.parent / "stored"
TABLES = json.loads((STORED / "0.1.0-labels.json").read_text())
UPGRADES = {
    "percent": ("--from", {"format": "yolo"}),
    "overhanging": ("--from", {"format": "yolo"}),
    "numbered": ("--from", {"format": "dota"}),
    "first-class.json": ("--first-id", {"first_id": 1}),
    "nested": ("*.txt", {"path": STORED / "0.1.0-labels/nested/*.txt"}),
}


@pytest.mark.parametrize("name", TABLES)
def test_files_read_as_they_did(name):
    names = ["ship", "small car"] if TABLES[name]["format"] == "coco-results" else None
    arguments = {"path": STORED / "0.1.0-labels" / name, "image_size": (100, 200), "names": names}
    if name in UPGRADES:
        option, settled = UPGRADES[name]
        with pytest.raises(FileError) as refusal:
            read(**arguments)
        assert option in str(refusal.value)
        assert option in (STORED.parent.parent / "CHANGELOG.md").read_text(encoding="utf-8")
        arguments |= settled
    labels = read(**arguments)
    for field, value in TABLES[name].items():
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
