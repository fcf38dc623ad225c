import contextlib
import pickle
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from boxwise.labels import Labels, files, images, output, write
from boxwise.labels import read as read_any
from boxwise.labels.files import FileError
from boxwise.labels.images import read_image
from boxwise.labels.output import check_output, replacing, write_text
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
        ("1 2 3 4 5 6 7 8 storage tank 0", "got 11"),
        ("1,2,3,4,5,6,7,8,ship,0", "separated by spaces .* got 1"),
        ("1 2 3 4 5 6 7 8 storage tank", "cannot hold spaces"),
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


@pytest.mark.parametrize("form", ["grey", "16-bit", "float", "alpha", "palette", "turned"])
def test_images_as_people_save_them(tmp_path, rng, form):
    grey = rng.integers(0, 256, (6, 9), np.uint8)
    grey[0, :2] = 0, 255
    image, path, exif = Image.fromarray(grey), tmp_path / ("A.TIF" if form == "float" else "A.PNG"), Image.Exif()
    if form == "16-bit":
        image = Image.fromarray(grey.astype(np.uint16) * 257)
    elif form == "float":
        image = Image.fromarray(grey.astype(np.float32) / 255)
    elif form == "turned":
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    elif form != "grey":
        image = image.convert("RGBA" if form == "alpha" else "P")
    image.save(path, exif=exif)
    np.testing.assert_array_equal(read_image(path), np.stack([grey] * 3, -1), strict=True)


def test_broken_and_oversized_images(tmp_path, rng, monkeypatch):
    whole, cut = tmp_path / "whole.png", tmp_path / "cut.png"
    Image.fromarray(rng.integers(0, 256, (50, 50), np.uint8)).save(whole)
    cut.write_bytes(whole.read_bytes()[:500])
    with pytest.raises(FileError, match=r"cut\.png: .*truncated"):
        read_image(cut)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(FileError, match="exceeds the limit"):
        read_image(whole)


def test_a_link_neither_hides_an_input_nor_is_replaced(tmp_path):
    source, link = tmp_path / "a.png", tmp_path / "b.png"
    source.touch()
    link.symlink_to(source)
    with pytest.raises(FileError, match="overwrite an input"):
        check_output(source, [link])
    with pytest.raises(FileError, match="is a link"):
        check_output(link, [])


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.png"
    path.write_bytes(b"old")

    def write():
        with replacing(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_replaced_file_keeps_its_permissions_and_a_read_only_one_stays(tmp_path):
    path = tmp_path / "a.txt"
    path.touch(0o600)
    write_text(path, "new")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o400)
    with pytest.raises(FileError, match="is read-only"):
        write_text(path, "newer")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(
    ("other_owner", "other_group", "before", "after"),
    [(0, 1, 0o600, 0o600), (0, 1, 0o660, 0o600), (0, 1, 0o664, 0o644), (1, 0, 0o660, 0o660), (1, 0, 0o600, 0o644)],
)
def test_permissions_where_the_owner_cannot_be_set(tmp_path, monkeypatch, other_owner, other_group, before, after):
    path = tmp_path / "a.txt"
    path.touch()
    path.chmod(0o644)
    own = path.stat()
    monkeypatch.setattr("os.chown", mock.Mock(side_effect=PermissionError))
    output._inherit(path, mock.Mock(st_uid=own.st_uid + other_owner, st_gid=own.st_gid + other_group, st_mode=before))
    assert path.stat().st_mode & 0o777 == after


def test_one_read_only_file_leaves_the_whole_folder_as_it_was(tmp_path):
    def of_classes(*names):
        return Labels(
            quads=np.ones((2, 8)), image_index=[0, 1], class_index=[0, len(names) - 1], images=["a", "b"],
            classes=names, sizes=[(9, 9)] * 2,
        )  # fmt: skip

    write(of_classes("ship"), tmp_path, "yolo")
    (tmp_path / "b.txt").chmod(0o444)
    before = {path.name: path.read_text() for path in tmp_path.iterdir()}
    with pytest.raises(FileError, match=r"b\.txt: is read-only"):
        write(of_classes("car", "ship"), tmp_path, "yolo")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


def test_a_16_bit_pgm_keeps_its_levels_and_a_transparent_palette_is_a_loss(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 65535\n" + np.array([1000, 1100], ">u2").tobytes())
    assert np.asarray(images.load_image(tmp_path / "a.pgm", ".png")).tolist() == [[1000, 1100]]
    assert images.lost_in_loading(tmp_path / "a.pgm", ".png") == (False, False)
    Image.new("P", (1, 1)).save(tmp_path / "a.png", transparency=0)
    assert images.lost_in_loading(tmp_path / "a.png", ".png") == (False, True)


@pytest.mark.parametrize(("greatest", "lost"), [(100, False), (255, False), (4095, True), (65535, True)])
def test_a_colour_ppm_of_over_8_bits_is_a_loss(tmp_path, greatest, lost):
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 %d\n" % greatest + bytes(6))
    assert images.lost_in_loading(tmp_path / "a.ppm", ".png") == (lost, False)


def test_readers_that_overlap_leave_the_settings_as_they_were(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    before = list(warnings.filters), Image.MAX_IMAGE_PIXELS
    with contextlib.ExitStack() as last, images._opened(tmp_path / "a.png"):
        last.enter_context(images._opened(tmp_path / "a.png"))
    assert (warnings.filters, Image.MAX_IMAGE_PIXELS) == before
