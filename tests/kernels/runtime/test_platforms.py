"""Symbols, limits on threads, and threads that Python runs at once."""

import os
import threading

import numpy as np
import pytest
import threadpoolctl
from llvmlite import binding as llvm

import autotape as at
from autotape.kernels.runtime import cores, loader, pool, symbols

CALLER = """
declare float @{0}(float, float)
define float @entry(float %x) {{
  %y = call float @{0}(float %x, float 4.0)
  ret float %y
}}"""


def test_code_that_calls_a_missing_function_is_not_loaded():
    assert loader.load("calls hypotf", lambda: [CALLER.format("hypotf")], ["entry"]).address("entry")
    with pytest.raises(at.AutotapeError, match="calls no_such_function, which"):
        loader.load("calls nothing", lambda: [CALLER.format("no_such_function")], ["entry"])


@pytest.mark.parametrize("triple", ["arm64-apple-darwin", "aarch64-linux-gnu", "x86_64-pc-windows-msvc"])
def test_the_symbols_of_each_format(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(triple + "-elf" * ("windows" in triple))
    except RuntimeError:
        pytest.skip("this llvmlite has no such target")
    code = target.create_target_machine(jit=True).emit_object(llvm.parse_assembly(CALLER.format("outside")))
    assert set(symbols.undefined(code)) - {"_fltused"} == {"outside"}


@pytest.fixture
def host(monkeypatch, tmp_path):
    """One of 64 cores. Gives the default count of threads, for these files and variables."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "membership")

    def default(files, variables):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        for name in ("AUTOTAPE_NUM_THREADS", "OMP_NUM_THREADS", "PYTHON_CPU_COUNT"):
            monkeypatch.setenv(name, variables.get(name, ""))
        monkeypatch.setattr(pool, "_threads", None)
        return at.get_num_threads()

    return default


FIRST_VERSION = {"membership": "4:memory:/a\n3:cpu,cpuacct:/a", "cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "variables", "count"),
    [
        ({}, {}, 48),
        ({}, {"OMP_NUM_THREADS": "3"}, 3),
        ({}, {"OMP_NUM_THREADS": "4,2"}, 4),
        ({}, {"OMP_NUM_THREADS": "100"}, 48),
        ({}, {"OMP_NUM_THREADS": "many", "PYTHON_CPU_COUNT": "default"}, 48),
        ({}, {"OMP_NUM_THREADS": "1", "AUTOTAPE_NUM_THREADS": "5"}, 5),
        ({}, {"PYTHON_CPU_COUNT": "6"}, 6),
        ({"membership": "0::/", "cpu.max": "250000 100000"}, {}, 3),
        ({"membership": "0::/", "cpu.max": "max 100000"}, {}, 48),
        ({"membership": "0::/a/b", "a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, {}, 1),
        ({**FIRST_VERSION, "cpu,cpuacct/cpu.cfs_quota_us": "200000"}, {}, 2),
        ({**FIRST_VERSION, "cpu,cpuacct/cpu.cfs_quota_us": "-1"}, {}, 48),
    ],
)
def test_the_default_count_of_threads(host, files, variables, count):
    assert host(files, variables) == count


@pytest.mark.parametrize("user_api", [None, "autotape"])
def test_threadpoolctl_limits_the_threads(user_api):
    before = at.get_num_threads()
    with threadpoolctl.threadpool_limits(before + 1, user_api):
        assert at.get_num_threads() == before + 1
    assert at.get_num_threads() == before


@pytest.mark.parametrize("limit", [-1, 0, 1])
def test_a_limit_below_one_is_no_limit(limit):
    expected = 1 if limit == 1 else at.get_num_threads()
    with threadpoolctl.threadpool_limits(limit, "autotape"):
        assert at.get_num_threads() == expected


def in_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()


def test_a_new_thread_is_outside_its_parents_tape():
    x, made = at.Variable(2.0), []
    with at.GradientTape() as tape:
        in_thread(lambda: made.append(at.grad(np.sin)(0.0)))
        y = x * x
        in_thread(lambda: x.assign(5.0))
    assert (made, tape.gradient(y, x), x) == ([1], 4, 5)


def test_arguments_may_change_in_another_thread():
    first, is_done = at.function(lambda items, more: items["x"] + 1), threading.Event()
    items, more = {"x": np.zeros(3), "y": np.zeros(3)}, [np.zeros(3)]

    def change():
        while not is_done.is_set():
            items["y"], more[:] = np.zeros(3), [np.zeros(3)]

    first(items, more)
    (thread := threading.Thread(target=change)).start()
    try:
        assert all(first(items, more).sum() == 3 for _ in range(3000 if cores.FREE_THREADED else 30))
    finally:
        is_done.set()
        thread.join()
