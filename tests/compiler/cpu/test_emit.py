"""The code that is written: how much of it there is, what memory it touches, and which CPUs it suits."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from compiler_support import assert_as_eager, kernels, numbers, source
from kernel_support import posing

import autotape as at

X = numbers(40, 40)
SSE2 = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
each_cpu = pytest.mark.parametrize(
    ("prelude", "pose"),
    [
        pytest.param("", {}, id="this CPU"),
        pytest.param(posing(64, 32), {}, id="AVX-512 widths"),
        pytest.param(
            "", SSE2, id="SSE2", marks=pytest.mark.skipif(platform.machine() != "x86_64", reason="not x86")
        ),
    ],
)


def run_apart(code, pose):
    paths = os.pathsep.join(
        [
            *map(str, [Path(__file__).parents[1], Path(__file__).parents[2] / "support"]),
            str(Path(at.__file__).parents[1]),
        ]
    )
    environment = {**os.environ, **pose, "PYTHONPATH": paths}
    command = [sys.executable, "-X", "faulthandler", "-c", code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_equal_kernels_are_emitted_once():
    def layers(count):
        def f(x):
            for _ in range(count):
                x = np.tanh(x @ X)
            return x

        return f

    assert len(kernels(layers(20), X)) == 20
    assert source(layers(20), X).count("define ") == source(layers(1), X).count("define ")


def test_kernels_that_differ_in_one_detail_are_not_shared():
    forms = [
        lambda x: x[1:] - x[:-1],
        lambda x: x[:-1] - x[1:],
        lambda x: 1 / (x * 0.0),
        lambda x: 1 / (x * -0.0),
        lambda x: x.T * 2,
        lambda x: x * 2,
        lambda x: x.max(0),
        lambda x: x.min(0),
        lambda x: x.min(1),
    ]

    def f(*xs):
        return [form(x) for form, x in zip(forms, xs, strict=True)]

    assert len(kernels(f, *[X] * len(forms))) == len(forms)
    assert_as_eager(f, *[X] * len(forms))


def test_the_code_of_a_loop_does_not_depend_on_its_length():
    def code(length):
        f = at.grad(lambda x: at.scan(lambda c, _: (np.sin(c) * x, None), x, length=length)[0].sum())
        return re.sub(r"\d+", "N", source(f, X[0]))

    assert code(10) == code(1000)
    assert code(10**5) == code(10**6)  # a long loop also looks out for Ctrl-C
    assert code(10**7) == code(10**8)  # these also look for Ctrl-C


def test_no_instruction_has_a_fast_math_flag():
    code = source(lambda x: (np.exp(x) * x / 3).sum(), X)
    assert "fmul" in code
    assert not re.search(r"\b(fast|reassoc|contract|nnan|ninf|nsz|arcp|afn)\b", code)


@pytest.mark.parametrize("position", [0, 17, 36])
@pytest.mark.parametrize("bad", [40, -41, 2**32])
def test_a_bad_index_is_reported_from_any_lane_and_the_next_call_works(position, bad):
    f, rows = at.function(lambda x, i: x[i] * 2), np.arange(37)
    with pytest.raises(IndexError, match=f"{bad} .* 40"):
        f(X[0], np.where(rows == position, bad, rows))
    np.testing.assert_array_equal(f(X[0], rows), X[0, :37] * 2)


@pytest.mark.parametrize("size", [3, 7, 37])
def test_the_lanes_past_the_end_count_for_nothing(size):
    def f(x, i):
        return (x + 1).sum(), (1 / x).max(), (-x).max(), x.prod(), (x > 0).all(), x[i - 100].sum()

    assert_as_eager(f, 2.0 ** (np.arange(size) % 3), np.arange(size) + 100)


@each_cpu
def test_no_load_reaches_outside_its_array(prelude, pose):
    code = """
import numpy as np
import autotape as at
from autotape.compiler.program import Program
from compiler_support import fenced, numbers

def f(x, v, i):
    edges = at.grad(lambda t: (t[1:] * v[1:]).sum() + (t[:-1] * v[i[1:]]).sum())(v)
    shifted = at.grad(lambda t: (t[1:, :-1] * x[:-1, 1:]).sum())(x)
    return edges, shifted, v[::-1] + 1, v[::2] + 1, v[::3].sum(), x.T * 2, x.sum(0), x[i] + 1, x.T @ x

for arrays in [(numbers(n, m, dtype="f4"), numbers(n), np.arange(n)[::-1]) for n, m in [(37, 3), (7, 19)]]:
    program = Program(at.function(f).trace(*arrays))
    for at_end in (False, True):
        found = program.run([fenced(array, at_end) for array in arrays])
        for ours, theirs in zip(found, f(*map(at.asarray, arrays)), strict=True):
            np.testing.assert_array_equal(ours, theirs.numpy())
"""
    run_apart(prelude + code, pose)


@each_cpu
@pytest.mark.slow
def test_random_programs_in_small_chunks(prelude, pose):
    code = """
import random
from autotape.compiler.cpu import chunks
from random_programs import draw_program
from test_random_programs import check_program

chunks._GRAIN = 20
for seed in range(10):
    source, arrays = draw_program(random.Random(seed))
    print(source)
    check_program(source, arrays)
"""
    run_apart(prelude + code, pose)


def test_straight_code_shares_its_kernels_and_takes_no_code_for_each_call():
    def code(steps):
        def f(u):
            for rate in iter(np.linspace(0.1, 0.2, steps).tolist()):
                u = u + rate * (np.roll(u, 1) - u)
            return u

        return source(f, np.ones(500))

    assert len(code(50).splitlines()) == len(code(10).splitlines())
