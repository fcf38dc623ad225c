import numpy as np

import boxwise
from tests.records import FIRST, LAST, OBB, SIDE, Record, near
from tests.warp import reference

_SMALL = 24
_FIXED = {"degrees": (30, 30), "scale": (1.25, 1.25), "shear": (5, 5), "translate": (0.1, 0.1), "flip": 1.0}


def _matrices(x):
    return 5 * x.deltas[:2].reshape(2, 2, 3)


def _matrix(x):
    return x.maps[0, :2, 0] * 4


def _check_boxes(x, boxes, matrix):
    near(boxes[:, :2], reference.through(matrix, x.boxes[:, :2]))


def _check(x, found, matrix, **options):
    _check_boxes(x, found.boxes, matrix)
    near(found.images[0], reference.warp(x.maps[0], matrix, (_SMALL, _SMALL), **options))


def _check_letterbox(x, found):
    near(found.matrices, [np.eye(2, 3) / 4])
    _check_boxes(x, found.boxes, found.matrices[0])
    near(found.images, x.maps.reshape(1, SIDE // 4, 4, SIDE // 4, 4, 3).mean((2, 4)))


def _check_mosaic(x, found):
    whole, half = reference.canvas(x.maps.reshape(4, -1, SIDE, 3))
    near(found.images[0], whole[half - _SMALL // 2 :, half - _SMALL // 2 :][:_SMALL, :_SMALL])
    for box, moved, image in zip(x.boxes, found.boxes, x.classes, strict=True):
        near(moved[:2], reference.through(found.matrices[image], box[:2]))


RECORDS = [
    Record(
        "transform",
        thorough=lambda x: boxwise.transform(x.boxes, _matrices(x), x.index, inverse=True, **OBB),
        plain=lambda x: boxwise.transform(x.boxes, _matrix(x), **OBB),
        check=lambda x, found: _check_boxes(x, found, _matrix(x)),
    ),
    Record(
        "warp",
        thorough=lambda x: boxwise.warp(
            x.images, _matrices(x), (10, 12), x.boxes, x.index, sizes=[(20, 30), (24, 32)], fill=(0, 0.5, 1), **FIRST
        ),
        plain=lambda x: boxwise.warp(x.maps, _matrix(x), _SMALL, x.boxes, antialias=False, **LAST),
        check=lambda x, found: _check(x, found, _matrix(x)),
    ),
    Record(
        "letterbox",
        thorough=lambda x: boxwise.letterbox(x.images, 16, x.boxes, x.index, mean=0.5, std=(1, 2, 3), **FIRST),
        plain=lambda x: boxwise.letterbox(x.maps, SIDE // 4, x.boxes, **LAST),
        check=_check_letterbox,
    ),
    Record(
        "random_affine",
        thorough=lambda x: boxwise.random_affine(x.images, x.boxes, x.index, **_FIXED, **FIRST),
        plain=lambda x: boxwise.random_affine(x.maps, x.boxes, output_size=_SMALL, degrees=180, **LAST),
        check=lambda x, found: _check(x, found, found.matrices[0]),
    ),
    Record(
        "mosaic",
        thorough=lambda x: boxwise.mosaic(x.images.reshape(4, 3, 12, 32), x.boxes, x.index, **_FIXED, **FIRST),
        plain=lambda x: boxwise.mosaic(x.maps.reshape(4, -1, SIDE, 3), x.boxes, x.classes, output_size=_SMALL, **LAST),
        check=_check_mosaic,
    ),
]
