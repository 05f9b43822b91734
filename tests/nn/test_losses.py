from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autotape as at
from autotape.nn import binary_cross_entropy_with_logits, cross_entropy, huber_loss, mse_loss
from autotape.testing import check_gradients

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X, TARGETS = 2 * RNG.normal(size=(2, 3, 4)), RNG.random((2, 3, 4))
LABELS, WEIGHTS = np.array([[0, 3, 1], [1, 2, 3]]), np.array([0.5, 2, 1, 3])
both_ways = pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["eager", "compiled"])


def plain_classes(x, labels, weights=1, ignore_index=None, label_smoothing=0):
    """The loss of each example, and what their mean divides by."""
    hot, counted = labels[..., None] == np.arange(4), labels != ignore_index
    wanted = (1 - label_smoothing) * hot + label_smoothing / 4
    losses = -(weights * wanted * special.log_softmax(x, -1)).sum(-1) * counted
    return losses, ((hot * weights).sum(-1) * counted).sum()


def plain_binary(x, y, pos_weight=1):
    return -pos_weight * y * np.log(special.expit(x)) - (1 - y) * np.log(special.expit(-x)), x.size


EVERY_OPTION = {"weights": WEIGHTS, "ignore_index": -100, "label_smoothing": 0.2}
every_loss = pytest.mark.parametrize(
    ("loss", "plain", "y", "options"),
    [
        (cross_entropy, plain_classes, LABELS, {}),
        (cross_entropy, plain_classes, LABELS, {"weights": WEIGHTS}),
        (cross_entropy, plain_classes, LABELS, {"ignore_index": 1}),
        (cross_entropy, plain_classes, LABELS, {"label_smoothing": 0.2}),
        (cross_entropy, plain_classes, np.where(LABELS == 1, -100, LABELS), EVERY_OPTION),
        (binary_cross_entropy_with_logits, plain_binary, TARGETS, {"pos_weight": WEIGHTS}),
        (mse_loss, lambda x, y: ((x - y) ** 2, x.size), TARGETS, {}),
        (huber_loss, lambda x, y, delta: (special.huber(delta, x - y), x.size), TARGETS, {"delta": 1.5}),
    ],
)


@both_ways
@every_loss
def test_each_reduction_matches_plain_numpy(loss, plain, y, options, wrap):
    found = wrap(lambda x, y: [loss(x, y, reduction=r, **options) for r in ("none", "sum", "mean")])(X, y)
    losses, count = plain(X, y, **options)
    for value, expected in zip(found, (losses, losses.sum(), losses.sum() / count), strict=True):
        assert_allclose(value, expected, rtol=1e-12, strict=True)


@every_loss
def test_derivatives_vmap_and_float32(loss, plain, y, options):
    f = partial(loss, **options)
    check_gradients(lambda x: f(x, y), X, order=2)
    expected = [np.divide(*plain(*pair, **options)).sum() for pair in zip(X, y, strict=True)]
    assert_allclose(at.vmap(f)(X, y), expected, rtol=1e-12)
    assert f(X.astype(np.float32), y).dtype == np.float32


@both_ways
def test_ignored_rows_give_no_nan(wrap):
    f = wrap(at.value_and_grad(partial(cross_entropy, **EVERY_OPTION)))
    logits = np.array([[1, 2, 0, 1], [-np.inf] * 4, [np.nan, np.inf, 0, 0]])
    value, gradient = f(logits, np.array([1, -100, -100]))
    assert_allclose(value, np.divide(*plain_classes(logits[0], np.array(1), **EVERY_OPTION)))
    assert gradient[0].all() and not gradient[1:].any()
    value, gradient = f(logits, np.full(3, -100))
    assert value == 0 and not gradient.any()


@both_ways
def test_an_impossible_class_of_weight_zero_costs_nothing(wrap):
    f = at.value_and_grad(lambda x, w, s: cross_entropy(x, [0], weights=w, label_smoothing=s))
    for weights, smoothing, expected in [([1.0, 1, 1], 0.0, 1), ([1.0, 1, 0], 0.3, 0.9)]:
        value, gradient = wrap(f)(np.array([[0, 0, -np.inf]]), np.array(weights), smoothing)
        assert_allclose(value, expected * np.log(2))
        assert np.isfinite(gradient).all()


def test_binary_cross_entropy_is_exact_at_the_extremes():
    logits, targets = np.array([-np.inf, -1e3, 50, 1e3, np.inf]), [False, True, True, False, True]
    losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    assert_allclose(losses, [0, 1e3, np.exp(-50), 1e3, 0], rtol=1e-14)
    gradient = at.grad(partial(binary_cross_entropy_with_logits, reduction="sum"))(logits, np.array(targets))
    assert_allclose(gradient, [0, -1, -np.exp(-50), 1, 0], rtol=1e-14)


def test_huber_curves_at_an_error_of_zero_and_not_beyond_delta():
    hessian = at.hessian(lambda x: huber_loss(x, np.zeros(3), reduction="sum"))(np.array([0.0, -0.5, 2]))
    assert_array_equal(hessian, np.diag([1, 1, 0]))


@pytest.mark.parametrize("loss", [binary_cross_entropy_with_logits, mse_loss, huber_loss])
def test_a_column_is_not_broadcast_against_a_row(loss):
    with pytest.raises(ValueError, match=r"\(3, 1\) and targets of shape \(3,\)"):
        loss(np.ones((3, 1)), np.ones(3))


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        (LABELS[0], {"ignore_index": 0}, ValueError, r"labels have shape \(3,\)"),
        (LABELS * 1.0, {"ignore_index": 0}, TypeError, "integers"),
        (LABELS - 1, {"ignore_index": 0}, ValueError, "label"),
        (LABELS, {"weights": [1, 2]}, ValueError, r"weights of shape \(4,\)"),
        (LABELS, {"label_smoothing": 2}, ValueError, "label_smoothing"),
        (LABELS, {"reduction": None}, ValueError, "reduction"),
    ],
)
def test_mistakes_are_named(labels, options, error, message):
    with pytest.raises(error, match=message) as caught:
        cross_entropy(X, labels, **options)
    assert isinstance(caught.value, at.AutotapeError)


@pytest.mark.parametrize("options", [{}, {"weights": WEIGHTS, "label_smoothing": 0.2}])
def test_soft_labels_mix_the_losses_of_the_classes(options):
    shares = TARGETS / TARGETS.sum(-1, keepdims=True)
    expected = sum(shares[..., i] * plain_classes(X, np.full((2, 3), i), **options)[0] for i in range(4))
    assert_allclose(cross_entropy(X, shares, reduction="none", **options), expected, rtol=1e-12, strict=True)
    assert_allclose(cross_entropy(X, shares, **options), expected.mean(), rtol=1e-12)


@both_ways
def test_an_impossible_class_of_probability_zero_costs_nothing(wrap):
    value, gradient = wrap(at.value_and_grad(cross_entropy))(np.array([0, 0, -np.inf]), np.array([1.0, 0, 0]))
    assert_allclose([value, *gradient], [np.log(2), -0.5, 0.5, 0])


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (TARGETS, {"ignore_index": 0}, "needs integer labels"),
        (TARGETS, {"weights": [1, 2]}, "weights of shape"),
        (TARGETS[0], {}, r"probabilities in the logits' shape, \(2, 3, 4\)"),
        (TARGETS.astype(int), {}, "need labels of shape"),
    ],
)
def test_mistakes_with_soft_labels_are_named(labels, options, message):
    with pytest.raises(at.AutotapeError, match=message):
        cross_entropy(X, labels, **options)
