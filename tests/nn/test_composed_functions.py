"""Functions that are composed of ops keep their results under every transform, and keep their dtype."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape import nn
from autotape.control.composite import LARGE
from autotape.testing import check_gradients

pytestmark = pytest.mark.filterwarnings("error")
IDS = np.array([2, 0, 2, 1, 0])
# Each function, and the shapes of its arguments.
CASES = {
    "group_norm": (lambda x, scale, bias: nn.group_norm(x, 2, scale, bias), (2, 3, 4), (4,), (4,)),
    "nearest": (lambda x: nn.upsample(x, scale=1.5), (1, 2, 3, 2)),
    "linear": (lambda x: nn.upsample(x, (5, 2), mode="linear"), (1, 2, 3, 2)),
    "leaky_relu": (nn.leaky_relu, (6,), ()),
    "elu": (nn.elu, (6,), ()),
    "conv3d": (lambda x, w: nn.conv3d(x, w, (2, 1, 1), (1, 0, 0)), (1, 3, 2, 3, 2), (2, 2, 2, 2, 2)),
    "max_pool3d": (lambda x: nn.max_pool3d(x, 2, 1), (1, 3, 2, 3, 1)),
    "avg_pool3d": (lambda x: nn.avg_pool3d(x, 2, padding="same"), (1, 3, 2, 3, 1)),
    "adaptive": (lambda x: nn.adaptive_avg_pool2d(x, (3, 2)), (1, 5, 4, 1)),
    "soft labels": (lambda x, y: nn.cross_entropy(x, nn.softmax(y), label_smoothing=0.1), (2, 3), (2, 3)),
    "ctc_loss": (lambda x: nn.ctc_loss(x, [[1, 1], [2, 0]], [4, 3], [2, 1]), (2, 4, 3)),
    "decoding": (lambda q, k, v: nn.attention(q, k, v, causal="last"), (2, 2), (4, 2), (4, 2)),
    "segment_sum": (lambda x: nn.segment_sum(x, IDS, 4), (5, 2)),
    "segment_max": (lambda x: nn.segment_max(x, IDS, 3), (5, 2)),
}
every_function = pytest.mark.parametrize("name", CASES)


def case(name, *leading):
    f, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    return f, [rng.normal(size=(*leading, *shape)) for shape in shapes]


def with_gradient(f):
    return at.value_and_grad(lambda *args: np.sin(f(*args)).sum())


@every_function
def test_second_derivatives(name):
    f, args = case(name)
    check_gradients(f, *args, order=2)


@every_function
def test_compiled_and_batched(name):
    f, args = case(name, 2)
    both = with_gradient(f)
    expected = [both(*example) for example in zip(*args, strict=True)]
    batched = at.vmap(both)(*args)
    for i, compiled in enumerate(at.function(both)(*[x[0] for x in args])):
        assert_allclose(compiled, expected[0][i], atol=1e-13)
        assert_allclose(batched[i], [each[i] for each in expected], atol=1e-13)


@every_function
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_dtype_is_kept(name, dtype):
    f, args = case(name)
    narrow = [x.astype(dtype) for x in args]
    result, exact = f(*narrow), f(*[x.astype(float) for x in narrow])
    assert result.dtype == dtype
    assert_allclose(result, exact, atol=4 * np.finfo(dtype).eps * abs(exact).max().item())


@pytest.mark.parametrize("name", ["group_norm", "nearest", "linear", "elu", "max_pool3d", "adaptive"])
def test_large_inputs_give_what_small_ones_do(name):
    f, (x, *rest) = case(name)
    copies, both = LARGE // x.size + 1, with_gradient(f)
    gradient = both(np.concatenate([x] * copies), *rest)[1]
    assert_allclose(gradient[-len(x) :], both(x, *rest)[1], atol=1e-13)
