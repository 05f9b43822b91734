"""What compiled code does without Python gives NumPy's results, and a loop that needs Python says so."""

import warnings

import numpy as np
import optree
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from transform_support import cases

import autotape as at
from autotape.compiler.lowering.python_calls import FEWEST_CALLS
from autotape.compiler.passes.rewrites import MOST_FACTORS_IN_LANES
from autotape.kernels.library.linalg import LARGEST_DECOMPOSED, LARGEST_SUBSTITUTED
from autotape.kernels.library.small_linalg import LARGEST
from autotape.ops.numpy.contractions import MOST_TAPS

la = np.linalg
FLOATS = pytest.mark.parametrize("dtype", ["f", "d", "F", "D"])


def random(shape, dtype="d", seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def fallbacks(f, *args):
    with at.profile() as report:
        f(*args)
    return str(report).partition("fell back to eager execution: ")[2].partition(")")[0]


def compiled_natively(f, *args):
    compiled = at.function(lambda *args: f(*args))
    assert fallbacks(compiled, *args) == "no op"
    return compiled(*args)


def assert_like_numpy(f, *args):
    pairs = (optree.tree_leaves(x) for x in (compiled_natively(f, *args), f(*args)))
    for ours, theirs in zip(*pairs, strict=True):
        assert ours.dtype == theirs.dtype
        slack = 3000 * np.finfo(theirs.dtype).eps if theirs.dtype.kind in "fc" else 0
        assert_allclose(
            ours, theirs, rtol=slack, atol=slack * abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max()
        )


def definite(a):
    return a @ a.conj().mT + a.shape[-1] * np.eye(a.shape[-1], dtype=a.dtype)


def triangular(a, **options):
    solve = at.linalg.solve_triangular if isinstance(a, at.Tensor) else scipy.linalg.solve_triangular
    return solve(definite(a[0]) / a.shape[-1] ** 2, a[1, :, :2], **options)


OF_SQUARES = {
    "cholesky": lambda a: la.cholesky(definite(a)),
    "solve": lambda a: la.solve(definite(a), a[..., :2]),
    "inv": lambda a: la.inv(definite(a)),
    "det": la.det,
    "slogdet": la.slogdet,
    "eigh": la.eigh,
    "upper eigh": lambda a: la.eigh(a, "U"),
    "eigvalsh": lambda a: (la.eigvalsh(a), la.eigvalsh(a, "U")),
    "triangular": lambda a: (triangular(a), triangular(a, lower=True, unit_diagonal=True)),
}
OF_RECTANGLES = {
    "qr": lambda a: (la.qr(a), la.qr(a, "complete")),
    "svd": lambda a: (la.svd(a), la.svd(a, full_matrices=False)),
    "svdvals": la.svdvals,
}


@FLOATS
@pytest.mark.parametrize("n", [1, 3, LARGEST_DECOMPOSED, LARGEST_DECOMPOSED + 1, LARGEST + 1])
def test_square_matrices(n, dtype):
    assert_like_numpy(
        lambda a: [f(a) for f in (OF_SQUARES | OF_RECTANGLES).values()], random((2, n, n), dtype)
    )


@FLOATS
@pytest.mark.parametrize("shape", [(5, 2), (2, 5), (LARGEST_DECOMPOSED + 1, 3)])
def test_rectangles(shape, dtype):
    assert_like_numpy(lambda a: [f(a) for f in OF_RECTANGLES.values()], random((3, *shape), dtype))


@pytest.mark.parametrize("n", [2, 3, 5])
def test_small_decompositions_have_numpys_signs(n):
    assert_like_numpy(lambda a: (la.eigh(a), la.svd(a), la.qr(a)), random((300, n, n)))


@pytest.mark.parametrize("n", [2, 3, 6])
def test_small_decompositions_of_hard_matrices(n):
    rng = np.random.default_rng(0)
    whole, usual = rng.integers(-1, 2, (400, n, n)) * 1.0, random((100, n, n))
    graded = [usual * 10.0 ** rng.uniform(-width, width, (100, n, 1)) for width in (8, 40, 70)]
    a = np.concatenate([whole, *graded, *[usual * scale for scale in (1e-300, 1e-49, 1e49, 1e300)]])
    (w, v), (u, s, vh), (q, r) = compiled_natively(lambda a: (la.eigh(a), la.svd(a), la.qr(a)), a)
    symmetric, scale = np.tril(a) + np.tril(a, -1).mT, abs(a).max((1, 2), keepdims=True) + 1e-305
    for found, expected in (((v * w[:, None]) @ v.mT, symmetric), ((u * s[:, None]) @ vh, a), (q @ r, a)):
        assert_allclose(found / scale, expected / scale, atol=1e-13)
    for factor in (v, u, vh, q):
        assert_allclose(factor @ factor.mT - np.eye(n), 0, atol=1e-14)
    assert (np.diff(w) >= 0).all() and (np.diff(s) <= 0).all() and (s >= 0).all()


@pytest.mark.parametrize("dtype", ["d", "D"])
@pytest.mark.parametrize("n", [3, LARGEST + 1])
@cases(
    "case",
    {
        "cholesky": (la.cholesky, 0),
        "inv": (la.inv, 0),
        "svd": (la.svd, np.nan),
        "triangular": (lambda a: at.linalg.solve_triangular(a, a), 0),
    },
)
def test_failures_raise_and_leave_nothing_behind(case, n, dtype):
    f = at.function(lambda a: at.scan(lambda _, row: (None, case[0](row)), None, a)[1])
    good = np.stack([np.eye(n, dtype=dtype)] * 2)
    with pytest.raises(la.LinAlgError):
        f(np.stack([good[0], np.full_like(good[0], case[1])]))
    assert np.isfinite(optree.tree_leaves(f(good))[0]).all()


@cases(
    "f",
    {
        "eigh": lambda a: la.eigh(a + a.T)[1] ** 2,
        "svd": lambda a: la.svd(a)[0] ** 2,
        "qr": lambda a: la.qr(a)[1],
        "det": la.det,
        "slogdet": lambda a: la.slogdet(a)[1],
        "sort": np.sort,
        "cumprod": np.cumprod,
    },
)
@pytest.mark.parametrize("n", [3, 5])
def test_gradients_need_no_python_either(f, n):
    gradient, a = at.grad(lambda a: np.sum(np.sin(f(a)))), random((n, n))
    assert_allclose(compiled_natively(gradient, a), gradient(a), atol=1e-11)


@pytest.mark.parametrize("n", [4, LARGEST_DECOMPOSED, LARGEST_DECOMPOSED + 1])
def test_the_gradient_of_a_determinant_that_is_zero(n):
    a = np.stack([np.diag(np.arange(n) * 1.0), random((n, n)), np.full((n, n), np.nan)])
    gradient = at.grad(lambda a: la.det(a).sum())
    with np.errstate(all="ignore"):
        assert_allclose(at.function(gradient)(a), gradient(a), atol=1e-10)


@pytest.mark.parametrize("dtype", ["f", "d", "F", "D", "i"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fourier_transforms(name, dtype):
    x, f = random((3, 6, 5), dtype), getattr(np.fft, name)
    options = [(None, -1, None), (4, 1, "ortho"), (9, 0, "forward"), (7, -1, "backward"), (1, 1, None)]
    assert_like_numpy(lambda x: [f(x.real if name == "rfft" else x, *each) for each in options], x)


def test_many_transforms_give_the_same_bits_on_any_number_of_threads():
    x, before, found = random((3, 70, 90), "D"), at.get_num_threads(), []
    try:
        for count in (1, 2, 3):
            at.set_num_threads(count)
            found.append(compiled_natively(lambda x: np.log(np.fft.fft2(x)), x))
    finally:
        at.set_num_threads(before)
    assert_allclose(found[0], np.log(np.fft.fft2(x)), atol=1e-13)
    assert_array_equal(found[1:], [found[0]] * 2)


@pytest.mark.parametrize("dtype", ["f", "d", "i1", "u2", "i8", "?"])
@pytest.mark.parametrize("shape", [(4, 3, 2), (2, 3, 19), (1,)])
def test_running_totals_and_sorting(shape, dtype):
    x = (abs(random(shape)) * 3).round().astype(dtype)
    functions = np.cumsum, np.cumprod, np.sort, lambda x, axis: np.argsort(x, axis, kind="stable")
    assert_like_numpy(lambda x: [f(x, axis) for f in functions for axis in range(x.ndim)], x)


@pytest.mark.parametrize(
    ("shape", "is_native"), [((256,), True), ((257,), False), ((300, 16), True), ((300, 17), False)]
)
def test_sorting_is_stable_and_puts_nan_last(shape, is_native):
    x = np.random.default_rng(0).choice([np.nan, np.inf, -1.0, 0.0, -0.0, 2.0], shape)
    f = at.function(lambda x: (np.sort(x), np.argsort(x)))
    assert (fallbacks(f, x) == "no op") == is_native
    assert_array_equal(f(x), (np.sort(x), np.argsort(x, kind="stable")))


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_special_functions(dtype):
    names = ["gamma", "rgamma", "erfinv", "erfcx", "ndtri", "log_ndtr", "j0", "y1", "i0e", "logit", "entr"]
    pairs = special.beta, special.gammainc, special.jv, special.ive, lambda a, x: special.betainc(a, a, x)
    x = np.array([[0.1, 0.5, 0.9], [0.2, 0.3, 0.7]], dtype)
    assert_like_numpy(
        lambda x: [*[getattr(special, n)(x) for n in names], *[f(x[:, :1], x[0]) for f in pairs]], x
    )


def test_a_bessel_function_of_a_tiny_argument():
    x = np.array([1e-200, 0.0, 1.0])
    assert_array_equal(compiled_natively(lambda x: special.jv(-1, x), x), at.special.jv(-1, x))


@pytest.mark.parametrize("dtype", ["f", "D", "i"])
@pytest.mark.parametrize("taps", [1, 3, MOST_TAPS, MOST_TAPS + 1])
def test_convolutions(taps, dtype):
    def f(x, w):
        return [
            g(*pair, mode)
            for g in (np.convolve, np.correlate)
            for pair in ((x, w), (w, x))
            for mode in ("full", "valid")
        ]

    x, w = random((40,), dtype), random((taps,), dtype, 1)
    compiled = at.function(f)
    assert (fallbacks(compiled, x, w) == "no op") == (taps <= MOST_TAPS)
    assert_allclose(np.concatenate(compiled(x, w)), np.concatenate(f(x, w)), atol=1e-5)


@pytest.mark.parametrize("length", [1, 7, 16, 17])
def test_products_and_truths_of_complex_values(length):
    z = random((length, 3), "D") * [1, 0, 1]
    assert_like_numpy(
        lambda z: (z.prod(0), z[:, ::2].prod(), z.any(0), z.all(1), np.logical_xor(z, z[0, 1])), z
    )
    running = at.function(lambda z: z.cumprod(0))
    assert (fallbacks(running, z) == "no op") == (length <= 16)
    assert_allclose(running(z), z.cumprod(0))


def loop_with(op, steps):
    return at.function(lambda x: at.scan(lambda c, _: (op(np.sin(c)), None), x, length=steps)[0])


def warnings_of(f):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f(np.ones(1))
        f(np.ones(1))
    return [str(each.message) for each in caught]


def test_a_loop_that_mostly_calls_python_warns_once_with_the_op_and_the_line():
    def in_python(x):
        return np.partition(x, 0)

    (message,) = warnings_of(loop_with(in_python, FEWEST_CALLS))
    assert "'partition' on float64" in message
    assert f"{__file__}:{in_python.__code__.co_firstlineno + 1}" in message
    assert not warnings_of(loop_with(in_python, FEWEST_CALLS - 1))
    assert not warnings_of(loop_with(np.cumsum, FEWEST_CALLS))


def test_a_loop_that_mostly_does_other_work_does_not_warn():
    weights = np.linspace(0, 1, 10**5)
    assert not warnings_of(
        loop_with(lambda x: np.partition(np.sin(x * weights).mean(keepdims=True), 0), FEWEST_CALLS)
    )


def test_a_profile_has_no_negative_row_when_python_runs_compiled_code_in_between():
    inner = at.function(lambda x: np.sin(x * np.arange(10**5)).sum() * x)
    through = at.define_op("test_native_calls.through", shape=lambda x: x)(lambda x: inner(x))
    outer = at.function(lambda x: through(x) + 1)
    with at.profile() as report:
        outer(np.ones(1))
    assert min(event.seconds for event in report.events) >= 0
    assert sum(event.seconds for event in report.events) <= report.seconds


@pytest.mark.parametrize("n", [LARGEST_SUBSTITUTED, LARGEST_SUBSTITUTED + 1])
def test_large_triangular_solves(n):
    assert_like_numpy(triangular, random((2, n, n)))


@pytest.mark.parametrize("dtype", ["d", "D"])
def test_small_determinants_are_as_accurate_as_elimination(dtype):
    v = np.array([1.1, 2.3, 3.7], dtype)
    matrices = np.stack([np.outer(v, v) + 1e-9 * np.eye(3), 1e6 + 0.01 * np.eye(3), np.zeros((3, 3))])
    assert_allclose(compiled_natively(la.det, matrices), la.det(matrices), rtol=1e-4)
    assert_allclose(compiled_natively(la.det, np.array([[1, 1], [1, 1.001]], dtype) * 1e155), 1e307)


@pytest.mark.parametrize("dtype", ["f", "F"])
@pytest.mark.parametrize("count", [MOST_FACTORS_IN_LANES, MOST_FACTORS_IN_LANES + 1, 600])
def test_factors_that_alternate_cancel(count, dtype):
    assert_like_numpy(np.prod, np.resize([100.0, 0.01], count).astype(dtype))


@pytest.mark.parametrize("exponent", range(2, 9))
def test_whole_powers_keep_the_side_of_a_cut(exponent):
    assert_like_numpy(lambda x: np.sqrt((x + 0j) ** exponent - 500), np.array([-1.0, 1.0, -2.0]))


def test_interpolation_from_infinite_knots():
    assert_like_numpy(lambda x: np.interp(x, [-np.inf, 0, 1, np.inf], [3, 3, 1, 1]), np.array([-1, 0.5, 7]))


def test_a_ravelled_part_is_a_copy():
    def centred(z):
        parts = z.real.ravel()
        parts -= parts.mean()
        return parts

    z = random((2, 2), "D")
    assert_like_numpy(centred, z)
    assert_array_equal(z, random((2, 2), "D"))


def test_vdot_of_slices_that_grow_stays_a_loop():
    def correlated(a):
        total = 0j
        for i in range(1, 100):
            total += np.vdot(a[:i], a[100 - i :])
        return total

    assert_like_numpy(correlated, a := random((100,), "D"))
    assert len(at.function(correlated).trace(a).nodes) < 50


@pytest.mark.parametrize("wrapped", [at.recompute_grad, lambda f: f])
def test_a_draw_after_a_divergent_loop_is_the_same_in_the_backward_pass(wrapped):
    rng = at.random.Generator(0)

    def waited(scale):
        t = 0.0
        while t < 3:
            t += rng.exponential()
        return scale * (t + rng.normal())

    values, slopes = at.function(at.vmap(at.value_and_grad(wrapped(waited))))(np.ones(4))
    assert_allclose(slopes, values)
