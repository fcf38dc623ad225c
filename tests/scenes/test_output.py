"""A file is whole or absent, and a folder holds one run's result, however the run ends."""

import contextlib
import errno
import functools
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from boxwise.labels import FileError, Labels, output, read, write
from boxwise.labels.earlier import label_folder
from boxwise.labels.output import check_output, one_result, replacing, write_new, write_text
from boxwise.scenes import tile
from tests.scenes.helpers import UTM, contents, levels, objects, save_raster, square

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and locks")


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


def put(*names, **options):
    with one_result(label_folder(Path("out"), names), **options) as (stage,):
        for name in names:
            write_new(stage / name, "0 1 2 3 4\n")


def test_overwrite_removes_only_earlier_labels():
    put("a.txt", "b.txt")
    for name in (passed_over := ["README.md", "README.txt", "a.png.aux.xml"]):
        Path("out", name).write_text("mine")
    with pytest.raises(FileError, match=r"1 earlier file .*'b\.txt'; give --overwrite"):
        put("a.txt")
    with pytest.raises(FileError, match=r"holds the input 'b\.txt'"):
        put("a.txt", overwrite=True, inputs=[Path("out/../out/b.txt")])
    for text in "Flown on 3 May, at 1200 m", "1 0 0 0\n0 1 0 0\n", "epoch 1 0.5 0.4 0.3 0.2", "1 2 3 4 5 6 7":
        Path("out/notes.txt").write_text(text)
        with pytest.raises(FileError, match=r"will not remove: 'notes\.txt'"):
            put("a.txt", overwrite=True)
    Path("out/notes.txt").unlink()
    put("a.txt", overwrite=True)
    assert sorted(contents("out")) == [*passed_over, "a.txt"]


def test_a_new_folder_is_not_left_by_a_failure_and_stays_for_an_empty_result():
    with pytest.raises(KeyboardInterrupt), one_result(label_folder(Path("new/out"), ["a.txt"])):
        raise KeyboardInterrupt
    assert not Path("new").exists()
    put()
    assert os.listdir("out") == []


def test_a_folder_is_unfinished_until_its_first_result_is_there():
    with one_result(label_folder(Path("out"), [])), pytest.raises(FileError, match="is unfinished"):
        read("out")


@posix
def test_a_second_run_into_a_folder_is_refused_while_the_first_writes():
    with one_result(label_folder(Path("out"), ["a.txt"])) as (stage,):
        write_new(stage / "a.txt", "first")
        with pytest.raises(FileError, match="another run is writing there"):
            put("a.txt")
        write_text(Path("out/picture.png"), "beside")
    assert contents("out") == {"a.txt": b"first", "picture.png": b"beside"}


@posix
def test_the_next_write_clears_what_a_killed_one_left():
    code = "with replacing(Path('a.json')): os.kill(os.getpid(), 9)"
    imports = "import os; from pathlib import Path; from boxwise.labels.output import replacing"
    assert subprocess.run([sys.executable, "-c", f"{imports}\n{code}"]).returncode == -9
    assert len(os.listdir()) == 1
    write_text(Path("a.json"), "[]")
    assert os.listdir() == ["a.json"]


def labels_run(second):
    classes, images = (["harbor", "ship"], ["a", "c"]) if second else (["ship"], ["a", "b"])
    labels = objects([square(0, 0)] * 2, images, image_index=[0, 1], classes=classes, sizes=[(20, 20)] * 2)
    write(labels, "out", "yolo", overwrite=True)


def tile_run(second):
    Image.new("L", (30, 20), 9 + second).save("a.png")
    labels = objects([square(2, 2)], classes=["harbor" if second else "ship"])
    tile("a.png", labels, "out", size=20, overlap=15 if second else 0, to="yolo-obb", overwrite=True)


def visible():
    return {name: data for name, data in contents("out").items() if "/." not in f"/{name}"}


@pytest.mark.parametrize("run", [labels_run, tile_run])
@pytest.mark.parametrize("failure", ["full disk", "Ctrl-C", "kill"])
def test_a_run_that_ends_at_any_step_leaves_the_old_result_the_new_one_or_a_refusal(monkeypatch, run, failure):
    run(second=True)
    new = contents("out")
    run(second=False)
    old, outcomes = contents("out"), set()

    def failing(function):
        def call(*arguments, **options):
            # Nothing that a killed run does from then on reaches the disk.
            if (step := next(steps)) == last or (failure == "kill" and step > last):
                raise OSError(errno.ENOSPC, "No space left on device") if failure == "full disk" else KeyboardInterrupt
            return function(*arguments, **options)

        return call

    for last in itertools.count():
        steps = itertools.count()
        with monkeypatch.context() as patch:
            for owner, name in (os, "mkdir"), (os, "open"), (os, "replace"), (os, "unlink"), (os, "rmdir"):
                patch.setattr(owner, name, failing(getattr(owner, name)))
            patch.setattr(Path, "write_bytes", failing(Path.write_bytes))
            with contextlib.suppress(FileError, KeyboardInterrupt):
                run(second=True)
        if next(steps) <= last:
            break
        if visible() in (old, new):
            outcomes.add("old" if visible() == old else "new")
        else:
            outcomes.add("refused")
            with pytest.raises(FileError, match="is unfinished"):
                read("out", image_size=(20, 20))
        run(second=False)
        assert contents("out") == old
        assert not list(Path("out").rglob(".*"))
    assert outcomes == {"old", "new", "refused"}


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_command_that_is_stopped_leaves_the_earlier_tiles(rng, name, status):
    Image.fromarray(rng.integers(0, 256, (1200, 1200), np.uint8)).save("a.bmp")
    tile("a.bmp", None, "out")
    old = contents("out")
    arguments = [sys.executable, "-m", "boxwise", "tile", "a.bmp", "-", "out", "--overlap", "1020", "--overwrite"]
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a job in the background ignores it
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while process.poll() is None and not any(Path("out/images").glob(".*/*.png")):
            time.sleep(0.02)
        process.send_signal(getattr(signal, name))
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert visible() == old
    assert (contents("out") == old) == (name != "SIGKILL")
    tile("a.bmp", None, "out")
    assert contents("out") == old


@posix
def test_a_disk_that_takes_no_more_names_the_tile_and_keeps_the_earlier_ones(rasterio, rng):
    resource = pytest.importorskip("resource")
    save_raster("a.tif", levels(rng, (64, 64, 4), "u2"), **UTM)
    tile("a.tif", None, "out", size=64, overlap=0, bands=[1])
    old, limits = contents("out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(FileError, match=r"^out/images/a__1\.0__0___0\.tif: cannot be written: File too large"):
            tile("a.tif", None, "out", size=64, overlap=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents("out") == old
