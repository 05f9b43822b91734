"""The kernels use the CPU's widest vectors, and work on older CPUs too."""

import platform
import re
from pathlib import Path

import numpy as np
import pytest
from kernel_support import posing, run_python

from autotape.kernels.codegen import elementwise_loop
from autotape.kernels.codegen.host import cpu
from autotape.kernels.library import handwritten
from autotape.kernels.library.elementwise import Instruction
from autotape.kernels.runtime import loader
from autotape.kernels.runtime.native.tables import LOOPS

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these tests read x86 instructions")
SINGLE = np.dtype("float32")
SSE2 = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
AVX2 = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
AVX512 = {"NUMBA_CPU_NAME": "x86-64-v4", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+avx512f"}
PRODUCT = r"fmadd\w+|mul"


def map_assembly(name, dtype):
    dtype = np.dtype(dtype)
    return loader.assembly(
        elementwise_loop.source([dtype], [Instruction(name, (0,), dtype)], [1], [1], LOOPS), ["entry"]
    )


def packed(instruction, assembly):
    """How often an arithmetic instruction occurs on the widest registers."""
    register = {16: "xmm", 32: "ymm", 64: "zmm"}[cpu().vector_bytes]
    return len(re.findall(rf"\tv?(?:{instruction})p[sd]\t.*%{register}", assembly))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "softplus"])
def test_vector_math_is_vector_instructions_without_calls(name, dtype):
    assembly = map_assembly(name, dtype)
    assert packed(PRODUCT, assembly) >= 10
    assert not re.search(r"\tcall|\tv?(fmadd\w+|mul|div)s[sd]\t", assembly)


@pytest.mark.parametrize(
    ("name", "variant", "instruction", "least"),
    [
        ("matmul.multiply", (), PRODUCT, 12),
        ("matmul.dots", (), PRODUCT, 3),
        ("reductions.rows", ("add",), "add", 4),
        ("reductions.columns", ("add",), "add", 4),
        ("softmax.cross_entropy", (), PRODUCT, 8),
        ("softmax.cross_entropy_gradient", (), PRODUCT, 8),
        ("gathers.scatter_add", (False,), "add", 1),
    ],
)
@pytest.mark.slow
def test_kernels_are_vector_instructions_that_call_nothing(name, variant, instruction, least):
    assembly = loader.assembly(handwritten.sources(name, SINGLE, *variant), ["entry"])
    assert packed(instruction, assembly) >= least
    # From the entry to numba's function, and to get and free a workspace.
    assert assembly.count("\tcall") <= 1 + 2 * ("malloc" in assembly)
    assert "numba_" not in assembly  # its runtime is absent from a process with a warm cache


@pytest.mark.parametrize(
    ("pose", "widest"), [(SSE2, "x"), (AVX2, "y"), (AVX512, "z")], ids=["SSE2", "AVX2", "AVX-512"]
)
@pytest.mark.slow
def test_code_for_another_cpu_has_its_registers(pose, widest):
    code = f"""
import runpy
globals().update(runpy.run_path({__file__!r}))
print(map_assembly("exp", SINGLE), "----")
print(loader.assembly(handwritten.sources("matmul.dots", SINGLE), ["entry"]))
"""
    listings = run_python(code, **pose).split("----")
    assert [max(re.findall("%([xyz])mm", listing)) for listing in listings] == [widest] * 2


def pass_the_numerical_tests(prelude="", **environment):
    families = ["vector_math", "formulas", "matmul", "reductions", "softmax", "gathers"]
    files = [str(next(Path(__file__).parents[1].rglob(f"test_kernel_{family}.py"))) for family in families]
    chosen = "four_ulp or float32 and (1031 or not every_set_of_axes)"
    arguments = [*files, "-q", "-x", "--tb=short", "-p", "no:cacheprovider", "-k", chosen]
    run_python(f"{prelude}\nimport sys, pytest; sys.exit(pytest.main({arguments}))", **environment)


@pytest.mark.parametrize("pose", [SSE2, AVX2], ids=["SSE2", "AVX2"])
@pytest.mark.slow
def test_the_kernels_work_on_an_older_cpu(pose):
    if not set(pose["NUMBA_CPU_FEATURES"].split(",")) <= set(cpu().features.split(",")):
        pytest.skip("this CPU is older still")
    pass_the_numerical_tests(**pose)


@pytest.mark.slow
def test_the_kernels_work_with_the_widths_and_tiles_of_avx512():
    """LLVM splits the vectors that are too wide for this CPU."""
    if cpu().vector_bytes == 64:
        pytest.skip("all the other tests use these widths")
    pass_the_numerical_tests(posing(64, 32))
