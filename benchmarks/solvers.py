"""Times derivatives through solvers beside SciPy's values, and measures a large sparse Jacobian."""

import functools
import time
from pathlib import Path

import numpy as np
from loops import seconds
from scipy import integrate, sparse

import autotape as at

TIMES = np.linspace(0.5, 10, 20)


def predators(p):
    def rates(t, y):
        return [y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])]

    return np.sum(integrate.solve_ivp(rates, (0, 10), [1, 1], t_eval=TIMES, rtol=1e-8, atol=1e-8).y ** 2)


def reaction(p):
    def rates(t, y):
        formed, returned, paired = 0.04 * p[0] * y[0], 1e4 * p[1] * y[1] * y[2], 3e7 * p[2] * y[1] ** 2
        return [returned - formed, formed - returned - paired, paired]

    return np.sum(
        integrate.solve_ivp(rates, (0, 1e3), [1, 0, 0], "Radau", 100 * TIMES, rtol=1e-7, atol=1e-10).y ** 2
    )


def conduction(sinks, side=120):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = sparse.kronsum(line, line) + sparse.diags_array(sinks)
    return np.sum(sparse.linalg.spsolve(matrix.tocsc(), np.ones(side**2)) ** 2)


def diffusion(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u + u**3


def megabytes(name):
    return int(Path("/proc/self/status").read_text().partition(name)[2].split()[0]) / 1024


def main():
    for side in (100, 1000):
        u, slopes, before = np.ones((side, side)), at.jacobian(diffusion, sparse=True), megabytes("VmRSS:")
        start, entries = time.perf_counter(), slopes(u).nnz
        first, added = time.perf_counter() - start, megabytes("VmHWM:") - before
        later = seconds(functools.partial(slopes, u)) * 1e3
        print(f"Jacobian, {entries:,} entries: first {first:.1f} s and {added:.0f} MB, then {later:.2f} ms")
    for title, f, x in (
        ("Predators and prey, RK45", predators, np.array([1.5, 1, 3, 1])),
        ("Robertson's reaction, stiff", reaction, np.ones(3)),
        ("`spsolve` with 14,400 unknowns", conduction, np.ones(120**2)),
    ):
        both, start = at.function(at.value_and_grad(f)), time.perf_counter()
        value, first = both(x)[0], time.perf_counter() - start
        assert np.isclose(value, f(x), rtol=1e-5)
        ours, theirs = (seconds(functools.partial(each, x)) * 1e3 for each in (both, f))
        print(f"{title}: {ours:.2f} ms (first {first:.1f} s); SciPy: {theirs:.1f} ms")


if __name__ == "__main__":
    main()
