"""The formats of labelling tools and frameworks, and their dialects."""

import itertools
import json
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from boxwise import area, convert
from boxwise.labels import FORMATS, FileError, Labels, polygons, read, write
from tests.labels.samples import CAR, RADIANS, SAMPLES, SHIP, SIZE, format_to_give
from tests.labels.test_formats import SAMPLES as FIRST_SAMPLES
from tests.labels.test_formats import SAVINGS
from tests.vectors import data_file

pytestmark = pytest.mark.usefixtures("inputs")


def put(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def corners_of(quad):
    return sorted(map(tuple, np.reshape(quad, (4, 2)).round(6).tolist()))


def names_of(labels):
    return [labels.classes[at] for at in labels.class_index]


def read_sample(sample, encode=str.encode):
    name, text, _, _ = SAMPLES[sample]
    Path(name).write_bytes(encode(text))
    return read(name, format=format_to_give(sample), image_size=SIZE, names=["ship", "car"])


def edited(sample, old, new):
    name, text, _, _ = SAMPLES[sample]
    assert old in text
    return put(name, text.replace(old, new))


def test_every_format_has_a_sample():
    assert {*FIRST_SAMPLES, *(format for _, _, format, _ in SAMPLES.values()), "detectron2", "geojson"} == set(FORMATS)


@pytest.mark.parametrize("saving", [saving for saving in SAVINGS if saving != "exponents"])
@pytest.mark.parametrize("sample", SAMPLES)
def test_each_sample_gives_the_same_boxes_however_it_is_saved(sample, saving):
    labels, (_, _, format, car) = read_sample(sample, SAVINGS[saving]), SAMPLES[sample]
    assert labels.format == format.removesuffix("-radians" * format.startswith("coco"))
    assert list(map(corners_of, labels.quads)) == [corners_of(SHIP), corners_of(car)]
    assert names_of(labels) == (["text"] * 2 if format == "icdar" else ["ship", "car"])
    assert (labels.images, labels.sizes.tolist()) == (["a"], [list(SIZE)])
    assert (labels.scores is not None) == bool(re.search("score|predictions|track$", sample))


@pytest.mark.parametrize("sample", SAMPLES)
def test_decimal_commas_read_the_same_or_are_named(sample):
    clean, (name, text, _, _) = read_sample(sample), SAMPLES[sample]
    commas = lambda text: re.sub(r'(?<!version="\d)(?<=\d)\.(?=\d)', ",", text).encode()  # noqa: E731
    if name.endswith("json") and commas(text) != text.encode():
        with pytest.raises(FileError):
            read_sample(sample, commas)
    else:
        np.testing.assert_array_equal(read_sample(sample, commas).quads, clean.quads)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "0 0 1,234 0 1,234 20 0 20 ship 0"),
        ("a.xml", SAMPLES["voc"][1].replace("10.0", "1,234")),
        ("a.xml", SAMPLES["cvat polygon"][1].replace("83,31", "83,5,31,5")),
        ("gt_a.txt", "1,5,2,5,3,5,4,5,5,5,6,5,7,5,8,5,word"),
    ],
)
def test_a_comma_that_could_be_something_else_is_named(name, text):
    with pytest.raises(FileError, match=r"decimals with a point|a point for decimals"):
        read(put(name, text))


@pytest.mark.parametrize("sample", [sample for sample in SAMPLES if format_to_give(sample)])
def test_a_format_that_looks_like_another_is_refused_by_name(sample):
    name, text, format, _ = SAMPLES[sample]
    with pytest.raises(FileError, match="--from") as refusal:
        read(put(name, text), image_size=SIZE)
    assert format in str(refusal.value)


def test_voc_names_an_image_after_its_file_and_reports_what_it_leaves():
    labels = read(edited("voc", "car </name> <difficult> 0", "car </name> <truncated>1</truncated> <difficult> true"))
    assert (labels.file_names, labels.difficulty.tolist(), labels.unread) == (["a.jpg"], [0, 1], ("part", "truncated"))


@pytest.mark.parametrize(
    ("sample", "old", "new", "cause"),
    [
        ("rolabelimg", str(RADIANS), "37", "object 2: <angle> must be in radians"),
        ("voc", "<name> car </name>", "<name>car</name><angle>30</angle>", "object 2: has an <angle> beside"),
        ("voc", "<xmax> 123 </xmax>", "", "object 2: <xmax> is missing"),
        ("voc", "<name> car </name>", "", "object 2: the class has no name"),
        ("voc", "</annotation>", "", r"line \d+: not XML"),
        ("cvat", 'xtl="75"', 'xtl="nan"', "'a.jpg', shape 2: xtl must be a finite number"),
        ("labelme", "[50 , 40] , ", "", r"shapes\[0\]: a rectangle needs two points"),
        ("detectron2", '"bbox"', '"bbox_mode": 3, "bbox"', r"annotations\[0\]: bbox_mode must be 0, 1 or 4"),
        ("icdar", "83,31,", "", "line 2: expected x1,y1"),
        ("yolo-seg", "0.4 0.35\n", "0.4\n", "line 2: .* score on all lines or on none"),
    ],
)
def test_a_bad_part_is_named_with_its_cause(sample, old, new, cause):
    with pytest.raises(FileError, match=cause):
        read(edited(sample, old, new), format=SAMPLES[sample][2], image_size=SIZE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "doctype",
    ['[<!ENTITY car "car">]', '[<!ENTITY car SYSTEM "class-ids/names.txt">]', 'SYSTEM "class-ids/names.txt"'],
)
def test_xml_entities_are_never_expanded(doctype, encoding):
    text = SAMPLES["voc"][1].replace("<annotation ", f"<!DOCTYPE annotation {doctype}>\n<annotation ")
    Path("a.xml").write_text(text.replace("> car <", ">&car;<"), encoding)
    with pytest.raises(FileError, match=r"line 2: .*entities, which are never expanded"):
        read("a.xml")


def test_a_doctype_cannot_hide_behind_the_mark_of_another_encoding():
    text = '<!DOCTYPE annotation [<!ENTITY car "car">]>' + SAMPLES["voc"][1].partition("\n")[2]
    Path("a.xml").write_bytes("\ufeff".encode() + text.replace("> car <", ">&car;<").encode("utf-16-le"))
    with pytest.raises(FileError, match="null character"):
        read("a.xml")


def test_a_bare_doctype_and_the_escapes_of_xml_itself_are_read():
    text = SAMPLES["voc"][1].replace("<annotation ", "<!DOCTYPE annotation>\n<annotation ")
    assert names_of(read(put("a.xml", text.replace("> car <", ">&lt;&#x8F66;&amp;<")))) == ["ship", "<车&"]


def test_a_cvat_video_has_every_frame_and_no_box_after_a_track_ends():
    box = 'xtl="1" ytl="2" xbr="3" ybr="4"'
    labels = read(
        put(
            "a.xml",
            f"""<annotations><meta><task><start_frame>10</start_frame><stop_frame>16</stop_frame>
            <frame_filter>step=3</frame_filter><original_size><width>25</width><height>20</height></original_size>
            <labels><label><name>unused</name></label><label><name>car</name></label></labels></task></meta>
            <track id="0" label="car"><box frame="13" outside="0" {box}/><box frame="16" outside="1" {box}/></track>
            <track id="1" label="car"><polyline frame="10" outside="0" points="1,2;3,4"/></track></annotations>""",
        )
    )
    assert (labels.images, labels.image_index.tolist()) == (["frame_000010", "frame_000013", "frame_000016"], [1])
    assert (labels.classes, labels.sizes[1].tolist()) == (["unused", "car"], [20, 25])
    assert labels.unread == ("polyline shapes", "track id")


def test_labelmes_circles_are_boxes_and_its_points_are_reported(command):
    shapes = [
        {"label": "tank", "shape_type": "circle", "points": [[20, 20], [23, 24]], "score": 0.5},
        {"label": "mast", "shape_type": "point", "points": [[1, 1]]},
    ]
    labels = read(put("a.json", json.dumps({"shapes": shapes, "imagePath": "a.png"})))
    assert (labels.quads.tolist(), labels.scores.tolist()) == ([[15, 15, 25, 15, 25, 25, 15, 25]], [0.5])
    assert "'point shapes'" in command("convert", "a.json", "out", "--to", "dota")[1]
    assert Path("out/a.txt").read_text() == "15 15 25 15 25 25 15 25 tank 0\n"
    assert "Left out of the results, for lack of a box: 'point shapes'" in command("eval", "out", "a.json")[1]


def test_labelmes_polygons_of_one_class_and_group_are_one_object():
    rows = [("sofa", 0, 0), ("cat", 0, 10), ("sofa", None, 20), ("sofa", 0, 30), ("sofa", 1, 40), ("sofa", None, 50)]
    shapes = [{"label": name, "group_id": group, "points": [[x, 0], [x + 5, 0], [x, 5]]} for name, group, x in rows]
    labels = read(put("a.json", json.dumps({"shapes": shapes, "imagePath": "a.png"})))
    assert names_of(labels) == ["sofa", "cat", "sofa", "sofa", "sofa"]
    assert labels.xywh[:, ::2].tolist() == [[0, 35], [10, 5], [20, 5], [40, 5], [50, 5]]


def test_icdar_may_name_a_script_before_the_text():
    lines = [f"0,0,5,0,5,5,0,5,{text}" for text in ("Latin,###", "Latin,exit", '"###"', "No.###", "###,")]
    assert read(put("gt_a.txt", "\n".join(lines))).difficulty.tolist() == [1, 0, 1, 0, 1]


def test_icdar_results_score_against_its_truth(command):
    truth = read_sample("icdar")
    assert (truth.difficulty.tolist(), truth.unread) == ([0, 1], ("transcription",))
    put("res_a.txt", "0,0,5,0,5,5,0,5,0.9\n" + "".join(f"{','.join(map(str, quad))},0.8\n" for quad in (SHIP, CAR)))
    assert "mAP 0.5000" in command("eval", "gt_a.txt", "res_a.txt")[1]
    assert read(put("gt_b.txt", "0,0,5,0,5,5,0,5,0.9")).scores is None


def test_rotated_coco_boxes_are_scored_as_rotated(command):
    read_sample("detectron2")
    found = [{"image_id": 1, "category_id": 2, "bbox": [100, 50, 50, 10, math.degrees(RADIANS)], "score": 1}]
    assert "mAP 0.0000" in command("eval", "set.json", put("mirrored.json", json.dumps(found)))[1]
    found[0]["bbox"][4] *= -1
    assert "mAP 0.5000" in command("eval", "set.json", put("right.json", json.dumps(found)))[1]


def test_small_angles_of_five_numbers_need_their_unit():
    path = edited("coco-radians", str(RADIANS), "5")
    with pytest.raises(FileError, match=r"degrees or in radians.* detectron2"):
        read(path)
    expected = convert(np.float64([100, 50, 50, 10, 5]), "obb_deg_ccw", "quad")
    np.testing.assert_allclose(read(path, format="detectron2").quads[1], expected)


def test_predictions_find_their_images_by_name_and_not_by_ids_made_from_names():
    truth = {"categories": [{"id": 1, "name": "ship"}], "annotations": []}
    truth["images"] = [{"id": 42, "file_name": "other.jpg"}, {"id": 1, "file_name": "val/000042.jpg"}]
    labels = read("obb-predictions.json", names=put("truth.json", json.dumps(truth)))
    assert labels.images[labels.image_index[0]] == "val/000042"
    older = put("older.json", Path("obb-predictions.json").read_text().replace('"file_name": "000042.jpg",', ""))
    assert read(older, names=read(put("000042.txt", ""))).images == ["000042"]


def test_loose_coco_values_read_as_strict_ones():
    image, row = {"id": "1", "file_name": "a.png", "width": "200", "height": None}, {"iscrowd": None, "id": "7"}
    rows = [
        row | {"image_id": 1, "category_id": "3", "bbox": [1, 2, "3.5", 4], "segmentation": None},
        row | {"image_id": "1", "category_id": 3, "segmentation": [[1, 2, 4.5, 2, 3, 6]]},
        row | {"image_id": 1, "category_id": 3, "bbox": [1, 2, 4.5, 6], "bbox_mode": 0},
    ]
    document = {"images": [image], "categories": [{"id": "3", "name": "ship"}], "annotations": rows}
    labels = read(put("a.json", json.dumps(document)))
    assert labels.xywh.tolist() == [[1, 2, 3.5, 4]] * 3
    assert (labels.class_ids, labels.ids.tolist(), labels.sizes.tolist()) == ([3], [7] * 3, [[0, 200]])


def test_among_real_masks_only_rectangles_are_boxes():
    document = json.loads(Path("mixed-polygons.json").read_text())
    first = document["annotations"][0]
    document["annotations"] += [first | {"segmentation": [ring]} for ring in ([0, 0, 100, 0, 9, 100], [*SHIP[:7], 99])]
    labels = read(put("a.json", json.dumps(document)))
    assert area(labels.quads).tolist() == [5000, 100, 10000, 10000]
    assert labels.unread == ("segmentation",)


def test_real_coco_masks_leave_the_boxes_as_they_are():
    labels = read(data_file("coco/instances_val2014_100.json"))
    np.testing.assert_array_equal(labels.quads, convert(labels.xywh, "xywh", "quad"))


def least_area(points):
    """Try the direction between every two points."""
    steps = [b - a for a, b in itertools.combinations(points, 2) if (a != b).any()]
    return min(
        (np.ptp(points @ step) * np.ptp(points @ [-step[1], step[0]]) / (step @ step) for step in steps), default=0
    )


def test_a_polygon_gets_its_least_rectangle(rng, monkeypatch):
    monkeypatch.setattr(polygons, "_CHUNK", 200)
    shapes = [rng.normal(0, 30, (count, 2)) for count in rng.integers(6, 16, 60)]
    shapes += [np.float64(rng.integers(0, 4, (count, 2))) for count in rng.choice([1, 2, 3, 6, 9, 14], 200)]
    quads, xywh = polygons.enclose(np.concatenate(shapes), np.array(list(map(len, shapes))))
    for points, (a, b, c, d), box in zip(shapes, quads.reshape(-1, 4, 2), xywh, strict=True):
        np.testing.assert_allclose(np.hypot(*(b - a)) * np.hypot(*(d - a)), least_area(points), atol=1e-9)
        np.testing.assert_allclose([*(a + c - b - d), (b - a) @ (d - a)], 0, atol=1e-9)
        for side in b - a, d - a:
            np.testing.assert_allclose(
                [((points - a) @ side).min(), ((points - a) @ side).max()], [0, side @ side], atol=1e-8
            )
        assert box.tolist() == [*points.min(0), *np.ptp(points, axis=0)]


@pytest.mark.parametrize("scores", [None, [0.1, 1 / 3]])
def test_voc_is_written_for_plain_readers_and_for_both_rotated_dialects(scores):
    columns = {"image_index": [0, 0], "class_index": [0, 1], "images": ["a", "b"], "classes": ["<&ship", "小 车"]}
    labels = Labels(quads=[SHIP, CAR], sizes=[SIZE] * 2, difficulty=[0, 1], scores=scores, **columns)
    write(labels, "out", "voc")
    back = read("out")
    for field in "quads", "classes", "class_index", "images", "sizes", "difficulty", "scores":
        np.testing.assert_equal(getattr(back, field), getattr(labels, field))
    car = ElementTree.parse("out/a.xml").findall("object")[1]
    assert [int(car.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")] == [77, 31, 123, 69]
    turned = [float(car.findtext(f"robndbox/{tag}")) for tag in ("cx", "cy", "w", "h", "angle")]
    np.testing.assert_allclose(turned, [100, 50, 50, 10, RADIANS])
    write(labels.select([0]), "out", "voc")
    assert "robndbox" not in Path("out/a.xml").read_text(encoding="utf-8")
