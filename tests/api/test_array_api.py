"""The array API standard: the namespace, inspection, DLPack, and libraries that are written against it."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.array_api import make_strategies_namespace
from numpy.testing import assert_array_equal

import autotape as at
from autotape.testing import check_gradients


def test_namespace_and_device():
    for x in (at.ones(2), at.Variable(1.0)):
        assert x.__array_namespace__() is x.__array_namespace__(api_version=at.__array_api_version__) is at
        assert at.zeros(1, device=x.device).to_device(x.device).device == "cpu"
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="2019.01")
    with pytest.raises(ValueError, match="cuda"):
        x.to_device("cuda")


def test_inspection():
    info = at.__array_namespace_info__()
    assert info.devices() == (info.default_device(),)
    assert at.zeros((1,) * info.capabilities()["max dimensions"]).size == 1
    defaults = info.default_dtypes(device="cpu")
    for kind, value in [("real floating", 1.0), ("complex floating", 1j), ("integral", 1)]:
        assert at.asarray(value).dtype == defaults[kind]
        assert all(at.isdtype(dtype, kind) for dtype in info.dtypes(kind=kind).values())
    assert all(getattr(at, name) == dtype for name, dtype in info.dtypes().items())


def test_questions_about_dtypes_need_no_values():
    def questions(x, rate):
        assert at.result_type(x, rate, 1) == np.result_type(x, rate) == at.float32
        assert at.result_type(x, at.int64) == at.float64
        assert at.can_cast(x, at.float64) and not np.can_cast(x, at.int8)
        assert at.finfo(x).eps == at.finfo(at.complex64).eps == 2.0**-23
        assert at.iinfo(x.astype(at.int8)).max == 127
        assert at.broadcast_shapes(x.shape, (3, 1), 1) == (3, 2)
        return x * rate

    questions(at.ones(2, at.float32), 0.5)
    at.function(questions).trace(at.ones(2, at.float32), 0.5)


class Consumer:
    """Asks as the first edition of DLPack did, which has no read-only flag."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **_):
        return self.tensor.__dlpack__()


def test_export_is_a_copy():
    x = at.arange(6.0).reshape(2, 3)
    for tensor in (x, x.T, x[::-1, 1], at.broadcast_to(x, (2, 2, 3)), x > 1, at.Variable(x), x.sum()):
        for exported in (np.from_dlpack(tensor), np.from_dlpack(Consumer(tensor))):
            assert_array_equal(exported, tensor.numpy(), strict=True)
            assert not np.shares_memory(exported, np.asarray(tensor))
    assert x.__dlpack_device__() == x.numpy().__dlpack_device__()
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(x, copy=False)


def test_export_loses_no_gradient():
    with pytest.raises(at.GradientError, match="DLPack"):
        at.grad(lambda x: at.sum(x * np.from_dlpack(x)))(np.ones(2))
    with pytest.raises(at.AutotapeError, match="DLPack"):
        at.vmap(np.from_dlpack)(np.ones((2, 2)))
    assert_array_equal(at.grad(lambda x: at.sum(at.from_dlpack(x) * 3))(np.ones(2)), [3, 3])


def test_import_shares_unless_told_to_copy():
    array = np.arange(4.0)
    shared = at.from_dlpack(array)
    assert np.shares_memory(np.asarray(shared), array)
    assert not np.shares_memory(np.asarray(at.from_dlpack(array, copy=True)), array)
    shared[0] = 9
    assert array[0] == 0


METHODS = {
    "cumsum": {"axis": 1},
    "cumprod": {},
    "repeat": {"repeats": 2, "axis": 0},
    "diagonal": {"offset": 1},
    "trace": {},
    "sort": {"axis": 0},
    "partition": {"kth": 1},
}


@pytest.mark.parametrize("name", METHODS)
def test_methods(name):
    def call(x):
        x = x * 1
        view = x[0]
        result = getattr(x, name)(**METHODS[name])
        return view if result is None else result

    x = np.array([[3.0, -1, 2], [0.5, 4, 1]])
    assert_array_equal(call(at.tensor(x)).numpy(), call(x), strict=True)
    check_gradients(call, x)


def test_methods_that_give_indices():
    x = at.tensor([1.0, 2, 5])
    assert x.searchsorted([2, 3], side="right").tolist() == [2, 2]
    assert (-x).argpartition(1).tolist() == [2, 1, 0]


with warnings.catch_warnings():
    warnings.simplefilter("error")  # Hypothesis warns about whatever it misses in a namespace
    xps = make_strategies_namespace(at)


@given(st.data())
def test_hypothesis_draws_tensors(data):
    dtype, shape = data.draw(xps.scalar_dtypes()), data.draw(xps.array_shapes(min_dims=0, min_side=0))
    x = data.draw(xps.arrays(dtype, shape))
    assert type(x) is at.Tensor and (x.dtype, x.shape) == (dtype, shape)
    index = data.draw(xps.indices(shape, allow_newaxis=True))
    assert_array_equal(x[index].numpy(), x.numpy()[index], strict=True)
    distinct = data.draw(xps.arrays(xps.integer_dtypes(), 5, unique=True))
    assert at.unique_values(distinct).size == 5


SCIPY = """
import numpy as np
from scipy import cluster, integrate, special, stats
import autotape as at
from autotape.testing import check_gradients

x = np.random.default_rng(0).uniform(1, 2, (5, 3))
for f in (
    stats.zscore,
    stats.skew,
    stats.gmean,
    stats.variation,
    special.softmax,
    special.logsumexp,
    cluster.vq.whiten,
    integrate.trapezoid,
    stats.kurtosis,
):
    result = f(at.tensor(x))
    assert type(result) is at.Tensor, f
    np.testing.assert_allclose(result, f(x), rtol=1e-10)
    check_gradients(f, x)
"""


def test_scipy_runs_on_tensors_and_differentiates():
    # SciPy reads the variable once, on import.
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    done = subprocess.run([sys.executable, "-c", SCIPY], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
