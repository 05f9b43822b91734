"""Recursive filters, against SciPy."""

import itertools

import numpy as np
import pytest
from filter_support import assert_compiles, assert_same, check_derivatives, comparer, sample
from scipy import signal

import autotape as at
from autotape.testing import check_op

compare = comparer("signal")
B, A = signal.butter(3, 0.3)
SOS = signal.butter(5, 0.3, output="sos")


@pytest.mark.parametrize("dtype", [float, complex, "f"])
def test_lfilter(dtype):
    for zeros, poles, size in itertools.product((1, 2, 5), (1, 2, 4), (1, 2, 9)):
        b, a, x = sample(zeros, dtype=dtype), sample(poles, dtype=dtype) / 4, sample(size, 2, dtype=dtype)
        a[0] = 2
        compare("lfilter", b, a, x, 0)
        for columns in (1, 2):
            compare("lfilter", b, a, x, 0, sample(max(zeros, poles) - 1, columns, dtype=dtype))


def test_other_inputs():
    compare("lfilter", [1, 2], [2.0, 1], [1, 2, 3])
    compare("lfilter", [1, 2], 1.0, [1, 2, 3])
    compare("lfilter", B, A, sample(2, 3, 4, dtype="f"), 1)
    compare("lfilter", B, A, np.zeros(0))
    compare("lfilter", B, A, [1, 2, np.nan, 3])
    compare("lfilter", [1], [1, -2], np.ones(90))
    compare("lfilter", sample(50), np.r_[1, sample(60) / 99], sample(200), zi=sample(60))


def test_steady_states():
    compare("lfilter_zi", B, A)
    compare("lfilter_zi", [1, 2, 3], [2, 1])
    compare("lfilter_zi", 1, [2, 1, 0.3j])
    compare("sosfilt_zi", SOS)


def test_sosfilt():
    compare("sosfilt", SOS, sample(9, dtype=int))
    compare("sosfilt", SOS[0], sample(9, dtype=complex))
    for size in (1, 9):
        compare("sosfilt", SOS, sample(2, size, 3), 1, sample(3, 2, 2, 3))


@pytest.mark.parametrize("padtype", ["odd", "even", "constant", None])
def test_both_ways(padtype):
    for padlen in (None, 0, 3, 24):
        compare("filtfilt", B, A, sample(25, 2), 0, padtype, padlen)
        compare("sosfiltfilt", SOS, sample(25, 2), 0, padtype, padlen)
    compare("filtfilt", [1, 2, 1], 4, sample(12, dtype=int), padtype=padtype)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m, x: m.lfilter(B, [0, 1], x), ValueError, "must not be zero"),
        (lambda m, x: m.lfilter([B], A, x), ValueError, "vectors"),
        (lambda m, x: m.lfilter(B, A, x, zi=[1]), ValueError, "zi must"),
        (lambda m, x: m.lfilter_zi(B, [1, -1]), np.linalg.LinAlgError, "steady"),
        (lambda m, x: m.sosfilt(2 * SOS, x), ValueError, "ones"),
        (lambda m, x: m.sosfilt(SOS[:, :5], x), ValueError, "6 numbers"),
        (lambda m, x: m.sosfilt(SOS, x, zi=x), ValueError, "zi must"),
        (lambda m, x: m.filtfilt(B, A, x), ValueError, "padlen"),
        (lambda m, x: m.filtfilt(B, A, x, padtype="edge"), ValueError, "padtype"),
        (lambda m, x: m.filtfilt(B, A, x, method="gust"), NotImplementedError, "method"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call(at.signal, sample(12))


def sections(free):
    return np.concatenate([free[:, :3], np.ones((len(free), 1)), free[:, 3:] / 2], 1)


CALLS = {
    "lfilter": (lambda b, a, x, zi: at.signal.lfilter(b, a + np.eye(3)[0], x, zi=zi), 2, 3, (2, 4), (1, 2)),
    "lfilter_zi": (lambda b, a: at.signal.lfilter_zi(b, a + 1), 3, 2),
    "sosfilt": (lambda s, x, zi: at.signal.sosfilt(sections(s), x, zi=zi), (2, 5), 3, (2, 2)),
    "filtfilt": (lambda b, a, x: at.signal.filtfilt(b, a + np.eye(2)[0], x, padlen=2), 2, 2, 4),
    "sosfiltfilt": (lambda s, x: at.signal.sosfiltfilt(sections(s), x, padlen=1), (1, 5), 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_derivatives(name):
    check_derivatives(*CALLS[name])


@pytest.mark.slow
def test_the_recurrence():
    at.signal.lfilter(B, A, B)  # which declares the op
    check_op("ndimage.recurrence", max_examples=4)


def test_compiled():
    def f(b, a, x, zi):
        return np.concatenate(signal.lfilter(b, a, x, zi=zi))

    assert_compiles(f, B, A, sample(20), sample(3))


@pytest.mark.slow
def test_compiled_both_ways():
    assert_compiles(lambda x: signal.filtfilt(B, A, x) + signal.sosfiltfilt(SOS, x), sample(2, 30))


def test_a_batch_of_filters():
    a, x = A * np.array([[1], [2]]) + [[0], [0.1]], sample(9)
    assert_same(at.vmap(lambda a: at.signal.lfilter(B, a, x))(a), [signal.lfilter(B, row, x) for row in a])


def test_the_graph_does_not_grow_with_the_signal():
    slopes = at.grad(lambda a, x: signal.lfilter(B, a, x).sum())
    short, long = (len(at.function(slopes).trace(A, sample(size)).nodes) for size in (50, 5000))
    assert short == long
