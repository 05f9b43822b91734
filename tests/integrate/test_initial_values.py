"""ODEs under SciPy's names give SciPy's solutions, and derivatives that are right or NaN."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate
from solver_support import assert_all_modes, assert_like_scipy, compiled

import autotape as at
from autotape.integrate.initial_values import EVENT_ROOM, FIRST_ROOM
from autotape.transforms.sparse_jacobian import FEWEST_COLUMNS

P, T, TIGHT = np.array([1.5, 1.0, 3.0, 0.8]), np.linspace(0, 2, 5), {"rtol": 1e-10, "atol": 1e-11}
solve_ivp, slow = at.integrate.solve_ivp, pytest.mark.slow


def predators(t, y, p=P):
    return [p[0] * y[0] - p[1] * y[0] * y[1] + math.sin(t), y[0] * y[1] - p[2] * y[1]]


def landing(t, y, *_):
    return y[0]


landing.terminal, landing.direction = True, -1


@pytest.mark.parametrize(
    "method", ["RK45", pytest.param("RK23", marks=slow), pytest.param("DOP853", marks=slow)]
)
def test_the_steps_are_scipys(method):
    for span in ((0, 3), (1, -0.5)):
        ours, theirs = (
            f(predators, span, [1, 1], method, dense_output=True) for f in (solve_ivp, integrate.solve_ivp)
        )
        assert_allclose(ours.t, theirs.t, rtol=1e-7)
        assert_allclose(ours.y, theirs.y, rtol=1e-7)
        assert_allclose(ours.sol([0.1, 0.7]), theirs.sol([0.1, 0.7]), rtol=1e-7)
        assert (ours.status, ours.success, ours.message, ours.t_events) == (0, True, theirs.message, None)


def solved(p, *more, span=(0, 2), **options):
    return integrate.solve_ivp(predators, span, p[2:], *more, args=(p,), **TIGHT, **options)


def thrown(p, *events):
    return integrate.solve_ivp(
        lambda t, y: [y[1], -p[0] * y[0] - p[1]], (0, 9), p[2:], events=events, **TIGHT
    )


def checked(p):
    found = solved(p, t_eval=T)
    if not found.success:
        raise RuntimeError(found.message)
    prey, hunters = found.y
    return prey * hunters + found.t


PROGRAMS = {
    "checked": checked,
    "ends": lambda p: solved(p, span=(p[3], p[2])).y[:, -1],
    "stiff": lambda p: solved(p, "Radau", T * p[3]).y,
    "terminal": lambda p: thrown(p, landing).t_events[0],
}
RARE_PROGRAMS = {
    "eighth order": lambda p: solved(p, "DOP853", T * p[3]).y,
    "backwards": lambda p: solved(p, "RK45", T[::-1] / 4, span=(0.5, 0)).y,
    "dense": lambda p: solved(p, dense_output=True).sol(p[1::2]),
    "state at an event": lambda p: thrown(p, landing).y_events[0][0, 1] + thrown(p, landing).t[-1],
    "recurring event": lambda p: thrown(p, lambda t, y: y[1] - p[3] / 2).t_events[0][-1],
    "odeint": lambda p: integrate.odeint(lambda y, t: predators(t, y, p), p[2:], T + p[3], **TIGHT),
    "complex": lambda p: integrate.solve_ivp(lambda t, y: 1j * p[:2] * y, (0, 1), p[2:] + 0j, **TIGHT).y[
        :, -1
    ],
    "stiff and complex": lambda p: integrate.solve_ivp(
        lambda t, y: 1j * p[:2] * y, (0, 1), p[2:] + 0j, "BDF", **TIGHT
    ).y[:, -1],
    "kink": lambda p: integrate.solve_ivp(
        lambda t, y: np.where(y > p[1], p[1] - y, 0) - p[0], (0, 3), p[2:], **TIGHT
    ).y[0, -1],
    "constant jump": lambda p: integrate.solve_ivp(
        lambda t, y: (p[0] if t < 1 else 0) - y, (0, 3), p[2:], **TIGHT
    ).y[0][-1],
}


@pytest.mark.parametrize("name", [*PROGRAMS, *[pytest.param(name, marks=slow) for name in RARE_PROGRAMS]])
def test_as_written_for_scipy(name):
    assert_like_scipy(
        (PROGRAMS | RARE_PROGRAMS)[name], P, step=1e-3 if "k" in name or "jump" in name else 1e-4
    )


@slow
def test_all_modes():
    assert_all_modes(
        lambda p: solve_ivp(lambda t, y: -p[0] * y**2, (0, 2), p[1:], "RK45", T, **TIGHT).y, P[:2]
    )


@slow
def test_second_derivatives_of_an_event_of_a_stiff_solution():
    def time(rate):
        return solve_ivp(lambda t, y: -rate * y - 1, (0, 9), [1], "Radau", events=landing, **TIGHT).t_events[
            0
        ][0]

    expected = at.grad(at.grad(lambda rate: np.log1p(rate) / rate))(0.7)
    assert_allclose(compiled(lambda rate: at.hvp(time, rate, 1.0))(0.7), expected, rtol=1e-5)


@slow
def test_under_check_op():
    def end(y0, rate):
        return solve_ivp(lambda t, y: -rate * y, (0, 1), y0.reshape(1), t_eval=[1.0], **TIGHT).y

    at.testing.check_gradients(end, np.array(0.7), np.array(1.3))


def test_slopes_at_an_equilibrium_are_accurate():
    def end(force):
        return solve_ivp(lambda t, y: force * np.cos(20 * t) - y, (0, 5), [0.0], rtol=1e-8, atol=1e-10).y[
            0, -1
        ]

    assert_allclose(at.grad(end)(0.0), (np.cos(100) + 20 * np.sin(100) - np.exp(-5)) / 401, rtol=1e-5)


@slow
def test_a_stiff_solution_is_right_between_its_steps():
    times = np.linspace(0, 10, 50)
    found = solve_ivp(lambda t, y: -1e6 * (y - np.cos(t)) - np.sin(t), (0, 10), [1], "BDF", times, rtol=1e-6)
    assert_allclose(found.y[0], np.cos(times), atol=2e-5)


@slow
@pytest.mark.parametrize("n", [FEWEST_COLUMNS - 1, 4 * FEWEST_COLUMNS])
def test_a_stiff_grid(n):
    wave = np.sin(2 * np.pi * np.arange(n) / n)

    def amplitude(d):
        rates = lambda t, u: d * n**2 * (np.roll(u, 1) + np.roll(u, -1) - 2 * u)  # noqa: E731
        return solve_ivp(rates, (0, 0.1), wave, "Radau", rtol=1e-7, atol=1e-9).y[:, -1] @ wave / (n / 2)

    decay = -0.1 * (2 * n * np.sin(np.pi / n)) ** 2
    assert_allclose(
        compiled(at.value_and_grad(amplitude))(0.5), np.exp(decay / 2) * np.array([1, decay]), rtol=1e-5
    )


def test_a_failure_is_reported_and_has_no_finite_slope():
    def blown_up(y0):
        return solve_ivp(lambda t, y: y**2, (0, 2), y0, t_eval=T)

    ours, theirs = blown_up([0.8]), integrate.solve_ivp(lambda t, y: y**2, (0, 2), [0.8], t_eval=T)
    assert (ours.status, ours.success, ours.message) == (-1, False, theirs.message)
    assert_allclose(ours.y, theirs.y)
    assert np.isnan(at.grad(lambda y0: blown_up(y0).y.sum())(np.array([0.8]))).all()


@slow
def test_compiled_code_sees_a_solution_that_ends_early():
    f = at.function(lambda y0: integrate.solve_ivp(lambda t, y: y**2, (0, 2), y0, t_eval=T).y)
    assert f(np.array([0.1])).shape == (1, 5)
    with pytest.warns(RuntimeWarning, match="ended before"):
        assert f(np.array([0.8])).shape == (1, 3)
    with pytest.warns(integrate.ODEintWarning):
        assert np.isnan(at.integrate.odeint(lambda y, t: y**2, 0.8, T)[3:]).all()


def in_a_loop(t, y, p):
    rates = np.zeros(40)
    for i in range(40):
        rates[i] = p[1] if y[i] > p[0] else 3.0
    return rates


@pytest.mark.parametrize(
    "rates",
    [
        lambda t, y, p: p[1] if t < p[0] else 0.0,
        pytest.param(lambda t, y, p: 0.0 if t > 5 else 1.0 if y[0] > p[0] else 2.0, marks=slow),
        pytest.param(lambda t, y, p: t % p[0], marks=slow),
        pytest.param(in_a_loop, marks=slow),
    ],
)
def test_a_jump_that_moves_has_no_finite_slope(rates):
    slopes = compiled(
        at.grad(
            lambda p: solve_ivp(rates, (0, 2), np.zeros(40 if rates is in_a_loop else 1), args=(p,)).y[0, -1]
        )
    )(P[:2])
    assert np.isnan(slopes[0])


@slow
def test_more_steps_and_events_than_there_was_room_for():
    for count in (EVENT_ROOM, EVENT_ROOM + 1):
        end = np.pi * (count + 0.2)
        found = solve_ivp(
            lambda t, y: -np.sin(t), (0, end), [1], events=lambda t, y: y[0], max_step=0.5, **TIGHT
        )
        assert_allclose(found.t_events[0], np.pi * (0.5 + np.arange(count)))
    for count in (FIRST_ROOM - 1, FIRST_ROOM + 1):
        found = solve_ivp(lambda t, y: 1.0, (0, count), [0], first_step=1.0, max_step=1.0)
        assert_allclose(found.y[0], np.arange(count + 1))


@slow
def test_an_events_attributes_are_read_on_each_call():
    def crossing(t, y):
        return y[0] - 0.5

    crossing.terminal = False
    end = at.function(
        lambda y0: integrate.solve_ivp(lambda t, y: -y, (0, 2), y0, events=crossing, **TIGHT).t[-1]
    )
    assert_allclose(end(np.ones(1)), 2)
    crossing.terminal = True
    assert_allclose(end(np.ones(1)), np.log(2))


@slow
def test_rates_with_effects_run_uncompiled():
    calls = []

    def counted(t, y, rate):
        calls.append(None)
        return -rate * y

    with pytest.warns(RuntimeWarning, match="uncompiled"):
        slope = at.grad(lambda k: solve_ivp(counted, (0, 1), [1.0], args=(k,), rtol=1e-6).y[0, -1])(0.5)
    assert_allclose(slope, -np.exp(-0.5), rtol=1e-4)
    assert len(calls) > 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "Euler"}, "method"),
        ({"t_eval": [0, 3]}, "within"),
        ({"t_eval": [1, 0.5]}, "run from"),
        ({"atol": [1, 2, 3]}, "atol"),
        ({"min_step": 0.1}, "min_step"),
        ({"y0": [1, np.nan]}, "finite"),
        ({"y0": [1, 2, 3]}, "must match"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(at.AutotapeError, match=message):
        solve_ivp(predators, (0, 2), **{"y0": [1, 1], **options})


def test_scipys_own_function_names_ours():
    with pytest.raises(at.GradientError, match=r"at\.integrate\.solve_ivp"):
        at.grad(lambda p: solved(p).y.sum())(P)


def test_the_slope_by_a_tiny_parameter():
    def end(rest):
        return solve_ivp(lambda t, y: [y[1], rest - y[0]], (0, 50), [1e-9, 0], rtol=1e-8, atol=1e-8).y[0, -1]

    assert_allclose(compiled(at.grad(end))(1e-9), 1 - np.cos(50), atol=1e-5)


def test_values_alone_take_scipys_steps_and_a_tape_gets_its_own():
    def end(force):
        return integrate.solve_ivp(lambda t, y: force * np.cos(20 * t) - y, (0, 5), [1.0], rtol=1e-6).y[0, -1]

    function = at.function(end)
    assert_allclose(function(0.0), end(0.0), rtol=1e-12)
    assert_allclose(at.grad(function)(0.0), (np.cos(100) + 20 * np.sin(100) - np.exp(-5)) / 401, rtol=1e-3)


@slow
def test_odeint_sees_a_pulse_that_its_times_resolve():
    found = at.integrate.odeint(lambda y, t: np.interp(t, [60, 62, 64], [0, 5, 0]), 1.0, np.arange(100.0))
    assert_allclose(found[-1], 11, rtol=1e-5)


@slow
def test_a_kink_that_moves_has_no_finite_curvature():
    def end(start):
        return solve_ivp(lambda t, y: np.maximum(t - start, 0), (0, 2), [0.0], **TIGHT).y[0, -1]

    assert_allclose(compiled(at.value_and_grad(at.grad(end)))(0.5), [-1.5, np.nan], rtol=1e-5)


def test_a_write_into_the_state_raises():
    def clamped(t, y):
        y[y < 0] = 0
        return -y

    with pytest.raises(NotImplementedError, match="into a copy"):
        solve_ivp(clamped, (0, 1), [-1.0])


@pytest.mark.parametrize("mode", [lambda f: f, at.function], ids=["eager", "compiled"])
def test_a_batch_takes_the_steps_of_its_examples(mode):
    def end(rate):
        return at.integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-9, atol=1e-12).y[0, -1]

    rates = at.tensor([0.55, 3.0])
    np.testing.assert_allclose(mode(at.vmap(end))(rates), [end(rate) for rate in rates], rtol=1e-13)
