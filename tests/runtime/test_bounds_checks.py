"""Kernels keep within their arrays.

`make test` repeats the tests of bad values with Numba's bounds checks, and the first tests here show that those bite.
They cannot see pixels that are reached by address: for these, images lie against pages that may not be touched.
"""

import ctypes
import mmap
import os
import threading

import numpy as np
import pytest

import boxwise
from boxwise.core.threads import parallel
from boxwise.ops.roi.cpu_transpose import turn
from boxwise.runtime.numba.compiler import compiled
from boxwise.spatial.cpu.boxes import read_row
from boxwise.spatial.cpu.table import new_run
from tests.generic.arguments import spoiled
from tests.references.boxes import random_boxes, stored

checked = pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="needs NUMBA_BOUNDSCHECK=1")

BOXES = np.zeros((1, 3, 4), np.float32)


def _read(boxes, row, slot):
    on_stack = new_run(0)
    on_stack[np.uint64(slot)] = 1
    return read_row(boxes, 0, row)[0] + on_stack[0]


@checked
@pytest.mark.parametrize(("row", "slot"), [(3, 0), (-4, 0), (0, 10**4), (0, -1)])
def test_a_stray_index_raises_in_helpers_and_on_the_stack(row, slot):
    assert compiled(_read)(BOXES, 2, 0) == 1
    with pytest.raises(IndexError):
        compiled(_read)(BOXES, row, slot)


def _turn(source, first):
    turn(source, first, 8, new_run(source[0]), 0, 8, 8, 8)


@checked
@pytest.mark.parametrize("first", [-1, 1])
def test_a_stray_vector_raises(first):
    compiled(_turn)(np.zeros(64), 0)
    with pytest.raises(IndexError):
        compiled(_turn)(np.zeros(64), first)


@checked
def test_a_stray_index_in_another_thread_reaches_the_caller(set_threads):
    caller, reached = threading.get_ident(), threading.Event()

    def work(start, stop):
        if threading.get_ident() == caller:
            reached.wait(60)
        else:
            reached.set()
            compiled(_read)(BOXES, 3, 0)

    set_threads(2)
    with pytest.raises(IndexError):
        parallel(work, 2, 1e7)


@checked
@pytest.mark.parametrize("count", [1, 240, 241, 11_003])
def test_many_rows_have_no_stray_index(rng, count, monkeypatch):
    """All formulas share the loops of this kernel. Here rows, anchors and results differ in width."""
    monkeypatch.setattr("boxwise.ops.boxes.cpu._MANY", 0)
    deltas, anchors = rng.random((3, count, 6), np.float32), np.tile(np.float32([0, 0, 4, 2]), (3, count, 1))
    own = boxwise.decode(deltas, anchors, coder="midpoint", clip_to=[(9, 9)] * 3, fmt="obb")
    shared = boxwise.decode(deltas, anchors[0], coder="midpoint", clip_to=(9, 9), fmt="obb")
    np.testing.assert_array_equal(own, shared)


@pytest.fixture(params=["start", "end"])
def fenced(request):
    """Copy an array to where the byte before its start, or the one after its end, kills the process."""
    if os.name != "posix":
        pytest.skip("needs mprotect")
    protect, page = ctypes.CDLL(None).mprotect, mmap.PAGESIZE

    def copy(array):
        inner = -(-array.nbytes // page) * page
        memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
        for fence in memory, memory[-page:]:
            assert protect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0) == 0
        first = page if request.param == "start" else page + inner - array.nbytes
        result = memory[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
        result[...] = array
        return result

    return copy


@pytest.mark.parametrize("pixel_bytes", [1, 2, 3, 4, 5, 6, 8, 12, 16])
def test_flips_keep_within_their_images(fenced, rng, pixel_bytes):
    for width in 1, 3, 4, 5, 15, 16, 17, 31, 32, 33, 70:
        images = rng.integers(0, 256, (2, 3, width, pixel_bytes), np.uint8)
        source, out = fenced(images), fenced(images)
        for direction, axes in ("horizontal", 2), ("vertical", 1), ("both", (1, 2)):
            boxwise.flip(source, direction=direction, out=(out, None))
            np.testing.assert_array_equal(out, np.flip(images, axes))
            boxwise.flip(out, direction=direction, out=(out, None))
            np.testing.assert_array_equal(out, images)
            for given in source, out:
                boxwise.flip(given, sizes=[(2, width - 1), (3, width)], direction=direction, out=(out, None))
            np.testing.assert_array_equal(out, images)


def test_warps_keep_within_their_images(fenced, rng):
    for shape in (1, 1, 3), (1, 40, 1), (40, 1, 3), (37, 45, 3), (37, 45, 4):
        image = rng.integers(0, 256, shape, np.uint8)
        for given in fenced(image), fenced(image)[::-1, ::-1], fenced(image.transpose(2, 0, 1)).transpose(1, 2, 0):
            for call, options in (boxwise.letterbox, {}), (boxwise.random_affine, {"degrees": (170, 170)}):
                expected = call(given.copy(), output_size=67, **options).images
                np.testing.assert_array_equal(
                    call(given, output_size=67, out=fenced(0 * expected), **options)[0], expected
                )
            narrow = boxwise.letterbox(given.copy(), (50, 1)).images
            np.testing.assert_array_equal(boxwise.letterbox(given, (50, 1), out=fenced(0 * narrow)).images, narrow)


@pytest.mark.parametrize("style", [{}, {"width": 3, "fill": 0.5}])
@pytest.mark.parametrize("fmt", ["xyxy", "obb", "quad"])
def test_drawing_keeps_within_its_image(fenced, rng, fmt, style):
    for shape in (1, 1, 3), (1, 300, 1), (300, 1, 4), (24, 32, 3):
        boxes = spoiled(rng, stored(random_boxes(rng, 300, span=40), fmt))[0]
        expected = boxwise.draw(np.zeros(shape, np.uint8), boxes, fmt=fmt, **style)
        assert expected.any()
        planes = np.zeros((shape[2], *shape[:2]), np.uint8)
        for image in fenced(0 * expected), fenced(0 * expected)[::-1, ::-1, ::-1], fenced(planes).transpose(1, 2, 0):
            np.testing.assert_array_equal(boxwise.draw(image, boxes, fmt=fmt, out=image, **style), expected)
