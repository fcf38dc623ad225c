"""Take the pixels of tiles from a raster, at any scale, without holding the scene or a scaled copy of it."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from boxwise.labels.rasters import Profile, Raster, Window
from boxwise.scenes.patches import Patch, scaled

_REACH = 2
"""Of the bicubic kernel, in pixels of the coarser of scene and tile."""
_PIECE_BYTES = 128 << 20
"""A tile that shrinks more of the scene than this is made piece by piece."""


def shown_by(raster: Raster, patch: Patch, size: int) -> Window:
    """Return the part of the scaled scene that a tile shows. It is smaller than the tile if the scene is."""
    _, scale, left, top = patch
    return Window(
        left, top, min(left + size, scaled(raster.width, scale)), min(top + size, scaled(raster.height, scale))
    )


def _source(raster: Raster, scale: float, target: Window) -> Window:
    """Return the pixels of the scene that bear on a window of the scaled scene."""
    if scale == 1:
        return target
    margin = _REACH / min(scale, 1) + 1
    left, top = (max(0, math.floor(edge / scale - margin)) for edge in target[:2])
    right, bottom = (math.ceil(edge / scale + margin) for edge in target[2:])
    return Window(left, top, min(right, raster.width), min(bottom, raster.height))


def _resample_band(
    levels: np.ndarray, profile: Profile, shape: tuple[int, int], box: tuple[float, float, float, float]
) -> np.ndarray:
    """Return bicubic levels. NaN marks those on which nodata bears, or which would pass for it."""
    if levels.dtype == np.uint8 and profile.nodata is None:
        return np.asarray(Image.fromarray(levels).resize(shape[::-1], Image.Resampling.BICUBIC, box))
    with np.errstate(all="ignore"):
        floats = np.where(profile.is_data(levels), levels.astype(np.float32), np.nan)
        smooth = np.asarray(Image.fromarray(floats).resize(shape[::-1], Image.Resampling.BICUBIC, box), np.float64)
    if levels.dtype.kind != "f":
        smooth = np.rint(smooth).clip(np.iinfo(levels.dtype).min, np.nextafter(np.iinfo(levels.dtype).max + 1.0, 0))
    return np.where(profile.is_data(np.trunc(smooth) if levels.dtype.kind != "f" else smooth), smooth, np.nan)


def _resample(pixels: np.ndarray, profile: Profile, source: Window, scale: float, target: Window) -> np.ndarray:
    """Scale the pixels of `source`. Next to nodata, and in a mask, the nearest pixel is taken, so none mixes."""
    if scale == 1:
        return pixels
    height, width = source.shape
    left, right = (min(edge / scale - source.left, width) for edge in target[::2])
    top, bottom = (min(edge / scale - source.top, height) for edge in target[1::2])
    rows, columns = (
        (start + (np.arange(count) + 0.5) * (stop - start) / count).astype(np.intp)
        for start, stop, count in zip((top, left), (bottom, right), target.shape, strict=True)
    )
    result = pixels.take(rows, 0).take(columns, 1)
    for at, role in enumerate(profile.roles):
        if role != "mask":
            smooth = _resample_band(pixels[..., at], profile, target.shape, (left, top, right, bottom))
            with np.errstate(invalid="ignore"):
                np.copyto(result[..., at], smooth, "unsafe", ~np.isnan(smooth))
    return result


def _in_pieces(raster: Raster, scale: float, target: Window) -> np.ndarray:
    side = max(1, int(math.sqrt(_PIECE_BYTES / raster.profile.pixel_bytes) * scale))
    corners = itertools.product(range(target.top, target.bottom, side), range(target.left, target.right, side))
    pieces = [Window(x, y, min(x + side, target.right), min(y + side, target.bottom)) for y, x in corners]
    sources = [_source(raster, scale, piece) for piece in pieces]
    result = np.empty((*target.shape, len(raster.profile.bands)), raster.profile.dtype)
    for piece, source, pixels in zip(pieces, sources, raster.read_each(sources), strict=True):
        result[piece.within(target)] = _resample(pixels, raster.profile, source, scale, piece)
    return result


def sample_tiles(
    raster: Raster, patches: Sequence[Patch], size: int
) -> Iterator[tuple[Patch, int, Callable[[], np.ndarray]]]:
    """Read a scene row by row. Yield each tile, the bytes held for it, and a function that gives the pixels it shows.

    The function does the scaling, and may run on any thread.
    """
    in_rows = sorted(patches, key=lambda patch: (patch.scale, patch.top, patch.left))
    for scale, same in itertools.groupby(in_rows, lambda patch: patch.scale):
        targets = {patch: shown_by(raster, patch, size) for patch in same}
        sources = [_source(raster, scale, target) for target in targets.values()]
        if scale < 1 and max(source.area for source in sources) * raster.profile.pixel_bytes > _PIECE_BYTES:
            for patch, target in targets.items():
                pixels = _in_pieces(raster, scale, target)
                yield patch, pixels.nbytes, pixels.view
            continue
        for (patch, target), source, pixels in zip(targets.items(), sources, raster.read_each(sources), strict=True):
            held = max(source.area, target.area) * raster.profile.pixel_bytes
            yield patch, held, functools.partial(_resample, pixels, raster.profile, source, scale, target)


def padded(pixels: np.ndarray, profile: Profile, size: int) -> np.ndarray:
    """Return a square tile. Beyond the scene it holds nodata, or else 0."""
    if pixels.shape[:2] == (size, size):
        return pixels
    tile = np.zeros((size, size, pixels.shape[2]), pixels.dtype)
    if profile.nodata is not None:
        tile[..., profile.colors] = profile.nodata
    tile[: pixels.shape[0], : pixels.shape[1]] = pixels
    return tile
