"""`boxwise merge`: detections from tiles back into their scenes."""

import enum
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from boxwise.cli.messages import say, showing
from boxwise.cli.sources import (
    FirstId,
    From,
    Images,
    ImageSize,
    NamesFile,
    Overwrite,
    Target,
    describe,
    input_files,
    load,
    parse_size,
    save,
)
from boxwise.labels import FileError, Labels
from boxwise.labels.formats import is_yolo
from boxwise.labels.images import ImageFolder
from boxwise.labels.reading import with_images
from boxwise.labels.wording import some
from boxwise.scenes import merging

Middle = enum.StrEnum("Middle", merging.MIDDLES)  # type: ignore[misc]

_BY_SUFFIX = {".json": "coco", ".geojson": "geojson"}


def _check_scenes(merged: Labels, out: Path, target: str) -> None:
    """Only a scene whose image was found has a size."""
    if missing := [merged.images[at] for at in np.unique(merged.image_index) if not merged.sizes[at].all()]:
        raise FileError(out, f"{target} needs the image of the scene {some(missing)}; give its folder with --scenes")


def merge(
    results: Annotated[Path, typer.Argument(help="Detections in tiles, in any format.")],
    out: Annotated[Path, typer.Argument(help="A folder, or a .json or .geojson file.")],
    iou: Annotated[float, typer.Option(help="Of two boxes of a class that overlap more, the better stays.")] = 0.1,
    size: Annotated[
        int | None,
        typer.Option(min=1, max=10**9, help="The side of the tiles. Whole objects then beat what a border cuts."),
    ] = None,
    middle: Annotated[
        Middle | None,
        typer.Option(help="The middle field of tile names: DOTA_devkit's rate or mmrotate's window size."),
    ] = None,
    to: Annotated[
        Target | None, typer.Option(help="The format to write. By default coco or geojson by OUT's name, else dota.")
    ] = None,
    scenes: Annotated[
        Path | None, typer.Option(help="The scenes' images: for their place on the map, or their sizes.")
    ] = None,
    overwrite: Overwrite = False,
    format: From = None,
    names: NamesFile = None,
    first_id: FirstId = None,
    images: Images = None,
    image_size: ImageSize = None,
) -> None:
    """Move detections from tiles back into their scenes, and suppress the duplicates."""
    if not 0 <= iou <= 1:
        raise typer.BadParameter(f"must lie in [0, 1], got {iou}", param_hint="--iou")
    tiles = load(results, format, names, images, parse_size(image_size), first_id=first_id)
    say(f"Read {describe(tiles, 'tile')} as {tiles.format} from {results}")
    try:
        with showing("Merging"):
            merged = merging.merge(tiles, iou, size=size, middle=middle and middle.value)
    except ValueError as error:
        by_id = tiles.format == "coco-results" and names is None
        raise FileError(
            results, f"{error}" + "; --names with the tiles' annotations gives names to ids" * by_id
        ) from None
    say(f"Suppressed {len(tiles) - len(merged):,} at IoU > {iou:g}" + " or as pieces" * (size is not None))
    target = to.value if to else _BY_SUFFIX.get(out.suffix.lower(), "dota")
    if scenes is None and images is not None and all(map(ImageFolder(images).find, merged.images)):
        scenes = images
    if scenes is not None:
        merged = with_images(merged, ImageFolder(scenes).find)
    if target == "geojson" or is_yolo(target):
        _check_scenes(merged, out, target)
    save(merged, out, target, input_files(results, names), names, images=scenes, overwrite=overwrite)
