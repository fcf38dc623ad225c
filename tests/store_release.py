"""`python -m tests.store_release` keeps in `stored/` what users can store with this version. Run it once a release.

`test_stored.py` and `labels/test_stored_files.py` then hold every later version to it.
"""

import dataclasses
import json
import pickle

import numpy as np
import rasterio
import torch

import boxwise
from boxwise import labels
from boxwise.labels.formats import WRITABLE
from tests.generic.test_torch import Everything
from tests.labels.test_stored_files import IMAGE_SIZE, NAMES, arguments_for
from tests.records import inputs
from tests.test_stored import FOLDER, examples


def store_pickles(folder):
    functions = {name: getattr(boxwise, name) for name in boxwise.__all__}
    (folder / "functions.pkl").write_bytes(pickle.dumps(functions, protocol=4))
    (FOLDER / f"{folder.name}.pickle").write_bytes(pickle.dumps(examples(), protocol=4))


def store_program(folder):
    """It calls every function. Its nodes' stack traces would hold the paths of this checkout."""
    given = tuple(inputs(torch.from_numpy))
    program = torch.export.export(Everything(), given)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "program.pt2")
    arrays = {f"in{number:02}": array for number, array in enumerate(given)}
    arrays |= {f"out{number:03}": array for number, array in enumerate(Everything()(*given))}
    np.savez_compressed(folder / "program.npz", **arrays)


def store_scenes(folder, names):
    """Blank images with a place on the map, which GeoJSON needs."""
    folder.mkdir(parents=True)
    for number, name in enumerate(names):
        place = {"crs": "EPSG:3857", "transform": rasterio.Affine(0.5, 0, 1e6 + 1000 * number, 0, -0.5, 6e6)}
        pixels = {"height": IMAGE_SIZE[0], "width": IMAGE_SIZE[1], "count": 1, "dtype": "uint8", "compress": "deflate"}
        rasterio.open(folder / f"{name}.tif", "w", **place, **pixels).close()


def store_labels(folder):
    """Ground truth and detections in each format that can be written, and the tables that were read from them."""
    quads = [[10, 20, 50, 20, 50, 40, 10, 40], [100, 10, 120, 30, 100, 50, 80, 30], [5, 60, 30.5, 60, 30.5, 90, 5, 90]]
    truths = labels.Labels(
        quads=quads, image_index=[0, 0, 1], class_index=[0, 1, 1], images=["a", "007", "empty"], classes=NAMES,
        difficulty=[0, 1, 0], sizes=[IMAGE_SIZE] * 3,
    )  # fmt: skip
    store_scenes(folder / "scenes", truths.images)
    found, tables = dataclasses.replace(truths, scores=[0.9, 0.5, 0.25]), {}
    written = {format: found if format.endswith("results") else truths for format in WRITABLE}
    for name, table in (written | {"yolo-scored": found, "yolo-obb-scored": found}).items():
        path = folder / (f"{name}.json" if name.startswith(("coco", "geojson")) else name)
        arguments = arguments_for(path, name)
        labels.write(table, path, name.removesuffix("-scored"), images=arguments.get("images"))
        tables[path.name] = fields_of(labels.read(**arguments))
    return tables


def fields_of(table):
    names = (
        "format",
        "images",
        "classes",
        "image_index",
        "class_index",
        "quads",
        "xywh",
        "scores",
        "difficulty",
        "crowd",
    )
    return {name: np.asarray(getattr(table, name)).tolist() for name in names}


if __name__ == "__main__":
    version = boxwise.__version__
    (FOLDER / version).mkdir()
    store_pickles(FOLDER / version)
    store_program(FOLDER / version)
    (FOLDER / f"{version}-labels.json").write_text(json.dumps(store_labels(FOLDER / f"{version}-labels")) + "\n")
