import warnings
from pathlib import Path

import numpy as np

from boxwise.labels import Labels

INPUTS = Path(__file__).with_name("inputs")
UTM = {"crs": "EPSG:32632", "transform": (0.5, 0.1, 500_000, 0.1, -0.5, 5_400_000)}
"""A map whose axes are not the image's."""


def objects(quads, images=("a",), **columns):
    zeros = [0] * len(quads)
    defaults = {"image_index": zeros, "class_index": zeros, "classes": ["ship", "car"]}
    return Labels(quads=quads, images=list(images), **defaults | columns)


def square(x, y, side=10):
    return [x, y, x + side, y, x + side, y + side, x, y + side]


def contents(folder):
    """All files below a folder, the hidden ones too."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def save_raster(path, pixels, *, mask=None, colormap=None, attributes=(), **options):
    """Write (H, W, bands) pixels with rasterio."""
    import rasterio

    if "transform" in options:
        options["transform"] = rasterio.Affine(*options["transform"])
    shape = dict(zip(("height", "width", "count"), pixels.shape, strict=True))
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(path, "w", dtype=pixels.dtype.name, **{"driver": "GTiff"} | shape | options) as file,
    ):
        for name, value in dict(attributes).items():
            setattr(file, name, value)
        if colormap:
            file.write_colormap(1, colormap)
        file.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)
    return Path(path)


def opened(path):
    import rasterio

    with warnings.catch_warnings(action="ignore"):
        return rasterio.open(path)


def pixels_of(path):
    """The (H, W, bands) pixels that rasterio reads."""
    with opened(path) as file:
        return file.read().transpose(1, 2, 0)


def levels(rng, shape, dtype):
    """Random levels over the whole range of a type."""
    if np.dtype(dtype).kind == "f":
        return rng.normal(0, 1000, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
