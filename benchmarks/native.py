"""Times library calls and complex numbers inside compiled loops, and measures the memory of forward mode."""

import functools

import numpy as np
from loops import seconds
from overheads import in_new_process
from scipy import linalg, special

import autotape as at

STEPS = 2000
OPS = {
    "cholesky": np.linalg.cholesky,
    "solve": lambda a: np.linalg.solve(a, a[0]),
    "inv": np.linalg.inv,
    "det": np.linalg.det,
    "slogdet": lambda a: np.linalg.slogdet(a)[1],
    "eigh": lambda a: np.linalg.eigh(a)[1],
    "qr": lambda a: np.linalg.qr(a)[0],
    "svd": lambda a: np.linalg.svd(a)[0],
    "solve_triangular": lambda a: linalg.solve_triangular(a, a),
    "cumsum": lambda a: np.cumsum(a, 0),
    "cumprod": lambda a: np.cumprod(a, 1),
    "sort": np.sort,
    "argsort": lambda a: a * np.argsort(a),
    "searchsorted": lambda a: a * np.searchsorted(np.arange(9.0), a),
    "interp": lambda a: np.interp(a, np.arange(9.0), np.arange(9.0) ** 2),
    "whole powers": lambda a: a ** np.arange(3),
    "erf": special.erf,
    "gammaln": special.gammaln,
    "fft": lambda a: np.fft.fft(a).real,
}
FORWARD = """
import pathlib, numpy as np, autotape as at
def kilobytes(name):  # getrusage would give the peak of the parent process
    return int(pathlib.Path("/proc/self/status").read_text().partition(name)[2].split()[0])
def diffused(c):
    u = np.sin(100 * c)
    for _ in range(2000):
        u[1:-1] += c[1:-1] * (u[2:] + u[:-2] - 2 * u[1:-1])
    return u
c = np.random.default_rng(0).uniform(0.1, 0.2, (256, 256))
before = kilobytes("VmRSS:")
at.function(lambda c: at.jvp(diffused, (c,), (c,)))(c)
print((kilobytes("VmHWM:") - before) / 1024)
"""


def scanned(op, matrices):
    return at.scan(lambda total, a: (total + op(a + 1e-9 * total * np.eye(3)).sum(), None), 0.0, matrices)[0]


def two_levels(pulse):
    a, b = 1 + 0j, 0j
    for drive in pulse:
        a, b = a - 0.01j * (0.5 * a + drive * b), b - 0.01j * (drive * a - 0.5 * b)
    return abs(b) ** 2


def two_levels_by_hand(pulse):
    ar, ai, br, bi = 1.0, 0.0, 0.0, 0.0
    for drive in pulse:
        ar, ai, br, bi = (
            ar + 0.01 * (0.5 * ai + drive * bi),
            ai - 0.01 * (0.5 * ar + drive * br),
            br + 0.01 * (drive * ai - 0.5 * bi),
            bi - 0.01 * (drive * ar - 0.5 * br),
        )
    return br**2 + bi**2


def main():
    rng = np.random.default_rng(0)
    matrices = (roots := rng.normal(size=(STEPS, 3, 3))) @ roots.mT + np.eye(3)
    for name, op in OPS.items():
        time = seconds(functools.partial(at.function(functools.partial(scanned, op)), matrices))
        print(f"{name} in a scan over 3 by 3 matrices: {time / STEPS * 1e9:.0f} ns a step")
    pulse = rng.normal(size=20_000)
    for title, transform in (("Value", lambda f: f), ("Gradient", at.grad)):
        calls = [
            functools.partial(at.function(transform(f)), pulse) for f in (two_levels, two_levels_by_hand)
        ]
        assert np.allclose(calls[0](), calls[1]())
        print(f"{title} of a complex loop, over its real form: {seconds(calls[0]) / seconds(calls[1]):.2f}")
    print(f"A jvp through 2,000 steps on a 256 by 256 grid adds {in_new_process(FORWARD):.0f} MB")


if __name__ == "__main__":
    main()
