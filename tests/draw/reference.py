"""Drawing, by asking every pixel about every box."""

import math

import numpy as np

from tests.references.boxes import all_corners


def centres(height, width):
    y, x = np.mgrid[:height, :width]
    return x + 0.5, y + 0.5


def corners(box):
    """The corners of an `obb`, to the nearest 256th of a pixel."""
    return np.floor(all_corners([box], "obb")[0] * 256 + 0.5) / 256


def sides(polygon):
    return zip(polygon, np.roll(polygon, -1, axis=0), strict=True)


def inside(polygon, height, width):
    """The pixels around whose centres the polygon winds."""
    x, y = centres(height, width)
    z = x + 1e-7 + (y + 1e-10) * 1j  # a centre on a left or top side is inside
    return abs(sum(np.angle((complex(*b) - z) / (complex(*a) - z)) for a, b in sides(polygon))) > math.pi


def distance(polygon, height, width):
    """From each pixel's centre to the polygon's sides."""
    points = np.stack(centres(height, width), -1)
    nearest = np.full((height, width), np.inf)
    for a, b in sides(polygon):
        share = np.clip((points - a) @ (b - a) / max((b - a) @ (b - a), 1e-30), 0, 1)
        nearest = np.minimum(nearest, np.linalg.norm(points - a - share[..., None] * (b - a), axis=-1))
    return nearest


def rectangle_outline(polygon, height, width, line_width):
    """The pixels inside a rectangle that leave it in so many steps along an axis as make up `line_width`."""
    direction = abs(polygon[1] - polygon[0])
    steps = math.floor(line_width * math.hypot(*direction) / max(direction) + 0.5)
    core = np.ones((height, width), bool)
    for shift in ((steps, 0), (-steps, 0), (0, steps), (0, -steps)):
        core &= inside(polygon + shift, height, width)
    return inside(polygon, height, width) & ~core


def draw(image, boxes, colors, line_width=1, fill=0.0):
    """Draw `obb` boxes on an (H, W, C) image, in colours of the image's own scale."""
    image, (height, width) = image.copy(), image.shape[:2]
    for box, color in zip(boxes, np.asarray(colors, np.float64), strict=True):
        polygon = corners(box)
        if fill:
            area = inside(polygon, height, width)
            mixed = image[area] + (color - image[area]) * fill
            image[area] = mixed if image.dtype.kind == "f" else np.floor(mixed + 0.5)
        image[rectangle_outline(polygon, height, width, line_width)] = color
    return image


def draw_bounding_boxes(images, boxes, colors):
    """TensorFlow's operator, for finite boxes."""
    images = images.copy()
    _, height, width, channels = images.shape
    r, c = np.mgrid[:height, :width]
    for image, own in zip(images, boxes, strict=True):
        for k, box in enumerate(own):
            r0, c0, r1, c1 = map(int, box.astype(np.float32) * np.float32([height - 1, width - 1] * 2))
            within = (r0 <= r) & (r <= r1) & (c0 <= c) & (c <= c1)
            image[within & ((r == r0) | (r == r1) | (c == c0) | (c == c1))] = colors[k % len(colors)][:channels]
    return images


def check_outlines(boxes, painted):
    """`painted` marks the pixels that outlines of `obb` boxes changed: not too many, and a corner of the last box."""
    assert painted.sum() <= 3 * (boxes[:, 2:4].sum() + 2 * len(boxes))
    points = corners(boxes[-1])
    left, top = origin = (points[0] - 16).clip(0, np.subtract(painted.shape[::-1], 32)).astype(int)
    outline, near = rectangle_outline(points - origin, 32, 32, 1), painted[top : top + 32, left : left + 32]
    near = near | np.roll(near, 1, 1) | np.roll(near, -1, 1)  # a centre that lies on a side may fall either way
    assert (outline & ~near).sum() <= 2
