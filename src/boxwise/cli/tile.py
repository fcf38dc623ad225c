"""`boxwise tile`: large scenes and their labels into tiles."""

import contextlib
import enum
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from pathlib import Path
from typing import Annotated

import typer

from boxwise.cli.messages import say, say_notes, showing
from boxwise.cli.sources import From, NamesFile, describe, input_files, load
from boxwise.labels.output import check_folder
from boxwise.labels.recognise import file_for_image
from boxwise.labels.table import CUT
from boxwise.scenes import tiling
from boxwise.scenes.pixels import IMAGE_FORMATS

_CONNECT_SECONDS = 10

ImageFormat = enum.StrEnum("ImageFormat", list(IMAGE_FORMATS))  # type: ignore[misc]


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
            say(f"Error: the cluster at {address} failed: {error}", aside=True)
            raise typer.Exit(1) from None


def _scales(texts: list[str]) -> list[float]:
    try:
        return [float(field) for text in texts for field in text.split(",")]
    except ValueError:
        raise typer.BadParameter(f"expected numbers such as 0.5,1,1.5, got {texts}", param_hint="--scale") from None


def tile(
    images: Annotated[Path, typer.Argument(help="An image, or a folder of them.")],
    labels: Annotated[Path, typer.Argument(help="Their labels in any format, or - for none.")],
    out: Annotated[Path, typer.Argument(help="The folder that gets images/ and labelTxt/.")],
    size: Annotated[int, typer.Option(help="The side of a tile, in pixels.")] = 1024,
    overlap: Annotated[int, typer.Option(help="The pixels that neighbouring tiles share.")] = 200,
    scale: Annotated[
        list[str] | None, typer.Option(metavar="FLOAT", help="Resize first. Repeat it, or list several: 0.5,1,1.5.")
    ] = None,
    min_visible: Annotated[float, typer.Option(help="An object that shows less of its area is flagged 2.")] = 0.7,
    skip_empty: Annotated[bool, typer.Option("--skip-empty", help="Leave out tiles without objects.")] = False,
    image_format: Annotated[ImageFormat, typer.Option(help="The format of the tiles.")] = ImageFormat["png"],
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler whose workers see the same files.")
    ] = None,
    format: From = None,
    names: NamesFile = None,
) -> None:
    """Cut large scenes and their labels into overlapping tiles."""
    scales, labelled = _scales(scale or ["1"]), str(labels) != "-"
    try:
        tiling.Layout.checked(size, overlap, scales, min_visible)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if skip_empty and not labelled:
        raise typer.BadParameter("needs labels, or every tile would be left out", param_hint="--skip-empty")
    objects = None
    if labelled:
        objects = load(file_for_image(labels, images), format, names, images)
        check_folder(out / tiling.LABELS, input_files(labels, names))
    with _cluster(scheduler) as executor, showing("Writing tiles") as progress:
        tiles, notes = tiling.tile(
            images,
            objects,
            out,
            size=size,
            overlap=overlap,
            scales=scales,
            min_visible=min_visible,
            skip_empty=skip_empty,
            image_format=image_format.value,
            executor=executor,
            progress=progress,
        )
    say_notes(notes)
    say(f"Wrote {describe(tiles, 'tile')} to {out}; {(tiles.difficulty == CUT).sum():,} flagged {CUT} as cut")
