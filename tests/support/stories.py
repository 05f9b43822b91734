"""Runs code with and without `at.function`, and compares. A warning that it runs uncompiled is an error."""

import copy
import dataclasses
import types

import numpy as np

import autotape as at


def assert_alike(found, expected, rtol=1e-9):
    if dataclasses.is_dataclass(expected) or isinstance(expected, types.SimpleNamespace):
        assert type(found) is type(expected)
        found, expected = vars(found), vars(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        assert type(found) is type(expected) and len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, rtol)
    elif expected is None or isinstance(expected, str):
        assert found == expected
    else:
        found, expected = np.asarray(found), np.asarray(expected)
        assert found.shape == expected.shape
        slack = 1e-4 if expected.dtype == np.float32 else rtol
        np.testing.assert_allclose(found, expected, rtol=slack, atol=slack)
        assert not expected.ndim or found.dtype == expected.dtype


def same(story):
    """`story(compiled)` yields what it sees. It makes a test of that name."""

    def told(compiled):
        return [at.tree_map(copy.copy, seen) for seen in story(compiled)]

    def test():
        assert_alike(told(at.function), expected := told(lambda f: f))
        assert expected

    return test


def assert_as_written(f, *calls):
    """One compiled function serves all the calls, and does to their arguments what `f` does."""
    compiled = at.function(f)
    for args in calls:
        ours, theirs = (copy.deepcopy(args if type(args) is tuple else (args,)) for _ in range(2))
        assert_alike((compiled(*ours), ours), (f(*theirs), theirs))
    return compiled


def differences(f, x, step=1e-6):
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + h) - f(x - h)) / (2 * step) for h in moves], x.shape)


def assert_differentiates(f, *points):
    """The value, and the gradient with the tape inside and outside the compiled function."""
    points = [np.array(x, float) for x in points]
    inside, outside = at.function(at.value_and_grad(f)), at.value_and_grad(at.function(f))
    for x in points:
        expected = f(x.copy()), differences(f, x)
        assert_alike(inside(x), expected, 1e-5)
        assert_alike(outside(x), expected, 1e-5)
    return inside
