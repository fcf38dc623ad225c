"""Lay out the demo's panels and crops as one captioned picture."""

from collections.abc import Mapping

from PIL import Image, ImageDraw, ImageFont

from boxwise.cli.demo.steps import CROP, OVERLAP_COLORS, PANEL, SHOWN_CROPS, Result, overlap_color

_BACKGROUND, _TEXT, _FAINT = (17, 21, 28), (236, 240, 245), (165, 175, 188)
_MARGIN, _TITLE, _LINE = 20, 32, 26
_WIDTH = 2 * PANEL + 3 * _MARGIN
_COLUMNS = SHOWN_CROPS // 2


def compose(result: Result) -> Image.Image:
    """Return the two panels side by side with their legends, above the crops."""
    _, height, width, _ = result.panels.shape
    crops_top = _MARGIN + _TITLE + height + _LINE + 2 * _MARGIN
    rows = -(-len(result.crops) // _COLUMNS)
    picture = Image.new("RGB", (_WIDTH, crops_top + _TITLE + rows * (CROP + _LINE) + _MARGIN // 2), _BACKGROUND)
    pen, large, small = ImageDraw.Draw(picture), ImageFont.load_default(20), ImageFont.load_default(15)

    grades = {f"IoU {least} and up" if least else "lower": color for least, color in OVERLAP_COLORS.items()}
    captions = (
        ("The image and its labels", result.class_colors),
        ("Flipped, with boxes decoded from jittered deltas", grades),
    )
    for k, (title, legend) in enumerate(captions):
        left = _MARGIN + k * (PANEL + _MARGIN)
        pen.text((left, _MARGIN), title, _TEXT, large)
        picture.paste(Image.fromarray(result.panels[k]), (left + (PANEL - width) // 2, _MARGIN + _TITLE))
        _legend(pen, small, left, _MARGIN + _TITLE + height + 12, legend)

    title = f"{len(result.crops)} of {len(result.overlaps):,} objects cropped upright, with the decoded box and its IoU"
    pen.text((_MARGIN, crops_top), title if rows else "No objects are labelled", _TEXT, large)
    for k, (crop, overlap) in enumerate(zip(result.crops, result.crop_overlaps, strict=True)):
        left = _MARGIN + k % _COLUMNS * (_WIDTH - 2 * _MARGIN - CROP) // (_COLUMNS - 1)
        top = crops_top + _TITLE + k // _COLUMNS * (CROP + _LINE)
        picture.paste(Image.fromarray(crop), (left, top))
        pen.text((left + CROP // 2, top + CROP + 3), f"{overlap:.2f}", overlap_color(overlap), small, "ma")
    return picture


def _legend(
    pen: ImageDraw.ImageDraw, font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
    left: float, top: int, entries: Mapping[str, tuple[int, int, int]],
) -> None:  # fmt: skip
    """One line of swatches and names, as many as fit under a panel."""
    end = left + PANEL - 80
    for k, (name, color) in enumerate(entries.items()):
        length = pen.textlength(name[:40], font)
        if left + 18 + length > end:
            pen.text((left, top), f"{len(entries) - k} more", _FAINT, font)
            return
        pen.rectangle((left, top + 3, left + 11, top + 14), color)
        pen.text((left + 18, top), name[:40], _FAINT, font)
        left += length + 38
