"""Ultralytics takes the sets that `tile` writes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import boxwise
from boxwise import labels
from tests.scenes.helpers import UTM, levels, objects, pixels_of, save_raster, square
from tests.vectors import data_file


def real_scenes(rng):
    """DOTA's labels. A scene whose image is not at hand is blank, and ends with its last object."""
    for source in data_file("dota").iterdir():
        shutil.copy(source, "scenes" if source.suffix == ".png" else "truth")
    for path in Path("truth").iterdir():
        if not (image := Path("scenes", f"{path.stem}.png")).exists():
            width, height = labels.read(path).quads.reshape(-1, 2).max(0).astype(int)
            Image.new("L", (width, height)).save(image)


def generated_scenes(rng):
    """Boxes at every angle, from specks to some longer than a tile, also on and beyond the scene's edges."""
    sides = np.exp(rng.uniform(np.log(3), np.log([500, 120]), (400, 2)))
    boxes = np.column_stack([rng.uniform(-30, [1330, 1130], (400, 2)), sides, rng.uniform(-2, 2, 400)])
    truth = objects(boxwise.convert(boxes, "obb", "quad"), class_index=rng.integers(0, 2, 400))
    labels.write(truth, "truth", "dota")
    Image.fromarray(boxwise.draw(np.zeros((1100, 1300, 3), np.uint8), truth.quads, fill=0.5)).save("scenes/a.png")


def checked_dataset(task, size=64):
    """The images and labels that pass Ultralytics' check, as its trainer loads them."""
    from ultralytics.data.dataset import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    data = check_det_dataset("out/data.yaml", autodownload=False)
    return YOLODataset(data["train"], data=data, task=task, imgsz=size, augment=False)


class Stepped(Exception):
    pass


def train_a_step(ultralytics, task):
    """Train a new model until the optimizer has stepped on a batch with objects. Return the losses and the change."""
    model, seen = ultralytics.YOLO("yolo11n-obb.yaml" if task == "obb" else "yolo11n.yaml"), {}

    def weights(trainer):
        return torch.cat([parameter.detach().flatten() for parameter in trainer.model.parameters()])

    def after_batch(trainer):
        items = trainer.loss_items
        seen["losses"] = np.array([float(loss) for loss in (items.values() if isinstance(items, dict) else items)])
        if seen["losses"][0] != 0:
            seen["change"] = float((weights(trainer) - seen["before"]).abs().max())
            raise Stepped

    model.add_callback("on_train_batch_start", lambda trainer: seen.update(before=weights(trainer)))
    model.add_callback("on_train_batch_end", after_batch)
    with pytest.raises(Stepped):
        model.train(
            data="out/data.yaml", epochs=1, imgsz=256, batch=4, nbs=4, warmup_epochs=0, device="cpu", workers=0,
            amp=False, plots=False, pretrained=False,
        )  # fmt: skip
    return seen["losses"], seen["change"]


@pytest.mark.parametrize(("size", "overlap"), [(1024, 200), (256, 64)])
@pytest.mark.parametrize(("to", "task"), [("yolo-obb", "obb"), ("yolo", "detect")])
@pytest.mark.parametrize("make", [real_scenes, generated_scenes])
def test_every_tile_is_accepted_and_trained_on(ultralytics, command, rng, make, to, task, size, overlap):
    Path("scenes").mkdir()
    Path("truth").mkdir()
    make(rng)
    status, text = command("tile", "scenes", "truth", "out", "--to", to, "--size", size, "--overlap", overlap)
    assert status == 0, text
    files = (path for path in Path("out/labels").iterdir() if path.name != "classes.txt")
    written = {path.stem: len(set(path.read_text().splitlines())) for path in files}
    accepted = {Path(entry["im_file"]).stem: len(entry["cls"]) for entry in checked_dataset(task).labels}
    assert accepted == written
    assert len(accepted) == len(list(Path("out/images").iterdir()))
    assert sum(accepted.values()) > 200

    losses, change = train_a_step(ultralytics, task)
    assert np.isfinite(losses).all()
    assert 0 < change < np.inf


def test_stretched_geotiff_tiles_in_splits_load_as_they_are(ultralytics, command, rng):
    save_raster("deep.tif", levels(rng, (64, 64, 4), "u2") >> 5, nodata=0, **UTM)
    labels.write(objects([square(5, 5, 30)], ["deep"]), "deep.txt", "dota")
    options = "--to", "yolo-obb", "--size", 64, "--overlap", 0, "--bands", "3,2,1", "--stretch"
    for split in "train", "val":
        assert command("tile", "deep.tif", "deep.txt", "out", *options, "--split", split)[0] == 0
    dataset = checked_dataset("obb")
    assert (Path(dataset.data["val"]).name, dataset.data["names"]) == ("val", {0: "ship"})
    np.testing.assert_array_equal(dataset.load_image(0)[0][..., ::-1], pixels_of(dataset.im_files[0]))


@pytest.mark.parametrize("bands", [1, 4])
def test_grey_and_transparent_geotiff_tiles_load_in_three_channels(ultralytics, command, rng, bands):
    pixels = levels(rng, (64, 64, bands), "u1")
    pixels[..., 3:] = 255
    save_raster("map.tif", pixels, **UTM)
    labels.write(objects([square(5, 5, 30)], ["map"]), "map.txt", "dota")
    assert command("tile", "map.tif", "map.txt", "out", "--to", "yolo-obb", "--size", 64, "--overlap", 0)[0] == 0
    loaded = checked_dataset("obb").load_image(0)[0][..., ::-1]
    np.testing.assert_array_equal(loaded, np.broadcast_to(pixels[..., :3], (64, 64, 3)), strict=True)
