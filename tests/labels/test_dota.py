import pickle

import numpy as np
import pytest

from boxwise.labels import files
from boxwise.labels import read as read_any
from boxwise.labels.files import FileError
from tests.vectors import data_file

HEADERS = "imagesource:GoogleEarth\ngsd:0.25\n"
OBJECTS = "10 20 30 20 30 40.5 10 40 ship 0\n-5 0 0 5 5 0 0 -500 small-vehicle 2\n"
QUADS = [[10, 20, 30, 20, 30, 40.5, 10, 40], [-5, 0, 0, 5, 5, 0, 0, -500]]
CLEAN = HEADERS + OBJECTS


def read_dota(path):
    return read_any(path, format="dota")


def names(labels):
    return [labels.classes[index] for index in labels.class_index]


def read(tmp_path, content):
    path = tmp_path / "labels.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dota(path)


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": OBJECTS.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + OBJECTS).encode("utf-16-be"),
    "tabs": CLEAN.replace(" ", "\t"),
    "runs of spaces": "  " + CLEAN.replace(" ", "   ").replace("\n", " \n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n\n"),
    "no last line break": CLEAN.rstrip(),
    "no headers": OBJECTS,
    "more headers": "acquisition dates: 2014-05-27\n" + CLEAN,
    "no flag": CLEAN.replace("ship 0", "ship"),
    "exponents": CLEAN.replace("40.5", "4.05E+01").replace("-500", "-5e2").replace("vehicle 2", "vehicle 2.0"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(tmp_path, content):
    labels = read(tmp_path, content)
    assert labels.quads.tolist() == QUADS
    assert names(labels) == ["ship", "small-vehicle"]
    assert labels.difficulty.tolist() == [0, 2]


def test_headers_are_noted(tmp_path):
    assert read(tmp_path, CLEAN).unread == ("gsd", "imagesource")


@pytest.mark.parametrize("content", ["", "\n\n", HEADERS, b"\xff\xfe"])
def test_no_objects(tmp_path, content):
    labels = read(tmp_path, content)
    assert (labels.quads.shape, names(labels), labels.difficulty.shape) == ((0, 8), [], (0,))


@pytest.mark.parametrize(
    ("written", "name"), [("飞机", "飞机"), ("cafe\u0301", "caf\xe9"), ("7", "7"), ("a:b", "a:b"), ("nan", "nan")]
)
def test_any_class_name_on_a_quad_without_area(tmp_path, written, name):
    assert names(read(tmp_path, f"1 1 1 1 1 1 1 1 {written} 0")) == [name]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2 3 4 5 6 7 8", "expected 9 or 10 fields .* got 8"),
        ("1,2,3,4,5,6,7,8,ship,0", "separated by spaces .* got 1"),
        ("1 2 3 4 5 6 7 8 ship 0.93", "difficult must be a whole number .* '0.93'"),
        ("1 2 3 4 5 6 7 8 ship 1e99", "difficult must be"),
        ("1 2 3 4 5 6 7 ship 0", "y4 must be a finite number .* 'ship'"),
        ("1 2 3,5 4 5 6 7 8 ship 0", "x2 must be a finite number .* '3,5'"),
        ("1 nan 3 4 5 6 7 8 ship 0", "y1 must be a finite"),
        ("1e999 2 3 4 5 6 7 8 ship 0", "x1 must be a finite"),
        ("1_0 2 3 4 5 6 7 8 ship 0", "x1 must be a finite"),
        ("3 0.1 0.1 0.2 0.1 0.2 0.2 0.1 0.2", "YOLO"),
        ("gsd:0.251 2 3 4 5 6 7 8 ship 0", "x1 must be"),
        ("1 2 3 4 5 6 7 8 \x1b[31mship 0", "control character"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, line, cause):
    with pytest.raises(FileError, match=rf"labels\.txt, line 6: .*{cause}"):
        read(tmp_path, (CLEAN + f"\n{line}\n" + OBJECTS).replace("\n", "\r\n"))


def test_another_encoding_is_refused_at_its_line(tmp_path):
    with pytest.raises(FileError, match="line 3: not UTF-8 text") as caught:
        read(tmp_path, CLEAN.replace("ship", "bâteau").encode("latin-1"))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_files_that_cannot_be_read(tmp_path, monkeypatch):
    with pytest.raises(FileError, match=r"absent\.txt: No such file"):
        read_dota(tmp_path / "absent.txt")
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 10)
    with pytest.raises(FileError, match="larger than the limit"):
        read(tmp_path, CLEAN)


@pytest.mark.parametrize("name", ["P0706", "P1234", "P1888", "P2709"])
def test_real_files(name):
    path = data_file(f"dota/{name}.txt")
    table, labels = np.loadtxt(path, str, skiprows=2), read_dota(path)
    np.testing.assert_array_equal(labels.quads, table[:, :8].astype(float))
    assert names(labels) == table[:, 8].tolist()
    assert labels.difficulty.tolist() == table[:, 9].astype(int).tolist()
