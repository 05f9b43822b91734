import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autotape as at
from autotape.control.composite import LARGE
from autotape.nn import ctc_loss
from autotape.testing import check_gradients

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).normal(size=(5, 5, 3))
TARGETS = np.array([[1, 2, 1], [2, 2, 1], [1, -1, 9], [0, 0, 0], [0, 0, 0]])
FRAMES, LABELS = np.array([5, 4, 3, 2, 0]), np.array([3, 3, 1, 0, 0])
both_ways = pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["eager", "compiled"])


def by_every_path(logits, target, blank=0):
    """The loss, and its gradient."""
    p = special.softmax(logits, -1)
    total, visits = 0.0, np.zeros(p.shape)
    for path in itertools.product(range(p.shape[1]), repeat=len(p)):
        if [label for label, _ in itertools.groupby(path) if label != blank] == list(target):
            places = np.arange(len(p)), np.array(path, int)
            total += p[places].prod()
            visits[places] += p[places].prod()
    return -np.log(total), p - visits / total


def losses_and_gradient(x, *rest, **options):
    losses, pullback = at.vjp(lambda x: ctc_loss(x, *rest, reduction="none", **options), x)
    return losses, pullback(np.ones(len(x)))[0]


@both_ways
def test_matches_the_sum_over_all_paths_whatever_the_padding_holds(wrap):
    x = np.where((np.arange(5) < FRAMES[:, None])[..., None], X, np.nan)
    x[0, 0, 0] = x[2, 1, 1] = -np.inf
    losses, gradient = wrap(losses_and_gradient)(x, TARGETS, FRAMES, LABELS)
    for i, (frames, labels) in enumerate(zip(FRAMES, LABELS, strict=True)):
        loss, slopes = by_every_path(x[i, :frames], TARGETS[i, :labels])
        assert_allclose(losses[i], loss, rtol=1e-13)
        assert_allclose(gradient[i], np.pad(slopes, [(0, 5 - frames), (0, 0)]), atol=1e-14)


def test_reductions_and_log_probabilities():
    f = partial(ctc_loss, targets=TARGETS, input_lengths=FRAMES, target_lengths=LABELS)
    losses = f(X, reduction="none")
    assert_allclose(f(X, reduction="sum"), losses.sum())
    assert_allclose(f(special.log_softmax(X, -1)), (losses / np.maximum(LABELS, 1)).mean())


def test_another_blank_and_no_lengths():
    assert_allclose(ctc_loss(X[:1], [[0, 1]], blank=2), by_every_path(X[0], [0, 1], 2)[0] / 2)
    assert_allclose(ctc_loss(X[:1], [[]]), by_every_path(X[0], [])[0])
    assert ctc_loss(X[:1, :0], [[]]) == 0


@both_ways
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_a_repeated_label_needs_one_more_frame(wrap, zero_infinity):
    f = wrap(partial(losses_and_gradient, zero_infinity=zero_infinity))
    losses, gradient = f(X[:2], np.ones((2, 2), int), np.array([2, 3]))
    assert losses[0] == (0 if zero_infinity else np.inf) and not gradient[0].any()
    assert_allclose(gradient[1, :3], by_every_path(X[1, :3], [1, 1])[1], atol=1e-14)


def test_nan_is_not_taken_for_an_impossible_target():
    x = X[:1].copy()
    x[0, 2, 1] = np.nan
    with np.errstate(invalid="ignore"):
        loss, gradient = losses_and_gradient(x, [[1]], zero_infinity=True)
    assert np.isnan(loss) and np.isnan(gradient[0, 2, 1])


def test_second_derivatives_with_states_out_of_reach():
    check_gradients(
        lambda x: ctc_loss(x, TARGETS[:3], [5, 3, 3], LABELS[:3], zero_infinity=True), X[:3], order=2
    )


def test_lengths_may_be_batched():
    found = at.vmap(ctc_loss)(X[:, None], TARGETS[:, None], FRAMES[:, None], LABELS[:, None])
    assert_allclose(found.mean(), ctc_loss(X, TARGETS, FRAMES, LABELS))


def test_probabilities_that_underflow():
    assert_array_equal(ctc_loss(np.float32([[[0, -1e4], [0, -1e4], [0, -1e4]]]), [[1, 1]]), np.float32(1e4))


def test_the_graph_does_not_grow_with_the_frames():
    traces = [at.function(at.grad(ctc_loss)).trace(np.zeros((1, n, 3)), TARGETS[:1]) for n in (10, 1000)]
    short, long = (str(trace).count("\n") for trace in traces)
    assert 1 < short == long


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"targets": [[1, 0]]}, "differ from the blank"),
        ({"targets": [[1, 3]]}, "from 0 to 2"),
        ({"targets": [[1, -1]]}, "from 0 to 2"),
        ({"targets": [[1.0, 2.0]]}, "must be integers"),
        ({"targets": [1, 2]}, "pad the targets"),
        ({"targets": [[1], [2]]}, "batch first"),
        ({"input_lengths": [6]}, "input_lengths must lie from 0 to 5"),
        ({"input_lengths": [-1]}, "input_lengths must lie from 0 to 5"),
        ({"target_lengths": [3]}, "target_lengths must lie from 0 to 2"),
        ({"target_lengths": 2}, "one for each example"),
        ({"blank": 3}, "blank must be"),
        ({"blank": -1}, "blank must be"),
        ({"zero_infinity": 1}, "True or False"),
        ({"reduction": "all"}, "reduction"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(at.AutotapeError, match=message):
        ctc_loss(X[:1], **{"targets": [[1, 2]], **changes})


def test_compiled_code_checks_lengths_and_labels():
    f = at.function(ctc_loss)
    for label, frames, message in [(0, 5, "blank"), (1, 6, "input_lengths")]:
        with pytest.raises(at.AutotapeError, match=message):
            f(X[:1], np.array([[label]]), np.array([frames]))


def test_a_large_batch_gives_what_a_small_one_does():
    small = X, TARGETS, FRAMES, LABELS
    large = losses_and_gradient(*[np.concatenate([x] * (LARGE // X.size)) for x in small])
    for found, expected in zip(large, losses_and_gradient(*small), strict=True):
        assert_allclose(found[-5:], expected, atol=1e-14)
