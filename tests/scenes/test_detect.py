"""`scenes.detect`, and merging that knows the tiles' borders."""

import json
import pickle
import tracemalloc
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import boxwise
from boxwise import labels, scenes
from boxwise.core.results import Detections
from tests.scenes.helpers import UTM, levels, objects, pixels_of, save_raster
from tests.scenes.perfect import Coordinates, perfect_detector
from tests.vectors import data_file

GRID = {"size": 64, "overlap": 24}
SPOTS = {1: [5, 5, 15, 12], 2: [58, 30, 70, 44], 3: [20, 70, 140, 80], 4: [140, 90, 150, 100]}
"""By their level: inside one tile, across borders, longer than any tile, and in the scene's corner."""


def painted():
    scene = np.zeros((100, 150, 3), np.uint8)
    for level, (left, top, right, bottom) in SPOTS.items():
        scene[top:bottom, left:right] = level
    return scene


def find_spots(tiles):
    """The smaller that a box is, the surer this is of it."""
    found = []
    for tile in tiles[..., 0]:
        shown = [level for level in SPOTS if (tile == level).any()]
        spots = (np.nonzero(tile == level) for level in shown)
        boxes = [[x.min(), y.min(), x.max() + 1, y.max() + 1] for y, x in spots]
        found.append((boxes, [1 / (tile == level).sum() for level in shown], shown))
    return found


def nothing(tiles):
    return [([], [], [])] * len(tiles)


def spots_of(found):
    assert len(found) == len(SPOTS)
    return dict(zip(found.class_index.tolist(), found.quads[:, [0, 1, 4, 5]].tolist(), strict=True))


@pytest.mark.parametrize("kind", ["array", "grey", "tensor", "picture", "png"])
def test_each_object_is_found_once_and_whole(kind):
    scene, steps = painted(), []
    Image.fromarray(scene).save("a.png")
    images = {
        "grey": scene[..., 0],
        "tensor": torch.from_numpy(scene),
        "picture": Image.fromarray(scene),
        "png": "a.png",
    }
    found = scenes.detect(
        images.get(kind, scene), find_spots, **GRID, batch_size=3, progress=lambda *s: steps.append(s)
    )
    assert spots_of(found) == SPOTS
    assert (found.images, found.sizes.tolist()) == (["a" if kind == "png" else "image"], [[100, 150]])
    assert found.classes == ["0", "1", "2", "3", "4"]
    assert found.scores.tolist() == sorted(found.scores, reverse=True)
    assert steps == [(3, 8), (6, 8), (8, 8)]


@pytest.mark.parametrize("kind", [np.asarray, lambda array: torch.tensor(array, dtype=torch.bfloat16)])
def test_a_padded_result_of_multiclass_nms(kind):
    def detector(tiles):
        parts = np.zeros((len(tiles), 4, 4)), np.zeros((len(tiles), 4)), np.full((len(tiles), 4), -1)
        for at, triple in enumerate(find_spots(tiles)):
            for part, values in zip(parts, triple, strict=True):
                part[at, : len(values)] = np.reshape(values, part[at, : len(values)].shape)
        return Detections(kind(parts[0]), kind(parts[1]), parts[2], parts[2], (parts[2] >= 0).sum(1))

    found = scenes.detect(painted(), detector, **GRID, classes=dict(enumerate("-abcd")), name="P1")
    assert (spots_of(found), found.classes, found.images) == (SPOTS, list("-abcd"), ["P1"])


def test_the_outputs_of_an_exported_multiclass_nms():
    def detector(tiles):
        return list(boxwise.multiclass_nms(np.float32([[[1, 2, 5, 6]]] * len(tiles)), np.ones((len(tiles), 1, 1))))

    assert len(scenes.detect(painted(), detector, **GRID, batch_size=5)) == 8


def test_rows_of_a_yolo_with_classes_as_floats():
    rows = torch.tensor([[20, 10, 8, 4, 0.9, 1], [60, 60, 4, 4, 0.8, 0], [np.nan, 1, 1, 1, 0.7, 0]], requires_grad=True)
    scene, triple = np.zeros((30, 40, 3), np.uint8), (rows[:, :4], rows[:, 4], rows[:, 5])
    found = scenes.detect(scene, lambda _: [triple], **GRID, fmt="cxcywh")
    assert (found.xywh.tolist(), found.class_index.tolist()) == ([[16, 8, 8, 4]], [1])  # the second lies in the padding


def test_scales_and_rotated_boxes():
    found = scenes.detect(
        np.zeros((100, 100)), lambda _: [([[20, 20, 10, 4, 30]], [0.5], [0])], **GRID, scales=0.5, fmt="obb_deg"
    )
    np.testing.assert_allclose(found.quads, boxwise.convert([[40, 40, 20, 8, 30]], "obb_deg", "quad"))
    assert found.xywh is None


@pytest.mark.parametrize("options", [{}, {"bands": [4, 2, 1], "stretch": True}])
def test_the_detector_sees_the_pixels_that_tile_writes(rasterio, rng, options):
    save_raster("a.tif", levels(rng, (70, 90, 4), "uint16"), nodata=7, tiled=True, blockxsize=16, blockysize=16)
    seen, options = [], options | GRID | {"scales": [1, 0.6]}
    found = scenes.detect("a.tif", lambda tiles: nothing([seen.append(tile) for tile in tiles]), **options)
    written = [pixels_of(f"set/images/{name}") for name in scenes.tile("a.tif", None, "set", **options)[0].file_names]
    assert sorted(tile.tobytes() for tile in seen) == sorted(tile.tobytes() for tile in written)
    assert (len(seen), len(found), found.file_names) == (5, 0, ["a.tif"])


def test_the_result_goes_on_the_map(rasterio):
    save_raster("a.tif", painted(), **UTM)
    found = scenes.detect("a.tif", find_spots, **GRID)
    labels.write(found, "a.geojson", "geojson", images="a.tif")
    assert len(json.loads(Path("a.geojson").read_text())["features"]) == len(SPOTS)
    np.testing.assert_allclose(labels.read("a.geojson", images="a.tif").quads, found.quads, atol=1e-3)
    with pytest.raises(labels.FileError, match="is 150 × 100 and the labels say 75 × 50"):
        labels.write(scenes.detect(painted()[::2, ::2], find_spots, **GRID), "b.geojson", "geojson", images="a.tif")


def test_the_result_is_scored_and_written_by_coco_annotations():
    images, classes = [{"id": 3, "file_name": "b.png"}, {"id": 8, "file_name": "a.png"}], [{"id": 5, "name": "ship"}]
    ship = {"id": 1, "image_id": 8, "category_id": 5, "bbox": [1, 2, 4, 4]}
    Path("val.json").write_text(json.dumps({"images": images, "categories": classes, "annotations": [ship]}))
    truth, given = labels.read("val.json"), (np.zeros((9, 9)), lambda _: [([[1, 2, 5, 6]], [0.5], [0])])
    with pytest.raises(ValueError, match="results number their classes"):
        scenes.evaluate(truth, scenes.detect(*given, **GRID, name="a"), "coco")
    found = scenes.detect(*given, **GRID, name="a", classes=truth)
    assert scenes.evaluate(truth, found, "coco").map == 1
    labels.write(found, "found.json", "coco", names=truth)
    (entry,) = json.loads(Path("found.json").read_text())
    assert entry == {"image_id": 8, "category_id": 5, "bbox": [1, 2, 4, 4], "score": 0.5}


def test_the_results_of_several_scenes_become_one():
    images = {"a": painted()[:20], "empty": np.zeros((9, 9, 3)), "b": painted()}
    parts = [scenes.detect(image, find_spots, **GRID, name=name) for name, image in images.items()]
    found = labels.concatenate(parts)
    assert (found.images, found.sizes.tolist()) == (list(images), [[20, 150], [9, 9], [100, 150]])
    assert spots_of(found.select(found.image_index == 2)) == SPOTS
    assert (len(found), found.xywh[0].tolist(), found.classes[found.class_index[0]]) == (5, [5, 5, 10, 7], "1")
    for error, message, wrong in (
        (ValueError, "got 'a' in several", [found, parts[0]]),
        (ValueError, "all have scores", [parts[2], objects([box(0, 0, 1, 1)])]),
        (TypeError, "list of one Labels or more", found),
    ):
        with pytest.raises(error, match=message):
            labels.concatenate(wrong)


class Lazy(Executor):
    """Pickles each task as a process pool would, and runs it only when its result is asked for."""

    def __init__(self):
        self.futures, self.most, self.sizes = [], 0, []

    def submit(self, task):
        sent, future = pickle.dumps(task), Future()
        future.result = lambda: future.set_result(None) or pickle.loads(sent)()
        self.futures.append(future)
        self.sizes.append(len(sent))
        self.most = max(self.most, sum(not each.done() for each in self.futures))
        return future


@pytest.mark.parametrize("image", ["a.png", "a.tif"])
def test_an_executor_holds_few_tasks_and_its_workers_read_what_has_windows(rasterio, image):
    Image.fromarray(painted()).save("a.png")
    save_raster("a.tif", painted(), **UTM)
    found = scenes.detect(image, find_spots, **GRID, batch_size=1, executor=(executor := Lazy()), max_pending=3)
    assert spots_of(found) == SPOTS
    assert (len(executor.futures), executor.most) == (8, 3)
    assert max(executor.sizes) // (64 * 64 * 3) == (image == "a.png")


def test_an_error_cancels_the_tasks_that_wait():
    with pytest.raises(TypeError, match="got int"):
        scenes.detect(painted(), len, **GRID, batch_size=1, executor=(executor := Lazy()), max_pending=3)
    assert [future.cancelled() for future in executor.futures] == [False, True, True]


def test_threads_and_dask(rasterio):
    distributed = pytest.importorskip("distributed")
    save_raster("a.tif", painted(), **UTM)
    local = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with distributed.Client(processes=False, n_workers=1, **local) as client, ThreadPoolExecutor(2) as threads:
        for image in painted(), "a.tif":
            for executor in threads, client.get_executor(pure=False), client:
                assert spots_of(scenes.detect(image, find_spots, **GRID, batch_size=3, executor=executor)) == SPOTS


def test_memory_does_not_follow_the_scene():
    def peak(side):
        tracemalloc.start()
        try:
            scenes.detect(np.broadcast_to(np.uint8(0), (side, side, 3)), nothing, size=512, overlap=0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(8192) < 1.1 * peak(2048)


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (ValueError, "channels last", {"image": np.zeros((3, 20, 20))}),
        (ValueError, "channels last", {"image": np.zeros((13, 200, 200))}),
        (TypeError, "image must hold integers or floats", {"image": np.zeros((9, 9), bool)}),
        (ValueError, "among the image's 3 channels", {"bands": [4]}),
        (ValueError, "no gaps", {"classes": {1: "a"}}),
        (TypeError, "classes must come in the order", {"classes": {"a", "b"}}),
        (ValueError, "classes must be below 2, got 4", {"classes": ["a", "b"]}),
        (TypeError, "got ndarray", {"detector": np.copy}),
        (ValueError, "got 1 entries for 8 tiles", {"detector": lambda _: [([], [], [])]}),
        (TypeError, "got 2 parts for a tile", {"detector": lambda _: [([], [])] * 8}),
        (ValueError, "detector's scores must have shape", {"detector": lambda _: [([[0, 0, 1, 1]], [], [0])] * 8}),
        (
            TypeError,
            "detector's classes must hold integers",
            {"detector": lambda _: [([[0, 0, 1, 1]], [1], [0.5])] * 8},
        ),
        (ValueError, "fmt", {"detector": lambda _: [([[0, 0, 1, 1, 0]], [1], [0])] * 8}),
    ],
)
def test_refusals(error, message, change):
    with pytest.raises(error, match=message):
        scenes.detect(**{"image": painted(), "detector": find_spots} | GRID | change)


@pytest.mark.parametrize("name", ["P0706", "P1234", "P2709"])
def test_a_perfect_detector_scores_as_one_on_dota(rng, name):
    truth = labels.read(data_file(f"dota/{name}.txt"))
    scene = Coordinates(*np.ceil(truth.quads.reshape(-1, 2).max(0)[::-1]).astype(int))
    found = scenes.detect(scene, perfect_detector(truth, rng), size=640, classes=truth, fmt="obb", name=name)
    assert scenes.evaluate(truth, found, "coco", max_detections=10_000).metrics["ap50"] >= 0.98


def box(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def in_two_tiles(first, second, middle="1.0", **columns):
    """Tiles of 100 pixels, the second from x = 60."""
    images = [f"a__{middle}__0___0", f"a__{middle}__60___0"]
    return objects([first, second], images, **{"image_index": [0, 1], "scores": [0.9, 0.89]} | columns)


@pytest.mark.parametrize("right", [99.5, 100, 103])
@pytest.mark.parametrize("left", [70, 98])
def test_a_whole_object_beats_its_piece(left, right):
    tiles = in_two_tiles(box(left, 10, right, 20), box(left - 60, 10, 70, 20))
    merged = scenes.merge(tiles, size=100)
    assert (merged.quads.tolist(), merged.scores.tolist()) == ([box(left, 10, 130, 20)], [0.89])
    assert scenes.merge(tiles).scores[0] == 0.9


def test_a_piece_stays_beside_another_class_or_a_small_neighbour():
    piece = box(30, 10, 100, 40)
    assert len(scenes.merge(in_two_tiles(piece, box(5, 10, 70, 40), class_index=[0, 1]), size=100)) == 2
    assert len(scenes.merge(in_two_tiles(piece, box(10, 20, 15, 25)), size=100)) == 2


def test_the_edge_of_the_scene_cuts_nothing():
    assert scenes.merge(in_two_tiles(box(70, 0, 80, 10), box(10, 1.5, 20, 10)), size=100).scores.tolist() == [0.9]
    assert scenes.merge(in_two_tiles(box(70, 90, 80, 100), box(10, 90, 20, 98)), size=100).scores.tolist() == [0.9]


def test_pieces_are_joined_only_if_they_agree():
    first = box(10, 10, 100, 20)
    merged = scenes.merge(in_two_tiles(first, box(0, 10, 95, 20), xywh=np.ones((2, 4)), area=[1, 1]), 0.5, size=100)
    assert (merged.quads.tolist(), merged.scores.tolist()) == ([box(10, 10, 155, 20)], [0.9])
    assert (merged.xywh.tolist(), merged.area.tolist()) == ([[10, 10, 145, 10]], [1450])
    assert len(scenes.merge(in_two_tiles(first, box(0, 17, 95, 27)), 0.5, size=100)) == 2


@pytest.mark.parametrize("threshold", [0.1, 0.5])
@pytest.mark.parametrize(
    "weak",
    [box(5, 10, 35, 20), box(0, 6, 110, 21), box(0, 10, 9, 20)],
    ids=["a whole box on a part", "a second piece", "a short piece"],
)
def test_a_weak_detection_neither_deletes_nor_widens_a_long_object(weak, threshold):
    quads, images = [box(40, 10, 100, 20), box(0, 10, 60, 20), weak], ["a__1.0__0___0", "a__1.0__60___0"]
    merged = scenes.merge(objects(quads, images, image_index=[0, 1, 1], scores=[0.9, 0.8, 0.01]), threshold, size=100)
    assert (merged.quads[0].tolist(), merged.scores[0]) == (box(40, 10, 120, 20), 0.9)


def test_joined_labels_keep_the_flag_of_the_tile_that_shows_most():
    tiles = in_two_tiles(box(55, 10, 150, 20), box(-5, 10, 90, 20), scores=None, difficulty=[2, 0])
    assert scenes.merge(tiles, size=100).difficulty.tolist() == [0]


def test_a_slanted_object_longer_than_a_tile_is_joined(rng):
    truth = objects(boxwise.convert([[150, 150, 300, 30, 0.6]], "obb", "quad"))
    found = scenes.detect(Coordinates(300, 300), perfect_detector(truth, rng), size=100, overlap=40, fmt="obb")
    assert len(found) == 1
    assert boxwise.iou(found.quads, truth.quads) > 0.9


def test_labels_that_were_moved_whole_come_back_as_they_were():
    Image.new("L", (200, 100)).save("a.png")
    truth = objects([[10, 10, 190, 12, 170, 30, 20, 40], box(60, 60, 70, 70)])
    merged = scenes.merge(scenes.tile("a.png", truth, "set", **GRID).labels, size=64)
    assert sorted(merged.quads.tolist()) == truth.quads.tolist()


def test_a_name_that_states_its_size_is_believed_and_a_wrong_size_is_refused():
    boxes = box(70, 10, 100, 20), box(10, 10, 70, 20)
    assert scenes.merge(in_two_tiles(*boxes, middle="100"), size=1024).scores.tolist() == [0.89]
    with pytest.raises(ValueError, match="far beyond 50 pixels"):
        scenes.merge(in_two_tiles(*boxes), size=50)
    assert len(scenes.merge(objects([], []), size=50)) == 0
    assert len(scenes.merge(in_two_tiles(*boxes, scores=[0.5, np.nan]), size=100)) == 1


def test_the_command_takes_the_size(command):
    labels.write(in_two_tiles(box(70, 10, 100, 20), box(10, 10, 70, 20)), "found", "dota")
    assert command("merge", "found", "merged", "--size", 100)[0] == 0
    assert labels.read("merged").quads.tolist() == [box(70, 10, 130, 20)]
