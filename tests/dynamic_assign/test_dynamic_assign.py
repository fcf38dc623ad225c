import numpy as np
import pytest
import torch

import boxwise
from benchmarks import training_inputs
from benchmarks.training_inputs import Batch, Workload
from boxwise.ops.dynamic_assign.cpu_order import order_of
from tests.backends import with_peak_bytes
from tests.dynamic_assign import reference
from tests.generic.arguments import BAD_INDICES, assert_identical, spoiled

ASSIGNERS = ["aligned", "rtmdet", "yolox"]


@pytest.fixture
def kernels(backend):
    if backend.name == "torch":
        pytest.skip("the same kernels run in another case")
    return backend


def skip_interpreter(backend, unless=False):
    if backend.interpreted and not unless:
        pytest.skip("the interpreter is slow")


def made_up(backend, fmt, seed=0):
    """In the interpreter, still two groups of points and a truth that needs several turns."""
    workload = Workload(1, 128, 3, 4, 90) if backend.interpreted else Workload(3, 352, 11, 150, 90)
    return training_inputs.batch(workload, fmt, seed)


def shuffled(x, rng):
    order = rng.permutation(len(x.points))
    return Batch(x.points[order], x.strides[order], x.boxes[:, order], x.scores[:, order], *x[4:])


def assign(name, points, strides, *others, **options):
    *others, valid = others
    if name == "aligned":
        return boxwise.assign_task_aligned(points, *others, valid=valid, **options)
    return boxwise.assign_simota(points, strides, *others, valid=valid, cost=name, **options)


def expected(name, x, fmt, mode="iou", **options):
    results = []
    for boxes, scores, truths, classes, valid in zip(*x[2:], strict=True):
        overlaps = boxwise.iou(truths[valid], boxes, mode=mode, fmt=fmt)
        labels = scores, truths[valid], classes[valid], fmt
        if name == "aligned":
            matches, values = reference.task_aligned(overlaps, x.points, *labels, **options)
        else:
            matches, values = reference.simota(overlaps, x.points, x.strides, *labels, cost=name, **options)
        results.append((np.append(np.flatnonzero(valid), -1)[matches], values))
    return map(np.stack, zip(*results, strict=True))


def check(backend, name, x, fmt, **options):
    found, (matches, values) = backend.run(assign, name, *x, fmt=fmt, **options), expected(name, x, fmt, **options)
    assert (matches >= 0).any()
    np.testing.assert_array_equal(found[0], matches)
    np.testing.assert_allclose(found[1], values, atol=1e-5)
    return found


@pytest.mark.parametrize(
    ("fmt", "options"),
    [
        ("obb", {"mode": "probiou", "min_side": 16.0}),
        ("obb", {"top_k": 7, "max_matches": 1}),
        ("xyxy", {"mode": "ciou", "min_side": 40.0, "outline": "outside", "alpha": 1.0, "max_matches": 3}),
        ("xyxy", {"mode": "giou", "top_k": 40, "alpha": 0.0, "beta": 2.5}),
    ],
    ids=str,
)
def test_task_aligned_equals_its_reference(kernels, fmt, options):
    skip_interpreter(kernels, unless="min_side" in options)
    check(kernels, "aligned", made_up(kernels, fmt), fmt, **options)


@pytest.mark.parametrize(
    ("cost", "fmt", "options"),
    [
        ("rtmdet", "obb", {}),
        ("yolox", "xyxy", {}),
        ("rtmdet", "xyxy", {"top_k": 40, "radius": 1.5, "iou_weight": 1.0, "class_weight": 2.0, "margin": 5.0}),
        ("yolox", "obb", {"top_k": 20, "radius": 1.0, "iou_weight": 0.1, "margin": -2.0}),
    ],
    ids=str,
)
def test_simota_equals_its_reference(kernels, cost, fmt, options):
    skip_interpreter(kernels, unless=(cost, fmt) == ("rtmdet", "obb"))
    check(kernels, cost, made_up(kernels, fmt), fmt, **options)


@pytest.mark.parametrize("cost", ["rtmdet", "yolox"])
def test_truths_that_hold_no_point_pick_far_ones_and_contest_them(kernels, rng, cost):
    """No prediction meets these specks, so the cheapest points, and their cheapest truths, may lie anywhere."""
    x = made_up(kernels, "xyxy")
    x.boxes[:] = np.hstack([x.points - 1, x.points + 1])
    corners = 16 * rng.integers(1, x.points.max() // 16, (*x.classes.shape, 2)) + rng.uniform(-0.9, 0, 2)
    x.truths[:, 1:] = np.concatenate([corners, corners + 1], 2)[:, 1:]
    x.truths[:, 0] = 3, 3, 2 * x.points.max(), 5
    x.truths[:, 1:4], x.classes[:, 1:4] = [(8, 12, 9, 13), (9, 12, 10, 13), (7, 6, 8, 7)], (0, 0, 1)
    matches, iou = check(kernels, cost, x, "xyxy")
    assert (matches[iou == 0] > 0).any()


@pytest.mark.parametrize("name", ASSIGNERS)
def test_points_in_any_order_and_a_truth_that_holds_them_all(kernels, rng, name):
    skip_interpreter(kernels)
    x = made_up(kernels, "obb", 1)
    x.truths[0, 1] = 200, 200, 900, 700, 0.3
    check(kernels, name, shuffled(x, rng), "obb")


def with_ties(x):
    """The points of the first image predict the same as many others."""
    x.boxes[0], x.scores[0] = x.truths[0, np.arange(len(x.points)) % 2], 0.5
    return x


@pytest.mark.parametrize("name", ASSIGNERS)
def test_the_cpu_sorts_only_shuffled_points_and_ties_still_go_by_index(rng, name):
    x = with_ties(training_inputs.batch(Workload(8, 352, 2, 110, 90), "obb"))
    assert (order_of(x.points, x.strides, x.classes.size) == np.arange(len(x.points))).all()
    x.points[::50], x.valid[2:] = np.nan, False
    x = shuffled(x, rng)
    steps = np.diff(x.points[order_of(x.points, x.strides, x.classes.size)], axis=0)
    assert np.nanmedian(abs(steps).sum(1)) == 8
    found, wanted = assign(name, *x, fmt="obb"), expected(name, Batch(*x[:2], *(part[:2] for part in x[2:])), "obb")
    np.testing.assert_allclose([part[:2] for part in found], list(wanted), atol=1e-5)


@pytest.mark.parametrize("name", ASSIGNERS)
def test_the_paths_of_large_calls_at_a_small_size(triton, monkeypatch, rng, name):
    """The points are put in order. Two truths are large, and the queue has room for one."""
    from boxwise.ops.dynamic_assign import gpu, gpu_shares

    skip_interpreter(triton, unless=name != "yolox")
    monkeypatch.setattr(gpu, "_MANY_POINTS", 0)
    for constant, value in {"_WORTH_SHARING": 0, "_SHARE": 128, "_PATIENCE": 1, "_PLACES": 1}.items():
        monkeypatch.setattr(gpu_shares, constant, value)
    x = training_inputs.batch(Workload(1, 128, 2, 3, 30), "xyxy")
    x.truths[0, :2] = (0, 0, 128, 120), (10, 30, 128, 128)
    check(triton, name, shuffled(with_ties(x), rng), "xyxy", top_k=3)


@pytest.mark.parametrize("name", ASSIGNERS)
@pytest.mark.parametrize(
    "workload",
    [Workload(3, 1024, 3, 300, 900), Workload(2, 2048, 3, 800, 200), Workload(2, 4096, 2, 12, 3000)],
    ids=str,
)
def test_large_truths_and_many_shuffled_points_on_a_gpu(cuda, monkeypatch, rng, name, workload):
    """More large truths than the queue holds; points that are put in order; and more than a word of the third level."""
    from boxwise.ops.dynamic_assign import gpu, gpu_shares

    x = shuffled(with_ties(training_inputs.batch(workload, "obb")), rng)
    found = cuda.run(assign, name, *x, fmt="obb")
    for module, threshold in (gpu, "_MANY_POINTS"), (gpu, "_MANY_PAIRS"), (gpu_shares, "_WORTH_SHARING"):
        monkeypatch.setattr(module, threshold, 1 << 62)
    assert_identical(found, cuda.run(assign, name, *x, fmt="obb"))
    matches, values = assign(name, *x, fmt="obb")
    assert (matches >= 0).sum() > 10
    assert (found[0] != matches).sum() <= 4  # logarithms differ in their last place
    assert (abs(found[1] - values) > 1e-4).sum() <= 40


@pytest.mark.parametrize("name", ASSIGNERS[:2])
def test_a_large_call_on_a_gpu_replays_from_a_cuda_graph(cuda, rng, name):
    x = training_inputs.batch(Workload(1, 2048, 3, 800, 900))
    given, other = (Batch(*map(cuda.put, shuffled(x, rng))) for _ in range(2))
    wanted, graph = assign(name, *other, fmt="obb"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = assign(name, *given, fmt="obb")
    for part, new in zip(given, other, strict=True):
        part.copy_(new)
    graph.replay()
    assert_identical(found, wanted)


@pytest.mark.parametrize("name", ASSIGNERS)
def test_points_past_the_first_word_of_groups(kernels, name):
    skip_interpreter(kernels)
    x = training_inputs.batch(Workload(1, 1280, 2, 2, 30), "xyxy")
    x.truths[0, 0], x.boxes[0, -1] = (1250, 1252, 1276, 1278), (1251, 1252, 1276, 1278)
    assert check(kernels, name, x, "xyxy")[0][0, -1] == 0


def row_of_points(count=6):
    """Points at x = 0, 4, ..., which all predict the same; and two equal truths, whose outline runs through two."""
    points, box = np.float32([[4 * k, 2] for k in range(count)]), np.float32([4, 0, 16, 4])
    head = np.tile(box, (1, count, 1)), np.full((1, count, 1), 0.5, np.float32)
    labels = np.tile(box, (1, 2, 1)), np.zeros((1, 2), int), np.ones((1, 2), bool)
    return Batch(points, np.full(count, 4, np.float32), *head, *labels)


@pytest.mark.parametrize(
    ("name", "options", "matches"),
    [
        ("aligned", {}, [-1, 0, 0, 0, 0, -1]),
        ("aligned", {"outline": "outside"}, [-1, -1, 0, 0, -1, -1]),
        ("aligned", {"top_k": 3, "max_matches": 2}, [-1, 0, 0, -1, -1, -1]),
        ("rtmdet", {}, [-1, -1, 0, 0, -1, -1]),
        ("rtmdet", {"outline": "inside", "top_k": 3}, [-1, 0, 0, 0, -1, -1]),
        ("yolox", {"top_k": 3}, [-1, 0, 0, 0, -1, -1]),
    ],
    ids=str,
)
def test_outlines_and_ties(kernels, name, options, matches):
    skip_interpreter(kernels, unless="top_k" in options)
    assert kernels.run(assign, name, *row_of_points(), **options)[0].tolist() == [matches]


@pytest.mark.parametrize(("outline", "matches"), [("inside", [0, 0, 0, 0]), ("outside", [-1, -1, -1, -1])])
def test_a_quarter_turn_leaves_points_on_the_outline(kernels, outline, matches):
    points, truths = np.float32([[1, 40], [-1, 40], [1, -40], [-1, -40]]), np.float32([[0, 0, 90, 2, np.pi / 2]])
    head = np.tile(truths, (4, 1)), np.ones((4, 1), np.float32)
    found = kernels.run(boxwise.assign_task_aligned, points, *head, truths, np.array([0]), outline=outline, fmt="obb")
    assert found[0].tolist() == matches


def test_a_contested_point_goes_to_its_closest_truth_even_if_that_did_not_pick_it(kernels):
    points, boxes = np.float32([[5, 5], [6, 6]]), np.float32([[0, 0, 10, 10], [0, 0, 10, 9]])
    truths, scores = np.float32([[0, 0, 10, 12], [0, 0, 12, 10], [0, 0, 10, 9.5]]), np.float32([[1, 0.1], [0.1, 1]])
    matches, _ = kernels.run(boxwise.assign_task_aligned, points, boxes, scores, truths, np.array([0, 0, 1]), top_k=1)
    assert matches.tolist() == [2, 2]


def test_a_metric_of_zero_picks_nothing(kernels):
    x = row_of_points()
    x.scores[0, 1], x.boxes[0, 2] = 0, (30, 0, 40, 4)
    assert kernels.run(assign, "aligned", *x)[0].tolist() == [[-1, -1, -1, 0, 0, -1]]


@pytest.mark.parametrize("name", ASSIGNERS[:2])
def test_no_truths_points_images_or_classes(backend, name):
    x = row_of_points()
    no_truths = Batch(*x[:4], *(part[:, :0] for part in x[4:]))
    for given in no_truths, x._replace(valid=~x.valid), x._replace(scores=x.scores[..., :0]):
        assert_identical(backend.run(assign, name, *given), (np.full((1, 6), -1), np.zeros((1, 6), np.float32)))
    no_points = Batch(x.points[:0], x.strides[:0], x.boxes[:, :0], x.scores[:, :0], *x[4:])
    assert backend.run(assign, name, *no_points)[1].shape == (1, 0)
    assert backend.run(assign, name, *x[:2], *(part[:0] for part in x[2:]))[1].shape == (0, 6)


def test_no_truths_as_bare_lists():
    assert boxwise.assign_simota([[1, 1]], [8], [[0, 0, 2, 2]], [[0.5]], [], [], valid=[]).matches.tolist() == [-1]


@pytest.mark.parametrize("name", ASSIGNERS)
def test_bad_truths_and_predictions_take_no_part(kernels, rng, name):
    skip_interpreter(kernels, unless=name == "aligned")
    x = made_up(kernels, "obb")
    x.boxes[:, ::5, rng.integers(5)], x.boxes[:, 1::7, 2], x.scores[:, 2::3, 1] = np.nan, np.inf, np.nan
    x.valid[:, 2::3] = False
    options = {"max_matches": 2} if name == "aligned" else {}
    matches, values = expected(name, x, "obb", **options)
    x.valid[:, 2::3], x.classes[:, 2::9] = True, rng.choice(BAD_INDICES[BAD_INDICES != 2], x.classes[:, 2::9].shape)
    x.truths[:, 5::9, 4], x.truths[:, 8::9, 3] = np.nan, -1
    found = kernels.run(assign, name, *x, fmt="obb", **options)
    np.testing.assert_array_equal(found[0], matches)
    np.testing.assert_allclose(found[1], values, atol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ASSIGNERS)
def test_any_value_gives_a_real_truth_and_a_target_in_range(kernels, rng, name):
    skip_interpreter(kernels)
    x = training_inputs.batch(Workload(1, 256, 3, 200, 90))
    spoilt = [spoiled(rng, part)[0] for part in (x.points, x.strides, x.boxes[0], x.scores[0], x.truths[0])]
    matches, values = kernels.run(assign, name, *spoilt, x.classes[0], None, fmt="obb")
    assert np.isfinite(spoilt[4][matches[matches != -1]]).all()
    assert np.isfinite(spoilt[0][matches != -1]).all()
    assert ((values >= 0) & (values <= 1)).all()


@pytest.mark.parametrize("name", ASSIGNERS[:2])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_transposed_logits_of_any_precision(tensors, name, dtype):
    skip_interpreter(tensors, unless=(name, dtype) == ("aligned", torch.bfloat16))
    x = training_inputs.batch(Workload(2, 32, 3, 1, 40) if tensors.interpreted else Workload(2, 128, 19, 20, 60))
    x = Batch(*map(tensors.put, x))
    logits = (30 * x.scores**4 - 20).mT.to(dtype).contiguous().mT.clamp_(max=3)
    logits[0, 0], logits[0, 1], logits[0, 2] = torch.nan, -torch.inf, 1e-6
    found = assign(name, *x._replace(scores=logits.requires_grad_()), logits=True, fmt="obb")
    wanted = assign(name, *x._replace(scores=logits.float().sigmoid()), fmt="obb")
    assert (wanted[0] >= 0).any()
    assert not found[1].requires_grad
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("name", ASSIGNERS[:2])
def test_two_formats_and_half_boxes(tensors, name):
    skip_interpreter(tensors)
    x = Batch(*map(tensors.put, row_of_points()))
    other = x._replace(boxes=x.boxes.half(), truths=boxwise.convert(x.truths, "xyxy", "cxcywh").half())
    torch.testing.assert_close(assign(name, *other, fmt=("xyxy", "cxcywh")), assign(name, *x))


@pytest.mark.parametrize("name", ASSIGNERS)
def test_any_number_of_threads_gives_the_same(set_threads, name):
    x, results = training_inputs.batch(Workload(5, 256, 3, 100, 60)), []
    for count in 1, 3:
        set_threads(count)
        results.append(assign(name, *x, fmt="obb"))
    assert_identical(*results)


@pytest.mark.parametrize("name", ASSIGNERS)
def test_a_crowd_on_a_gpu_takes_little_memory_and_repeats(cuda, name):
    x = training_inputs.batch(Workload(4, 640, 8, 5000, 30))
    on_gpu = Batch(*map(cuda.put, x))
    found, peak = with_peak_bytes(lambda: assign(name, *on_gpu, fmt="obb"))
    assert peak < 80 * (x.boxes[..., 0].size + x.classes.size)
    assert_identical(found, assign(name, *on_gpu, fmt="obb"))
    assert (cuda.get(found[0]) != assign(name, *x, fmt="obb")[0]).sum() <= 4  # logarithms differ in their last place


@pytest.mark.parametrize("name", ASSIGNERS[:2])
def test_more_scores_than_int32_counts_and_more_images_than_a_grids_y(roomy, name):
    small = Batch(*map(roomy.put, row_of_points()))
    x = Batch(*small[:2], *(part.expand(70_000, *part.shape[1:]) for part in small[2:]))
    scores = torch.zeros((70_000, 6, 5200), dtype=torch.float16, device=roomy.device)
    scores[-1, :, 0] = 0.5
    matches, values = assign(name, *x._replace(scores=scores))
    torch.testing.assert_close((matches[-1:], values[-1:]), tuple(assign(name, *small)))


@pytest.mark.parametrize(
    ("name", "change", "options", "error", "words"),
    [
        ("aligned", {}, {"top_k": 129}, ValueError, "top_k must be at most 128"),
        ("aligned", {}, {"max_matches": 0}, ValueError, "max_matches must be at least 1"),
        ("aligned", {}, {"mode": "iof"}, ValueError, "mode must be one of"),
        ("aligned", {"truths": np.ones((1, 2, 8))}, {}, ValueError, "upright or rotated"),
        ("aligned", {"classes": np.zeros((1, 2))}, {}, TypeError, "classes must hold integers"),
        ("aligned", {"scores": np.ones((1, 1, 6))}, {}, ValueError, r"scores must have shape \(1, 6, C\)"),
        ("rtmdet", {"valid": np.ones((1, 2))}, {}, ValueError, "valid must be bool"),
        ("rtmdet", {"strides": np.ones((6, 1))}, {}, ValueError, r"strides must have shape \(6,\)"),
        ("rtmdet", {}, {"outline": True}, ValueError, "outline must be one of 'inside', 'outside'"),
    ],
)
def test_bad_arguments(name, change, options, error, words):
    with pytest.raises(error, match=words):
        assign(name, *row_of_points()._replace(**change), **options)
