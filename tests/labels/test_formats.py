import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.labels import FileError, Labels, read, write
from boxwise.labels.files import MAX_NESTING
from boxwise.labels.formats import coco_results
from boxwise.labels.output import UNFINISHED
from tests.vectors import data_file

SHIP, CAR = [10, 20, 50, 20, 50, 40, 10, 40], [100, 10, 120, 30, 100, 50, 80, 30]
COCO = {
    "images": [{"id": 7, "file_name": "a.PNG", "width": 200, "height": 100}, {"id": 3, "file_name": "b.jpg"}],
    "categories": [{"id": 5, "name": "ship"}, {"id": 2, "name": "小车"}],
    "annotations": [
        {"id": 11, "image_id": 7, "category_id": 5, "bbox": [10, 20, 40, 20], "area": 700.5, "iscrowd": 1},
        {"id": 12, "image_id": 7, "category_id": 2, "bbox": [80, 10, 40, 40]},
    ],
}
RESULTS = [
    {"image_id": 7, "category_id": 5, "bbox": [10, 20, 40, 20], "score": 0.5},
    {"image_id": 7, "category_id": 2, "bbox": [80, 10, 40, 40], "score": 0.25},
]
BOXED = [80, 10, 120, 10, 120, 50, 80, 50]
SAMPLES = {
    "dota": ({"a.txt": "gsd:0.5\n10 20 50 20 50 40 10 40 ship 0\n100 10 120 30 100 50 80 30 小车 1\n"}, CAR),
    "dota-results": (
        {"Task1_ship.txt": "a 0.5 10 20 50 20 50 40 10 40\n", "Task1_小车.txt": "a 0.25 100 10 120 30 100 50 80 30\n"},
        CAR,
    ),
    "yolo": ({"a.txt": "0 0.15 0.3 0.2 0.2\n1 0.5 0.3 0.2 0.4\n", "classes.txt": "ship\n小车\n"}, BOXED),
    "yolo-obb": (
        {
            "a.txt": "0 0.05 0.2 0.25 0.2 0.25 0.4 0.05 0.4\n1 0.5 0.1 0.6 0.3 0.5 0.5 0.4 0.3\n",
            "classes.txt": "ship\n小车\n",
        },
        CAR,
    ),
    "coco": ({"a.json": json.dumps(COCO, indent=1, ensure_ascii=False)}, BOXED),
    "coco-results": ({"a.json": json.dumps(RESULTS, indent=1)}, BOXED),
}
FORMATS = list(SAMPLES)
SAVINGS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "spaces and blank lines": lambda text: ("\n" + text.replace(" ", "   ").replace("\n", " \n\n")).encode(),
    "exponents": lambda text: text.replace("0.5", "5E-01").replace(" 20", " 2e1").encode(),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("truth.json").write_text(json.dumps(COCO))
    Path("images").mkdir()
    Image.new("L", (200, 100)).save("images/a.PNG")


def put(files, encode=str.encode, folder="in"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path(folder, name).write_bytes(encode(text))
    return folder


def rows(labels):
    named = zip(labels.image_index, labels.class_index, labels.quads.round(6).tolist(), strict=True)
    return [(labels.images[image], labels.classes[name], quad) for image, name, quad in named]


def table(**changes):
    columns = {"image_index": [0, 0], "class_index": [0, 1], "images": ["a"], "classes": ["ship", "小车"]}
    return Labels(**{"quads": [SHIP, CAR], "sizes": [[100, 200]]} | columns | changes)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_recognised_as_people_save_it(format, saving):
    files, second = SAMPLES[format]
    labels = read(put(files, SAVINGS[saving]), names="truth.json" if format == "coco-results" else None)
    assert labels.format == format
    assert rows(labels) == [("a", "ship", SHIP), ("a", "小车", second)]
    assert labels.scores is None if "results" not in format else labels.scores.tolist() == [0.5, 0.25]


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
def test_each_format_converts_to_each(source, target):
    files, second = SAMPLES[source]
    labels = read(put(files), names="truth.json", images="images")
    if "results" in target and "results" not in source:
        with pytest.raises(FileError, match="needs scores"):
            write(labels, "out", target)
        return
    write(labels, "out", target)
    back = read("out", names="truth.json")
    assert rows(back) == [("a", "ship", SHIP), ("a", "小车", BOXED if target == "yolo" else second)]
    np.testing.assert_array_equal(back.scores, labels.scores)


def test_coco_columns_survive_coco():
    write(read("truth.json"), "out.json", "coco")
    labels = read("out.json")
    assert (labels.image_ids, labels.class_ids, labels.file_names) == ([7, 3], [5, 2], ["a.PNG", "b.jpg"])
    assert (labels.ids.tolist(), labels.area.tolist(), labels.crowd.tolist()) == ([11, 12], [700.5, 1600], [1, 0])
    assert labels.xywh.tolist() == [[10, 20, 40, 20], [80, 10, 40, 40]]
    assert labels.sizes.tolist() == [[100, 200], [0, 0]]


def test_results_with_more_keys_read_like_plain_ones():
    more = [result | {"image_id": 7.0, "time": 1, "area": 2} for result in RESULTS]
    plain, other = (read(put({"a.json": json.dumps(results)})) for results in (RESULTS, more))
    assert rows(plain) == rows(other)
    assert (plain.unread, other.unread) == ((), ("area", "time"))


@pytest.mark.parametrize("layout", [{"separators": (",", ":")}, {"indent": 2}])
@pytest.mark.parametrize("name", ["b", "b},{c"])
def test_results_read_the_same_in_pieces(name, layout, monkeypatch):
    results = [*RESULTS, *({"image_id": k, "category_id": 1, "bbox": [0, 0, 1, 2], "score": 1} for k in (name, 1, 7))]
    whole = read(put({"a.json": json.dumps([entry | {"time": 0} for entry in results])}))
    monkeypatch.setattr(coco_results, "_PIECE", 1)
    text = json.dumps(results, **layout)
    pieces = read(put({"a.json": text}))
    assert (coco_results._plain_results(text) is not None) == (name == "b")
    assert rows(pieces) == rows(whole)
    assert (pieces.image_ids, pieces.class_ids) == ([7, name, 1], [1, 2, 5])
    assert pieces.scores.tolist() == [entry["score"] for entry in results]
    for broken in text[:-1], text[:-1] + ",]", text + "," + text[1:]:
        with pytest.raises(FileError, match="not JSON"):
            read(put({"a.json": broken}))


def test_the_shortest_results_fit():
    text = json.dumps([{"image_id": 1, "category_id": 1, "bbox": [0] * 4, "score": 1}] * 200, separators=(",", ":"))
    assert len(read(put({"a.json": text}))) == 200


def test_results_are_numbered_as_the_truth():
    put({"Task1_小车.txt": "c 1 0 0 0 0 0 0 0 0\nb 1 0 0 0 0 0 0 0 0", "Task2_bus.TXT": "a 1 1 2 3 4"})
    labels = read("in", names=read("truth.json"))
    assert (labels.images, labels.classes) == (["a", "b", "c"], ["ship", "小车", "bus"])
    assert (labels.image_ids, labels.class_ids) == ([7, 3, 8], [5, 2, 6])
    assert rows(labels)[1:] == [("b", "小车", [0] * 8), ("a", "bus", [1, 2, 3, 2, 3, 4, 1, 4])]


def test_yolo_finds_its_images_and_names():
    put({"a.TXT": "1 0.5 0.5 0.5 0.5", "empty.txt": ""}, folder="set/labels/val")
    with pytest.raises(FileError, match=r"a\.TXT: no image was found"):
        read("set/labels/val")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (8, 4)).save(Path(put({}, folder="set/images/val"), "a.JPG"), exif=exif)
    assert rows(read("set/labels/val")) == [("a", "1", [1, 2, 3, 2, 3, 6, 1, 6])]
    assert read("set/labels/val", image_size=(4, 8)).xywh.tolist() == [[2, 1, 4, 2]]
    Path("data.yaml").write_text("names:\n  1: traffic light\n  0: no\n")
    assert read("set/labels/val", names="data.yaml").classes == ["no", "traffic light"]
    with pytest.raises(FileError, match="line 1: class must be a whole number from 0 to 0"):
        read("set/labels/val", names=["ship"])


def test_a_file_that_fits_two_formats_is_refused():
    put({"a.txt": "0 0 0 1 0 1 1 0 1"})
    with pytest.raises(FileError, match="could be dota or yolo-obb"):
        read("in")
    assert rows(read("in", format="yolo-obb")) == [("a", "0", [0, 0, 200, 0, 200, 100, 0, 100])]
    put({"a.txt": "0001 1 10 20 50 20 50 40 10 40\n0002 0.5 10 20 50 20 50 40 10.5 40"})
    assert read("in").images == ["0001", "0002"]


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_file_converts_to_everything(format):
    labels = read(put({"a.json" if "coco" in format else "a.txt": ""}), format=format)
    for target in FORMATS:
        write(labels, target, target)
    assert len(labels) == len(read("coco")) == 0


def annotated(**changes):
    return json.dumps(COCO | {"annotations": [COCO["annotations"][0], COCO["annotations"][1] | changes]})


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("Task1_a.txt", "a 1 1 2 3 4 5 6 7 8\n\na 1 1 2 3 4 5 6 7", "line 3: expected 10 fields"),
        ("Task1_a.txt", "a 1 1 2 3 4 5 6 7 8\na nan 1 2 3 4 5 6 7 8", "line 2: score must be a finite"),
        ("Task1_a.txt", "a 1 1 2 3 4 5 6 7 8 # note", "line 1: expected 10 fields"),
        ("Task1_a.txt", "a\x1b 1 1 2 3 4 5 6 7 8", "line 1: .* control character"),
        ("a.txt", "0 .5 .5 .1 .1\n0 .5 .5 .1 .1 .9", "line 2: .* score on all lines or on none"),
        ("a.txt", "0 50 50 10 10", "line 1: .* pixels"),
        ("a.txt", "0 0,5 0.5 0,1 0,1", "line 1: cx must be .* write decimals with a point"),
        ("a.txt", "-1 .5 .5 .1 .1", "line 1: class must be"),
        ("a.txt", "99999999999 .5 .5 .1 .1", "line 1: class must be"),
        ("a.json", '{"images": [\n}', "line 2: not JSON"),
        ("a.json", "[" * (MAX_NESTING + 1), "nested deeper"),
        ("a.json", "[" + "9" * 5000 + "]", "thousands of digits"),
        ("a.json", '{"annotations": [], "categories": []}', 'no "images"'),
        ("a.json", json.dumps([RESULTS[0], 3]), r"results\[1\]: each entry must be an object"),
        ("a.json", json.dumps([RESULTS[0], RESULTS[1] | {"score": "1"}]), r"results\[1\]: score must be a finite"),
        ("a.json", json.dumps([RESULTS[0] | {"bbox": [0, 0, 1e300, 1]}]), r"results\[0\]: bbox must be"),
        ("a.json", annotated(bbox=[1, 2, 3]), r"annotations\[1\]: bbox must be"),
        ("a.json", annotated(bbox=[1, 2, 3, float("nan")]), r"annotations\[1\]: bbox must be"),
        ("a.json", annotated(image_id=4), r'annotations\[1\]: image_id must be an id listed under "images", got 4'),
        ("a.json", annotated(category_id=[2]), r"annotations\[1\]: category_id must be a whole number"),
        ("a.json", json.dumps(COCO | {"images": COCO["images"] * 2}), r"images\[0\]: id must be unique"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_named_with_its_cause(name, text, cause):
    with pytest.raises(FileError, match=rf"{name}.*{cause}"):
        read(put({name: text}))


def test_brackets_in_strings_are_not_nesting():
    assert len(read(put({"a.json": annotated(note='\\"' + "[" * 100 + "\\")}))) == 2


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("dota", ["1 crowd region became difficult", "Not kept: areas, 'gsd'"]),
        ("yolo", ["1 rotated box grew", "flag in yolo: that of 1 object is lost", "became ordinary", "Not kept"]),
        ("yolo-obb", ["that of 1 object is lost", "became ordinary", "Not kept"]),
        ("coco", ["kept as a segmentation", "which COCO tools ignore", "extension .png", "Not kept: 'gsd'"]),
    ],
)
def test_what_a_format_cannot_hold_is_reported(format, expected):
    notes = write(table(difficulty=[0, 1], crowd=[1, 0], area=[1, 1], unread=("gsd",)), "out", format)
    assert len(notes) == len(expected)
    assert all(part in note for part, note in zip(expected, notes, strict=True))


def test_a_flag_of_several_digits_is_reported_as_changed():
    notes = write(table(difficulty=[100, -9]), "out", "dota")
    assert notes == ["A flag is one digit in dota: that of 1 object became 9 or -9."]
    assert read("out").difficulty.tolist() == [9, -9]


def test_nothing_is_reported_when_nothing_is_lost():
    assert write(table(difficulty=[0, 2]), "out", "dota") == []
    assert (
        Path("out/a.txt").read_bytes().decode() == "10 20 50 20 50 40 10 40 ship 0\n100 10 120 30 100 50 80 30 小车 2\n"
    )


@pytest.mark.parametrize("name", ["../../up", "/tmp/x", "..", "C:\\x", "a b\n", "1.5", "", ".hidden"])
@pytest.mark.parametrize("format", ["dota", "dota-results", "yolo"])
def test_a_name_stays_one_field_and_inside_the_folder(format, name):
    before = set(Path().rglob("*"))
    scores = [1, 1] if "results" in format else None
    write(table(images=[name], classes=[name, "ship"], scores=scores), "deep/er/out", format)
    assert {path.parent for path in set(Path().rglob("*")) - before if path.is_file()} == {Path("deep/er/out")}
    assert len(read("deep/er/out", image_size=(1, 1))) == 2


def test_names_that_would_become_one_are_refused_before_writing():
    with pytest.raises(FileError, match="'a b' and 'a-b' would both be written"):
        write(table(classes=["a b", "a-b"]), "out", "dota")
    with pytest.raises(FileError, match="no size is known for 'a'"):
        write(table(sizes=None), "out", "yolo")
    with pytest.raises(FileError, match="quads must be finite"):
        write(table(quads=np.full((2, 8), np.nan)), "out", "dota")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [1]}, r"scores must have shape \(2,\)"),
        ({"classes": ["ship"]}, r"class_index must lie in \[0, 1\)"),
        ({"class_index": [0.5, 1]}, "class_index must hold whole numbers"),
        ({"quads": None}, "quads must hold real numbers"),
        ({"images": "a"}, "images must be a list of str"),
        ({"classes": [1, 2]}, "classes must be a list of str"),
        ({"class_ids": [1]}, "class_ids must have 2 entries"),
    ],
)
def test_a_table_checks_its_columns(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        table(**change)


def test_a_table_takes_any_sequence():
    labels = table(images=("a",), classes=np.array(["ship", "car"]), class_ids=np.array([4, 9]))
    write(labels.select((1, 0)), "out.json", "coco")
    back = read("out.json", names=labels)
    assert (rows(back), back.class_ids) == ([("a", "car", CAR), ("a", "ship", SHIP)], [4, 9])
    assert len(labels.select([])) == 0
    with pytest.raises(TypeError, match="rows must be a mask"):
        labels.select(0)


def test_yolo_classes_may_share_a_name():
    labels = read(put({"a.txt": "1 .5 .5 .1 .1"}), names=["crane", "crane"])
    assert (labels.classes, labels.class_index.tolist()) == (["crane", "crane"], [1])


def test_real_coco_files():
    path = data_file("coco/instances_val2014_100.json")
    truth, annotations = read(path), json.loads(path.read_text())["annotations"]
    assert truth.xywh.tolist() == [annotation["bbox"] for annotation in annotations]
    assert [truth.image_ids[at] for at in truth.image_index] == [annotation["image_id"] for annotation in annotations]
    path = data_file("coco/instances_val2014_fakebbox100_results.json")
    write(read(path, names=truth), "out.json", "coco")
    assert json.loads(Path("out.json").read_text()) == json.loads(path.read_text())


def test_real_yolo_file_through_dota():
    path = data_file("yolo_obb/P0861__1024__0___1648.txt")
    write(read(path), "dota", "dota")
    write(read("dota", images=path.parent, names=list(map(str, range(15)))), "out.txt", "yolo-obb")
    np.testing.assert_array_equal(np.loadtxt("out.txt"), np.loadtxt(path))


def test_a_class_list_with_an_upper_case_extension():
    put({"a.TXT": "1 0.5 0.5 0.5 0.5", "classes.TXT": "ship\ncar\n"})
    assert read("in", image_size=(4, 8)).classes == ["ship", "car"]


@pytest.mark.parametrize("second", ["dota", "yolo", "voc"])
@pytest.mark.parametrize("first", ["dota", "yolo", "voc"])
def test_earlier_files_are_refused_unless_they_may_go(first, second):
    write(table(), "out", first)
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    with pytest.raises(FileError, match=r"earlier files? that would pass .* --overwrite"):
        write(table(images=["b"], classes=["car", "ship"]), "out", second)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
    write(table(images=["b"], classes=["car", "ship"]), "out", second, overwrite=True)
    assert [row[:2] for row in rows(read("out", image_size=(100, 200)))] == [("b", "car"), ("b", "ship")]


def test_an_unfinished_folder_is_refused_however_it_is_reached():
    write(table(), "set/labels/val", "dota")
    Path("set/labels/val", UNFINISHED).touch()
    for source in "set", "set/labels/val", "set/labels/val/a.txt", "set/**/*.txt":
        with pytest.raises(FileError, match="is unfinished"):
            read(source)


def test_a_result_is_not_hidden_behind_a_labels_folder():
    write(table(), "out/labels", "dota")
    with pytest.raises(FileError, match="would be read in place of the result"):
        write(table(), "out", "dota")


def test_scores_on_only_some_annotations_are_reported_as_lost():
    first, second = COCO["annotations"]
    Path("part.json").write_text(json.dumps(COCO | {"annotations": [first | {"score": 0.5}, second]}))
    assert "Not kept: 'score'." in write(read("part.json"), "out.json", "coco")


@pytest.mark.parametrize(
    ("name", "cause"), [("Task1_a\x7f.txt", "control character"), ("Task1_.txt", "give its class")]
)
def test_the_class_in_a_result_files_name_is_checked(name, cause):
    put({name: "a 0.5 10 20 50 20 50 40 10 40"})
    with pytest.raises(FileError, match=cause):
        read("in")
