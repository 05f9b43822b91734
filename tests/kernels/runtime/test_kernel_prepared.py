"""Launches that are remembered by the layout of their arrays."""

import gc
import sys
import weakref

import numpy as np
import pytest
from kernel_support import layouts, run_python, whole_numbers

import autotape as at
from autotape.kernels.library.matmul import matmul
from autotape.kernels.runtime.launchers import ByLayout


def counting():
    planned = []

    @ByLayout
    def describe(x, *options):
        planned.append(description := (x.shape, x.strides, x.dtype, *options))
        return lambda *_: description

    return describe, planned


def test_each_layout_is_planned_once_and_gets_its_own_plan():
    describe, planned = counting()
    arrays = [x for dtype in "fdiI?" for x in layouts(np.ones((3, 4), dtype)).values()]
    arrays += [np.ones(()), np.ones((1,) * 64), np.ones((4, 3)), np.ones(12)]
    for _ in range(2):
        for x in arrays:
            for axis in ((0,), (1,)):
                assert describe.call(x.view(), axis) == (x.shape, x.strides, x.dtype, axis)
    assert len(planned) == 2 * len(arrays)


def test_a_new_thread_count_needs_new_plans():
    describe, planned = counting()
    before = at.get_num_threads()
    for count in (before + 1, before, before):
        at.set_num_threads(count)
        describe.call(np.ones(2))
    assert len(planned) == 2


def test_threads_may_make_their_first_launches_together():
    code = """
import sys, threading, numpy as np, autotape as at
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-6)
x, barrier = at.ones((256, 256)), threading.Barrier(8)

def work(_):
    barrier.wait()
    return sum(float(y.max()) for _ in range(20) for y in (x.sum(0), at.nn.softmax(x), at.exp(x - 1)))

print(*set(ThreadPoolExecutor(8).map(work, range(8))))
"""
    assert float(run_python(code)) == 20 * (256 + 1 / 256 + 1)


@pytest.mark.filterwarnings("error")
def test_other_objects_are_neither_remembered_nor_kept():
    class Option:
        pass

    describe, planned = counting()
    reference = weakref.ref(option := Option())
    assert describe.call(np.ones(2), [1])[-1] == [1]
    assert describe.call(np.ones(2), option)[-1] is option
    del option, planned[:]
    assert reference() is None


def test_a_planner_may_raise():
    with pytest.raises(AttributeError, match="shape"):
        counting()[0].call(3)


def test_launches_leak_no_references():
    x, y = whole_numbers((70, 80), "f"), whole_numbers((80, 90), "f")
    matmul(x, y), at.tanh(x.T)
    gc.collect()  # other tests' garbage refers to the dtype too
    before = list(map(sys.getrefcount, (x, y, x.dtype)))
    results = [weakref.ref(r) for _ in range(50) for r in (matmul(x, y), at.tanh(x.T)._data)]
    assert list(map(sys.getrefcount, (x, y, x.dtype))) == before
    assert not any(reference() is not None for reference in results)


@pytest.mark.parametrize("shapes", [((1,), (1, 3)), ((1, 1), (1, 3)), ((2, 1), (1, 3)), ((2,), (2, 3))])
def test_a_zero_does_not_hide_a_nan_in_a_small_product(shapes):
    x, y = np.zeros(shapes[0]), np.full(shapes[1], np.nan)
    assert np.isnan(matmul(x, y)).all()
    assert np.isnan(matmul(y.T, x.T)).all()
