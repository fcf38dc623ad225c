"""A seeded aerial scene with exact labels: a marina, a coast road, a car park, tennis courts and an airfield."""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

_WIDTH, _HEIGHT = 840, 600
_FINE = 3  # the scene is painted this many times too large, then shrunk, to smooth its edges
_SUN = 1 + 1.2j  # where a point at height 1 casts its shadow
_WHITE, _GLASS, _ASPHALT = "#f1f1ec", "#26333f", "#4d5157"
_PAINTS = ("#eeeeea", "#c9ccd1", "#b8352e", "#2d5c9c", "#23262b", "#d9b23a", "#eeeeea", "#7d868f")
_GROUND = {  # by distance inland
    -260: (14, 48, 78), -70: (24, 88, 112), -10: (62, 142, 146), -1: (176, 206, 196),
    2: (204, 190, 152), 16: (196, 182, 140), 26: (98, 124, 74),
}  # fmt: skip

# Shapes lie in a square of side 1 about the origin, and point along x. Each is the half with y > 0.
_SQUARE = (0.5 + 0.5j, -0.5 + 0.5j)
_CAR = (0.5 + 0.3j, 0.42 + 0.5j, -0.44 + 0.5j, -0.5 + 0.34j)
_HULL = (0.5, 0.38 + 0.24j, 0.2 + 0.43j, -0.05 + 0.5j, -0.5 + 0.42j)
_WINGS = (0.16, -0.12 + 0.5j, -0.18 + 0.5j, -0.06 + 0.14j, -0.06, -0.34, -0.45 + 0.18j, -0.5 + 0.18j, -0.46)
_FUSELAGE = (0.5, 0.47 + 0.03j, 0.39 + 0.052j, -0.27 + 0.052j, -0.5 + 0.01j)


class _Frame(NamedTuple):
    """An origin and a unit direction, as complex numbers."""

    origin: complex
    heading: complex = 1

    def at(self, place: complex, turn: float = 0.0) -> "_Frame":
        return _Frame(self.origin + place * self.heading, self.heading * cmath.rect(1, turn))

    def points(self, half: Sequence[complex], length: float, width: float) -> list[complex]:
        outline = [*half, *(point.conjugate() for point in reversed(half))]
        return [self.at(complex(point.real * length, point.imag * width)).origin for point in outline]


class _Painter:
    def __init__(self, ground: Image.Image, rng: np.random.Generator) -> None:
        self.rng = rng
        self.pen = ImageDraw.Draw(ground, "RGBA")
        self.quads: list[list[float]] = []
        self.names: list[str] = []

    def shape(
        self, frame: _Frame, length: float, width: float, color: str, half: Sequence[complex] = _SQUARE,
        height: float = 0,
    ) -> None:  # fmt: skip
        points = frame.points(half, length, width)
        for shift, fill in [(height * _SUN, "#0a101860")] * (height > 0) + [(0, color)]:
            self.pen.polygon([((p + shift).real * _FINE, (p + shift).imag * _FINE) for p in points], fill)

    def disc(self, centre: complex, radius: float, color: str | tuple[int, ...]) -> None:
        x, y, reach = centre.real * _FINE, centre.imag * _FINE, radius * _FINE
        self.pen.ellipse((x - reach, y - reach, x + reach, y + reach), color)

    def label(self, name: str, frame: _Frame, length: float, width: float) -> None:
        corners = frame.points(_SQUARE, length + 4, width + 4)
        self.quads.append([value for corner in corners for value in (corner.real, corner.imag)])
        self.names.append(name)

    def any_paint(self) -> str:
        return _PAINTS[self.rng.integers(len(_PAINTS))]

    def ship(self, frame: _Frame, length: float) -> None:
        width = 0.3 * length
        self.shape(frame, length, width, _WHITE, _HULL, 2)
        self.shape(frame, 0.86 * length, 0.74 * width, ("#c9a271", "#d8dde0")[self.rng.integers(2)], _HULL)
        self.shape(frame.at(0.01 * length), 0.36 * length, 0.6 * width, _GLASS, _CAR, 1)
        self.shape(frame.at(-0.05 * length), 0.3 * length, 0.56 * width, _PAINTS[self.rng.integers(4)], _CAR)
        self.label("ship", frame, length, width)

    def car(self, frame: _Frame) -> None:
        paint = self.any_paint()
        self.shape(frame, 22, 10, paint, _CAR, 1.5)
        self.shape(frame.at(-1), 14, 8, _GLASS, _CAR)
        self.shape(frame.at(-1.7), 7.5, 8, paint)
        self.label("small-vehicle", frame, 22, 10)

    def lorry(self, frame: _Frame) -> None:
        self.shape(frame.at(18), 10, 11, self.any_paint(), _CAR, 2)
        self.shape(frame.at(20), 2, 9, _GLASS)
        self.shape(frame.at(-5.5), 35, 12, "#e4e2da", height=2.5)
        self.label("large-vehicle", frame, 46, 12)

    def plane(self, frame: _Frame, length: float) -> None:
        span = 0.9 * length
        for side in (-1j, 1j):
            self.shape(frame.at(0.09 * length + 0.17 * span * side), 0.13 * length, 0.055 * span, "#3c6396", _CAR, 2)
        self.shape(frame, length, span, "#d5dae0", _WINGS, 3)
        self.shape(frame, length, span, "#fafaf7", _FUSELAGE, 2)
        self.shape(frame.at(0.42 * length), 0.02 * length, 0.06 * span, _GLASS)
        self.shape(frame.at(-0.4 * length), 0.17 * length, 0.02 * span, "#b8352e", height=1.5)
        self.label("plane", frame, length, span)

    def court(self, frame: _Frame) -> None:
        for length, width in ((64, 30), (64, 22), (35, 22)):
            self.shape(frame, length, width, _WHITE)
            self.shape(frame, length - 1.6, width - 1.6, "#b5603f")
        self.shape(frame, 35, 0.7, _WHITE)
        self.shape(frame, 0.8, 33, _GLASS, height=0.8)
        self.label("tennis-court", frame, 64, 30)

    def tree(self, centre: complex) -> None:
        radius, shade = self.rng.uniform(5, 10), int(self.rng.integers(22))
        self.disc(centre + 0.4 * radius * _SUN, radius, "#0a101850")
        self.disc(centre, radius, (38 + shade, 72 + shade, 40))
        for x, y in self.rng.normal(-0.17, 0.22, (6, 2)):
            self.disc(centre + radius * complex(x, y), 0.38 * radius, (88 + shade, 128 + shade, 62, 90))


def _ground(shore: _Frame, rng: np.random.Generator) -> Image.Image:
    """Sea on the left of the shore's heading, then sand, then grass."""

    def noise(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.normal(size=(cells, cells * 4 // 3)).astype(np.float32))
        return np.asarray(coarse.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC))

    y, x = np.mgrid[:_HEIGHT, :_WIDTH]
    inland = ((x + 1j * y - shore.origin) / shore.heading).imag + 5 * noise(7) + noise(30)
    pixels = np.stack([np.interp(inland, list(_GROUND), levels) for levels in zip(*_GROUND.values(), strict=True)], -1)
    pixels += (np.where(inland > 0, 5, 1.2) * (noise(10) + 0.6 * noise(50)) + 2 * noise(220))[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((_WIDTH * _FINE, _HEIGHT * _FINE))


def _marina(paint: _Painter, shore: _Frame) -> None:
    for along in (-35, 105):
        pier = shore.at(along + 12j, -np.pi / 2)
        paint.shape(pier.at(72), 156, 7, "#b39b78", height=2)
        for berth in range(42, 150, 25):
            for side in (-1, 1):
                if paint.rng.random() < 0.8:
                    length = paint.rng.uniform(34, 52)
                    turn = side * np.pi / 2 + paint.rng.normal(0, 0.05)
                    paint.ship(pier.at(complex(berth, side * (7 + length / 2)), turn), length)
    for place, turn, length in ((62 + 62j, 0.5, 78), (70 + 420j, -1.9, 64)):
        ship = _Frame(place).at(0, turn)
        for wake in np.linspace(0.1, 0.8, 8) * length:
            paint.shape(ship.at(-wake), length + 2 * wake, 0.3 * (length + wake), "#ffffff09", _HULL)
        paint.ship(ship, length)


def _town(paint: _Painter, road: _Frame) -> None:
    paint.shape(road, 1100, 44, "#a5a49b")
    paint.shape(road.at(-165 + 30j), 26, 40, _ASPHALT)
    paint.shape(road, 1100, 38, _ASPHALT)
    for along in range(-500, 500, 24):
        paint.shape(road.at(along), 11, 1, "#d9d6c6")
    for along, lane in ((-265, 1), (-205, -1), (-110, 1), (-60, -1), (15, 1), (80, -1), (150, 1), (215, -1), (255, 1)):
        vehicle = paint.lorry if along in (-205, 15, 215) else paint.car
        vehicle(road.at(complex(along, 9.5 * lane), np.pi * (lane < 0)))

    park = road.at(-110 + 84j)
    paint.shape(park, 204, 94, "#a5a49b")
    paint.shape(park, 198, 88, "#595d63")
    for along in range(-90, 91, 20):
        for side in (-1, 1):
            paint.shape(park.at(complex(along, 28 * side)), 0.7, 28, "#d9d6c6")
            if along < 90 and paint.rng.random() < 0.7:
                paint.car(park.at(complex(along + 10, 28 * side), side * np.pi / 2 + paint.rng.normal(0, 0.05)))

    paint.shape(road.at(95 + 82j), 140, 86, "#3f7358", height=1)
    for along in (52, 95, 138):
        paint.court(road.at(along + 82j, np.pi / 2))
    for along, roof in ((205, "#b0644a"), (262, "#8b929b"), (-262, "#b0644a")):
        house = road.at(along + 62j)
        paint.shape(house, 42, 30, roof, height=4)
        paint.shape(house.at(7.5j), 42, 15, "#00000030")
    for along, across in paint.rng.uniform((-330, 142), (400, 176), (120, 2)):
        paint.tree(road.at(complex(along, across)).origin)


def _airfield(paint: _Painter, apron: _Frame) -> None:
    paint.shape(apron, 900, 140, "#8f918f")
    for along in range(-440, 440, 35):
        paint.shape(apron.at(along), 0.5, 140, "#00000018")
    paint.shape(apron.at(56j), 900, 1.2, "#e0bd45")
    for along, turn, length in ((-125, -1.2, 84), (-10, -1.75, 96), (105, -1.1, 78), (205, -2.1, 62)):
        paint.plane(apron.at(along - 8j, turn), length)
    runway = apron.at(128j)
    paint.shape(runway, 900, 62, "#44474c")
    for along in range(-440, 440, 44):
        paint.shape(runway.at(along), 24, 2, _WHITE)


def generate_scene(seed: int = 0) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return (H, W, 3) uint8 pixels, the (N, 8) quads of the objects on them, and the objects' DOTA classes."""
    rng = np.random.default_rng(seed)
    shore = _Frame(290 + 270j).at(0, -1.13)
    ground = _ground(shore, rng)
    paint = _Painter(ground, rng)
    _marina(paint, shore)
    _airfield(paint, shore.at(40 + 322j))
    _town(paint, shore.at(62j))
    return np.array(ground.reduce(_FINE)), np.array(paint.quads), paint.names
