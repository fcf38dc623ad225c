"""The benchmark runner's own logic. Nothing here depends on how long a call takes."""

import importlib
import json
from types import SimpleNamespace

import numpy as np
import pytest

import boxwise
from benchmarks import checks, inputs, report, small
from benchmarks.__main__ import FAMILIES, main
from benchmarks.harness import cliffs, tables, timing
from benchmarks.harness.rows import Row, Target, deferred
from benchmarks.sweep import layouts
from benchmarks.sweep import series as sweep
from benchmarks.sweep.cases import Case
from tests.calls import CALLS


def point(count, micros, **peers):
    return {"count": count, "units": count, "boxwise": micros, "peers": peers, "failed": []}


def test_every_public_function_has_a_small_row():
    assert set(CALLS) == set(boxwise.__all__) - {"get_num_threads", "patch", "set_num_threads"}
    assert set(CALLS) == {row.name.partition(",")[0] for row in small.rows("cpu")}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_imports(family):
    assert callable(importlib.import_module(f"benchmarks.{family}").rows)


@pytest.fixture
def run(monkeypatch, set_threads):
    """The runner, whose thread counts do not outlast the test."""
    monkeypatch.setattr("benchmarks.__main__.os", SimpleNamespace(environ={}))
    return lambda *arguments: main([*arguments, "--seconds", "0"])


def test_a_run_prints_and_saves_the_rows_asked_for(run, tmp_path, capsys):
    """This row's peer is made of Boxwise's own parts, and so must follow them."""
    run("iou", "-k", "iou_loss", "--json", str(tmp_path / "run.json"))
    printed = capsys.readouterr().out
    assert printed.splitlines()[-1].startswith("| rotated iou_loss and its backward, 10,000 pairs |")
    report.main([str(tmp_path / "run.json")])
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["detector"], "needs --device cuda"),
        (["small", "--device", "cuda"], "needs --device cpu"),
        (["--threads", "0"], "--threads must"),
        (["--json", "."], "--json must"),
        (["boxes", "-k", "nothing"], "No row's name holds 'nothing'"),
    ],
)
def test_a_run_that_would_measure_nothing_says_why(run, capsys, arguments, words):
    with pytest.raises(SystemExit) as stop:
        run(*arguments)
    assert words in f"{stop.value}{capsys.readouterr().err}"


def test_calls_take_turns():
    order = []
    timing.in_turns({name: lambda name=name: order.append(name) for name in "ab"}, "cpu", 0, {"a": 3, "b": 2})
    assert "".join(order) == "ababa"


def test_a_deferred_row_is_made_and_checked_only_when_measured():
    row = deferred(lambda name: Row(name, lambda: 1, lambda result: pytest.fail("wrong")))("row")
    assert row.name == "row"
    with pytest.raises(pytest.fail.Exception, match="wrong"):
        row.measure("cpu", 0)


def test_the_report_judges_time_and_memory_by_the_latest_file(tmp_path, capsys):
    row = Row("row", int, int, {"peer": int, "absent": None}, target=Target(micros=10, megabytes=100))
    result = {"family": "nms", "name": "row", **row.measure("cpu", 0), "peers": {"peer": 40}}
    for micros in 5, 20:
        rows = [result | {"boxwise": micros, "megabytes": {"boxwise": 7, "peer": None}}]
        (tmp_path / f"{micros}.json").write_text(json.dumps({"device": "cpu", "setup": {}, "rows": rows}))
    report.main([str(tmp_path / "5.json"), str(tmp_path / "20.json")])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| row")]
    assert lines == ["| row | 20.0 (7 MB) | peer 40.0, 2.0× |  | 10.0: missed, 2.00×; 100 MB: met |"]


def test_the_sweep_names_jumps_and_faster_peers():
    points = [point(10, 20, peer=10), point(100, 100, peer=500), point(1000, 3000)]
    assert cliffs.jumps(points) == [(1000, 3, None)]
    assert cliffs.faster_peers(points) == [(10, 2, "peer")]
    series = {"family": "sweep", "name": "NMS", "unit": "a box", "sizes": [10, 100, 1000, 10_000], "points": points}
    lines = list(tables.lines("cpu", {}, [series]))
    assert "| NMS | 20.0† | 100 | 3,000↑ |  |" in lines
    assert {"- NMS: peer at 10 (2.0×)", "- NMS, the time for a box: at 1,000 (3.0×)"} <= set(lines)


def test_a_series_checks_each_size_and_drops_a_peer_that_fails():
    checked = []

    def case(count):
        return Case(lambda: count, checked.append, {"peer": lambda: lambda: 1 / (count - 30)}, int)

    points = sweep.Series("series", "a box", case, [10, 30, 100, 300], largest=100).measure("cpu", 0)["points"]
    assert checked == [10, 30, 100]
    assert [(list(point["peers"]), point["failed"]) for point in points] == [(["peer"], []), ([], ["peer"]), ([], [])]


@pytest.mark.parametrize("layout", list(filter(layouts.exists, layouts.LAYOUTS)))
def test_layouts_come_in_any_size(layout):
    for count in 10, 1001:
        assert (layouts.boxes(layout, count).shape, layouts.boxes(layout, count).dtype) == ((count, 5), np.float32)


@pytest.mark.parametrize("kept", [[0, 1, 2], [0], [2, 0]], ids=["too many", "too few", "out of order"])
def test_the_sampled_check_refuses_a_wrong_suppression(kept):
    boxes, scores = inputs.all_kept(2)[[0, 0, 1]], np.float32([3, 2, 1])
    checks.nms(boxes, scores, 0.3, None, "obb", np.array([0, 2]))
    with pytest.raises(AssertionError):
        checks.nms(boxes, scores, 0.3, None, "obb", np.array(kept))
