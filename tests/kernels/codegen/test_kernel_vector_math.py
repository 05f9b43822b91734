"""The transcendental functions, against extended precision. `pytest -s` prints the worst errors."""

import numpy as np
import pytest
from kernel_support import FLOATS, formula

EXACT = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "tanh_slope": lambda x: 1 / np.cosh(x) ** 2,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
}
COUNT = 50_000


def exact(function, *arrays):
    wider = np.float64 if arrays[0].dtype == np.float32 else np.longdouble
    if np.finfo(wider).nmant < np.finfo(arrays[0].dtype).nmant + 8:
        pytest.skip("this platform has no float wider than float64")
    with np.errstate(all="ignore"):
        return function(*[array.astype(wider) for array in arrays])


def ulps(result, truth):
    """The error in units of the last place. It is infinite where only one of the two is NaN or overflows."""
    info = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        rounded = truth.astype(result.dtype)
        exponent = np.frexp(np.maximum(abs(truth), info.smallest_normal))[1]
        error = abs(result - truth) / np.ldexp(np.ones_like(truth), exponent - 1 - info.nmant)
    same = (result == rounded) | (np.isnan(result) & np.isnan(rounded))
    return np.where(np.isfinite(rounded) & np.isfinite(result), error, np.where(same, 0, np.inf))


def whole_range(dtype, count=COUNT):
    """Random bit patterns, dense samples at every scale that matters, and the neighbours of hard points."""
    rng, info, bits = np.random.default_rng(0), np.finfo(dtype), f"i{np.dtype(dtype).itemsize}"
    parts = [np.frombuffer(rng.bytes(count * info.bits // 8), dtype)]
    parts += [rng.uniform(-scale, scale, count) for scale in (0.05, 0.5, 1, 2, 5, 20, 110, 760, 2e5)]
    parts += [np.exp2(rng.uniform(-70, 0, count)) * rng.choice([-1, 1], count)]
    limits = np.log([float(info.max), float(info.smallest_normal), float(info.smallest_subnormal)])
    hard = np.concatenate([limits, limits / 2, np.log(2) * np.arange(0.5, 60), [1, 0.5**0.5, 2**0.5, 1e5]])
    near = (hard.astype(dtype).view(bits)[:, None] + np.arange(-50, 50, dtype=bits)).view(dtype).ravel()
    quarter_turns = np.arange(1, 70_000) * np.arccos(np.longdouble(0))
    return np.concatenate([part.astype(dtype) for part in (*parts, near, -near, quarter_turns)])


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal / 2, info.smallest_normal, info.max, np.inf]
    return np.array([*sizes, *np.negative(sizes, dtype=float), np.nan], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", EXACT)
def test_within_four_ulp(name, dtype):
    x = whole_range(dtype)
    errors = ulps(formula(name, x), exact(EXACT[name], x))
    print(f"{name} {dtype}: {errors.max():.2f} ulp")
    assert errors.max() <= 4, f"at {x[errors.argmax()]!r}"


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_within_four_ulp(dtype):
    x, rng = whole_range(dtype, COUNT // 10), np.random.default_rng(1)
    with np.errstate(all="ignore"):  # exponents that spread the results from underflow to overflow
        y = (rng.uniform(-1.2, 1.2, x.size) * np.finfo(dtype).maxexp / np.log2(abs(x))).astype(dtype)
    y[::3] = np.rint(y[::3])
    errors = ulps(formula("power", x, y), exact(np.power, x, y))
    print(f"power {dtype}: {errors.max():.2f} ulp")
    assert errors.max() <= 4, f"at {x[errors.argmax()]!r}, {y[errors.argmax()]!r}"


@pytest.mark.parametrize("exponent", range(-16, 17))
def test_small_whole_powers_within_two_ulp(exponent):
    ordinary = np.random.default_rng(0).normal(size=2000)
    x = np.concatenate([ordinary, whole_range(np.float64, 2000), specials(np.float64)])
    y = np.full_like(x, exponent)
    with np.errstate(all="ignore"):
        assert ulps(formula("power", x, y), exact(np.power, x, y)).max() <= 2


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", EXACT)
def test_nan_infinities_zeros_and_subnormals(name, dtype):
    x = specials(dtype)
    with np.errstate(all="ignore"):
        truth = exact(EXACT[name], x)
        result, expected = formula(name, x), truth.astype(dtype)
    assert ulps(result, truth).max() <= 4
    ordinary = (
        np.isfinite(expected) & (abs(expected) >= np.finfo(dtype).smallest_normal) & (abs(expected) != 1)
    )
    np.testing.assert_array_equal(result[~ordinary], expected[~ordinary])
    np.testing.assert_array_equal(*[np.signbit(r[~np.isnan(expected)]) for r in (result, expected)])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", EXACT)
def test_a_result_does_not_depend_on_its_lane_or_its_neighbours(name, dtype):
    x = np.concatenate([specials(dtype), whole_range(dtype, 20)[:250]])
    alone = [formula(name, x[i : i + 1])[0] for i in range(x.size)]
    np.testing.assert_array_equal(formula(name, x), alone)
