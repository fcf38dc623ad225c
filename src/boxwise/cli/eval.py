"""`boxwise eval`: score results against the truth."""

import dataclasses
import enum
import math
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from boxwise.cli.eval_plot import draw_curves
from boxwise.cli.eval_report import print_json, print_tables
from boxwise.cli.messages import say_notes, showing
from boxwise.cli.sources import FirstId, Format, From, Images, ImageSize, NamesFile, SplitName, load, parse_size
from boxwise.labels import FileError, Labels
from boxwise.labels.files import stem
from boxwise.labels.formats import TABLE, counts_classes, is_yolo
from boxwise.labels.images import ImageFolder, image_format, images_beside, write_image
from boxwise.labels.locating import locate
from boxwise.labels.objects import NO_BOX
from boxwise.labels.output import check_output
from boxwise.labels.spelling import base_name
from boxwise.labels.wording import counted, some
from boxwise.scenes import evaluate
from boxwise.scenes.evaluation import OVERLAPS, protocol_of

Protocol = enum.StrEnum("Protocol", ["dota", "coco"])
Overlap = enum.StrEnum("Overlap", list(OVERLAPS))  # type: ignore[misc]


def eval(
    truth: Annotated[Path, typer.Argument(help="The labels in any format: a file, a folder or a data.yaml.")],
    results: Annotated[Path, typer.Argument(help="The detections, likewise.")],
    protocol: Annotated[
        Protocol | None, typer.Option(help="By default coco for COCO and upright YOLO labels, else dota.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Also draw precision against recall in this picture.")] = None,
    iou: Annotated[
        float | None, typer.Option(help="For dota, the IoU that a match must exceed; 0.5 by default.")
    ] = None,
    max_detections: Annotated[
        int | None, typer.Option(help="For coco, how many of a class count in an image; 100 by default.")
    ] = None,
    overlap: Annotated[
        Overlap, typer.Option(help="How boxes are compared. Ultralytics scores rotated ones by probiou.")
    ] = Overlap["iou"],
    confusion: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Also count which classes are taken for which, at this score.")
    ] = None,
    names: NamesFile = None,
    images: Images = None,
    image_size: ImageSize = None,
    truth_format: From = None,
    results_format: Annotated[
        Format | None,
        typer.Option("--results-from", metavar="FORMAT", help="The same for RESULTS; --from is for TRUTH."),
    ] = None,
    first_id: FirstId = None,
    split: SplitName = None,
) -> None:
    """Score detections against labels: average precision for each class, by DOTA's protocol or COCO's."""
    if confusion is not None and math.isnan(confusion):
        raise typer.BadParameter("must be a number, got nan", param_hint="--confusion")
    if plot is not None:
        image_format(plot)
        check_output(plot, [truth, results])
    size, splits = parse_size(image_size), locate(truth, split)
    if len(splits) > 1:
        raise FileError(truth, f"has the splits {some(each.name for each in splits)}; say which to score with --split")
    labels = load(truth, truth_format, names, images, size, first_id=first_id, split=split)
    if str(labels.format).endswith("-results") and len(labels):
        raise FileError(truth, "holds results; give the truth first and the results second")
    if plot is not None and plot.exists() and stem(plot) in map(base_name, labels.images):
        raise FileError(plot, "is named like a labelled image, which the plot could overwrite")
    name = protocol.value if protocol else TABLE[str(labels.format)].protocol
    try:
        title = str(protocol_of(name, iou, max_detections, overlap.value))
    except ValueError as error:
        message = str(error).replace("iou_threshold", "--iou").replace("max_detections", "--max-detections")
        raise typer.BadParameter(message.replace("be None", "be left out")) from None

    known = names if names and not counts_classes(labels.format) else labels  # such a truth numbers no classes
    try:
        found = load(results, results_format, known, images, size, first_id=first_id)
    except FileError as error:
        raise FileError(error.path, error.cause.replace("--from", "--results-from"), error.line) from None
    if is_yolo(labels.format):
        labels = _with_backgrounds(labels, found, ImageFolder(images) if images else images_beside(splits[0].files[0]))
    for side, table in ("truth", labels), ("results", found):
        if skipped := [key for key in table.unread if key.endswith(NO_BOX)]:
            say_notes([f"Left out of the {side}, for lack of a box: {some(skipped)}."])
    try:
        with showing(f"Scoring {len(found):,} detections"):
            result = evaluate(
                labels, found, name, iou_threshold=iou, max_detections=max_detections, overlap=overlap.value,
                confusion_at=confusion,
            )  # fmt: skip
    except ValueError as error:
        raise FileError(results, str(error)) from None

    if as_json:
        print_json(result, title)
    else:
        print_tables(result, title, len(labels.images), OVERLAPS[overlap])
    say_notes(result.notes)
    if plot is not None:
        write_image(
            plot, draw_curves(result, title if name == "dota" else f"COCO, precision at {OVERLAPS[overlap]} 0.5")
        )


def _with_backgrounds(truth: Labels, found: Labels, folder: ImageFolder) -> Labels:
    """To YOLO, an image without a label file has no objects. Add those that `found` lists after the truth's own."""
    if not (others := found.images[len(truth.images) :]) or not all(map(folder.find, others)):
        return truth
    say_notes([f"Found no labels for {counted(len(others), 'image')}, taken as empty: {some(others)}."])
    sizes = np.pad(truth.sizes, ((0, len(others)), (0, 0)))
    return dataclasses.replace(truth, images=found.images, sizes=sizes, file_names=None, image_ids=found.image_ids)
