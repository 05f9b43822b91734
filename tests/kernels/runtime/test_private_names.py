"""What we use of numba, llvmlite and Python beyond their documented names. A new release may change it."""

import ctypes
import random
import sys
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite.binding.newpassmanagers import NewPassManager
from numba.core import errors
from numba.np.numpy_support import as_dtype, from_dtype

from autotape.kernels.library.scalar_code import ScalarCode

DOUBLE = np.dtype(float)


def test_the_types_and_errors_of_numba():
    assert as_dtype(from_dtype(DOUBLE)) == DOUBLE
    assert issubclass(errors.TypingError, errors.NumbaError)
    assert issubclass(errors.UnsupportedBytecodeError, Exception)
    assert (type(numba.float32).__module__, numba.float32.name) == ("numba.core.types.scalars", "float32")
    assert (numba.prange.__module__, numba.prange.__name__) == ("numba.misc.special", "prange")


def test_a_vectorised_function_keeps_its_source():
    def double(x):
        return 2 * x

    assert numba.vectorize(double)._dispatcher.py_func is double


def test_the_version_of_numba_is_in_a_file():
    assert numba.__version__ in Path(numba.__file__).with_name("_version.py").read_text()


def raising(x):
    if x < 0:
        raise ValueError("negative")
    return x


@pytest.mark.parametrize(
    ("body", "draws", "may_raise"),
    [(lambda x: x, False, False), (raising, False, True), (lambda x: x + random.random(), True, None)],
)
def test_numbas_code_shows_whether_it_draws_or_raises(body, draws, may_raise):
    code = ScalarCode("body", body)
    assert code.result_dtypes([DOUBLE], []) == ([DOUBLE], False)
    assert code.draws() == draws
    assert draws or (code.formulas([DOUBLE], []) is None) == may_raise


def test_a_pass_manager_can_be_freed():
    assert callable(NewPassManager._dispose)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the clock has a public name there")
def test_pythons_clock_counts_nanoseconds():
    clock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("_PyTime_GetPerfCounter", ctypes.pythonapi))
    assert time.perf_counter_ns() <= clock() <= time.perf_counter_ns()
