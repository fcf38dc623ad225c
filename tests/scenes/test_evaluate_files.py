import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwise.cli import main
from boxwise.labels import read
from boxwise.scenes import evaluate
from tests.scenes import reference
from tests.scenes.reference import on_a_grid
from tests.vectors import data_file

HERE, THERE = "10 0 20 10 10 20 0 10", "110 0 120 10 110 20 100 10"


def save(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `boxwise eval` beside two labelled images and one right result. Returns status, output and errors."""
    monkeypatch.chdir(tmp_path)
    save({"truth/a.txt": f"{HERE} ship 0\n", "truth/b.txt": "", "results/Task1_ship.txt": f"a 0.9 {HERE}\n"})

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["boxwise", "eval", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def scores(command):
    def run(*arguments):
        status, output, errors = command(*arguments, "--json")
        assert status == 0, errors
        return json.loads(output, parse_constant=pytest.fail)

    return run


def test_published_dota_scores(scores):
    report = scores(data_file("dota_eval/labelTxt"), data_file("dota_eval/results"), "--protocol", "dota")
    expected = {"harbor": 0.676437, "large-vehicle": 0.876430, "ship": 0.429752, "small-vehicle": 0.875687}
    assert {name: row["ap"] for name, row in report["classes"].items()} == pytest.approx(expected, abs=1e-6)
    assert report["map"] == pytest.approx(np.mean(list(expected.values())), abs=1e-6)


def test_published_coco_scores(scores):
    files = [data_file(f"coco/instances_val2014_{name}.json") for name in ("100", "fakebbox100_results")]
    metrics = scores(*files, "--protocol", "coco")["metrics"]
    expected = {"ap": 0.504581, "ap50": 0.696973, "ap75": 0.572982, "ar100": 0.595353}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    pytest.importorskip("pycocotools")
    numbers, _ = reference.pycocotools(*(json.loads(file.read_text()) for file in files))
    np.testing.assert_allclose(list(metrics.values()), numbers, rtol=0, atol=1e-12)


@pytest.mark.parametrize("options", [("--protocol", "dota"), ("--protocol", "coco", "--max-detections", 1000)])
@pytest.mark.parametrize("name", ["dota", "dota_eval/labelTxt", "coco/instances_val2014_100.json"])
def test_labels_score_one_against_themselves(scores, name, options):
    assert scores(data_file(name), data_file(name), *options)["map"] == 1


def test_shuffled_coco_files_equal_pycocotools(scores, rng):
    pytest.importorskip("pycocotools")
    truth, results = reference.coco_files(on_a_grid(rng, 16.1, 20, 3))
    rng.shuffle(results)
    rng.shuffle(truth["annotations"])
    save({"truth.json": json.dumps(truth), "results.json": json.dumps(results)})
    report = scores("truth.json", "results.json")
    assert report["protocol"] == "coco"
    np.testing.assert_allclose(list(report["metrics"].values()), reference.pycocotools(truth, results)[0], atol=1e-12)
    assert evaluate(read("truth.json"), read("results.json"), "coco").map == report["map"]


@pytest.mark.parametrize(
    ("protocol", "metrics"),
    [
        ("dota", "ap ap_all_points recall"),
        ("coco", "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large"),
    ],
)
def test_the_keys_of_the_json_are_as_promised(scores, protocol, metrics):
    report = scores("truth", "results", "--protocol", protocol)
    assert list(report) == ["protocol", "description", "map", "metrics", "classes", "notes", "best_f1"]
    assert list(report["metrics"]) == metrics.split()
    assert list(report["classes"]["ship"]) == [*metrics.split(), "truths", "ignored", "detections"]


def test_dota_keeps_the_order_of_the_file_on_ties(scores):
    save({"results/Task1_ship.txt": f"b 0.9 {HERE}\na 0.9 {HERE}\n"})
    assert scores("truth", "results")["map"] == 0.5
    save({"results/Task1_ship.txt": f"a 0.9 {HERE}\nb 0.9 {HERE}\n"})
    assert scores("truth", "results")["map"] == 1


def test_overlap_is_that_of_the_polygons(scores):
    """The detection is the envelope of the truth, and twice its area."""
    save({"results/Task1_ship.txt": "a 0.9 0 0 20 0 20 20 0 20\n"})
    report = scores("truth", "results")
    assert report["map"] == 0
    assert "all upright" in report["notes"][0]
    assert scores("truth", "results", "--iou", 0.49)["map"] == 1


def test_missing_empty_and_unknown_classes(scores):
    save({"truth/b.txt": f"{HERE} plane\n{THERE} car\n", "results/Task1_car.txt": ""})
    save({"results/Task1_boat.txt": f"a 1 {HERE}\n"})
    report = scores("truth", "results")
    aps = {name: row["ap"] for name, row in report["classes"].items()}
    assert aps == {"car": 0, "plane": 0, "ship": 1, "boat": None}
    assert report["map"] == pytest.approx(1 / 3)
    assert report["notes"] == ["Detections left out, of classes with no truth (boat): 1."]


def test_difficult_truths_count_only_for_coco(scores):
    save({"truth/b.txt": f"{HERE} ship 2\n"})
    assert scores("truth", "results")["map"] == 1
    report = scores("truth", "results", "--protocol", "coco")
    assert report["metrics"]["ar100"] == 0.5
    assert "Difficult" in report["notes"][0]


def test_yolo_files(scores):
    save({"y/a.txt": "1 .5 .5 .2 .2\n", "p/a.txt": "1 .1 .1 .2 .2 .9\n1 .5 .5 .2 .2 .8\n", "names.txt": "cat\ndog\n"})
    report = scores("y", "p", "--names", "names.txt", "--image-size", "100x50")
    assert (report["protocol"], report["classes"]["dog"]["ap"]) == ("coco", 0.5)


def test_yolo_results_against_dota_labels(scores):
    save({"p/a.txt": "1 .1 0 .2 .1 .1 .2 0 .1 .9\n", "names.txt": "tank\nship\n"})
    assert scores("truth", "p", "--names", "names.txt", "--image-size", "100")["map"] == 1


def test_coco_categories_that_share_a_name(scores):
    truth = {
        "images": [{"id": 1}],
        "categories": [{"id": 1, "name": "crane"}, {"id": 2, "name": "crane"}],
        "annotations": [{"image_id": 1, "category_id": k, "bbox": [0, 0, 5, 5]} for k in (1, 2)],
    }
    results = [{"image_id": 1, "category_id": 2, "bbox": [0, 0, 5, 5], "score": 1}]
    save({"truth.json": json.dumps(truth), "results.json": json.dumps(results), "none.json": "[]"})
    classes = scores("truth.json", "results.json")["classes"]
    assert {name: row["ap"] for name, row in classes.items()} == {"crane": 0, "crane (2)": 1}
    assert scores("truth.json", "none.json")["map"] == 0


@pytest.mark.parametrize(("protocol", "title"), [("dota", "DOTA Task 1"), ("coco", "COCO")])
def test_table_names_the_protocol_and_shows_names_as_they_are(command, monkeypatch, protocol, title):
    monkeypatch.setenv("COLUMNS", "30")
    names = ["[/bold]", "[red]x", ":ship:", "船"]
    save({"truth/b.txt": "".join(f"{HERE} {name}\n" for name in names)})
    status, output, _ = command("truth", "results", "--protocol", protocol)
    assert status == 0
    assert output.startswith(f"Protocol: {title}")
    rows = [line.split()[:5] for line in output.splitlines()]
    assert ["ship", "1", "0", "1", "1.0000"] in rows
    assert ["all", "5", "0", "1", "0.2000"] in rows
    assert all([name, "1", "0", "0", "0.0000"] in rows for name in names)


def test_the_best_f1_and_the_confusion_are_printed(command, scores):
    save({"results/Task1_ship.txt": f"a 0.87659 {HERE}\nb 0.3 {HERE}\n"})
    output = command("truth", "results", "--confusion", 0.2, "--overlap", "probiou")[1]
    rows = [line.split() for line in output.splitlines()]
    assert "ProbIoU > 0.5" in output
    for row in ["ship", "0.8765", "1.0000", "1.0000", "1.0000"], ["ship", "ship", "1"], ["(none)", "ship", "1"]:
        assert row in rows
    document = scores("truth", "results", "--confusion", 0.2)
    assert document["best_f1"] == {"ship": {"score": 0.87659, "f1": 1, "precision": 1, "recall": 1}}
    assert document["confusion"] == [[1, 0], [1, 0]]


def test_plot_follows_the_curve(command):
    def height_of_curve():
        assert command("truth", "results", "--plot", "pr.png")[0] == 0
        column = np.asarray(Image.open("pr.png"), int)[:, 400]
        return np.flatnonzero(column[:, 2] - column[:, 0] > 100).mean()

    top = height_of_curve()
    save({"results/Task1_ship.txt": f"a 0.9 {THERE}\na 0.8 {HERE}\n"})
    middle = height_of_curve()
    save({"results/Task1_ship.txt": ""})
    assert middle == pytest.approx((top + height_of_curve()) / 2, abs=1)
    assert top < middle


@pytest.mark.parametrize("count", [0, 40])
def test_plot_of_no_classes_and_of_many(command, count):
    save({"truth/a.txt": "".join(f"{HERE} $^$_{'船x' * 50}{k}\n" for k in range(count))})
    assert command("truth", "results", "--plot", "pr.png")[0] == 0
    assert Image.open("pr.png").format == "PNG"


@pytest.mark.parametrize(
    ("line", "arguments", "status", "message"),
    [
        (f"c 1 {HERE}", "truth results", 1, "got 1 in others, such as 'c'"),
        (f"a__1__0___0 1 {HERE}", "truth results", 1, "merge the detections of tiles first"),
        ("a 1 2 3", "truth results", 1, "Task1_ship.txt, line 1"),
        (f"a 1 {HERE}", "results truth", 1, "give the truth first"),
        ("", "truth nowhere", 1, "nowhere"),
        ("", "truth results --plot pr.txt", 1, "must end in"),
        ("", "truth results --iou 2", 2, "must lie in [0, 1]"),
        ("", "truth results --max-detections 5", 2, "must be left out"),
    ],
)
def test_refusals(command, line, arguments, status, message):
    save({"results/Task1_ship.txt": line})
    code, output, errors = command(*arguments.split())
    assert (code, output) == (status, "")
    assert message in errors


def test_evaluate_takes_labels_not_paths():
    with pytest.raises(TypeError, match="truth must be Labels"):
        evaluate("truth", "results", "dota")


@pytest.mark.parametrize("results", ["p", "p.json"])
def test_numbered_results_need_a_list_against_dota_labels(command, scores, results):
    found = [{"image_id": "a", "category_id": 2, "bbox": [0, 0, 20, 20], "score": 1}]
    save({"p/a.txt": "1 .1 .1 .2 .2 .9\n", "p.json": json.dumps(found), "names.txt": "tank\nship\n"})
    save({"truth/b.txt": f"{HERE} tank\n"})
    options = ["--image-size", "100", "--iou", "0.4"]
    status, output, errors = command("truth", results, *options)
    assert (status, output) == (1, "")
    assert "give the list with --names" in errors
    assert scores("truth", results, *options, "--names", "names.txt")["classes"]["ship"]["ap"] == 1


def test_yolo_results_may_have_a_class_that_the_truth_lacks(scores):
    save({"y/a.txt": "0 .5 .5 .2 .2\n", "p/a.txt": "0 .5 .5 .2 .2 .9\n3 .5 .5 .2 .2 .8\n"})
    report = scores("y", "p", "--image-size", "100")
    assert (report["map"], report["classes"]["3"]["detections"]) == (1, 1)


def test_a_truth_with_scores_is_noted(scores):
    save({"y/a.txt": "0 .5 .5 .2 .2\n", "p/a.txt": "0 .5 .5 .2 .2 .9\n"})
    assert scores("y", "p", "--image-size", "100")["notes"] == []
    assert "wrong way round" in scores("p", "y", "--image-size", "100")["notes"][0]


def test_rotated_results_against_a_truth_whose_corners_are_not_read(scores):
    row = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 20, 20]}
    truth = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "ship"}]}
    truth["annotations"] = [row | {"segmentation": [list(map(int, HERE.split()))]}]
    save({"truth.json": json.dumps(truth)})
    assert scores("truth.json", "results", "--protocol", "dota")["notes"] == []
    truth["annotations"].append(row | {"segmentation": [[0, 0, 20, 0, 0, 20]]})
    save({"truth.json": json.dumps(truth)})
    assert "upright bbox is scored" in scores("truth.json", "results", "--protocol", "dota")["notes"][0]


def test_the_plot_spares_a_labelled_image(command):
    Image.new("L", (4, 4)).save("truth/a.png")
    assert command("truth", "results", "--images", "truth", "--plot", "truth/a.png")[0] == 1
    assert Image.open("truth/a.png").size == (4, 4)
