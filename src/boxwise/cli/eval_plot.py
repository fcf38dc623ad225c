"""Precision against recall, as a picture."""

import warnings

import numpy as np
from PIL import Image

from boxwise.scenes.evaluation import RECALLS, Evaluation

_NAMED, _NAME_LENGTH = 18, 24


def _entry(name: object, ap: float) -> str:
    text = str(name)
    return f"{ap:.3f}  {text if len(text) <= _NAME_LENGTH else text[:_NAME_LENGTH] + '...'}"


def draw_curves(result: Evaluation, title: str) -> Image.Image:
    """Return a curve for each class and their mean. Of many classes, those with the most truths get a colour."""
    from matplotlib import colormaps, style
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    key, heading = ("ap50", "AP50") if "ap50" in result.metrics else ("ap", "AP")
    common = sorted(result.curves, key=lambda name: -result.classes[name]["truths"])
    named, others = sorted(common[:_NAMED], key=lambda name: -result.classes[name][key]), common[_NAMED:]
    colors = colormaps["tab20"]([at for light in (0, 1) for at in range(light, 20, 2) if at // 2 != 7])  # no grey

    with style.context(["default", {"text.parse_math": False}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((11, 7), dpi=100)
        axes = figure.add_axes((0.07, 0.09, 0.62, 0.83), xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision")
        axes.set_title(title, loc="left", pad=12)
        axes.grid(color="0.9")
        axes.set_axisbelow(True)

        def plot(curve: np.ndarray, label: str | None, color: object, width: float, depth: int) -> None:
            axes.plot(RECALLS, curve, label=label, color=color, linewidth=width, zorder=depth, clip_on=False)

        for name, color in zip(named, colors, strict=False):
            plot(result.curves[name], _entry(name, result.classes[name][key]), color, 1.8, 4)
        if len(common) > 1:
            plot(np.mean(list(result.curves.values()), axis=0), _entry("mean", result.metrics[key]), "black", 3, 5)
        for at, name in enumerate(others):
            plot(result.curves[name], None if at else f"{len(others):,} rarer classes", "0.78", 0.8, 3)
        if common:
            axes.legend(title=heading, alignment="left", loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
