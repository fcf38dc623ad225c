"""Whatever the shape, type, strides or options, a call gives its result or an error that names the argument."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import boxwise
from tests.calls import CALLS, DIFFERENTIABLE, parts
from tests.generic.arguments import (
    ODD_OPTIONS,
    as_numpy,
    assert_identical,
    contents,
    each,
    is_data,
    typical,
    unclear_errors,
)
from tests.records import inputs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def quick(backend):
    if backend.interpreted:
        pytest.skip("the checks are those of CPU tensors, and the interpreter is slow")
    return backend


def test_every_public_function_has_a_typical_call():
    assert {*CALLS, "get_num_threads", "patch", "set_num_threads"} == set(boxwise.__all__)


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_argument_is_named(quick, name):
    function, arguments = typical(name, quick.put)
    before = contents(arguments)
    assert not "\n".join(unclear_errors(function, arguments))
    assert contents(arguments) == before


def test_a_wrong_number_of_threads_is_named(set_threads):
    assert not unclear_errors(set_threads, {"count": 1}, lambda _: ODD_OPTIONS)


def _within(array, step, margin):
    """A copy that is a view of a larger array, whose other elements would spoil any result."""
    shape = [step * side + 2 * margin for side in array.shape]
    larger = (np if isinstance(array, np.ndarray) else torch).full(shape, 99, dtype=array.dtype, device=array.device)
    view = larger[tuple(slice(margin, margin + step * side, step) for side in array.shape)]
    view[...] = array
    return view


def _offset(array):
    """Contiguous, but off the alignment of vectors."""
    return _within(array.reshape(-1), 1, 1).reshape(array.shape)


def _fortran(array):
    if isinstance(array, np.ndarray):
        return np.asfortranarray(array)
    axes = list(reversed(range(array.ndim)))
    return array.permute(axes).contiguous().permute(axes)


def _broadcast(array):
    return np.broadcast_to(array[:1], array.shape) if isinstance(array, np.ndarray) else array[:1].expand(array.shape)


def _unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def _in_records(array):
    """A field of packed records: its strides are no multiple of an element's size."""
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


STRIDES = {
    "spaced": lambda array: _within(array, 2, 1),
    "cropped": lambda array: _within(array, 1, 1),
    "offset": _offset,
    "fortran": _fortran,
    "broadcast": _broadcast,
}
NUMPY_STRIDES = {
    "negative": lambda array: np.flip(np.flip(array).copy()),
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "records": _in_records,
    "subclass": np.ma.masked_array,
}


@pytest.mark.parametrize("name", CALLS)
def test_strides_change_nothing(quick, name):
    function, arguments = typical(name, quick.put)
    for pattern, arrange in (STRIDES | (NUMPY_STRIDES if quick.name == "numpy" else {})).items():
        given = {key: each(arrange, value) for key, value in arguments.items()}
        before = contents(given)
        plain = {key: each(lambda array: _plain(quick, array), value) for key, value in given.items()}
        for part, wanted in zip(parts(function(**given)), parts(function(**plain)), strict=True):
            # The order of a RoI's sums follows the memory format.
            np.testing.assert_allclose(as_numpy(part), as_numpy(wanted), 1e-5 * ("roi" in name), err_msg=pattern)
        assert contents(given) == before, pattern


def _plain(backend, array):
    values = as_numpy(array)
    return backend.put(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))


@pytest.mark.parametrize("name", ["flip", "draw"])
@pytest.mark.parametrize("in_place", [False, True])
def test_out_is_written_within_its_bounds(quick, name, in_place):
    function, arguments = typical(name, quick.put)
    expected = parts(function(**arguments))[0]
    patterns = STRIDES | (NUMPY_STRIDES if quick.name == "numpy" else {})
    for pattern in sorted(patterns.keys() - {"broadcast", "read-only", "byte-swapped"}):
        out = patterns[pattern](quick.put(as_numpy(arguments["images"])))
        given = {"images": out if in_place else arguments["images"], "out": out if name == "draw" else (out, None)}
        function(**arguments | given)
        assert_identical(_plain(quick, out), expected, pattern)
        if pattern in ("spaced", "cropped", "offset"):
            out[...] = 99
            assert ((out.base if quick.name == "numpy" else out._base) == 99).all(), pattern


BATCHED = "assign_simota", "assign_task_aligned", "clip", "deform_attention", "multiclass_nms", "nms_padded", "propose"


@pytest.mark.parametrize("name", [name for name in CALLS if name not in BATCHED])
def test_no_boxes_may_be_a_bare_list(quick, name):
    function, arguments = typical(name, quick.put)
    lists = [
        key for key, value in arguments.items() if is_data(value) and key not in ("images", "features", "matrices")
    ]
    expected = function(**arguments | {key: arguments[key][:0] for key in lists})
    assert_identical(function(**arguments | {key: arguments[key].reshape(-1)[:0] for key in lists}), expected)
    if quick.name == "numpy":
        found = function(**arguments | {key: [] for key in lists})
        assert [np.shape(part) for part in parts(found)] == [np.shape(part) for part in parts(expected)]


def test_an_array_of_no_axes_serves_as_a_number(quick):
    boxes, scores = quick.put([[0.0, 0, 4, 4], [0, 0, 4, 3], [9, 9, 10, 10]]), quick.put([3.0, 2, 1])
    for number in np.array, torch.tensor:
        assert boxwise.nms(boxes, scores, number(0.5), max_keep=number(2)).tolist() == [0, 2]
    with pytest.raises(TypeError, match="iou_threshold must be a number on the host"):
        boxwise.nms(boxes, scores, torch.empty((), device="meta"))
    with pytest.raises(TypeError, match="iou_threshold gets no gradient"):
        boxwise.nms(boxes, scores, torch.tensor(0.5, requires_grad=True))


def test_weights_may_be_an_array_on_the_host(quick):
    deltas, anchors = quick.put([[1.0, 0, 0, 0]]), quick.put([[0.0, 0, 4, 4]])
    for array in np.array, torch.tensor:
        assert boxwise.decode(deltas, anchors, weights=array([2, 2, 1, 1])).tolist() == [[2, 0, 6, 4]]
    with pytest.raises(TypeError, match="weights must be a number on the host"):
        boxwise.decode(deltas, anchors, weights=torch.empty(4, device="meta"))


@pytest.mark.parametrize(
    ("name", "option", "count"),
    [("decode", "weights", 6), ("decode", "clip_to", 2), ("clip", "size", 2), ("propose", "image_sizes", 2)],
)
def test_an_option_does_not_lose_its_gradient_in_silence(tensors, name, option, count):
    function, arguments = typical(name, tensors.put)
    with pytest.raises(TypeError, match=f"{option} gets no gradient"):
        function(**arguments | {option: torch.ones(count, device=tensors.device, requires_grad=True)})


def test_large_integer_scores_keep_their_order(quick):
    boxes, scores = quick.put([[0.0, 0, 9, 9], [0, 0, 9, 8]]), quick.put([2**30, 2**30 + 1])
    assert boxwise.nms(boxes, scores, 0.5).tolist() == [1]
    for pre_nms in 1, 2:
        proposals = boxwise.propose(scores[None], 0 * boxes[None], boxes, (9, 9), pre_nms=pre_nms, max_keep=1)
        assert proposals.boxes.tolist() == [[[0, 0, 9, 8]]]
        assert proposals.scores.dtype == boxwise.soft_nms(boxes, scores).scores.dtype


def test_masked_elements_are_refused():
    with pytest.raises(ValueError, match="scores must have no masked elements"):
        boxwise.nms(np.ones((2, 4)), np.ma.array([1, 2], mask=[0, 1]), 0.5)


def test_one_bare_list_beside_boxes():
    assert boxwise.decode([], np.zeros((0, 5)), fmt="obb").shape == (0, 5)
    assert boxwise.iou([[0, 0, 1, 1]], []).shape == (1, 0)
    assert boxwise.assign([[0, 0, 1, 1]], [], low=0.3, high=0.5, valid=[]).matches.tolist() == [-1]
    with pytest.raises(ValueError, match="scores must have shape"):
        boxwise.nms([[0, 0, 1, 1]], [], 0.5)


def test_a_bare_list_takes_the_same_random_draws():
    images = np.zeros((40, 1, 1, 1))
    first, second = (
        boxwise.random_flip(images, boxes, generator=np.random.default_rng(0)) for boxes in ([], np.zeros((0, 4)))
    )
    assert first.which.tolist() == second.which.tolist()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_tangent_is_refused_rather_than_lost(tensors, name):
    given = inputs(tensors.put)
    primal = getattr(given, DIFFERENTIABLE[name])
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward-mode gradients"):
        CALLS[name](given._replace(**{DIFFERENTIABLE[name]: forward_ad.make_dual(primal, torch.ones_like(primal))}))
