"""Precision against recall, as a picture."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxwise.scenes.evaluation import RECALLS, Evaluation

_FINE = 2  # Pillow's lines are not smoothed, so they are drawn this much larger
_WIDTH, _HEIGHT = 1100, 700
_LEFT, _TOP, _RIGHT, _BOTTOM = 80, 90, 740, 630
_LEGEND, _ROW = 775, 24
_INK, _FAINT, _GRID, _OTHERS = "#1a1d23", "#5b6470", "#e4e7eb", "#c4c9d0"
_COLORS = (
    "#1f6fd0", "#e8710a", "#1e9e4a", "#d62f2f", "#8a4fd0", "#8c5a3c", "#e055b0", "#00a6b8", "#a3a800", "#10357a",
    "#f2b705", "#0b5d33", "#8f1040", "#79b8f2", "#f79a8b", "#7fd36b", "#c3a2ee", "#5f7480",
)  # fmt: skip


class _Pen:
    """Draws in the coordinates of the finished picture."""

    def __init__(self, picture: Image.Image) -> None:
        self._draw = ImageDraw.Draw(picture)
        self._fonts = {size: ImageFont.load_default(size * _FINE) for size in (15, 22)}

    def line(self, points: np.ndarray | list[tuple[float, float]], color: str, width: float = 1) -> None:
        self._draw.line((np.ravel(points) * _FINE).tolist(), color, round(width * _FINE), "curve")

    def text(self, x: float, y: float, text: str, anchor: str = "lm", color: str = _INK, size: int = 15) -> None:
        self._draw.text((x * _FINE, y * _FINE), text, color, self._fonts[size], anchor)

    def shortened(self, text: str, width: float) -> str:
        fits = text[:60]
        while self._draw.textlength(fits, self._fonts[15]) > width * _FINE:
            fits = fits[:-1]
        return text if fits == text else fits + "..."


def _point(recall: float | np.ndarray, precision: float | np.ndarray) -> np.ndarray:
    return np.stack([_LEFT + recall * (_RIGHT - _LEFT), _BOTTOM - precision * (_BOTTOM - _TOP)], axis=-1)


def _axes(pen: _Pen) -> None:
    for level in np.linspace(0, 1, 11):
        x, y = _point(level, level)
        pen.line([(x, _TOP), (x, _BOTTOM)], _GRID if level else _FAINT)
        pen.line([(_LEFT, y), (_RIGHT, y)], _GRID if level else _FAINT)
        pen.text(x, _BOTTOM + 16, f"{level:.1f}", "mm", _FAINT)
        pen.text(_LEFT - 10, y, f"{level:.1f}", "rm", _FAINT)
    pen.text((_LEFT + _RIGHT) / 2, _BOTTOM + 44, "Recall", "mm")
    pen.text(_LEFT - 32, _TOP - 22, "Precision")


def draw_curves(result: Evaluation, title: str) -> Image.Image:
    """Return a curve for each class and their mean. Of many classes, those with the most truths get a colour."""
    picture = Image.new("RGB", (_WIDTH * _FINE, _HEIGHT * _FINE), "white")
    pen = _Pen(picture)
    pen.text(_LEFT - 32, 30, title, size=22)
    _axes(pen)

    key, heading = ("ap50", "AP50") if "ap50" in result.metrics else ("ap", "AP")
    common = sorted(result.curves, key=lambda name: -result.classes[name]["truths"])
    named, others = sorted(common[: len(_COLORS)], key=lambda name: -result.classes[name][key]), common[len(_COLORS) :]
    for name in others:
        pen.line(_point(RECALLS, result.curves[name]), _OTHERS)
    entries = [(str(name), result.curves[name], result.classes[name][key], 2) for name in named]
    legend = list(zip(entries, _COLORS, strict=False))
    if len(common) > 1:
        legend.append((("mean", np.mean(list(result.curves.values()), axis=0), result.metrics[key], 4), _INK))

    pen.text(_WIDTH - 30, _TOP - 22, heading, "rm", _FAINT)
    y = _TOP + 4
    for (name, curve, value, width), color in legend:
        pen.line(_point(RECALLS, curve), color, width)
        pen.line([(_LEGEND, y), (_LEGEND + 24, y)], color, 4)
        pen.text(_LEGEND + 34, y, pen.shortened(name, 195))
        pen.text(_WIDTH - 30, y, f"{value:.3f}", "rm")
        y += _ROW
    if others:
        pen.line([(_LEGEND, y), (_LEGEND + 24, y)], _OTHERS, 2)
        pen.text(_LEGEND + 34, y, f"{len(others):,} rarer classes", color=_FAINT)
    return picture.reduce(_FINE)
