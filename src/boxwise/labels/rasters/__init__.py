"""Read any image's pixels exactly, by windows, with its bands, type, nodata and place on the map.

Pillow reads what it reads exactly. The rest goes through rasterio, or is refused with the name of its extra.
"""

from pathlib import Path

from boxwise.labels.files import FileError
from boxwise.labels.rasters.geo import Georeference, has_rasterio, need_rasterio
from boxwise.labels.rasters.pillow import PillowRaster, read_header
from boxwise.labels.rasters.raster import Profile, Raster, Window

__all__ = ["Georeference", "Profile", "Raster", "Window", "georeference", "open_raster", "read_size"]

_LARGE_PIXELS = 1 << 26
"""From this size on, a file that either library reads is better read by windows."""


def read_size(path: Path) -> tuple[int, int]:
    """Return height and width as EXIF data turns them. This decodes no pixels, and never needs rasterio."""
    return read_header(path).turned_size


def open_raster(path: Path) -> Raster:
    """Read the header of an image, and return the reader that keeps its pixels as they are."""
    header = read_header(path)
    if header.obstacle and not header.driver:
        raise FileError(path, f"{header.obstacle} cannot be read without loss; save it as TIFF")
    if header.obstacle or header.has_nodata:
        need_rasterio(path, f"reading {header.obstacle or 'a TIFF with nodata'}")
    height, width = header.turned_size
    is_scene = header.is_georeferenced or header.has_metadata or height * width >= _LARGE_PIXELS
    is_scene |= header.driver == "JP2OpenJPEG"  # Pillow fails on some sound ones
    if header.obstacle or (is_scene and header.driver and has_rasterio()):
        from boxwise.labels.rasters.gdal import GdalRaster

        return GdalRaster(path, header)
    return PillowRaster(path, header)


def georeference(path: Path) -> Georeference | None:
    """Return where an image lies on the map, or None if neither it nor a world file beside it says."""
    return open_raster(path).georeference()
