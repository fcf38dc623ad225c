"""Where an image lies on the map."""

import contextlib
import dataclasses
import html
import importlib.util
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boxwise.labels.files import FileError, read_text

_EQUATOR = 2 * math.pi * 6_378_137
_LONLAT = "OGC:CRS84"
_NAMES_A_FILE = re.compile(r"PARAMETERFILE|grids\b(?!=@null\s)|\binit\s*=|\bfile\s*=|\bmodel\s*=", re.IGNORECASE)


def has_rasterio() -> bool:
    return importlib.util.find_spec("rasterio") is not None


def need_rasterio(path: Path, cause: str, otherwise: str = "") -> None:
    if not has_rasterio():
        raise FileError(path, f"{cause} needs rasterio; the extra 'geo' brings it{otherwise}")


@dataclasses.dataclass(frozen=True)
class Georeference:
    """An affine transform or ground control points in a coordinate system, or a sensor's rational polynomials.

    Pixel coordinates are continuous: (0, 0) is the outer corner of the first pixel.
    """

    path: Path
    """The image, for messages."""
    crs: str | None = None
    """The coordinate system, as WKT."""
    transform: tuple[float, ...] | None = None
    """(a, b, c, d, e, f): the pixel (x, y) lies at (a x + b y + c, d x + e y + f)."""
    gcps: tuple[tuple[float, ...], ...] = ()
    """Rows of x and y in pixels, then x, y and z on the map."""
    rpcs: dict[str, Any] | None = None
    centre: tuple[float, float] = (0, 0)
    """Of the image, in pixels. Where a map repeats beyond 180°, a longitude is taken to be the one nearest to it."""

    def of_tile(self, scale: float, left: float, top: float) -> "Georeference":
        """Return that of a tile in which the point (x, y) lies at (x × scale − left, y × scale − top)."""
        transform, rpcs = self.transform, self.rpcs and dict(self.rpcs)
        if transform:
            rows = np.reshape(transform, (2, 3)) @ [
                [1 / scale, 0, left / scale],
                [0, 1 / scale, top / scale],
                [0, 0, 1],
            ]
            transform = tuple(rows.ravel().tolist())
        if rpcs:
            for axis, start in ("samp", left), ("line", top):  # these count from the centre of the first pixel
                rpcs[f"{axis}_off"] = (rpcs[f"{axis}_off"] + 0.5) * scale - start - 0.5
                rpcs[f"{axis}_scale"] *= scale
        gcps = tuple((x * scale - left, y * scale - top, *place) for x, y, *place in self.gcps)
        centre = self.centre[0] * scale - left, self.centre[1] * scale - top
        return dataclasses.replace(self, transform=transform, gcps=gcps, rpcs=rpcs, centre=centre)

    def control_points(self) -> list[Any]:
        """Return `gcps` as rasterio holds them."""
        from rasterio.control import GroundControlPoint

        return [GroundControlPoint(y, x, *place, id=str(at)) for at, (x, y, *place) in enumerate(self.gcps, 1)]

    def to_lonlat(self, points: np.ndarray) -> np.ndarray:
        """Return (..., 2) float64 longitudes and latitudes on WGS 84 for (..., 2) points in pixels."""
        flat = np.asarray(points, np.float64).reshape(-1, 2)
        with self._projecting():
            if self.transform:
                matrix = np.reshape(self.transform, (2, 3))
                flat = flat @ matrix[:, :2].T + matrix[:, 2]
            elif len(flat):
                with self._spline() as spline:
                    flat = np.stack(spline.xy(flat[:, 1], flat[:, 0], offset="ul"), 1)
            return _reproject(flat, self.crs, _LONLAT).reshape(np.shape(points))

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Return (..., 2) float64 points in pixels for (..., 2) longitudes and latitudes on WGS 84."""
        with self._projecting():
            flat = _reproject(np.asarray(points, np.float64).reshape(-1, 2), _LONLAT, self.crs)
            if period := _period(self.crs):
                middle = np.dot(self.transform[:3], (*self.centre, 1)) if self.transform else self.gcps[0][2]
                flat[:, 0] -= period * np.rint((flat[:, 0] - middle) / period)
            if self.transform:
                matrix = np.reshape(self.transform, (2, 3))
                flat = np.linalg.solve(matrix[:, :2], (flat - matrix[:, 2]).T).T
            elif len(flat):
                with self._spline() as spline:
                    flat = np.stack(spline.rowcol(flat[:, 0], flat[:, 1], op=np.positive)[::-1], 1)
            return flat.reshape(np.shape(points))

    def _spline(self) -> Any:
        from rasterio.transform import GCPTransformer

        return GCPTransformer(self.control_points(), tps=True)

    @contextlib.contextmanager
    def _projecting(self) -> Iterator[None]:
        if not (self.transform or self.gcps):
            raise FileError(self.path, "has only a sensor model, which needs the terrain's height; orthorectify it")
        if not self.crs:
            raise FileError(self.path, "names no coordinate system, so its longitudes and latitudes are unknown")
        if _NAMES_A_FILE.search(self.crs):
            raise FileError(self.path, "has a coordinate system that refers to other files, which are not opened")
        need_rasterio(self.path, "finding longitudes and latitudes")
        import rasterio

        try:
            with rasterio.Env():
                yield
        except Exception as error:  # PROJ's errors have no public class
            raise FileError(self.path, f"points cannot be taken between it and the map: {error}") from None


def _period(wkt: str | None) -> float | None:
    """Return the width after which a map in degrees or in the world's Mercator projection repeats."""
    from rasterio.crs import CRS

    if (crs := CRS.from_wkt(wkt)).is_geographic:
        return 2 * math.pi / crs.units_factor[1]
    return _EQUATOR if "Mercator" in str(wkt) and crs.to_epsg() in (3395, 3857) else None


def _reproject(points: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    from rasterio import warp
    from rasterio.crs import CRS

    systems = (CRS.from_user_input(name) if name == _LONLAT else CRS.from_wkt(name) for name in (source, target))
    moved = np.array(warp.transform(*systems, points[:, 0], points[:, 1]), np.float64).T
    if not np.isfinite(moved).all():
        raise ValueError("some lie outside its coordinate system")
    return moved


def _beside(image: Path, *endings: str) -> Path | None:
    names = (image.with_name(image.stem + spelled) for ending in endings for spelled in (ending, ending.upper()))
    return next(filter(os.path.isfile, names), None)


def _six_numbers(path: Path, fields: list[str]) -> list[float]:
    with contextlib.suppress(ValueError):
        if len(values := list(map(float, fields))) == 6 and all(map(math.isfinite, values)):
            return values
    raise FileError(path, "expected the six numbers of an affine transform")


def auxiliary(image: Path, element: str) -> tuple[Path, str] | None:
    """Return the `.aux.xml` in which GDAL and ArcGIS keep what an image cannot hold, and the text of an element."""
    path = image.with_name(f"{image.name}.aux.xml")
    found = os.path.isfile(path) and re.search(rf"<{element}\b[^<>]*>([^<]+)<", read_text(path))
    return (path, html.unescape(found[1]).strip()) if found else None


def with_sidecars(image: Path, own: Georeference | None = None) -> Georeference | None:
    """Complete an image's own georeferencing from the files beside it. GDAL is kept from those, so they are read here.

    As in GDAL, an `.aux.xml` wins over the image, and the image over a world file and its `.prj`.
    """
    place, suffix = own or Georeference(image), image.suffix.lower()
    if found := auxiliary(image, "GeoTransform"):
        c, a, b, f, d, e = _six_numbers(found[0], found[1].split(","))
        place = dataclasses.replace(place, transform=(a, b, c, d, e, f), gcps=())
    elif not (place.transform or place.gcps) and (
        world := _beside(image, f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld")
    ):
        a, d, b, e, x, y = _six_numbers(world, read_text(world).replace(",", ".").split())
        place = dataclasses.replace(place, transform=(a, b, x - (a + b) / 2, d, e, y - (d + e) / 2))  # x, y: a centre
    if not (place.transform or place.gcps or place.rpcs):
        return None
    if found := auxiliary(image, "SRS"):
        return dataclasses.replace(place, crs=found[1])
    if not place.crs and (system := _beside(image, ".prj")):
        return dataclasses.replace(place, crs=read_text(system).strip())
    return place
