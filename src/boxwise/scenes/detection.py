"""`detect`: run a detector over the tiles of a scene, and merge what it finds."""

import collections
import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import numpy as np

from boxwise import convert
from boxwise.core.checks import choice, real, whole
from boxwise.core.formats import CODES
from boxwise.labels.arguments import Progress, check_progress
from boxwise.labels.files import stem
from boxwise.labels.rasters import Raster, open_raster
from boxwise.labels.rasters.array import ArrayRaster
from boxwise.labels.rasters.raster import empty_pixels
from boxwise.labels.rasters.rendering import Rendering
from boxwise.labels.reading import ClassNames, as_reference
from boxwise.labels.table import Labels, count_slanted
from boxwise.labels.wording import counted
from boxwise.scenes.detector import Detector, Found, run_detector
from boxwise.scenes.merging import merge
from boxwise.scenes.patches import Patch, lay_scene
from boxwise.scenes.sampling import padded, sample_tiles, shown_by
from boxwise.scenes.tile_options import check_executor, checked_bands, checked_grid, checked_stretch

_MAX_CLASSES = 1_000_000
"""Where they have no names."""


@dataclasses.dataclass(frozen=True)
class _Reader:
    """Reads batches of one scene's tiles."""

    raster: Raster
    rendering: Rendering
    size: int

    def __call__(self, patches: list[Patch]) -> np.ndarray:
        profile = self.rendering.profile
        bands = len(profile.bands) - (profile.roles[-1] == "mask")
        tiles = empty_pixels((len(patches), self.size, self.size, bands), profile.dtype)
        for patch, _, sample in sample_tiles(self.raster, patches, self.size):
            tiles[patches.index(patch)] = padded(self.rendering(sample()), profile, self.size)[..., :bands]
        return tiles


@dataclasses.dataclass(frozen=True)
class _Task:
    """The work on one batch. It takes no arguments, since Dask would look through those."""

    detector: Detector
    tiles: np.ndarray | Callable[[], np.ndarray]
    """The pixels, or the way to read them."""
    shapes: list[tuple[int, int]]
    """How much of each tile the scene fills."""
    fmt: str | None
    class_count: int

    def __call__(self) -> Found:
        tiles = self.tiles() if callable(self.tiles) else self.tiles
        return run_detector(self.detector, tiles, self.shapes, self.fmt, self.class_count)


def _results(tasks: Iterable[_Task], executor: Executor | None, max_pending: int) -> Generator[Found, None, None]:
    """Yield the results in order. A task is made only once there is room for it."""
    if executor is None:
        yield from map(_Task.__call__, tasks)
        return
    pending: collections.deque[Future[Found]] = collections.deque()
    try:
        for task in tasks:
            pending.append(executor.submit(task))
            if len(pending) == max_pending:
                yield pending[0].result()
                pending.popleft()
        while pending:
            yield pending[0].result()
            pending.popleft()
    finally:
        for future in pending:
            future.cancel()


def _opened(image: Any, bands: list[int] | None) -> Raster:
    if isinstance(image, str | os.PathLike):
        return open_raster(Path(image).absolute())  # an executor's workers have their own working folder
    raster = ArrayRaster(image)
    if bands and max(bands) > (count := len(raster.profile.bands)):
        raise ValueError(f"bands must count from 1 among the image's {counted(count, 'channel')}, got {max(bands)}")
    return raster


def detect(
    image: Any,
    detector: Detector,
    *,
    size: int = 1024,
    overlap: int = 200,
    scales: float | Sequence[float] = 1.0,
    batch_size: int = 8,
    iou_threshold: float = 0.5,
    classes: ClassNames = None,
    fmt: str | None = None,
    bands: Sequence[int] | None = None,
    stretch: bool | tuple[float, float] = False,
    name: str | None = None,
    executor: Executor | None = None,
    max_pending: int = 16,
    progress: Progress | None = None,
) -> Labels:
    """Detect objects in a scene of any size, tile by tile, and merge them as `merge` does when it is given `size`.

    The tiles have the pixels that `tile` writes for the same options. The scene is read a batch at a time.

    Args:
        image: The path of an image; or an (H, W, C) or (H, W) array, which may be lazy, a tensor or a PIL image.
        detector: Takes a NumPy array of (B, size, size, C) tiles, in the scene's type. Returns the result of
            `multiclass_nms`, or for each tile its (N, D) boxes in the tile's pixels, (N,) scores and (N,) classes,
            as arrays or tensors on any device.
        size: The side of a tile, in pixels.
        overlap: The pixels that neighbouring tiles share.
        scales: The scene is searched once at each of these.
        batch_size: The most tiles in one call of the detector. The last batch may have fewer.
        iou_threshold: Of two boxes of a class that overlap by more, the better stays.
        classes: The names of the detector's classes, as `names` is for `labels.read`. None names each by its number.
        fmt: The format of the detector's boxes.
        bands: The bands to show the detector, counted from 1.
        stretch: Make 8-bit tiles, as for `tile`.
        name: The scene's name in the result. By default that of its file, or else "image".
        executor: Gets a task for each batch. Without one, the detector is called in this thread.
        max_pending: The most batches that the executor holds at a time.
        progress: Called with the tiles done and their total.

    Returns:
        The detections, as `Labels` of one image in the scene's pixels, in falling score.

    Example:
        >>> from boxwise import scenes
        >>> def bright(tiles):
        ...     spots = [np.nonzero(tile[..., 0]) for tile in tiles]
        ...     return [([[x.min(), y.min(), x.max() + 1, y.max() + 1]], [0.9], [0]) for y, x in spots]
        >>> scene = np.zeros((64, 100, 3), np.uint8)
        >>> scene[10:20, 50:70] = 255
        >>> found = scenes.detect(scene, bright, size=64, overlap=28, classes=["ship"])
        >>> found, found.xywh.tolist()
        (<Labels: 1 detection, 1 image, 1 class>, [[50.0, 10.0, 20.0, 10.0]])
    """
    if not callable(detector):
        raise TypeError(f"detector must be a function of a batch of tiles, got {type(detector).__name__}")
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a string or None, got {name!r}")
    size, overlap, scales = checked_grid(size, overlap, scales)
    batch_size, max_pending = whole("batch_size", batch_size, 1), whole("max_pending", max_pending, 1)
    iou_threshold, known = real("iou_threshold", iou_threshold, 0, 1), as_reference(classes, "classes")
    choice("fmt", fmt, dict.fromkeys([*CODES, None]))
    check_executor(executor)
    check_progress(progress)
    picks, stretch = checked_bands(bands), checked_stretch(stretch)
    raster = _opened(image, picks)
    patches = lay_scene(raster, "scene", scales, size, overlap)
    patches.sort(key=lambda patch: (patch.scale, patch.top, patch.left))
    read = _Reader(raster, Rendering.of(raster, picks, stretch).measured(raster), size)

    def task(first: int) -> _Task:
        batch = patches[first : first + batch_size]
        # A worker reads its own windows, unless it would have to be sent the whole scene, or decode it.
        tiles = functools.partial(read, batch) if raster.is_windowed else read(batch)
        shapes = [shown_by(raster, patch, size).shape for patch in batch]
        return _Task(detector, tiles, shapes, fmt, _MAX_CLASSES if known is None else len(known.classes))

    firsts, parts = range(0, len(patches), batch_size), []
    with contextlib.closing(_results(map(task, firsts), executor, max_pending)) as results:
        for first, part in zip(firsts, results, strict=True):
            parts.append(part._replace(tiles=part.tiles + first))
            if progress:
                progress(min(first + batch_size, len(patches)), len(patches))

    found = Found(*map(np.concatenate, zip(*parts, strict=True)))
    in_tiles = Labels(
        quads=found.quads, scores=found.scores, image_index=found.tiles, class_index=found.classes,
        images=[patch.name for patch in patches], class_ids=None if known is None else known.class_ids,
        classes=list(map(str, range(found.classes.max(initial=-1) + 1))) if known is None else known.classes,
    )  # fmt: skip
    merged = merge(in_tiles, iou_threshold, size=size)
    name = stem(raster.path) if name is None else name
    return dataclasses.replace(
        merged,
        xywh=None if count_slanted(merged.quads) else convert(merged.quads, "quad", "xywh"),
        images=[name],
        sizes=np.array([raster.extent.shape]),
        file_names=[name + raster.path.suffix] if raster.path.suffix else None,
    )
