"""Every formula against NumPy. All that apply to some dtypes share one kernel, to save compile time."""

import itertools

import numpy as np
import pytest
from kernel_support import layouts, whole_numbers
from scipy import special

import autotape as at
from autotape.kernels.codegen.formulas import FORMULAS, has_formula
from autotape.kernels.codegen.gelu import gelu_logit
from autotape.kernels.library import elementwise
from autotape.kernels.library.elementwise import Instruction, Map

NATIVE = [
    "bool",
    *[f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)],
    "float32",
    "float64",
]
MIXED = [
    ("float32", "float64"),
    ("int32", "float32"),
    ("uint8", "int8"),
    ("bool", "float32"),
    ("int64", "uint64"),
]


def in_float64(function):
    return lambda x: function(x.astype(float)).astype(np.result_type(x, 1.0))


def approximate_gelu(x):
    """The gate is steep in its logit, which is therefore rounded alike. test_accuracy.py checks the whole."""
    x = x.astype(np.result_type(x, 1.0))
    return x * OWN["sigmoid"][0](gelu_logit(x))


def random_bits(seed, position):
    def mix(z):
        for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
            z = (z ^ z >> shift) * factor
        return z ^ z >> 31

    if not seed.dtype == position.dtype == np.uint64:
        raise TypeError
    return mix(mix(position * 0x9E3779B97F4A7C15 + seed) ^ seed)


# The reference, and which of (x, y) it takes.


def whole_power(x, y):
    """The exponent's bits are read as unsigned."""
    dtype = np.result_type(x, y)
    if dtype.kind not in "iu":
        return np.power(x, y)
    return np.power(x.astype("u8"), y.astype(f"u{dtype.itemsize}").astype("u8")).astype(dtype)


OWN = {
    "where": (np.where, (1, 0, 1)),
    "zero_rule": (lambda x, g: np.where((g == 0) & np.isnan(x), 0, x), (0, 1)),
    "random_bits": (random_bits, (0, 1)),
    "relu": (lambda x: np.maximum(x, 0), (0,)),
    "sigmoid": (in_float64(lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))), (0,)),
    "nn.approximate_gelu": (approximate_gelu, (0,)),
    "softplus": (in_float64(lambda x: np.logaddexp(0, x)), (0,)),
    "tanh_slope": (in_float64(lambda x: np.cosh(x) ** -2), (0,)),
    "ndtr": (in_float64(special.ndtr), (0,)),
    **{f"special.{name}": (in_float64(getattr(special, name)), (0,)) for name in ("erf", "erfc", "digamma")},
    # SciPy's overflows at subnormal arguments, where the function is -log|x|.
    "special.gammaln": (
        in_float64(lambda x: np.where(abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(x))),
        (0,),
    ),
    "whole_power": (whole_power, (0, 1)),
    **dict.fromkeys(["astype", "copy", "stop_gradient"], (np.copy, (0,))),
}
REFERENCES = {
    name: OWN.get(name) or (getattr(np, name), (0, 1)[: getattr(np, name).nin]) for name in FORMULAS
}
EXACT = {"divide", "floor_divide", "remainder", "reciprocal", "sqrt"}
EXACT |= {name for name, formula in FORMULAS.items() if formula.cost <= 3}


def samples(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True] * 9 + [True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = np.array(
            [0, info.smallest_subnormal, 1e-5, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1e6, info.max, np.inf]
        )
        return np.array([*sizes, *-sizes, np.nan], dtype)
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max // 2 + 1, info.max - 1, info.max]
    return np.array([*numbers, *[n for n in (-1, -2, -7, -100, info.min + 1, info.min) if info.min]], dtype)


def expectations(x, y):
    """NumPy's result for each formula that takes these dtypes."""
    found = {}
    for name, (function, arguments) in REFERENCES.items():
        inputs = [(x, y)[i] for i in arguments]
        try:
            with np.errstate(all="ignore"):
                result = function(*inputs)
        except (TypeError, ValueError):
            continue
        if has_formula(name, [a.dtype for a in inputs], result.dtype):
            found[name] = result
    return found


def run(steps, *arrays):
    outputs = tuple(range(len(arrays), len(arrays) + len(steps)))
    return Map(tuple(a.dtype for a in arrays), tuple(steps), outputs).launcher(arrays)(*arrays)


def check_formulas(x, y):
    expected = expectations(*[np.array(a) for a in np.broadcast_arrays(x, y)])
    steps = [Instruction(name, REFERENCES[name][1], result.dtype) for name, result in expected.items()]
    failures = []
    for (name, wanted), result in zip(expected.items(), run(steps, x, y), strict=True):
        good = result == wanted
        if wanted.dtype.kind == "f":
            if name not in EXACT:  # 4 ulp for the formula, and as many for NumPy
                with np.errstate(all="ignore"):
                    good |= abs(result - wanted) <= 8 * np.spacing(abs(wanted))
            if name not in ("maximum", "minimum", "relu"):  # NumPy's choice between two zeros varies by CPU
                good &= np.signbit(result) == np.signbit(wanted)
            good |= np.isnan(result) & np.isnan(wanted)
        if not good.all():
            a, b, got, right = (v[~good][:4] for v in np.broadcast_arrays(x, y, result, wanted))
            failures.append(f"{name}({a}, {b}) gave {got}, not {right}")
    assert not failures, "\n".join(failures)


def test_every_formula_is_compared_for_some_dtype():
    assert {name for d in NATIVE for name in expectations(samples(d), samples(d))} == set(FORMULAS)


@pytest.mark.parametrize("strides", ["contiguous", "gathered and broadcast"])
@pytest.mark.parametrize("dtype", NATIVE)
def test_formulas_match_numpy(dtype, strides):
    values = samples(dtype)
    if strides == "contiguous":
        check_formulas(*np.meshgrid(values, values))
    else:
        check_formulas(np.repeat(values, 2)[::-2], values[:, None])


@pytest.mark.parametrize(("first", "second"), MIXED)
def test_formulas_promote_as_numpy_does(first, second):
    check_formulas(*np.meshgrid(samples(first), samples(second)))


@pytest.mark.parametrize("source", NATIVE)
def test_casts(source):
    x = samples(source)
    if x.dtype.kind == "f":
        x = np.concatenate([x, np.array([200, 4e4, 3e9, 1e19], source)])
    for target, result in zip(
        NATIVE, run([Instruction("astype", (0,), np.dtype(d)) for d in NATIVE], x), strict=True
    ):
        defined = np.ones(x.shape, bool)
        if x.dtype.kind == "f" and "int" in target:
            defined = (x > np.iinfo(target).min - 1) & (x < np.iinfo(target).max + 1)
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(result[defined], x[defined].astype(target), target, strict=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((100_003,), (100_003,)),
        ((301, 257), (257,)),
        ((301, 1), (1, 257)),
        ((3, 40_001), (3, 1)),
        ((40_001, 3), (1,)),
        ((7, 1, 13, 31), (11, 1, 31)),
        ((5, 6, 7, 8, 9), (6, 1, 8, 1)),  # more loops than a kernel has
    ],
)
def test_any_layouts_and_broadcast(first, second):
    x, y = whole_numbers(first, "float32"), whole_numbers(second, "float32", 1)
    subtract = elementwise.single("subtract", np.subtract)
    for (one, a), (other, b) in itertools.product(layouts(x).items(), layouts(y).items()):
        np.testing.assert_array_equal(subtract(a, b), x - y, f"{one}, {other}", strict=True)


def test_every_length_of_the_last_vector():
    for size in range(70):
        x = whole_numbers(size, "float32")
        np.testing.assert_array_equal(run([Instruction("square", (0,), x.dtype)], x)[0], x * x)


def test_programs_that_differ_in_the_sign_of_a_zero_are_distinct():
    x = np.ones(3)
    for zero in (0.0, -0.0):
        steps = [Instruction("constant", (), x.dtype, zero), Instruction("copysign", (0, 1), x.dtype)]
        np.testing.assert_array_equal(run(steps, x)[1], np.copysign(x, zero))


def test_a_field_of_packed_records():
    records = np.zeros(10_000, [("flag", "i1"), ("value", "f8")])
    records["value"] = np.arange(10_000)
    np.testing.assert_array_equal(at.square(records["value"]).numpy(), np.arange(10_000.0) ** 2)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin", "negative"])
def test_large_tensors_take_the_kernel(name):
    x = np.linspace(0.1, 5, 10_000)
    with np.errstate(all="raise"):  # which only NumPy heeds
        x[:3] = 0, np.inf, 1e300
        result = getattr(at, name)(x).numpy()
    np.testing.assert_array_equal(result, run([Instruction(name, (0,), x.dtype)], x)[0])
