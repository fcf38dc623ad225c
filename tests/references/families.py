"""Nine families of pairs of `obb` boxes, on most of which other libraries go wrong."""

import numpy as np


def _jittered(rng, a):
    b = a.copy()
    b[:, :2] += rng.normal(0, 0.1, (len(a), 2)) * a[:, 2:4].min(1, keepdims=True)
    b[:, 2:4] *= np.exp(rng.normal(0, 0.1, (len(a), 2)))
    b[:, 4] += rng.normal(0, 0.1, len(a)) * (a[:, 2:4].min(1) / a[:, 2:4].max(1))
    return a, b


def _changed(a, x=0, y=0, w=0, h=0, angle=0):
    return a, a + np.stack(np.broadcast_arrays(0 * a[:, 0] + x, y, w, h, angle), -1)


def _slid(rng, a):
    distance = rng.uniform(-1, 1, len(a)) * a[:, 2]
    return _changed(a, x=distance * np.cos(a[:, 4]), y=distance * np.sin(a[:, 4]))


FAMILIES = {
    "identical": lambda rng, a: (a, a.copy()),
    "sides swapped": lambda rng, a: _changed(a, w=a[:, 3] - a[:, 2], h=a[:, 2] - a[:, 3], angle=np.pi / 2),
    "barely turned": lambda rng, a: _changed(a, angle=10 ** rng.uniform(-7, -3, len(a))),
    "slid along a side": _slid,
    "two edges shared": lambda rng, a: _changed(a, w=-rng.uniform(0.1, 0.9, len(a)) * a[:, 2]),
    "jittered": _jittered,
    "tiny": lambda rng, a: _jittered(rng, a / [20_000, 20_000, 20_000, 20_000, 1]),
    "far from the origin": lambda rng, a: _jittered(rng, a + np.array([500_000, 500_000, 0, 0, 0])),
    "thin": lambda rng, a: _jittered(rng, a * [1, 1, 0, 0, 1] + [0, 0, 1000, 1, 0]),
}


def pairs(family, count, seed=0):
    rng = np.random.default_rng(seed)
    return FAMILIES[family](rng, rng.uniform([0, 0, 10, 10, -np.pi], [1024, 1024, 100, 100, np.pi], (count, 5)))


def allowed_error(a, b, dtype):
    """The accuracy that Boxwise promises for rectangles; quads get twice as much."""
    aspect = np.maximum(*(boxes[:, 2:4].max(1) / boxes[:, 2:4].min(1) for boxes in (a, b)))
    return np.maximum(2e-6, 2e-7 * aspect) if dtype == np.float32 else np.maximum(1e-12, 2e-16 * aspect)
