import itertools

import numpy as np
import pytest
import torch

import boxwise
from boxwise.ops.matching import cpu
from boxwise.ops.matching.formula import CROWD
from boxwise.runtime.numba.compiler import compiled
from tests.generic.arguments import EXTREMES
from tests.matching import reference


def _spoiled(rng, shape):
    share = rng.choice([0.3, 0.6, 0.9], (shape[0], 1, 1))
    return np.where(rng.random(shape) < share, rng.choice([np.nan, np.inf, -np.inf], shape), rng.normal(size=shape))


def _repeated(rng, shape):
    """The shorter side has a few distinct lines. Some copies differ from theirs in one place."""
    (batch, rows, columns), kinds = shape, 1 + min(shape[1:]) // 5
    lines = rng.random((batch, max(rows, columns), 1)) + 0.3 * rng.random((batch, max(rows, columns), kinds)) - 0.2
    lines[rng.random(lines.shape) < 0.1] = np.nan
    cost = lines[..., rng.integers(0, kinds, min(rows, columns))]
    cost[rng.random(cost.shape) < 0.2 / max(rows, columns)] = 0.125
    return cost if rows > columns else cost.transpose(0, 2, 1)


COSTS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "ties": lambda rng, shape: rng.integers(-1, 3, shape),
    "product": lambda rng, shape: rng.random((*shape[:2], 1)) * rng.random((shape[0], 1, shape[2])),  # long paths
    "lopsided": lambda rng, shape: rng.random(shape) + rng.choice([0, 3e6], (*shape[:2], 1)) * (shape[1] < shape[2])
    + rng.choice([0, 3e6], (shape[0], 1, shape[2])),  # float32 prices would lose the small costs
    "forbidden": _spoiled,
    "repeated": _repeated,
}  # fmt: skip


@pytest.fixture(params=["short", "long"])
def route(request, backend, monkeypatch):
    """Both solvers of the GPU, however short the lines are."""
    if request.param == "long":
        if backend.name != "triton":
            pytest.skip("only the GPU has a choice")
        monkeypatch.setattr("boxwise.ops.matching.gpu._IN_REGISTERS", ())
        monkeypatch.setattr("boxwise.ops.matching.gpu._IN_MEMORY", (4, 1) if backend.interpreted else (32, 4))
        monkeypatch.setattr("boxwise.ops.matching.gpu._GRANT_LONG", (4, 4, 1) if backend.interpreted else (1, 32, 4))


def solved(backend, cost, valid=None, max_cost=None):
    """The matches, once they are known to be optimal and the same as the CPU's."""
    matches = backend.run(boxwise.linear_assignment, cost, valid=valid, max_cost=max_cost)
    assert matches.dtype == np.int64
    for k, own in enumerate(matches):
        reference.assert_optimal(own, cost[k], None if valid is None else valid[k], max_cost)
    np.testing.assert_array_equal(matches, boxwise.linear_assignment(cost, valid=valid, max_cost=max_cost))
    return matches


@pytest.mark.parametrize("max_cost", [None, 0.25])
@pytest.mark.parametrize("kind", COSTS)
def test_the_cost_is_scipys(backend, route, rng, kind, max_cost):
    shapes = [(2, 4, 6)] if backend.interpreted else [(20, 1, 1), (40, 4, 6), (40, 7, 7), (4, 70, 33), (4, 45, 130)]
    for shape in shapes:
        cost = COSTS[kind](rng, shape).astype(np.float32)
        valid = rng.random((shape[0], shape[2])) < np.resize([0.45, 0.9], (shape[0], 1))
        solved(backend, cost, valid, max_cost)
        if not backend.interpreted:
            solved(backend, cost, None, max_cost)


@pytest.mark.parametrize("shape", [(3, 300, 50), (2, 300, 300), (2, 900, 300), (2, 100, 3000), (2, 5000, 100)], ids=str)
def test_large_problems(backend, rng, shape):
    if backend.interpreted or backend.name == "torch":
        pytest.skip("the interpreter is slow, and CPU tensors run the same kernel")
    for dtype in np.float32, np.float64:
        popular = rng.random((1, shape[1], 1) if shape[1] > shape[2] else shape[2])
        cost = (rng.random(shape) + 20 * popular).astype(dtype)
        matches = backend.run(boxwise.linear_assignment, cost)
        np.testing.assert_array_equal(matches, boxwise.linear_assignment(cost))
        for own, found in zip(cost, matches, strict=True):
            np.testing.assert_allclose(reference.total(own, found), reference.optimum(own), rtol=1e-13)


@pytest.mark.parametrize("shape", [(2, 9, 5), (3, 300, 60), (2, 900, 300), (2, 200, 1500), (1, 5000, 200)], ids=str)
def test_repeated_truths(backend, rng, monkeypatch, shape):
    if (backend.interpreted and shape[1] > 9) or backend.name == "torch":
        pytest.skip("the interpreter is slow, and CPU tensors run the same kernel")
    if backend.interpreted:
        monkeypatch.setattr("boxwise.ops.matching.gpu._FEW_SOURCES", 4)
    for dtype in np.float32, np.float64:
        cost = np.nan_to_num(_repeated(rng, shape), nan=2).astype(dtype)
        matches = backend.run(boxwise.linear_assignment, cost)
        np.testing.assert_array_equal(matches, boxwise.linear_assignment(cost))
        for own, found in zip(cost, matches, strict=True):
            np.testing.assert_allclose(reference.total(own, found), reference.optimum(own), rtol=1e-13)


def _kin(rng, shape, noise):
    """A few lines, each with many constants added, and noise of a size that may upset the rough pass's prices."""
    (batch, rows, columns), kinds = shape, 1 + min(shape[1:]) // 40
    lines = rng.random((batch, max(rows, columns), kinds)) * rng.choice([1, 1e-3], (batch, 1, 1))
    lines[rng.random(lines.shape) < 0.05] = np.inf
    lines[:, -1] = -0.01  # one choice for all, which makes a crowd
    cost = lines[..., rng.integers(0, kinds, min(rows, columns))] + rng.uniform(20, 30, (batch, 1, min(rows, columns)))
    cost += noise * rng.random(cost.shape)
    return cost if rows > columns else cost.transpose(0, 2, 1)


@pytest.mark.parametrize("shape", [(6, 100, 30), (4, 70, 300), (2, 900, 300), (1, 5000, 100)], ids=str)
def test_lines_that_differ_by_a_constant(backend, route, rng, shape):
    if backend.interpreted or backend.name == "torch":
        pytest.skip("the interpreter is slow, and CPU tensors run the same kernel")
    for dtype, noise, max_cost in (np.float32, 0, None), (np.float64, 1e-4, None), (np.float32, 1e-4, 26):
        if max_cost and shape[1] > 100 and backend.name == "numpy":
            continue  # only a GPU has something to compare with: the CPU
        cost = _kin(rng, shape, noise).astype(dtype)
        matches = backend.run(boxwise.linear_assignment, cost, max_cost=max_cost)
        np.testing.assert_array_equal(matches, boxwise.linear_assignment(cost, max_cost=max_cost))
        for own, found in zip(cost, matches, strict=True):  # the reference is quick only on few rows
            if len(own) <= 100:
                reference.assert_optimal(found, own, None, max_cost)
            elif max_cost is None:
                np.testing.assert_allclose(reference.total(own, found), reference.optimum(own), rtol=1e-13)


def test_rough_prices_that_mislead(backend, route, monkeypatch):
    """The first column overprices row 1, and then takes row 2. So the warm pass leaves out a row that is needed."""
    if backend.interpreted:
        monkeypatch.setattr("boxwise.ops.matching.gpu._IN_MEMORY", (32, 1))
    cost = np.zeros((1, CROWD + 1, CROWD))
    cost[0, 1:] = 10
    cost[0, 1], cost[0, 1, 0], cost[0, 2, 0] = 10 - 1e-5, 10 - 2e-5, 10 - 3e-5
    assert solved(backend, cost)[0, 2] == 0


def test_a_warm_pass_that_stands(backend, route, rng, monkeypatch):
    """Its ties go otherwise than a plain pass's, so a GPU matches the CPU only if it accepts the pass too."""
    if backend.interpreted:
        monkeypatch.setattr("boxwise.ops.matching.gpu._IN_MEMORY", (32, 1))
    solved(backend, rng.random((1, CROWD + 2, 1), np.float32) + rng.random(CROWD, np.float32))


def test_huge_twins_round_no_cost_away(backend, rng):
    """Twins that cost the same everywhere, and so much that prices vanish beside it, leave the rest their optimum."""
    cost = rng.random((1 if backend.interpreted else 200, 9, 9))
    cost[:, :5] = 1e30
    for own, found in zip(cost, solved(backend, cost), strict=True):
        np.testing.assert_allclose(reference.total(own[5:], found[5:]), reference.optimum(own[5:]), rtol=1e-13)


def test_a_huge_line_that_seems_kin_to_all_rounds_no_cost_away(backend, rng):
    for dtype in (np.float64,) if backend.interpreted else (np.float32, np.float64):
        cost = rng.random((1 if backend.interpreted else 20, CROWD, CROWD))
        cost[..., 0] *= -1
        cost[:, 0] = 1e24 * (1 + 1e-6 * np.arange(CROWD) / CROWD)
        cost = cost.astype(dtype)
        for own, found in zip(cost, solved(backend, cost), strict=True):
            assert own[0, found[0]] == own[0, 0]
            rest = np.delete(own[1:], found[0], 1)
            np.testing.assert_allclose(reference.total(own[1:], found[1:]), reference.optimum(rest), rtol=1e-13)


@pytest.mark.parametrize("constants", [0, 20])
def test_searches_do_not_pass_through_every_twin_or_kin(rng, constants):
    """The scratch shows that twins took two steps a search, and that the warm pass of kin stood."""
    cost = rng.random((1, 300, 1), np.float32) + constants * rng.random(100, np.float32)
    (lines, reals, wholes), matches = cpu._scratch(300, 100, cost.dtype), np.empty((1, 300), np.int64)
    wholes[cpu._STEP_SOURCES], reals[cpu._START_PRICES] = -1, 0
    compiled(cpu._solve)(0, 1, lines, reals, wholes, cost, cpu.as_masks(None), matches, 99.0)
    if constants:
        assert (reals[cpu._START_PRICES] < 0).sum() == 99  # a plain pass would have cleared them
    else:
        assert (wholes[cpu._STEP_SOURCES] >= 0).sum() == 2
    reference.assert_optimal(matches[0], cost[0])


@pytest.mark.parametrize("shape", [(2, 14, 3), (2, 3, 14), (2, 70_000, 10), (2, 3, 300_000)], ids=str)
def test_long_lines_are_cut_into_stretches(triton, rng, monkeypatch, shape):
    if triton.interpreted:
        if max(shape) > 14:
            pytest.skip("the interpreter is slow")
        for name, value in ("_IN_REGISTERS", ()), ("_STRETCH", 2), ("_TARGETS", 2), ("_GRANT_LONG", (4, 16, 1)):
            monkeypatch.setattr(f"boxwise.ops.matching.gpu.{name}", value)
    cost = rng.integers(0, max(shape) // 3, shape).astype(np.float32)
    cost[0, -1], cost[0, :, -1], cost[1, 0], cost[1, :, 0] = -1, -1, np.nan, np.nan
    for valid in None, np.arange(shape[2]) != 1:
        found = triton.run(boxwise.linear_assignment, cost, valid=valid)
        np.testing.assert_array_equal(found, boxwise.linear_assignment(cost, valid=valid))


def test_costs_past_32_bit_indices(roomy, rng):
    last = rng.random((300, 200), np.float32)
    cost = torch.zeros((2**31 // last.size + 2, *last.shape), device=roomy.device)
    cost[-1] = roomy.put(last)
    np.testing.assert_array_equal(roomy.get(boxwise.linear_assignment(cost)[-1]), boxwise.linear_assignment(last))


def test_every_small_problem_against_all_its_matchings():
    """Without SciPy: the most pairs first, and then the least cost."""
    cost = np.array(list(itertools.product([0, 1, np.inf], repeat=9))).reshape(-1, 3, 3)
    ways = np.array(
        [way for way in itertools.product(range(-1, 3), repeat=3) if all(way.count(j) < 2 for j in range(3))]
    )
    for max_cost in None, 0.75, 1.25:
        spare = np.concatenate([cost, np.full((len(cost), 3, 1), max_cost or 100)], 2)
        found = np.take_along_axis(spare, boxwise.linear_assignment(cost, max_cost=max_cost)[..., None], 2)
        np.testing.assert_array_equal(found.sum((1, 2)), spare[:, range(3), ways].sum(2).min(1))


def test_max_cost_is_the_price_of_no_match(backend):
    cost = np.float32([[0.125, 0.5], [0.5, 0.875]])
    for max_cost, expected in (
        (0.0625, [-1, -1]),
        (0.125, [0, -1]),
        (0.75, [0, -1]),
        (1e30, [0, 1]),
        (-np.inf, [-1, -1]),
    ):
        assert backend.run(boxwise.linear_assignment, cost, max_cost=max_cost).tolist() == expected
    assert backend.run(boxwise.linear_assignment, cost + np.float32([[0, 0], [0, 9]]), max_cost=1).tolist() == [1, 0]


def test_ties_go_to_the_lower_index(backend, route):
    assert solved(backend, np.ones((1, 4, 3))).tolist() == [[0, 1, 2, -1]]
    assert solved(backend, np.ones((1, 3, 4))).tolist() == [[0, 1, 2]]


def test_no_value_hangs_it(backend, route, rng):
    shape = (2, 4, 5) if backend.interpreted else (300, 9, 11)
    for cost in rng.choice(EXTREMES, shape), rng.choice([np.nan, np.inf, 1.7e308, -1.7e308, 1e308, 0], shape):
        for own, found in zip(cost, backend.run(boxwise.linear_assignment, cost), strict=True):
            assert reference.total(np.isfinite(own), found) == ((found >= 0).sum(),) * 2


def test_leading_axes_and_empty_problems(backend, rng):
    cost, valid = rng.random((2, 2, 3, 2)), np.array([[True, False], [True, True]])
    for mask in valid, valid[:, None], valid[0]:
        expected = boxwise.linear_assignment(np.where(mask[..., None, :], cost, np.nan))
        np.testing.assert_array_equal(backend.run(boxwise.linear_assignment, cost, valid=mask), expected)
    for shape in (0, 3), (3, 0), (0, 3, 3), (2, 3, 0):
        found = backend.run(boxwise.linear_assignment, np.ones(shape))
        np.testing.assert_array_equal(found, np.full(shape[:-1], -1), strict=True)
    assert backend.run(boxwise.linear_assignment, cost[0, 0], valid=np.zeros(2, bool)).tolist() == [-1] * 3


def test_halves_and_integers(tensors):
    cost = tensors.put([[1, 2], [2, 9]])
    for given in cost.half(), cost.to(torch.bfloat16).requires_grad_(), cost.byte(), cost + 2**40:
        assert boxwise.linear_assignment(given).tolist() == [1, 0]


@pytest.mark.parametrize("valid", [np.ones(2, bool), np.ones(3), np.ones((4, 3), bool), np.ones((1, 2, 3), bool), True])
def test_a_wrong_mask_is_named(valid):
    with pytest.raises(ValueError, match="valid"):
        boxwise.linear_assignment(np.ones((2, 2, 3)), valid=valid)
