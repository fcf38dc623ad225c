"""Files that are easy to misread give the right result, or a refusal with its cause and the option that settles it."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise import convert
from boxwise.labels import FileError, read, rows
from boxwise.scenes import evaluate

pytestmark = pytest.mark.usefixtures("inputs")

QUAD = "0 0 20 0 20 20 0 20"
BOX = "0 0.5 0.5 0.2 0.2"


def put(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", text).save(name) if isinstance(text, tuple) else Path(name).write_text(text)
    return next(iter(files))


def names_of(labels):
    return [labels.classes[at] for at in labels.class_index]


def spans(labels):
    return convert(labels.quads, "quad", "xyxy").round(9).tolist()


def test_ultralytics_rotated_predictions():
    labels = read("obb-predictions.json")
    assert (labels.quads.tolist(), labels.scores.tolist()) == ([[80, 60, 80, 40, 40, 40, 40, 60]], [0.9])
    assert labels.images == ["000042"]


def test_cvats_rotation_turns_a_coco_box_clockwise():
    assert read("cvat-rotation.json").quads.tolist() == [[110, 50, 110, 150, 90, 150, 90, 50]]


def test_each_coco_entry_has_its_own_shape():
    assert read("mixed-polygons.json").quads.tolist() == [
        [50, 0, 100, 50, 50, 100, 0, 50],
        [150, 150, 160, 150, 160, 160, 150, 160],
    ]


def test_a_null_area_and_a_string_id():
    labels = read("loose-coco.json")
    assert (labels.xywh.tolist(), labels.area.tolist()) == ([[10, 10, 20, 20]], [400])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("class-ids/either-base.json --names class-ids/names.txt", ["from 0 or from 1", "--first-id"]),
        ("class-ids/past-the-list.json --names class-ids/names.txt", ["does not fit a list of 3", "--names"]),
        ("class-ids/past-the-list.json --names class-ids/names.txt --first-id 1", ["does not fit a list of 3"]),
        ("angle-column", ["an angle", "a track id", "--from"]),
        ("score-first", ["score-first: class score cx cy w h", "--from"]),
        ("pixel-obb", ["YOLO-OBB in pixels", "--from"]),
        ("nested", ["b.txt", "**"]),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(command, arguments, words):
    source, *options = arguments.split()
    status, text = command("convert", source, "out", "--to", "dota", "--image-size", 200, *options)
    assert (status, Path("out").exists()) == (1, False)
    assert [word for word in words if word not in text] == []


@pytest.mark.parametrize(("first", "classes"), [(0, ["ship", "car"]), (1, ["plane", "ship"])])
def test_the_first_id_settles_a_list(command, first, classes):
    options = "--names", "class-ids/names.txt", "--first-id", first
    assert command("convert", "class-ids/either-base.json", "out", "--to", "dota", *options)[0] == 0
    assert sorted(names_of(read("out"))) == sorted(classes)
    put({"truth/a.txt": f"{QUAD} {classes[0]}\n"})
    assert "mAP 1.0000" in command("eval", "truth", "class-ids/either-base.json", *options)[1]


@pytest.mark.parametrize(("ids", "first"), [([0, 1], 0), ([1, 3], 1)])
def test_ids_that_fit_one_way_are_counted_so(command, ids, first):
    put({"r.json": json.dumps([{"image_id": 1, "category_id": at, "bbox": [0, 0, 1, 1], "score": 1} for at in ids])})
    text = command("convert", "r.json", "out", "--to", "dota", "--names", "class-ids/names.txt")[1]
    assert f"Took category_id {first} for the first class, 'plane'." in text


def test_the_named_order_gives_the_scores():
    labels = read("score-first", format="score-first", image_size=(100, 100))
    assert (labels.scores.tolist(), spans(labels)) == ([0.95, 0.91], [[10, 15, 90, 85], [5, 30, 55, 90]])


@pytest.mark.parametrize("source", ["pose", "pose/a.txt", "pose/data.yaml"])
def test_a_pose_is_its_box(command, source):
    labels = read(source, image_size=(100, 100))
    assert (spans(labels), names_of(labels)) == ([[50, 45, 70, 55]], ["bolt"])
    assert "Not kept: 'keypoints'" in command("convert", source, "out", "--to", "yolo", "--image-size", 100)[1]


def test_a_pose_without_its_yaml_could_be_a_quad():
    Path("pose/data.yaml").unlink()
    with pytest.raises(FileError, match="could be yolo-obb or yolo-pose"):
        read("pose", image_size=(100, 100))
    assert spans(read("pose", format="yolo-pose", image_size=(100, 100))) == [[50, 45, 70, 55]]


def test_a_segment_is_its_envelope_or_its_least_rectangle(command):
    assert command("convert", "segments", "out", "--to", "yolo", "--image-size", 100)[0] == 0
    assert spans(read("out", image_size=(100, 100))) == [[40, 40, 60, 60], [10, 10, 35, 30]]
    put({"segments/a.txt": "0 .1 .2 .2 .1 .5 .4 .45 .45 .4 .5\n0 .1 .1 .2 .1 .2 .2"})
    for to, expected in ("yolo", [10, 10, 50, 10, 50, 50, 10, 50]), ("yolo-obb", [10, 20, 20, 10, 50, 40, 40, 50]):
        assert command("convert", "segments", "out", "--to", to, "--image-size", 100)[0] == 0
        corners = read("out", image_size=(100, 100)).quads[0].round(6).reshape(4, 2)
        assert sorted(corners.tolist()) == sorted(np.reshape(expected, (4, 2)).tolist())


def test_a_class_may_have_several_words():
    labels = read("two-word-class")
    assert (names_of(labels), labels.difficulty.tolist()) == (["Small Car", "Cargo Truck"], [0, 1])
    labels = read(put({"a.txt": f"{QUAD} Boeing 737 1\n{QUAD} storage\ttank"}))
    assert (names_of(labels), labels.difficulty.tolist()) == (["Boeing 737", "storage tank"], [1, 0])


@pytest.mark.parametrize("tail", ["ship 0 1", "ship 0.9 0", "0.9 ship", f"ship 0 {QUAD} car 0", "ship 0 # note"])
def test_a_further_column_is_no_part_of_a_name(tail):
    with pytest.raises(FileError, match=r"line 2: .* further column"):
        read(put({"a.txt": f"{QUAD} ship 0\n{QUAD} {tail}"}))


def test_patterns_read_a_folder_with_or_without_its_subfolders():
    assert (read("nested/**/*.txt").images, read("nested/*.txt").images) == (["a", "more/b"], ["a"])


def test_an_image_without_a_label_file_has_no_objects(command):
    assert "AP50 0.5000" in command("eval", "background/labels", "background/found")[1]
    assert evaluate(read("background/labels"), read("background/found"), "coco").metrics["ap50"] == 0.5
    Path("background/images").rename("elsewhere")
    assert "AP50 0.5000" in command("eval", "background/labels", "background/found", "--images", "elsewhere")[1]
    assert "got 1 in others" in command("eval", "background/labels", "background/found", "--image-size", 9)[1]


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        (f"{BOX} 0.9", "yolo"),
        (f"{BOX} 75", "could be yolo or yolo-degrees"),
        (f"{BOX} -1.5", "could be yolo, yolo-degrees or yolo-radians"),
        ("0 0.99 0.5 0.5 0.2 0.2", "could be yolo or score-first"),
        (f"{BOX} high", r"z\.txt, line 4: score must be a finite number"),
        (BOX, r"z\.txt, line 4: got 5 fields after lines of 6"),
    ],
)
def test_recognition_weighs_the_last_row_too(last, outcome, monkeypatch):
    monkeypatch.setattr(rows, "_BATCH", 2)
    put({"set/a.txt": f"{BOX} 0.3\n" * 5, "set/empty.txt": "", "set/z.txt": f"{BOX} 0.3\n\n\n{last}"})
    if outcome == "yolo":
        assert read("set", image_size=(9, 9)).image_index.tolist() == [0] * 5 + [2] * 2
    else:
        with pytest.raises(FileError, match=outcome):
            read("set", image_size=(9, 9))


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("10 20 50 20 50 40 10 40 3\n80 30 100 10 120 30 100 50 0", "dota"),
        ("0 0 9 0 9 9 0 9 3\n10 20 50 20 50 40 10 40 ship", "dota"),
        ("7 0.5 10 20 50 20 50 40 10 40\nP1 0.5 10 20 50 20 50 40 10 40", "dota-results"),
        ("0 .1 .1 .3 .1 .3 .2 .1 .2\n0 .1 .1 .3 .1 .3 .2", "yolo-seg"),
        ("10,20,50,20,50,40,10,40,ship,0", "could be dota or icdar"),
        ("0 10.5 20 50 20 50 40 10.5 40.5", "looks like yolo-obb-pixels"),
        ("0 5 5 10 10", "do not look like such boxes; --from yolo"),
        ("0 .1 .1 .6 .7\n0 .7 .6 .9 .9", "do not look like such boxes; --from yolo"),
        ("0 .5 .5 .4 .4 .45 .45 .55 .45 .5 .6", "could be yolo-seg or yolo-pose"),
    ],
)
def test_rows_of_the_same_length_are_told_apart_or_refused(text, outcome):
    if " " not in outcome:
        assert read(put({"a.txt": text}), image_size=(9, 9)).format == outcome
    else:
        with pytest.raises(FileError, match=outcome):
            read(put({"a.txt": text}), image_size=(9, 9))


def test_dota_may_have_commas_once_it_is_named():
    assert names_of(read(put({"a.txt": "10, 20, 50, 20, 50, 40, 10, 40, ship, 1\n"}), format="dota")) == ["ship"]


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("a.txt", "Car 0.0 0 -1.5 587 173 614 200 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5", "KITTI"),
        ("a.txt", "684,8,273,116,0,0,0,0", "VisDrone"),
        ("a.txt", "1,1,912,484,97,109,0,7,1", "MOT"),
        ("a.txt", "images/a.jpg", "a list of images"),
        ("a.txt", "These are my notes", "text with 4 fields"),
        ("a.csv", "filename,width,height,class,xmin,ymin,xmax,ymax", "a CSV table"),
        ("a.zip", "PK", "an archive"),
        ("a.shp", "", "a GIS file"),
        ("a.PNG", "", "an image"),
        ("a.json", '[{"id": 1, "annotations": [], "data": {}}]', "Label Studio"),
        ("a.json", '{"weights": 1}', "JSON with the keys 'weights'"),
        ("a.json", "3", "JSON without objects"),
        ("a.xml", "<annotation><objects><object/></objects></annotation>", "FAIR1M"),
        ("a.xml", "<svg/>", "XML with the root 'svg'"),
    ],
)
def test_an_unsupported_file_is_told_by_its_kind(name, text, kind):
    with pytest.raises(FileError, match=kind) as refusal:
        read(put({name: text}))
    assert "x1" not in str(refusal.value)


NAMES = "names: {0: plane, 1: ship}\n"
COCO = json.loads(Path(__file__).with_name("inputs").joinpath("loose-coco.json").read_text())
VOC = "<annotation><object><name>ship</name><bndbox><xmin>10</xmin><ymin>10</ymin><xmax>30</xmax><ymax>30</ymax>"
VOC += "</bndbox></object></annotation>"
TRAIN, VAL = "1 0.2 0.2 0.2 0.2", "1 0.1 0.1 0.1 0.1"
EXPORTS = {
    "ultralytics": {
        "data.yaml": f"path: /moved/away\ntrain: images/train\nval: [images/val]\ntest:\n{NAMES}",
        "labels/train/a.txt": TRAIN, "images/train/a.png": (100, 100), "labels/train.cache": "",
        "labels/val/a.txt": VAL, "images/val/a.png": (200, 200),
    },
    "roboflow": {
        "data.yaml": f"train: ../train/images\nval: ../val/images\ntest: ../test/images\n{NAMES}",
        "README.roboflow.txt": "Exported", "train/labels/a.txt": TRAIN, "train/images/a.png": (100, 100),
        "val/labels/a.txt": VAL, "val/images/a.png": (200, 200),
    },
    "cvat": {
        "data.yaml": f"path: .\ntrain: train.txt\nval: val.txt\n{NAMES}",
        "train.txt": "data/images/train/a.png", "labels/train/a.txt": TRAIN, "images/train/a.png": (100, 100),
        "val.txt": "./images/val/a.png", "labels/val/a.txt": VAL, "images/val/a.png": (200, 200),
    },
    "darknet": {
        "obj.names": "plane\nship", "train.txt": "data/obj_train_data/a.png",
        "obj_train_data/a.txt": TRAIN, "obj_train_data/a.png": (100, 100),
        "obj_val_data/a.txt": VAL, "obj_val_data/a.png": (200, 200),
    },
    "coco": {f"annotations/instances_{split}.json": json.dumps(COCO) for split in ("train", "val")},
    "roboflow coco": {f"{split}/_annotations.coco.json": json.dumps(COCO) for split in ("train", "val")},
    "voc": {f"{split}/Annotations/a.xml": VOC for split in ("train", "val")},
}  # fmt: skip


@pytest.mark.parametrize("export", EXPORTS)
def test_an_exports_root_or_its_yaml_is_a_source(export):
    put({f"set/{name}": text for name, text in EXPORTS[export].items()})
    for source in ["set", *Path("set").glob("data.yaml")]:
        labels = read(source)
        assert (labels.images, labels.image_index.tolist()) == (["train/a", "val/a"], [0, 1])
        assert (names_of(labels), spans(labels)) == (["ship"] * 2, [[10, 10, 30, 30]] * 2)
        assert read(source, split="val").images == ["a"]
        with pytest.raises(FileError, match="has no split 'test', only 'train', 'val'"):
            read(source, split="test")


def test_commands_keep_splits_apart(command):
    put({f"set/{name}": text for name, text in EXPORTS["roboflow"].items()} | {"set/val/images/b.png": (7, 5)})
    assert command("convert", "set/data.yaml", "out", "--to", "dota")[0] == 0
    assert sorted(path.as_posix() for path in Path("out").glob("*/*")) == [
        "out/train/a.txt", "out/val/a.txt", "out/val/b.txt",
    ]  # fmt: skip
    assert "One file gets the splits 'train', 'val'" in command("convert", "set", "all.json", "--to", "coco")[1]
    labels = read("all.json")
    assert (labels.file_names, labels.sizes[2].tolist()) == (["train/a.png", "val/a.png", "val/b.png"], [5, 7])
    assert "Wrote 0 boxes" in command("draw", "set/val/images/b.png", "set/data.yaml", "-o", "b.png")[1]
    assert "say which to score with --split" in command("eval", "set", "out/val")[1]
    assert "mAP 1.0000" in command("eval", "set", "out/val", "--split", "val")[1]


def test_no_folder_of_labels_is_passed_over():
    put({f"set/{split}/labels/a.txt": BOX for split in ("train", "extra")})
    assert read("set", image_size=(9, 9)).images == ["train/a", "extra/a"]
    Path("set/train/labels/loop").symlink_to(".")
    assert len(read("set/train", image_size=(9, 9))) == 1
    Path("set/train/labels/more").symlink_to("../../extra/labels")
    with pytest.raises(FileError, match="has more files in a subfolder"):
        read("set/train", image_size=(9, 9))


def test_images_are_found_in_the_subfolders_of_a_split():
    put({"set/data.yaml": f"train: images/train\n{NAMES}"})
    for folder, side in ("day", 100), ("night", 200):
        put({f"set/labels/train/{folder}/a.txt": TRAIN, f"set/images/train/{folder}/a.png": (side, side)})
    assert spans(read("set/data.yaml")) == [[10, 10, 30, 30], [20, 20, 60, 60]]


@pytest.mark.parametrize("start", [("convert", "set/labels"), ("tile", "set/images", "set/labels")])
def test_a_list_that_reorders_a_yolo_sources_own_is_refused(command, start):
    put({"set/labels/a.txt": BOX, "set/labels/classes.txt": "ship\nplane", "set/images/a.png": (9, 9)})
    status, text = command(*start, "out", "--to", "yolo", "--names", put({"names.txt": "plane\nship"}))
    assert (status, Path("out").exists()) == (1, False)
    assert "numbers 'ship', 'plane' otherwise than names.txt does" in text
    assert command(*start, "out", "--to", "yolo", "--names", put({"names.txt": "boat\nplane\ncar"}))[0] == 0
    assert names_of(read("out", image_size=(9, 9))) == ["boat"]


def test_splits_that_are_the_same_files_count_once():
    put({"set/data.yaml": f"train: images\nval: images\n{NAMES}", "set/labels/a.txt": TRAIN})
    assert read("set/data.yaml", image_size=(9, 9)).images == ["a"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"set/a.txt": BOX, "set/b.xml": VOC}, "holds both a.txt and b.xml"),
        ({"set/a.json": json.dumps(COCO), "set/b.json": json.dumps(COCO)}, "name one of 'a.json', 'b.json'"),
        ({"set/data.yaml": f"train: gone\n{NAMES}"}, "no label files were found for `train:`"),
        ({"set/data.yaml": "kpt_shape: 17", "set/a.txt": f"{BOX} .5 .5"}, "expected `kpt_shape:`"),
        ({"set/one/a.txt": BOX, "set/two/a.txt": BOX}, "name one of its folders, 'one', 'two'"),
    ],
)
def test_a_folder_that_does_not_say_what_to_read_is_refused(files, cause):
    put(files)
    with pytest.raises(FileError, match=cause):
        read("set", image_size=(9, 9))
