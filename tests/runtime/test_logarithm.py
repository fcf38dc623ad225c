import numba
import numpy as np

from boxwise.runtime.numba.logarithm import inline_log


@numba.njit
def logarithms(values, out):
    for i in range(len(values)):
        out[i] = inline_log(values[i])


def test_the_inline_logarithm_is_within_a_unit_in_the_last_place(rng):
    any_bits = rng.integers(0, 2**32, 200_000, np.uint32).view(np.float32)
    near_one = rng.uniform(0.5, 2, 200_000).astype(np.float32)
    values = np.concatenate([any_bits, near_one, np.float32([0, -0.0, 1, 1e-45, np.inf, -np.inf, np.nan])])
    found = np.empty_like(values)
    logarithms(values, found)
    with np.errstate(all="ignore"):
        exact = np.log(np.float64(values))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    assert (abs(found[finite] - exact[finite]) <= np.spacing(abs(np.float32(exact[finite])))).all()
