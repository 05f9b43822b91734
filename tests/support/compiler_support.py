"""Stops the compiler after any pass, and compares compiled results with eager ones."""

import ctypes
import mmap
import os

import numpy as np

import autotape as at
from autotape.compiler.cpu.driver import Driver
from autotape.compiler.lowering.memory import plan_memory
from autotape.compiler.lowering.steps import Control, Kernel
from autotape.compiler.program import optimise, plan_for


def numbers(*shape, dtype="f8", seed=0):
    """Small and whole, so that their sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def optimised(f, *arguments):
    return optimise(at.function(f).trace(*arguments))


def op_names(graph):
    return [node.op.name for node in graph.nodes]


def only(graph, name):
    (node,) = [node for node in graph.nodes if node.op.name == name]
    return node


def planned(f, *arguments):
    plan = plan_for(optimised(f, *arguments))
    plan_memory(plan)
    return plan


def steps_of(plan, kind):
    return [step for step in plan.steps if isinstance(step, kind)]


def kernels(f, *arguments):
    return steps_of(planned(f, *arguments), Kernel)


def loop_body(f, *arguments):
    """The plan of the body of the function's one loop."""
    (loop,) = steps_of(planned(f, *arguments), Control)
    return loop.plans[-1]


def source(f, *arguments):
    return Driver(planned(f, *arguments)).source


def assert_as_eager(f, *arguments, rtol=0):
    """`f` returns a tensor, or a sequence of them. With no `rtol`, they must be equal."""
    tensors = list(map(at.asarray, arguments))
    with np.errstate(all="ignore"):
        expected, found = f(*tensors), at.function(f)(*tensors)
    if isinstance(expected, at.Tensor):
        expected, found = [expected], [found]
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(
            ours.numpy(), theirs.numpy(), rtol, strict=True, err_msg=f"result {position}"
        )


def fenced(array, at_end):
    """A copy that starts, or ends, right at a page whose use kills the process."""
    page = mmap.PAGESIZE
    room = array.nbytes + -array.nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        address, size = ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page)
        if os.name == "nt":
            assert ctypes.windll.kernel32.VirtualProtect(address, size, 1, ctypes.byref(ctypes.c_ulong()))
        else:
            assert ctypes.CDLL(None).mprotect(address, size, 0) == 0
    start = page + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
