"""`boxwise convert`: labels or results from one format into another."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from boxwise.cli.messages import say, say_notes
from boxwise.cli.sources import (
    FirstId,
    From,
    Images,
    ImageSize,
    NamesFile,
    Overwrite,
    SplitName,
    Target,
    describe,
    input_files,
    load,
    parse_size,
    save,
)
from boxwise.labels import Labels
from boxwise.labels.formats import TABLE, is_yolo
from boxwise.labels.formats.format import Holds
from boxwise.labels.images import images_beside
from boxwise.labels.locating import Split, locate
from boxwise.labels.numbering import with_same_classes
from boxwise.labels.reading import with_images
from boxwise.labels.wording import some
from boxwise.labels.writing import is_one_file


def _scenes_beside(labels: Labels, file: Path) -> Path | None:
    found = filter(None, map(images_beside(file).find, labels.images))
    return next((scene.parent for scene in found), None)


def _with_own_images(labels: Labels, splits: list[Split]) -> Labels:
    """Splits may use the same names, so each is looked up beside its own files."""
    if len(splits) == 1:
        return with_images(labels, images_beside(splits[0].files[0]).find)
    folders = {split.name: images_beside(split.files[0]) for split in splits}

    def find(name: str, _: bool) -> Path | None:
        folder = folders.get(name.partition("/")[0])
        return folder.find(name) if folder else None

    return with_images(labels, find)


def convert(
    source: Annotated[
        Path, typer.Argument(metavar="SRC", help="A label or result file, a folder of them, or a data.yaml.")
    ],
    target: Annotated[Path, typer.Argument(metavar="DST", help="A file for COCO and GeoJSON, else a folder.")],
    to: Annotated[
        Target, typer.Option(metavar="FORMAT", help=f"One of {', '.join(Target)}. Detections become its result files.")
    ],
    format: From = None,
    names: NamesFile = None,
    images: Images = None,
    image_size: ImageSize = None,
    drop_scores: Annotated[bool, typer.Option("--drop-scores", help="Write detections as ground truth.")] = False,
    first_id: FirstId = None,
    split: SplitName = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert labels or results from one format to another, and report what the target cannot hold."""
    size, splits = parse_size(image_size), locate(source, split)

    def read(name: str | None, own: list[Split]) -> Labels:
        labels = load(source, format, names, images, size, first_id=first_id, split=name)
        say(f"Read {describe(labels)} as {labels.format} from {source}" + f", split {name}" * (name is not None))
        if images is None and (is_yolo(to.value) or Holds.SIZES in TABLE[to.value].holds):
            labels = _with_own_images(labels, own)
        suggested = labels.format == "labelme" and labels.scores is not None and not to.endswith("-results")
        if suggested:
            say_notes(["Took the shapes for labels that a model suggested; --to dota-results keeps their scores."])
        return dataclasses.replace(labels, scores=None) if drop_scores or suggested else labels

    inputs = input_files(source, names)
    if len(splits) > 1 and not is_one_file(target, to.value):
        tables = with_same_classes([read(each.name, [each]) for each in splits])
        named = {each.name: table for each, table in zip(splits, tables, strict=True)}
        save(named, target, to.value, inputs, names, overwrite=overwrite)
        return
    labels = read(split, splits)
    if len(splits) > 1:
        say_notes([f"One file gets the splits {some(each.name for each in splits)}; --split picks one."])
    scenes = images or (_scenes_beside(labels, splits[0].files[0]) if to == "geojson" else None)
    save(labels, target, to.value, inputs, names, images=scenes, overwrite=overwrite)
