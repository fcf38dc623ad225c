"""The options with which commands read labels, and the checks that keep their output off their input."""

import enum
import re
from pathlib import Path
from typing import Annotated

import typer

from boxwise.cli.messages import say, say_notes, showing
from boxwise.labels import FORMATS, FileError, Labels, read
from boxwise.labels.class_lists import class_list_beside, classes_in
from boxwise.labels.formats import TABLE, WRITABLE, counts_classes, is_yolo
from boxwise.labels.images import without_extension
from boxwise.labels.locating import label_files, split_folders
from boxwise.labels.output import check_folder
from boxwise.labels.wording import counted, some
from boxwise.labels.writing import is_one_file, prepare, target_format, write_prepared

Format = enum.StrEnum("Format", {name: name for name in FORMATS})  # type: ignore[misc]
Target = enum.StrEnum("Target", {name: name for name in WRITABLE})  # type: ignore[misc]

From = Annotated[
    Format | None,
    typer.Option(
        "--from", metavar="FORMAT", help=f"The format to read, where the files fit several: {', '.join(FORMATS)}."
    ),
]
NamesFile = Annotated[
    Path | None,
    typer.Option("--names", help="What numbers stand for: a class list, a YOLO data.yaml or COCO annotations."),
]
FirstId = Annotated[
    int | None,
    typer.Option("--first-id", min=0, max=1, help="The category_id that COCO results give the first class of a list."),
]
SplitName = Annotated[str | None, typer.Option("--split", help="The one split of a data set to read, such as val.")]
Images = Annotated[
    Path | None, typer.Option("--images", help="The folder of images, for their sizes or their place on the map.")
]
ImageSize = Annotated[
    str | None, typer.Option("--image-size", metavar="WIDTHxHEIGHT", help="One size for all images, such as 1024x768.")
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Remove earlier label files that would pass for part of the result.")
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
    size: tuple[int, int] | None = None, *, first_id: int | None = None, split: str | None = None,
) -> Labels:  # fmt: skip
    """Read with progress. Where COCO's ids had to be counted through a plain list, say from which number."""
    with showing("Reading files") as progress:
        labels = read(
            path, format=format and format.value, names=names, images=images, image_size=size, first_id=first_id,
            split=split, progress=progress,
        )  # fmt: skip
    if names is not None and first_id is None and labels.format == "coco-results" and labels.class_ids and len(labels):
        has_ids = names.class_ids is not None if isinstance(names, Labels) else names.suffix.lower() == ".json"
        if not has_ids:
            say_notes([f"Took category_id {labels.class_ids[0]} for the first class, {some(labels.classes[:1])}."])
    return labels


def input_files(labels: Path, names: Path | None) -> list[Path]:
    """Return the label files first, and then the files that were named beside them."""
    return [*label_files(labels), *(path for path in (labels, names) if path and path.is_file())]


def check_names(labels: Labels, files: list[Path], names: Path | None, target: str) -> None:
    """Refuse a list that reorders the YOLO files' own: it may be meant for the numbers read or for those written."""
    if names is None or names.suffix.lower() == ".json" or not (is_yolo(labels.format) and counts_classes(target)):
        return
    given = {name: at for at, name in enumerate(labels.classes)}
    for path in filter(None, map(class_list_beside, {file.parent: file for file in files if file != names}.values())):
        try:
            own = classes_in(path) or []
        except FileError:  # a broken list is a good reason to give another
            continue
        if moved := [name for at, name in enumerate(own) if given.get(name, at) != at]:
            raise FileError(
                path,
                f"numbers {some(moved)} otherwise than {names} does. To renumber the classes, first convert to dota "
                "without --names; if this list is wrong, remove it",
            )


def save(
    labels: Labels | dict[str, Labels], path: Path, format: str, inputs: list[Path], names: Path | None = None, *,
    images: Path | None = None, overwrite: bool = False,
) -> None:  # fmt: skip
    """Write labels, or splits of them into subfolders, never over one of `inputs`. Tell what was written and lost."""
    tables = {path / name: each for name, each in labels.items()} if isinstance(labels, dict) else {path: labels}
    first = max(tables.values(), key=len)
    format = target_format(first, format)
    if TABLE[format].syntax == "json" and without_extension(path.name) != path.name:
        raise FileError(path, "is named like an image, but would be a JSON file")
    check_names(first, inputs, names, format)
    class_list = class_list_beside(inputs[0]) if is_yolo(first.format) else None
    read_files = [*inputs, class_list] if class_list else inputs
    at_risk = read_files if is_yolo(format) else inputs
    notes, replaced = [], [] if path in tables else [*tables, *split_folders(path)]
    for place, table in tables.items():
        if not is_one_file(place, format):
            check_folder(place, [file for file in at_risk if file.suffix.lower() in (".txt", ".xml")])
        tables[place], changes = prepare(table, place, format, names, replaced)
        notes += changes
    with showing("Writing files") as progress:
        notes += write_prepared(
            tables, path, format, images=images, overwrite=overwrite, inputs=read_files, progress=progress
        )
    say_notes(notes)
    for place, table in tables.items():
        say(f"Wrote {describe(table)} as {format} to {place}")


def describe(labels: Labels, image: str = "image") -> str:
    rows = counted(len(labels), "object" if labels.scores is None else "detection")
    return f"{rows} in {counted(len(labels.images), image)}"
