"""What the tests of the tape share."""

import contextlib

from numpy.testing import assert_allclose

import autotape as at


@contextlib.contextmanager
def watching(*tensors, **options):
    with at.GradientTape(**options) as tape:
        tape.watch(tensors)
        yield tape


def assert_right_or_refused(compute, expected):
    try:
        gradient = compute()
    except at.GradientError:
        return
    assert_allclose(gradient.numpy(), expected, rtol=1e-14)
