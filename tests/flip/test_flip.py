import os

import numpy as np
import pytest
import torch

import boxwise
from boxwise import flip, random_flip
from tests.flip.reference import flip_boxes, flip_images
from tests.references.boxes import FORMATS, random_boxes

DIRECTIONS = ("horizontal", "vertical", "both")
LAYOUTS = {False: "channels_first", True: "channels_last"}
WHICH = np.array([True, False, True])
LAST = {"layout": "channels_last"}


def noise(rng, height, width, channels=3, dtype="uint8", last=True, batch=3):
    """Random bits, so that floats include NaN of every payload."""
    shape = (batch, height, width, channels) if last else (batch, channels, height, width)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    return np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape).copy()


def assert_same(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(*(np.ascontiguousarray(array).view(np.uint8) for array in (result, expected)))


def check(backend, images, last=True, in_place=False, direction="horizontal", which=WHICH, sizes=None):
    given = backend.put(images)
    result = flip(
        given, which=None if which is None else backend.put(which), direction=direction, layout=LAYOUTS[last],
        sizes=backend.put(sizes) if isinstance(sizes, np.ndarray) else sizes, out=(given, None) if in_place else None,
    )  # fmt: skip
    assert result.boxes is None
    assert_same(backend.get(result.images), flip_images(images, direction, which, sizes, last))
    if in_place:
        assert result.images is given
    else:
        assert_same(backend.get(given), images)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("height", "width"), [(42, 76), (43, 75)])
def test_bytes(backend, rng, height, width, in_place, last, direction):
    check(backend, noise(rng, height, width, last=last), last, in_place, direction)


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [("bool", 1), ("uint8", 2), ("uint8", 4), ("int8", 37), ("float16", 1), ("float16", 3), ("float32", 3),
     ("int64", 1), ("float64", 5)],
)  # fmt: skip
def test_pixel_types_keep_their_bits(backend, rng, dtype, channels):
    height = 1 + 9000 // (71 * channels * np.dtype(dtype).itemsize)
    check(backend, noise(rng, height, 71, channels, dtype))


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_every_width_and_pixel_size_on_the_cpu(rng, direction, in_place):
    for channels in (*range(1, 14), 37, 70):
        for width in range(1, 100):
            images = noise(rng, 1 + width % 4, width, channels)
            given = images.copy()
            result = flip(given, which=WHICH, direction=direction, out=(given, None) if in_place else None).images
            assert (result == flip_images(images, direction, WHICH)).all(), (channels, width)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (1, 4), (3000, 1), (1, 3001), (700, 4), (2, 2), (5, 3)])
def test_thin_images(backend, rng, height, width):
    check(backend, noise(rng, height, width), direction="both")


@pytest.mark.parametrize(("last", "in_place", "direction"), [
    (True, False, "horizontal"), (False, False, "both"), (True, True, "both"), (True, False, "vertical"),
])  # fmt: skip
def test_padding_stays_where_it_is(backend, rng, last, in_place, direction):
    sizes = np.array([[41, 70], [1, 76], [42, 1], [0, 0], [42, 76]])
    check(backend, noise(rng, 42, 76, last=last, batch=5), last, in_place, direction, None, sizes)


def test_one_true_size_for_all(backend, rng):
    check(backend, noise(rng, 42, 76), direction="both", sizes=(17, 33))


@pytest.mark.parametrize("in_place", [False, True])
def test_threads_change_nothing(rng, set_threads, in_place):
    images, sizes = noise(rng, 1001, 999), np.array([[1000, 700], [5, 5], [777, 999]])
    expected = flip_images(images, "both", WHICH, sizes)
    set_threads(3)
    result = flip(images, which=WHICH, sizes=sizes, direction="both", out=(images, None) if in_place else None)
    assert_same(result.images, expected)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("fmt", FORMATS)
def test_ragged_boxes_in_every_format(backend, rng, fmt, direction):
    boxes, index = random_boxes(rng, 300, fmt, span=800), rng.integers(-1, 5, 300)
    index[:2], boxes[5] = (-(2**62), 2**62), np.nan
    sizes = np.array([[300, 401], [17, 19], [255, 128]])
    images, result = backend.run(flip, None, boxes, index, which=WHICH, sizes=sizes, direction=direction, fmt=fmt)
    assert images is None
    np.testing.assert_array_equal(result, flip_boxes(boxes, index, sizes, fmt, direction, WHICH), strict=True)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("fmt", ["xyxy", "yxyx", "xywh", "cxcywh", "obb", "obb_deg_ccw"])
def test_formats_agree_on_the_corners_and_their_winding(rng, fmt, direction):
    boxes = boxwise.convert(rng.uniform(1, 50, (20, 5)), "obb", fmt)
    options = {"sizes": (60, 70), "direction": direction}
    corners = flip(None, boxwise.convert(boxes, fmt, "quad"), **options).boxes
    np.testing.assert_allclose(boxwise.convert(flip(None, boxes, fmt=fmt, **options).boxes, fmt, "quad"), corners)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_box_stays_on_its_object(backend, direction):
    image = np.zeros((9, 12), np.uint8)
    image[1:3, 2:7] = 1
    image, boxes = backend.run(flip, image, np.array([[2, 1, 7, 3]], np.float32), direction=direction)
    rows, columns = np.nonzero(image)
    assert boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_batched_boxes(backend, rng, dtype, normalized):
    images, boxes = noise(rng, 5, 7), (rng.integers(0, 64, (3, 6, 4)) / 64).astype(dtype)
    result = backend.run(flip, images, boxes, which=WHICH, normalized=normalized, **LAST)[1]
    sizes = [(1, 1) if normalized else (5, 7)] * 3
    expected = flip_boxes(boxes.reshape(18, 4), np.arange(18) // 6, sizes, which=WHICH).reshape(3, 6, 4)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_boxes_alone_with_one_size(backend):
    boxes, index = np.array([[1, 2, 3, 4]] * 3), np.array([0, -1, 9], np.int32)
    result = backend.run(flip, None, boxes, index, sizes=(5, 10.5))[1]
    assert result.tolist() == [[7.5, 2, 9.5, 4], [1, 2, 3, 4], [7.5, 2, 9.5, 4]]


def test_default_layouts_and_unbatched_images(backend, rng):
    last = backend.name == "numpy"
    images = noise(rng, 5, 7, last=last, batch=1)
    assert_same(backend.run(flip, images[0], which=True)[0], flip_images(images, channels_last=last)[0])
    assert_same(backend.run(flip, images[0], which=[False])[0], images[0])
    assert_same(backend.run(flip, images[0, 0])[0], images[0, 0, :, ::-1])


def test_any_strides_in_and_out(backend, rng):
    images, boxes = noise(rng, 10, 21), rng.random((3, 4, 8), np.float32)
    expected, expected_boxes = images.copy(), boxes.copy()
    expected[:, ::2, 1:8] = images[:, ::2, 7:0:-1]
    expected_boxes[..., 0], expected_boxes[..., 4] = 7 - boxes[..., 4], 7 - boxes[..., 0]
    images, boxes = backend.put(images), backend.put(boxes)
    views = images[:, ::2, 1:8], boxes[..., ::2]
    assert_same(backend.get(flip(*views, **LAST).images), expected[:, ::2, 1:8])
    result = flip(*views, out=views, **LAST)
    assert result.images is views[0]
    assert result.boxes is views[1]
    assert_same(backend.get(images), expected)
    assert_same(backend.get(boxes), expected_boxes)


@pytest.mark.parametrize(("source", "target"), [(0, 1), (3, 0), (1, 30_000), (8, 30_002)])
def test_out_may_be_unaligned_or_overlap_the_input(backend, rng, source, target):
    shape, memory = (3, 42, 76, 3), rng.integers(0, 256, 60_000, np.uint8)
    count, expected = np.prod(shape), memory.copy()
    expected[target : target + count] = flip_images(memory[source : source + count].reshape(shape), which=WHICH).ravel()
    memory = backend.put(memory)
    images, out = (memory[start : start + count].reshape(shape) for start in (source, target))
    flip(images, which=WHICH, out=(out, None), **LAST)
    assert_same(backend.get(memory), expected)


def test_memory_format_is_kept(tensors, rng):
    images = tensors.put(noise(rng, 5, 7)).permute(0, 3, 1, 2)
    expected = images.flip(3)
    result = flip(images).images
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(result, expected)
    plain = torch.empty_like(images, memory_format=torch.contiguous_format)
    for out in (plain, images):
        assert flip(images, out=(out, None)).images is out
        assert torch.equal(out, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_types_that_numpy_lacks(tensors, rng, dtype):
    images = tensors.put(rng.random((1, 2, 3, 5), np.float32)).to(dtype)
    expected = images.float().flip(3)
    assert flip(images).images.dtype == dtype
    assert torch.equal(flip(images).images.float(), expected)
    flip(images, out=(images, None))
    assert torch.equal(images.float(), expected)


@pytest.mark.parametrize("shape", [(0, 4, 4, 3), (2, 0, 4, 3), (2, 4, 0, 3), (2, 4, 4, 0)])
def test_empty(backend, shape):
    images, boxes, which = backend.run(random_flip, np.zeros(shape, np.uint8), np.zeros((0, 4), np.float32), **LAST)
    assert (images.shape, boxes.shape, which.shape) == (shape, (0, 4), shape[:1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("with_out", [False, True])
def test_the_gradient_is_the_same_flip(tensors, rng, dtype, with_out):
    weights, sizes = rng.integers(0, 99, (3, 2, 5, 7)).astype(np.float32), np.array([[4, 6], [5, 7], [2, 3]])
    images = torch.zeros(weights.shape, dtype=dtype, device=tensors.device, requires_grad=True)
    out = (torch.empty_like(images), None) if with_out else None
    result = flip(images, which=WHICH, sizes=sizes, direction="both", out=out).images
    (result * tensors.put(weights)).sum().backward()
    assert_same(tensors.get(images.grad.float()), flip_images(weights, "both", WHICH, sizes, False))


def test_boxes_have_no_gradient(tensors):
    boxes = flip(None, tensors.put([[1.0, 2, 3, 4]]).requires_grad_(), sizes=(5, 5)).boxes
    with pytest.raises(RuntimeError, match="no gradient for boxes"):
        boxes.sum().backward()


def test_autograd_notices_a_saved_image_flipped_in_place(tensors):
    images, gain = tensors.put(np.ones((3, 5), np.float32)), tensors.put([2.0]).requires_grad_()
    loss = (images * gain).sum()
    flip(images, out=(images, None))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def seeded(backend, seed):
    return np.random.default_rng(seed) if backend.name == "numpy" else torch.Generator().manual_seed(seed)


def test_random_flip_tells_which_and_follows_its_generator(backend, rng):
    images, boxes = noise(rng, 2, 3, batch=24), rng.random((24, 1, 4), np.float32)
    first, again, other = (
        backend.run(random_flip, images, boxes, generator=seeded(backend, seed), **LAST) for seed in (1, 1, 2)
    )
    which = first[2]
    assert 0 < which.sum() < 24
    assert which.tolist() == again[2].tolist() != other[2].tolist()
    assert_same(first[0], flip_images(images, which=which))
    assert_same(first[1][:, 0], flip_boxes(boxes[:, 0], range(24), [(2, 3)] * 24, which=which))


@pytest.mark.parametrize("p", [0, 0.2, 1])
def test_random_flip_has_probability_p(backend, p):
    boxes = np.zeros((20_000, 0, 4), np.float32)
    which = backend.run(random_flip, None, boxes, p=p, normalized=True, generator=seeded(backend, 0))[2]
    assert abs(which.mean() - p) <= 4 * (p * (1 - p) / 20_000) ** 0.5


def test_images_one_at_a_time_get_the_draws_of_a_batch():
    one, whole = np.random.default_rng(0), np.random.default_rng(0)
    singly = [random_flip(None, np.zeros((0, 4)), normalized=True, generator=one).which for _ in range(20)]
    together = random_flip(None, np.zeros((20, 0, 4)), normalized=True, generator=whole).which
    np.testing.assert_array_equal(np.concatenate(singly), together, strict=True)


def test_default_generators(backend):
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(backend.run(random_flip, None, np.zeros((200, 0, 4)), normalized=True)[2].tolist())
    assert (draws[0] == draws[1]) == (backend.name != "numpy")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_draws_other_numbers_than_its_parent():
    def draw():
        return random_flip(None, np.zeros((200, 0, 4)), normalized=True).which.tobytes()

    draw()
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, draw())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        in_child = pipe.read()
    os.waitpid(child, 0)
    assert len(in_child) == 200
    assert in_child != draw()


IMAGES, BOXES = np.zeros((2, 4, 6, 3), np.uint8), np.zeros((2, 1, 4))


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((None,), {}, TypeError, "both be None"),
        ((np.zeros(5),), {}, ValueError, r"images must have shape .*\(5,\)"),
        ((IMAGES,), {"direction": "up"}, ValueError, "direction must be one of .*'up'"),
        ((IMAGES,), {"layout": "nhwc"}, ValueError, "layout must be one of"),
        ((IMAGES,), {"which": [True]}, ValueError, r"which must have shape \(2,\)"),
        ((IMAGES,), {"which": [0, 1]}, TypeError, "which must hold booleans"),
        ((IMAGES,), {"sizes": (6, 4)}, ValueError, r"within .*\(4, 6\), got \(6, 4\)"),
        ((IMAGES,), {"sizes": [[1, 2], [1.5, 2]]}, ValueError, "sizes must be whole"),
        ((IMAGES,), {"sizes": (-1, 2)}, ValueError, r"sizes must lie in \[0, inf\]"),
        ((IMAGES, None, [0]), {}, ValueError, "index must be None"),
        ((IMAGES, BOXES[0]), {}, ValueError, r"without an index, boxes must have shape \(2, N, D\)"),
        ((IMAGES, BOXES[0], [0, 1]), {}, ValueError, r"index must have shape \(1,\)"),
        ((IMAGES, BOXES[0], [0.0]), {}, TypeError, "index must hold integers"),
        ((IMAGES, np.zeros((2, 1, 5))), {}, ValueError, "fmt must name the convention"),
        ((IMAGES, torch.zeros(2, 1, 4)), {}, TypeError, "both be tensors"),
        ((None, BOXES), {}, ValueError, "without images, sizes must"),
        ((IMAGES,), {"out": IMAGES}, TypeError, "out must be a pair"),
        ((IMAGES,), {"out": (None, BOXES)}, ValueError, r"out\[1\] must be None"),
        ((IMAGES,), {"out": (IMAGES[0], None)}, ValueError, r"out\[0\] must have shape"),
        ((IMAGES,), {"out": (IMAGES.astype(int), None)}, TypeError, r"out\[0\] must have type uint8"),
        ((IMAGES,), {"out": (torch.from_numpy(IMAGES), None)}, TypeError, "must be a NumPy array"),
        ((IMAGES,), {"out": (np.broadcast_to(IMAGES, IMAGES.shape), None)}, ValueError, "must be writeable"),
        ((torch.zeros(2, 2),), {"out": (torch.zeros(2).expand(2, 2), None)}, ValueError, "broadcast view"),
    ],
)
def test_bad_arguments(args, options, error, message):
    with pytest.raises(error, match=message):
        flip(*args, **options)


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((IMAGES,), {"p": 1.5}, ValueError, r"p must lie in \[0, 1\]"),
        ((IMAGES,), {"generator": torch.Generator()}, TypeError, "numpy.random.Generator"),
        ((torch.zeros(2, 2),), {"generator": 0}, TypeError, "torch.Generator"),
        ((None, BOXES[0], [0]), {"sizes": (4, 6)}, ValueError, "number of images"),
    ],
)
def test_bad_arguments_of_random_flip(args, options, error, message):
    with pytest.raises(error, match=message):
        random_flip(*args, **options)


def test_a_refused_call_writes_nothing(rng):
    images = noise(rng, 4, 6)
    given = images.copy()
    with pytest.raises(ValueError, match="fmt"):
        flip(given, np.zeros((3, 1, 5)), out=(given, None))
    assert_same(given, images)


def test_bad_sizes_on_the_gpu_are_clamped(cuda, rng):
    images, sizes = noise(rng, 42, 76), np.array([[1e30, np.inf], [np.nan, 5], [-3, 5]])
    expected = flip_images(images, sizes=np.array([[42, 76], [0, 5], [0, 5]]))
    assert_same(cuda.run(flip, images, sizes=sizes, **LAST)[0], expected)


def test_a_cuda_graph_draws_anew_at_each_replay(cuda, rng):
    pixels = noise(rng, 8, 8, batch=64)
    images, boxes, sizes = cuda.put(pixels), cuda.put(rng.random((64, 2, 4))), cuda.put(np.full((64, 2), 7))
    random_flip(images, boxes, sizes=sizes, **LAST)
    graph, draws = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        result = random_flip(images, boxes, sizes=sizes, **LAST)
    for _ in range(2):
        graph.replay()
        draws.append(result.which.tolist())
        assert_same(cuda.get(result.images), flip_images(pixels, which=draws[-1], sizes=(7, 7)))
    assert draws[0] != draws[1]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("width", [1000, 1001])
def test_programs_do_not_race_in_place(cuda, rng, width, last):
    check(cuda, noise(rng, 999, width, last=last), last, in_place=True, direction="both")


def test_one_image_of_more_than_two_gigabytes(roomy):
    image = torch.randint(0, 256, (27_001, 27_001, 3), dtype=torch.uint8, device="cuda")
    result = flip(image, direction="both", **LAST).images
    for top in range(0, 27_001, 9_000):
        assert torch.equal(result[top : top + 9_000], image[max(18_001 - top, 0) : 27_001 - top].flip(0, 1))


@pytest.mark.parametrize(("direction", "yaw"), [("horizontal", np.pi - 0.3), ("vertical", -0.3), ("both", np.pi + 0.3)])
def test_an_object_in_space_keeps_its_front(backend, direction, yaw):
    box = np.float32([[10, 20, 1, 4, 2, 1.5, 0.3]])
    found = backend.run(flip, None, box, sizes=(100, 50), direction=direction, fmt="box3d")[1][0]
    assert found[6] == pytest.approx(yaw)
    nose = np.array([[10 + 2 * np.cos(0.3), 20 + 2 * np.sin(0.3), 0, 0]])
    mirrored = flip(None, nose, sizes=(100, 50), direction=direction, fmt="cxcywh").boxes[0, :2]
    np.testing.assert_allclose(found[:2] + 2 * np.array([np.cos(found[6]), np.sin(found[6])]), mirrored, 1e-6)


@pytest.mark.parametrize(
    ("box", "dtype", "fmt"),
    [([10, 10, 50, 50], np.uint8, "xyxy"), ([9, 9, 0, 4, 2, 1, 1], np.int64, "box3d")],
)
def test_an_integer_out_that_cannot_hold_a_box_is_refused_untouched(backend, rng, box, dtype, fmt):
    pixels, stored = noise(rng, 2, 400)[0, :, :, 0], np.array([box]).astype(dtype)
    image, boxes = backend.put(pixels), backend.put(stored)
    with pytest.raises(ValueError, match=rf"out\[1\] is {dtype.__name__}, which cannot hold"):
        flip(image, boxes, out=(image, boxes), fmt=fmt)
    np.testing.assert_array_equal(backend.get(image), pixels)
    np.testing.assert_array_equal(backend.get(boxes), stored)


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_an_integer_out_takes_what_it_can_hold(backend, rng, dtype):
    boxes = backend.put([[10, 10, 50, 50]], dtype)
    image = backend.put(noise(rng, 2, 400)[0, :, :, 0])
    assert flip(image, boxes, out=(None, boxes)).boxes.tolist() == [[350, 10, 390, 50]]
    with pytest.raises(ValueError, match=r"cannot hold the flipped coordinate 10\.5"):
        flip(None, boxes, sizes=(9, 400.5), out=(None, boxes))
