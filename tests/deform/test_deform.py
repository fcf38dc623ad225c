import numpy as np
import pytest
import torch

import boxwise
from tests.deform import reference
from tests.generic.arguments import EXTREMES, assert_identical

SHAPES = [(9, 4), (3, 5), (1, 1)]
PIXELS = 52


def problem(rng, queries=5, heads=2, channels=8, points=(3, 2), images=2, shapes=SHAPES, dtype=np.float32):
    """Values, locations on and around the levels, weights, and a gradient."""
    size = images, queries, heads, *points
    values = rng.normal(size=(images, sum(h * w for h, w in shapes), heads, channels))
    gradient = rng.normal(size=(images, queries, heads * channels))
    return [each.astype(dtype) for each in (values, rng.uniform(-0.3, 1.3, (*size, 2)), rng.random(size), gradient)]


def both_ways(function, values, locations, weights, gradient, shapes=SHAPES, **options):
    """The result for tensors, and the three gradients."""
    leaves = [each.detach().requires_grad_() for each in (values, locations, weights)]
    result = function(leaves[0], shapes, *leaves[1:], **options)
    return result.detach(), *torch.autograd.grad(result, leaves, gradient)


def ours(backend, arrays, **options):
    return [backend.get(part) for part in both_ways(boxwise.deform_attention, *map(backend.put, arrays), **options)]


def exact(arrays, **options):
    wide = [torch.as_tensor(each).cpu().double() for each in arrays]
    return [part.numpy() for part in both_ways(reference.with_grid_sample, *wide, **options)]


def assert_near(found, expected, share=1e-5):
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(part, wanted, rtol=0, atol=share * abs(wanted).max())


ON_GPU = [("triton", "atomics"), ("triton", "runs"), ("triton", "deterministic")]
each_method = pytest.mark.parametrize(("tensors", "method"), [("torch", "cpu"), *ON_GPU], indirect=True)


@pytest.fixture
def _compiled(tensors):
    if tensors.interpreted:
        pytest.skip("the interpreter is slow")


@pytest.fixture
def _one_interpreted(tensors, request):
    if tensors.interpreted and request.node.callspec.params["method"] != "atomics":
        pytest.skip("the interpreter is slow")


def _short(tiling):
    return tiling | {"ROWS": 128, "RUN": max(4, tiling["SLOTS"])}


@pytest.fixture
def method(request, tensors, monkeypatch):
    """The options for one way to find the gradient of the values."""
    if tensors.name == "triton":
        from boxwise.ops.deform import gpu, gpu_gather, gpu_sorted

        monkeypatch.setattr(gpu, "repays_sorting", lambda problem: request.param == "runs")
        if tensors.interpreted:  # it takes as long for any size of block, so make the loops short
            runs = gpu_sorted._run_tiling
            monkeypatch.setattr(gpu_sorted, "_run_tiling", lambda *sizes: _short(runs(*sizes)))
            monkeypatch.setattr(gpu_gather, "_tiling", lambda problem: (32, 32, 64))
    return {"deterministic": request.param == "deterministic"}


@pytest.fixture
def unread(monkeypatch):
    """Shapes in a CPU tensor reach the kernels, as those on a GPU do."""
    monkeypatch.setattr("boxwise.ops.deform.api.on_host", lambda array: False)


@pytest.mark.parametrize(("dtype", "share"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_it_equals_the_sum_over_all_pixels(backend, rng, dtype, share):
    values, locations, weights, _ = problem(rng, 5 if backend.interpreted else 300, dtype=dtype)
    found = backend.run(boxwise.deform_attention, values, SHAPES, locations, weights)
    assert found.dtype == dtype
    assert_near([found], [reference.attention(values, SHAPES, locations, weights)], share)


@each_method
def test_it_equals_the_grid_sample_form_with_its_gradients(tensors, rng, method):
    arrays = problem(rng, 45, points=(3, 1)) if tensors.interpreted else problem(rng, 333)
    assert_near(ours(tensors, arrays, **method), exact(arrays))


@pytest.mark.parametrize("channels", [1, 12, 131])
@each_method
@pytest.mark.usefixtures("_one_interpreted")
def test_any_count_of_channels(tensors, rng, method, channels):
    arrays = problem(rng, 3, 1 if tensors.interpreted else 3, channels, (1, 3), 1, [(2, 3)])
    assert_near(ours(tensors, arrays, shapes=[(2, 3)], **method), exact(arrays, shapes=[(2, 3)]))


@pytest.mark.parametrize("counts", [(3, 6, 2), [2, 0, 1], None], ids=str)
@each_method
@pytest.mark.usefixtures("_one_interpreted")
def test_points_on_one_axis(tensors, rng, method, counts):
    arrays = problem(rng, heads=1, points=[sum(counts or [6])], images=1)
    assert_near(ours(tensors, arrays, points_per_level=counts, **method), exact(arrays, points_per_level=counts))


@each_method
def test_centres_and_edges_of_pixels_have_the_gradients_of_grid_sample(tensors, rng, method):
    """The sides are powers of two, so that no rounding moves a point across a centre."""
    shapes = [(2, 4), (1, 1)]
    arrays = problem(rng, 24, 1, points=(2, 4), images=1, shapes=shapes)
    arrays[1] = np.float32(rng.integers(-5, 14, arrays[1].shape) / 8)
    assert_near(ours(tensors, arrays, shapes=shapes, **method), exact(arrays, shapes=shapes))


@pytest.mark.parametrize("side", [3, 60])
def test_the_deterministic_backward_of_points_that_crowd_on_few_pixels(triton, rng, side, monkeypatch):
    """Crowds in neighbouring cells and on two edges, among stray points. The larger level has few points a pixel."""
    if triton.interpreted:
        if side > 3:
            pytest.skip("the interpreter is slow")
        monkeypatch.setattr("boxwise.ops.deform.gpu_gather._tiling", lambda problem: (16, 16, 16))
    shapes, (queries, heads) = [(side, side)], (24, 1) if triton.interpreted else (1001, 2)
    arrays = problem(rng, queries, heads, 6, (1, 4), heads, shapes)
    spots = rng.choice([[0.1, 0.1], [1.6, 0.6], [side - 0.4, side - 1.4]], arrays[2].shape)
    crowded = (spots + rng.uniform(0, 0.8, spots.shape)) / side
    arrays[1] = np.float32(np.where(rng.random((*arrays[2].shape, 1)) < 0.85, crowded, arrays[1]))
    found, expected = ours(triton, arrays, shapes=shapes, deterministic=True), exact(arrays, shapes=shapes)
    assert_near(found[1:2], expected[1:2])


@each_method
@pytest.mark.usefixtures("_compiled")
def test_gradcheck(tensors, rng, method):
    shapes = [(2, 3), (1, 2)]
    arrays = problem(rng, 2, 2, 2, (2, 2), 1, shapes, np.float64)[:3]
    assert torch.autograd.gradcheck(
        lambda values, *others: boxwise.deform_attention(values, shapes, *others, **method),
        [tensors.put(each).requires_grad_() for each in arrays],
        nondet_tol=1e-12,
    )


@pytest.mark.usefixtures("_compiled")
def test_each_input_may_be_alone_in_wanting_a_gradient(tensors, rng):
    arrays = problem(rng)
    for place, expected in enumerate(exact(arrays)[1:]):
        values, locations, weights, gradient = given = [tensors.put(each) for each in arrays]
        given[place].requires_grad_()
        boxwise.deform_attention(values, SHAPES, locations, weights).backward(gradient)
        assert_near([tensors.get(given[place].grad)], [expected])


@pytest.mark.usefixtures("_compiled")
def test_the_gradient_of_a_sum_has_no_strides_and_that_of_a_gradient_is_refused(tensors, rng):
    arrays = problem(rng)
    values, locations, weights = (tensors.put(each).requires_grad_() for each in arrays[:3])
    result = boxwise.deform_attention(values, SHAPES, locations, weights)
    (found,) = torch.autograd.grad(result.sum(), locations, create_graph=True)
    assert_near([tensors.get(found)], [exact([*arrays[:3], np.ones(result.shape)])[2]])
    with pytest.raises(RuntimeError, match="first-order gradients only"):
        found.sum().backward()


@pytest.mark.parametrize(("half", "mixed"), [(torch.float16, False), (torch.bfloat16, True)], ids=["half", "autocast"])
@each_method
@pytest.mark.usefixtures("_one_interpreted")
def test_half_precision_sums_in_float32(tensors, rng, method, half, mixed):
    """All points crowd on four pixels, whose sums would lose several bits in half precision."""
    shapes, arrays = [(2, 2)], problem(rng, 64, 1, points=(1, 4), images=1, shapes=[(2, 2)])
    types = half, *[torch.float32 if mixed else half] * 2, half
    given = [tensors.put(abs(each)).to(dtype) for each, dtype in zip(arrays, types, strict=True)]
    with torch.autocast(tensors.device, half, enabled=mixed):
        found = both_ways(boxwise.deform_attention, *given, shapes, **method)
    for part, wanted, like in zip(found, exact(given, shapes=shapes), given[-1:] + given[:3], strict=True):
        assert part.dtype == like.dtype
        rounding = torch.finfo(part.dtype).eps * (1 if tensors.interpreted else 0.5)  # it truncates to bfloat16
        np.testing.assert_allclose(tensors.get(part.double()), wanted, rounding, 1e-5 * abs(wanted).max())


def test_the_result_has_the_type_of_the_values(backend, rng):
    values, locations, weights, _ = problem(rng, 2, 1, points=(3, 1), images=1)
    for arrays in [(np.float16(values), locations, weights), (values, np.float64(locations), np.int32(3 * weights))]:
        found = backend.run(boxwise.deform_attention, arrays[0], SHAPES, *arrays[1:])
        assert found.dtype == arrays[0].dtype
        assert_near([found], [reference.attention(arrays[0], SHAPES, *arrays[1:])], 8 * np.finfo(found.dtype).eps)


@each_method
def test_points_that_are_far_or_not_finite_add_nothing(tensors, rng, method):
    values, locations, weights, gradient = problem(rng, 16, 1, points=(3, 1), images=1)
    hit = rng.random(locations.shape) < 0.2
    bad = np.where(hit, rng.choice(EXTREMES[~(abs(EXTREMES) < 2)], hit.shape), locations)
    found = ours(tensors, (values, bad, np.where(hit.any(-1), np.float32(np.nan), weights), gradient), **method)
    assert_near(found, exact((values, np.where(hit, 9, locations), weights, gradient)))
    assert not found[2][hit.any(-1)].any()


@each_method
def test_what_is_not_finite_stays_with_the_points_that_touch_it(tensors, method):
    """A query near each end of a row of pixels, and one off it. The first pixel and two gradients are infinite."""
    values, gradient = np.ones((1, 6, 1, 8), np.float32), np.ones((1, 3, 8), np.float32)
    values[0, 0] = gradient[0, 0] = gradient[0, 2] = np.inf
    locations = np.float32([[0.1, 0.5], [0.99, 0.5], [-2, 0.5]]).reshape(1, 3, 1, 1, 2)
    arrays = values, locations, np.ones((1, 3, 1, 1), np.float32), gradient
    result, of_values, of_locations, of_weights = ours(tensors, arrays, shapes=[(1, 6)], **method)
    for part in result, of_locations, of_weights:
        assert np.isfinite(part).reshape(3, -1).all(1).tolist() == [False, True, True]
    assert np.isfinite(of_values[0, :, 0, 0]).tolist() == [False, False, True, True, True, True]


def test_shapes_may_be_any_kind_of_integers(backend, rng):
    values, locations, weights = map(backend.put, problem(rng, 2, 1, points=(3, 1), images=1)[:3])
    expected = boxwise.deform_attention(values, SHAPES, locations, weights)
    kinds = np.uint8(SHAPES), torch.tensor(SHAPES), backend.put(SHAPES, np.int32), tuple(map(torch.Size, SHAPES))
    for shapes in *kinds, list(np.array(SHAPES)):
        assert_identical(boxwise.deform_attention(values, shapes, locations, weights), expected)


@each_method
@pytest.mark.usefixtures("_one_interpreted")
def test_shapes_that_the_host_does_not_read(tensors, rng, method, unread):
    arrays = problem(rng, PIXELS, 1, points=(3, 1), images=1)
    assert_near(ours(tensors, arrays, shapes=tensors.put(SHAPES), **method), exact(arrays))


WRONG_SHAPES = [
    [(9, 4), (3, 5), (1, 2)], [(9, 4), (3, 4), (1, 1)], [(-9, -4), (3, 5), (1, 1)], [(9, 4), (4, 4), (0, 7)],
    [(9, 8), (-3, 7), (1, 1)], [(2**32 + 9, 4), (3, 5), (1, 1)], [(2**62 + 9, 4), (3, 5), (1, 1)],
    [(2**16, 2**16), (17, 3), (1, 1)],
]  # fmt: skip


@pytest.mark.parametrize("shapes", WRONG_SHAPES, ids=str)
def test_shapes_that_disagree_with_the_values_raise_on_the_host(rng, shapes):
    values, locations, weights = map(torch.from_numpy, problem(rng)[:3])
    for given in shapes, torch.tensor(shapes):
        with pytest.raises(ValueError, match="shapes must"):
            boxwise.deform_attention(values, given, locations, weights)
    with pytest.raises(ValueError, match="shapes must"):  # as in a compiled program
        torch.ops.boxwise.attend(values, locations, weights, torch.tensor(shapes), [], [2, 2, 2], None)


@pytest.mark.parametrize(("tensors", "method"), ON_GPU, indirect=True)
@pytest.mark.usefixtures("_one_interpreted")
def test_shapes_that_disagree_with_the_values_give_nan_on_a_gpu(tensors, rng, method, unread):
    arrays = problem(rng, 2 if tensors.interpreted else PIXELS, 1, points=(3, 1), images=1)
    for shapes in WRONG_SHAPES[:: 3 if tensors.interpreted else 1]:
        result, *gradients = ours(tensors, arrays, shapes=tensors.put(shapes), **method)
        assert np.isnan(result).all()
        assert not any(each.any() for each in gradients)


@pytest.mark.parametrize("empty", [{"images": 0}, {"queries": 0}, {"heads": 0}, {"channels": 0}, {"points": (3, 0)}])
@each_method
def test_nothing_to_sum(tensors, rng, method, empty):
    arrays = problem(rng, **empty)
    found = ours(tensors, arrays, **method)
    assert [part.shape for part in found] == [each.shape for each in arrays[-1:] + arrays[:3]]
    assert not any(part.any() for part in found)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shapes": SHAPES[:2]}, "shapes must have the 52 pixels of values in all, got 51"),
        ({"shapes": [(4, 13)]}, "locations must have the 1 levels of shapes, got 3"),
        ({"shapes": np.float32(SHAPES)}, "shapes must hold integers"),
        ({"shapes": [(1, 1)] * 65}, "shapes must have 1 to 64 levels"),
        ({"points_per_level": [2, 2, 2]}, r"with points_per_level, locations must have shape \(B, Q, heads, P, 2\)"),
        ({"locations": np.ones((2, 5, 2, 7, 2)), "weights": np.ones((2, 5, 2, 7))}, "points_per_level must say how 7"),
        ({"values": np.ones((2, 52, 2, 8), int)}, "values must be floating-point"),
    ],
)
def test_errors_name_the_cause(rng, change, words):
    given = dict(zip(("values", "locations", "weights"), problem(rng), strict=False), shapes=SHAPES)
    with pytest.raises((ValueError, TypeError), match=words):
        boxwise.deform_attention(**given | change)


@pytest.mark.parametrize("channels", [8, 11])
def test_the_cpu_may_store_the_values_head_by_head(rng, channels):
    arrays = problem(rng, 4 * PIXELS, 3, channels, (3, 3))
    assert_near(both_ways(boxwise.deform_attention, *map(torch.from_numpy, arrays)), exact(arrays))


def test_threads_change_no_bit(rng, set_threads):
    arrays, results = [torch.from_numpy(each) for each in problem(rng, 3000)], []
    for count in 1, 3:
        set_threads(count)
        results.append(both_ways(boxwise.deform_attention, *arrays))
    assert_identical(*results)


def test_determinism_follows_pytorch(triton, rng, monkeypatch):
    from boxwise.ops.deform import gpu

    calls, gather = [], gpu.gather
    monkeypatch.setattr(gpu, "gather", lambda *args: calls.append(1) or gather(*args))
    shapes = [(2, 2)]
    arrays = problem(rng, 1, 1, points=(1, 1), images=1, shapes=shapes)
    arrays[1] = np.full_like(arrays[1], 0.4)
    try:
        for everywhere, asked, expected in (False, None, 0), (True, None, 1), (True, False, 0), (False, True, 1):
            torch.use_deterministic_algorithms(everywhere)
            calls.clear()
            assert_near(ours(triton, arrays, shapes=shapes, deterministic=asked), exact(arrays, shapes=shapes))
            assert len(calls) == expected
    finally:
        torch.use_deterministic_algorithms(False)


def test_one_compiled_graph_serves_all_image_sizes(rng):
    from torch._dynamo.testing import CompileCounterWithBackend

    def attend(maps, locations, weights):
        values = torch.cat([level.flatten(1, 2) for level in maps], 1)
        return boxwise.deform_attention(values, [level.shape[1:3] for level in maps], locations, weights)

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(attend, fullgraph=True, backend=counter)
    _, locations, weights, _ = map(torch.from_numpy, problem(rng, points=(2, 2)))
    for side in 3, 4, 6:
        maps = [torch.rand(2, 2 * side, 3 * side, 2, 8), torch.rand(2, side, side + 2, 2, 8)]
        assert_identical(compiled(maps, locations, weights), attend(maps, locations, weights))
    assert counter.frame_count <= 2  # PyTorch first compiles for the very sizes that it sees


def test_shapes_in_a_tensor_compile(rng):
    torch.compiler.reset()
    compiled = torch.compile(boxwise.deform_attention, fullgraph=True, backend="aot_eager")
    arrays = problem(rng)
    assert_near(both_ways(compiled, *map(torch.from_numpy, arrays), torch.tensor(SHAPES)), exact(arrays))


LARGE = [(37, 53), (19, 27), (10, 14), (5, 7)]


@pytest.mark.parametrize("queries", [301, 4999])
@pytest.mark.parametrize("deterministic", [False, True])
def test_large_calls_and_their_cuda_graphs(cuda, rng, queries, deterministic):
    arrays = problem(rng, queries, 8, 32, (4, 4), shapes=LARGE)
    arrays[1] = np.float32(np.round(arrays[1] * 512) + 0.37) / 512  # away from the centres of pixels
    expected, given = exact(arrays, shapes=LARGE), [cuda.put(each) for each in arrays]
    for shapes in LARGE, cuda.put(LARGE):
        first, graph = (
            both_ways(boxwise.deform_attention, *given, shapes, deterministic=deterministic),
            torch.cuda.CUDAGraph(),
        )
        with torch.cuda.graph(graph):
            again = both_ways(boxwise.deform_attention, *given, shapes, deterministic=deterministic)
        graph.replay()
        assert_near(map(cuda.get, first), expected)
        assert_near(map(cuda.get, again), expected)
        assert all(torch.equal(first[k], again[k]) for k in range(4) if deterministic or k != 1)


@pytest.mark.parametrize(("tensors", "method"), ON_GPU, indirect=True)
@pytest.mark.usefixtures("_compiled")
def test_offsets_of_64_bits(tensors, rng, method, monkeypatch):
    from boxwise.ops.deform import gpu, gpu_points

    monkeypatch.setattr(gpu_points, "_HUGE", 0)
    monkeypatch.setattr(gpu, "describe", gpu_points.describe.__wrapped__)
    arrays = problem(rng, PIXELS, 1, points=(3, 1), images=1)
    assert_near(ours(tensors, arrays, **method), exact(arrays))


@pytest.mark.parametrize("deterministic", [False, True])
def test_values_past_two_to_the_31(roomy, rng, deterministic):
    shapes, channels = [(4096, 4096), (2, 2)], 128
    arrays = problem(rng, 5, 1, channels, (1, 4), 1, shapes[1:])
    small, locations, weights, gradient = map(roomy.put, arrays)
    values = torch.zeros(1, 4096**2 + 4, 1, channels, device="cuda")
    values[:, -4:] = small
    points = locations[:, :, :, 0], weights[:, :, :, 0]
    result, of_values, *others = both_ways(
        boxwise.deform_attention,
        values,
        *points,
        gradient,
        shapes,
        points_per_level=[0, 4],
        deterministic=deterministic,
    )
    found = result, of_values[:, -4:], *(each[:, :, :, None] for each in others)
    assert_near(map(roomy.get, found), exact(arrays, shapes=shapes[1:]))
    assert not of_values[:, :-4].any()
