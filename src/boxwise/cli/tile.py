"""`boxwise tile`: large scenes and their labels into tiles."""

import contextlib
import enum
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from pathlib import Path
from typing import Annotated, Any

import typer

from boxwise.cli.image_options import Bands, ScaleLabels, numbers, parse_bands
from boxwise.cli.messages import fail, say, say_notes, showing
from boxwise.cli.sources import FirstId, From, NamesFile, check_names, describe, input_files, load
from boxwise.labels.locating import file_for_image, locate
from boxwise.labels.table import CUT
from boxwise.scenes.pixels import IMAGE_FORMATS
from boxwise.scenes.tile_options import TileOptions
from boxwise.scenes.tile_set import SPLITS, TARGETS
from boxwise.scenes.tiling import write_tiles

_CONNECT_SECONDS = 10

ImageFormat = enum.StrEnum("ImageFormat", list(IMAGE_FORMATS))  # type: ignore[misc]
Split = enum.StrEnum("Split", SPLITS)  # type: ignore[misc]
Target = enum.StrEnum("Target", {name: name for name in TARGETS})  # type: ignore[misc]


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        import distributed
    except ModuleNotFoundError:
        raise typer.BadParameter(
            "Dask is not installed; the extra 'dask' brings it", param_hint="--scheduler"
        ) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise typer.BadParameter(f"cannot reach {address}: {error}", param_hint="--scheduler") from None
    with client:
        if not client.nthreads():
            say_notes(["The cluster has no workers yet; waiting for them."])
        try:
            yield client.get_executor(pure=False)
        except (distributed.KilledWorker, CancelledError, ImportError, OSError) as error:
            fail(f"the cluster at {address} failed: {error}")


def _levels(stretch: bool, levels: str | None) -> Any:
    return stretch if levels is None else tuple(numbers([levels], float, "--levels", "0,3000"))


def tile(
    images: Annotated[Path, typer.Argument(help="An image, or a folder of them.")],
    labels: Annotated[Path, typer.Argument(help="Their labels in any format, or - for none.")],
    out: Annotated[Path, typer.Argument(help="The folder that gets images/ and the labels.")],
    size: Annotated[int, typer.Option(help="The side of a tile, in pixels.")] = 1024,
    overlap: Annotated[int, typer.Option(help="The pixels that neighbouring tiles share.")] = 200,
    scale: Annotated[
        list[str] | None, typer.Option(metavar="FLOAT", help="Resize first. Repeat it, or list several: 0.5,1,1.5.")
    ] = None,
    min_visible: Annotated[float, typer.Option(help="An object that shows less of its area is flagged 2.")] = 0.7,
    skip_empty: Annotated[bool, typer.Option("--skip-empty", help="Leave out tiles without objects.")] = False,
    to: Annotated[Target, typer.Option(help="The labels' format. All but dota are ready to train on.")] = Target[
        "dota"
    ],
    split: Annotated[Split | None, typer.Option(help="Add this split to the set in OUT.")] = None,
    image_format: Annotated[
        ImageFormat | None, typer.Option(help="By default png if it holds all that a scene has, and else tif.")
    ] = None,
    bands: Bands = None,
    stretch: Annotated[
        bool, typer.Option("--stretch", help="Make 8-bit tiles, with one stretch for each whole scene.")
    ] = False,
    levels: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Stretch all scenes between these levels, such as 0,3000.")
    ] = None,
    scale_labels: ScaleLabels = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Remove earlier tiles that would pass for part of this set.")
    ] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler whose workers see the same files.")
    ] = None,
    format: From = None,
    names: NamesFile = None,
    first_id: FirstId = None,
) -> None:
    """Cut large scenes and their labels into overlapping tiles, or into a set that is ready to train on."""
    has_labels = str(labels) != "-"
    if skip_empty and not has_labels:
        raise typer.BadParameter("needs labels, or every tile would be left out", param_hint="--skip-empty")
    try:
        options = TileOptions(
            size=size, overlap=overlap, scales=numbers(scale or ["1"], float, "--scale", "0.5,1,1.5"),
            min_visible=min_visible, skip_empty=skip_empty, to=to.value, split=split and split.value,
            image_format=image_format and image_format.value, bands=parse_bands(bands),
            stretch=_levels(stretch, levels), scale_labels=scale_labels, overwrite=overwrite,
        ).checked(has_labels)  # fmt: skip
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    objects, inputs = None, []
    if has_labels:
        own = options.split if options.split in [each.name for each in locate(labels)] else None
        source = labels if own else file_for_image(labels, images)
        objects, inputs = load(source, format, names, images, first_id=first_id, split=own), input_files(labels, names)
        check_names(objects, inputs, names, options.to)
    with _cluster(scheduler) as executor, showing("Writing tiles") as progress:
        tiles, notes = write_tiles(images, objects, out, options, names, executor, progress, inputs)
    say_notes(notes)
    flagged = f"; {(tiles.difficulty == CUT).sum():,} flagged {CUT} as cut" * (has_labels and to == "dota")
    say(f"Wrote {describe(tiles, 'tile')} to {out}{flagged}")
