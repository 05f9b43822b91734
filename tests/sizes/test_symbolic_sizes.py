"""A Size comes to what Python's arithmetic gives, and whatever is asked of it is guarded."""

import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotape.errors import TraceError
from autotape.sizes.symbolic import (
    Assumptions,
    NeedsNumber,
    Values,
    assuming,
    estimate,
    exceeds,
    in_attempts,
    symbol,
)

OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
FORMULAS = st.recursive(
    st.sampled_from("ab") | st.integers(-7, 7),
    lambda parts: st.tuples(st.sampled_from(OPERATORS), parts, parts),
    max_leaves=8,
)
PAIRS = st.tuples(st.integers(2, 40), st.integers(2, 40))


def computed(formula, a, b):
    if isinstance(formula, tuple):
        return formula[0](*[computed(part, a, b) for part in formula[1:]])
    return {"a": a, "b": b}.get(formula, formula)


@given(FORMULAS, PAIRS, st.lists(PAIRS, min_size=5, max_size=5))
def test_a_size_is_right_wherever_its_guards_hold(formula, first, others):
    try:
        computed(formula, *first)
    except ZeroDivisionError:
        return
    with assuming(assumptions := Assumptions(first)):
        size = computed(formula, symbol(0), symbol(1))
        is_negative = size < 0
    for pair in [first, *others]:
        if assumptions.hold(values := Values(pair)):
            assert values(size) == computed(formula, *pair)
            assert is_negative == (values(size) < 0)
    assert assumptions.hold(Values(first))


def test_equal_formulas_are_one_object():
    a, b = symbol(0), symbol(1)
    with assuming(Assumptions((5, 7))):
        assert (a * (b - 1) * 6) // (b - 1) is 6 * a
        assert (a + -a % 64) % 64 == 0
        assert a + b - a is b


@pytest.mark.parametrize(
    "use", [int, float, range, hash, repr, lambda n: isinstance(n, int), lambda n: f"{n}"]
)
def test_what_could_tell_it_from_an_integer_needs_the_number(use):
    with assuming(assumptions := Assumptions((5, 7))), pytest.raises(NeedsNumber):
        use(symbol(1) + 1)
    assert list(assumptions.needed) == [1]


def test_the_next_attempt_has_the_numbers_that_were_needed():
    (product, length), assumptions = in_attempts((5, 7), lambda n: (n[0] * n[1], len(range(n[1]))))
    assert (Values((3, 7))(product), length) == (21, 7)
    assert assumptions.hold(Values((3, 7))) and not assumptions.hold(Values((5, 8)))
    assert in_attempts((5, 7), lambda n: list(map(int, n))) is None


def test_one_that_has_escaped_says_so():
    with pytest.raises(TraceError, match="escaped from a compiled function"):
        int(symbol(0))


@pytest.mark.parametrize(("size", "typical"), [(2, 64), (127, 64), (128, 256), (10**6, 2**20)])
def test_typical_values(size, typical):
    with assuming(Assumptions((size,))):
        assert estimate(symbol(0)) == typical


@pytest.mark.parametrize(("size", "limit", "verdict"), [(2, 64, False), (2, 63, True), (127, 64, False)])
def test_a_size_may_pass_a_loose_limit_fourfold(size, limit, verdict):
    with assuming(assumptions := Assumptions((size,))):
        found = exceeds(symbol(0), limit)
    assert found is verdict and assumptions.hold(Values((4 * limit,)))
    assert assumptions.hold(Values((4 * limit + 1,))) is verdict
