"""What only an untaken branch needs gets no gradient, even where its slope is not finite."""

import numpy as np
import pytest

import autotape as at

BROKEN = np.array([[1.0, np.inf], [np.nan, 2.0]])


def by_cond(use, y, x):
    return at.cond(use, lambda: y.sum(), lambda: 3 * x.sum())


def by_while_loop(use, y, x):
    steps = at.where(use, 1, 0)
    return at.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, y.sum()), (0, 3 * x.sum()))[1]


def by_cond_in_scan(use, y, x):
    return at.scan(lambda c, _: (by_cond(use, y, x), None), x.sum() * 0, length=2)[0]


@pytest.mark.parametrize("choose", [by_cond, by_while_loop, by_cond_in_scan])
@pytest.mark.parametrize("compiled", ["everything", "the choice"])
def test_a_product_before_the_branch_adds_nothing(choose, compiled):
    def gradient(matrix, use):
        inner = at.function(choose) if compiled == "the choice" else choose
        f = at.grad(lambda x, use: inner(use, np.tanh(x @ matrix) @ matrix, x))
        with np.errstate(all="ignore"):
            return (at.function(f) if compiled == "everything" else f)(np.ones(2), np.array(use))

    assert gradient(BROKEN, False).tolist() == [3, 3]
    assert np.isnan(gradient(BROKEN, True)).any()
    np.testing.assert_allclose(gradient(np.eye(2), True), 1 / np.cosh(np.ones(2)) ** 2)
