"""`boxwise merge`: detections from tiles back into their scenes."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from boxwise.cli.messages import say, showing
from boxwise.cli.sources import From, Images, ImageSize, NamesFile, describe, input_files, load, parse_size, save
from boxwise.labels import FileError
from boxwise.scenes import merging

Middle = enum.StrEnum("Middle", merging.MIDDLES)  # type: ignore[misc]


def merge(
    results: Annotated[Path, typer.Argument(help="Detections in tiles, in any format.")],
    out: Annotated[Path, typer.Argument(help="A folder for DOTA files, or a .json file for COCO.")],
    iou: Annotated[float, typer.Option(help="Of two boxes of a class that overlap more, the better stays.")] = 0.1,
    middle: Annotated[
        Middle | None,
        typer.Option(help="The middle field of tile names: DOTA_devkit's rate or mmrotate's window size."),
    ] = None,
    format: From = None,
    names: NamesFile = None,
    images: Images = None,
    image_size: ImageSize = None,
) -> None:
    """Move detections from tiles back into their scenes, and suppress the duplicates."""
    if not 0 <= iou <= 1:
        raise typer.BadParameter(f"must lie in [0, 1], got {iou}", param_hint="--iou")
    tiles = load(results, format, names, images, parse_size(image_size))
    say(f"Read {describe(tiles, 'tile')} as {tiles.format} from {results}")
    try:
        with showing("Merging"):
            scenes = merging.merge(tiles, iou, middle=middle and middle.value)
    except ValueError as error:
        by_id = tiles.format == "coco-results" and names is None
        raise FileError(
            results, f"{error}" + "; --names with the tiles' annotations gives names to ids" * by_id
        ) from None
    say(f"Suppressed {len(tiles) - len(scenes):,} at IoU > {iou:g}")
    save(scenes, out, "coco" if out.suffix.lower() == ".json" else "dota", input_files(results, names))
