"""`boxwise draw`: labels or detections on their image."""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

import boxwise
from boxwise.cli.image_options import Bands, ScaleLabels, parse_bands
from boxwise.cli.messages import say, say_notes, showing
from boxwise.cli.sources import FirstId, From, NamesFile, input_files, load
from boxwise.labels import FileError, Labels
from boxwise.labels.data_yaml import is_yaml
from boxwise.labels.files import stem
from boxwise.labels.formats import TABLE
from boxwise.labels.images import image_format, read_image, read_size, write_image
from boxwise.labels.locating import file_for_image
from boxwise.labels.output import check_output
from boxwise.labels.spelling import as_word, base_name
from boxwise.labels.wording import counted, some
from boxwise.ops.draw.colors import class_colors
from boxwise.scenes.pairing import fitted


def _of_image(labels: Labels, image: Path, source: Path) -> Labels:
    """A file that is made for one image belongs to the image, whatever their names."""
    is_own_file = TABLE[str(labels.format)].file_holds == "image" and source.is_file() and not is_yaml(source)
    if not len(labels) or is_own_file:
        return labels
    name = as_word(stem(image))
    own = [at for at, known in enumerate(labels.images) if as_word(base_name(known)) == name]
    if len(own) > 1:
        raise FileError(source, f"has several images named {some([name])}: {some(labels.images[at] for at in own)}")
    if own:
        return labels.select(labels.image_index == own[0])
    hint = "; --names with the annotation file says which image an id is" if labels.format == "coco-results" else ""
    raise FileError(source, f"has nothing on the image {some([name])}, only on {some(labels.images)}{hint}")


def draw(
    image: Annotated[Path, typer.Argument(help="The image.")],
    labels: Annotated[Path, typer.Argument(help="Its labels or detections, in any format: a file or a folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")],
    min_score: Annotated[float | None, typer.Option(help="Leave out detections that score less.")] = None,
    width: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Of lines, in pixels. By default it follows the image's size.")
    ] = None,
    text: Annotated[bool, typer.Option(help="Write class names and scores.")] = True,
    bands: Bands = None,
    scale_labels: ScaleLabels = False,
    format: From = None,
    names: NamesFile = None,
    first_id: FirstId = None,
) -> None:
    """Draw labels or detections on their image, with class colours, names and scores. Deep pixels are stretched."""
    if min_score is not None and math.isnan(min_score):
        raise typer.BadParameter("must be a number, got nan", param_hint="--min-score")
    if (picks := parse_bands(bands)) and len(picks) not in (1, 3):
        raise typer.BadParameter(f"a picture takes one band or three, got {bands!r}", param_hint="--bands")
    image_format(output)
    check_output(output, [image, *input_files(labels, names)])
    size, source = read_size(image), file_for_image(labels, image)
    objects = _of_image(load(source, format, names, image, size, first_id=first_id), image, source)
    objects = fitted(objects, image, size, scale_labels)
    if objects.scores is not None:
        order = np.argsort(objects.scores, kind="stable")  # the best lie on top
        order = order[objects.scores[order] >= (-math.inf if min_score is None else min_score)]
        if hidden := len(objects) - len(order):
            say_notes([f"Left out {counted(hidden, 'detection')} scoring under {min_score:g}."])
        objects = objects.select(order)

    captions = [objects.classes[at] for at in objects.class_index]
    if objects.scores is not None:
        captions = [f"{name} {score:.2f}" for name, score in zip(captions, objects.scores, strict=True)]
    width = width or max(1, round(max(size) / 1000))
    with showing("Drawing"):
        pixels = read_image(image, picks)
        texts = captions if text else None
        boxwise.draw(pixels, objects.quads, classes=objects.class_index, width=width, labels=texts, out=pixels)
        write_image(output, Image.fromarray(pixels))
    colors = class_colors(np.arange(len(objects.classes))).astype(np.uint8)
    for at, count in zip(*np.unique(objects.class_index, return_counts=True), strict=True):
        say(f"{count:>8,}  #{colors[at].tobytes().hex()}  {objects.classes[at]}")
    say(f"Wrote {counted(len(objects), 'box')} to {output}")
