"""`boxwise convert`: labels or results from one format into another."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from boxwise.cli.messages import say
from boxwise.cli.sources import (
    Format,
    From,
    Images,
    ImageSize,
    NamesFile,
    describe,
    input_files,
    load,
    parse_size,
    save,
)
from boxwise.labels.images import images_beside
from boxwise.labels.reading import with_images


def convert(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="A label or result file, or a folder of them.")],
    target: Annotated[Path, typer.Argument(metavar="DST", help="A .json file for COCO, else a folder.")],
    to: Annotated[Format, typer.Option(help="The format to write. Detections become that format's result files.")],
    format: From = None,
    names: NamesFile = None,
    images: Images = None,
    image_size: ImageSize = None,
    drop_scores: Annotated[bool, typer.Option("--drop-scores", help="Write detections as ground truth.")] = False,
) -> None:
    """Convert labels or results between DOTA, YOLO and COCO, and report what the target cannot hold."""
    labels = load(source, format, names, images, parse_size(image_size))
    inputs = input_files(source, names)
    say(f"Read {describe(labels)} as {labels.format} from {source}")
    if images is None and to in ("yolo", "yolo-obb", "coco"):
        labels = with_images(labels, images_beside(inputs[0]))
    save(dataclasses.replace(labels, scores=None) if drop_scores else labels, target, to.value, inputs, names)
