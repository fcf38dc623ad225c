"""The demo's calls to the operators, each timed."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import boxwise
from boxwise.cli.devices import torch_with_cuda
from boxwise.core.arrays import Array, cast

PANEL = 840
"""The longer side of the scene in the picture, in pixels."""
CROP = 98
SHOWN_CROPS = 32
OVERLAP_COLORS = {0.8: (70, 230, 120), 0.65: (255, 210, 60), 0.0: (255, 85, 85)}
"""The colour of a decoded box, by the least IoU that earns it."""

_CLASS_COLORS = (
    (0, 220, 255), (255, 95, 220), (255, 200, 40), (130, 255, 90), (170, 150, 255),
    (255, 130, 50), (255, 255, 255), (255, 90, 90), (0, 255, 200), (90, 150, 255),
)  # fmt: skip
_JITTER = (0.03, 0.06, 0.08, 0.08, 0.06)  # standard deviations of the five deltas
_MAX_CROPS = 2048
_REPEATS, _REPEAT_SECONDS = 5, 0.3
_LAST: dict[str, Any] = {"layout": "channels_last", "fmt": "obb"}


class Timing(NamedTuple):
    """Seconds for a step's first call, and the median of later ones."""

    step: str
    work: str
    first: float
    later: float


class Result(NamedTuple):
    """What the picture shows, as NumPy arrays."""

    panels: np.ndarray
    """The scene with its labels, then flipped with the decoded boxes."""
    class_colors: dict[str, tuple[int, int, int]]
    overlaps: np.ndarray
    crops: np.ndarray
    crop_overlaps: np.ndarray


class Runner:
    """Holds arrays on one device, and times steps there. `announce` hears the name of each step as it starts."""

    def __init__(self, device: str, announce: Callable[[str], None]) -> None:
        self.timings: list[Timing] = []
        self._announce = announce
        self._torch = torch_with_cuda() if device == "cuda" else None

    def put(self, array: np.ndarray) -> Array:
        return array if self._torch is None else self._torch.tensor(array, device="cuda")

    def get(self, array: Array) -> np.ndarray:
        return array if self._torch is None else array.numpy(force=True)

    def step(self, name: str, work: str, function: Callable[[], Any]) -> Any:
        self._announce(name)
        seconds: list[float] = []
        while len(seconds) <= _REPEATS and sum(seconds[1:]) < _REPEAT_SECONDS:
            started = self._now()
            result = function()
            seconds.append(self._now() - started)
        self.timings.append(Timing(name, work, seconds[0], statistics.median(seconds[1:])))
        return result

    def _now(self) -> float:
        if self._torch is not None:
            self._torch.cuda.synchronize()
        return time.perf_counter()


def run_steps(runner: Runner, pixels: np.ndarray, quads: np.ndarray, names: list[str]) -> Result:
    """Take (H, W, 3) bytes and their (N, 8) labelled quads through the operators."""
    put, get, step = runner.put, runner.get, runner.step
    count = f"{len(quads):,}"
    with np.errstate(over="ignore"):
        image, corners = put(pixels), put(quads.astype(np.float32))
    deltas = put(np.random.default_rng(0).normal(0, _JITTER, (len(quads), 5)).astype(np.float32))

    labelled = step("convert", f"{count} quads to rectangles", lambda: boxwise.convert(corners, "quad", "obb"))
    flipped, truth = step("flip", f"the image and {count} boxes", lambda: boxwise.flip(image, labelled, **_LAST))
    decoded = step("decode", f"{count} jittered deltas", lambda: boxwise.decode(deltas, truth, fmt="obb"))
    overlaps = step("iou", f"{count} pairs with the truth", lambda: boxwise.iou(decoded, truth, paired=True, fmt="obb"))
    labelled, truth, decoded, overlaps = map(get, (labelled, truth, decoded, overlaps))

    cropped = _spread(len(quads), _MAX_CROPS)
    windows = _windows(truth[cropped])
    source, rois = cast(flipped, "float32")[None], put(windows)
    crops = step(
        "roi_sample", f"{len(cropped):,} crops of {CROP} x {CROP}",
        lambda: boxwise.roi_sample(source, rois, None, CROP, padding="zero", **_LAST),
    )  # fmt: skip

    class_colors = {name: _CLASS_COLORS[k % len(_CLASS_COLORS)] for k, name in enumerate(sorted(set(names)))}
    overlap_colors = np.array([overlap_color(value) for value in overlaps], np.uint8).reshape(-1, 3)
    colors = put(np.stack([np.array([class_colors[name] for name in names], np.uint8).reshape(-1, 3), overlap_colors]))
    scale = PANEL / max(pixels.shape[:2])
    panels = put(np.stack([_resized(pixels, scale), _resized(get(flipped), scale)]))
    outlines = put(np.stack([labelled, decoded]) * np.array([scale] * 4 + [1], np.float32))
    drawn = step(
        "draw", f"{count} boxes on each of 2 images",
        lambda: boxwise.draw(panels, outlines, colors=colors, width=2, fill=0.12, **_LAST),
    )  # fmt: skip

    # Show crops of every class, in an order that keeps each class together.
    by_class = np.array(sorted(range(len(cropped)), key=lambda k: names[cropped[k]]), np.int64)
    shown = by_class[_spread(len(cropped), SHOWN_CROPS)]
    objects = cropped[shown]
    tiles = put(get(crops[put(shown)]).round().astype(np.uint8))
    inside = put(_in_windows(decoded[objects], windows[shown])[:, None])
    tiles = boxwise.draw(tiles, inside, colors=put(overlap_colors[objects][:, None]), width=2, **_LAST)
    return Result(get(drawn), class_colors, overlaps, get(tiles), overlaps[objects])


def overlap_color(overlap: float) -> tuple[int, int, int]:
    return next((color for least, color in OVERLAP_COLORS.items() if overlap >= least), OVERLAP_COLORS[0.0])


def _spread(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _resized(pixels: np.ndarray, scale: float) -> np.ndarray:
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))


def _windows(boxes: np.ndarray) -> np.ndarray:
    """A square around each box, turned so that the box's width, which is its longer side, stands upright."""
    x, y, w, _, angle = boxes.T
    return np.stack([x, y, 1.3 * w, 1.3 * w, angle + np.pi / 2], 1)


@np.errstate(all="ignore")  # a window without area gives a box that is not finite, which is not drawn
def _in_windows(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Each box in the pixels of its window's crop."""
    (x, y, w, h, angle), (window_x, window_y, side, _, turn) = boxes.T, windows.T
    zoom = CROP / side
    offset = (x - window_x + 1j * (y - window_y)) * np.exp(-1j * turn) * zoom
    return np.stack([CROP / 2 + offset.real, CROP / 2 + offset.imag, w * zoom, h * zoom, angle - turn], 1)
