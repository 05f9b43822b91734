"""SciPy's interpolator on a grid shares the values that it was given."""

import numpy as np
import pytest
from scipy import interpolate
from solver_support import assert_like_scipy

import autotape as at


def doubled_later(x, points):
    values = x * x
    grid = interpolate.RegularGridInterpolator((points,), values)
    values *= 2
    return grid([[0.5]])


@pytest.mark.parametrize("points", [np.arange(3.0), np.array([2.0, 1.0, 0.0])])
def test_a_later_write_shows(points):
    assert_like_scipy(lambda x: doubled_later(x, points), np.array([0.3, 0.5, 0.9]))


def test_scipys_own_object_cannot_see_a_tensor_written_into_its_array():
    def filled_later(x):
        grid = interpolate.RegularGridInterpolator((np.arange(3.0),), values := np.zeros(3))
        values[:] = x
        return grid([[0.5]])[0]

    with pytest.raises(NotImplementedError, match="since been written"):
        at.function(at.grad(filled_later))(np.ones(3))


def test_a_change_to_a_spline_of_scipys_is_seen():
    spline = interpolate.CubicSpline([0, 1, 2], [1, 2, 5])
    f = at.function(lambda x: x * spline(0.5))
    before = f(1.0)
    spline.c = 2 * spline.c
    assert f(1.0) == 2 * before
