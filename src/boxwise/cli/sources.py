"""The options with which commands read labels, and the checks that keep their output off their input."""

import enum
import re
from pathlib import Path
from typing import Annotated

import typer

from boxwise.cli.messages import say, say_notes, showing
from boxwise.labels import FORMATS, FileError, Labels, read, write
from boxwise.labels.class_lists import class_list_beside
from boxwise.labels.images import without_extension
from boxwise.labels.output import check_folder, check_output, make_folder
from boxwise.labels.recognise import label_files
from boxwise.labels.wording import counted, some
from boxwise.labels.writing import is_one_file, prepare, target_format

Format = enum.StrEnum("Format", {name: name for name in FORMATS})  # type: ignore[misc]

From = Annotated[Format | None, typer.Option("--from", help="The format to read, if it cannot be recognised.")]
NamesFile = Annotated[
    Path | None,
    typer.Option("--names", help="What numbers stand for: a class list, a YOLO data.yaml or COCO annotations."),
]
Images = Annotated[Path | None, typer.Option("--images", help="The folder of images, for their sizes.")]
ImageSize = Annotated[
    str | None, typer.Option("--image-size", metavar="WIDTHxHEIGHT", help="One size for all images, such as 1024x768.")
]


def parse_size(text: str | None) -> tuple[int, int] | None:
    """Return (height, width) for `WIDTHxHEIGHT`, or for one number."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,8})(?:\s*[xX×]\s*([1-9]\d{0,8}))?", text.strip())):
        raise typer.BadParameter(f"expected WIDTHxHEIGHT such as 1024x768, got {text!r}", param_hint="--image-size")
    return int(match[2] or match[1]), int(match[1])


def load(
    path: Path, format: Format | None, names: Path | Labels | None, images: Path | None,
    size: tuple[int, int] | None = None,
) -> Labels:  # fmt: skip
    """Read with progress. Where COCO's ids had to be counted through a plain list, say from which number."""
    with showing("Reading files") as progress:
        name = format and format.value
        labels = read(path, format=name, names=names, images=images, image_size=size, progress=progress)
    if names is not None and labels.format == "coco-results" and labels.class_ids and len(labels):
        has_ids = names.class_ids is not None if isinstance(names, Labels) else names.suffix.lower() == ".json"
        if not has_ids:
            say_notes([f"Took category_id {labels.class_ids[0]} for the first class, {some(labels.classes[:1])}."])
    return labels


def input_files(labels: Path, names: Path | None) -> list[Path]:
    return [*label_files(labels), *([names] if names else [])]


def save(labels: Labels, path: Path, format: str, inputs: list[Path], names: Path | None = None) -> None:
    """Write labels, never over one of `inputs`, and tell what was written and what was lost."""
    format = target_format(labels, format)
    if format.startswith("coco") and without_extension(path.name) != path.name:
        raise FileError(path, "is named like an image, but would be a JSON file")
    labels, notes = prepare(labels, path, format, names)
    one_file = is_one_file(path, format)
    class_list = class_list_beside(inputs[0]) if str(labels.format).startswith("yolo") else None
    if class_list and (one_file or format.startswith("yolo")):
        inputs = [*inputs, class_list]
    if one_file:
        make_folder(path.parent)
        check_output(path, inputs)
    else:
        check_folder(path, [source for source in inputs if source.suffix.lower() == ".txt"])
    with showing("Writing files") as progress:
        notes += write(labels, path, format, names=names, progress=progress)
    say_notes(notes)
    say(f"Wrote {describe(labels)} as {format} to {path}")


def describe(labels: Labels, image: str = "image") -> str:
    rows = counted(len(labels), "object" if labels.scores is None else "detection")
    return f"{rows} in {counted(len(labels.images), image)}"
