"""What the kernel tests, and the processes that they start, share."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import autotape as at
from autotape.kernels.library import gathers, rows
from autotape.kernels.library.elementwise import Instruction, Map
from autotape.kernels.library.matmul import matmul
from autotape.kernels.library.reductions import reduce

FLOATS = ["float32", "float64"]


def formula(name, *arrays):
    """One formula through its kernel, whatever the size of the arrays. The result has the first's dtype."""
    step = Instruction(name, tuple(range(len(arrays))), arrays[0].dtype)
    return Map(tuple(a.dtype for a in arrays), (step,), (len(arrays),)).launcher(arrays)(*arrays)[0]


def whole_numbers(shape, dtype, seed=0):
    """Their sums and products are exact in any order, so a kernel must match NumPy to the bit."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def layouts(x):
    """The same values, stored in different ways."""
    backwards = (slice(None, None, -1),) * x.ndim
    return {
        "contiguous": x,
        "fortran": np.asfortranarray(x),
        "strided": np.repeat(x, 2, axis=-1)[..., ::2],
        "padded": np.concatenate([x, x[..., :1]], axis=-1)[..., :-1],
        "reversed": x[backwards].copy()[backwards],
    }


def _random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


# Each is large enough to be shared among threads, and rounds differently if its order changes.
WORKLOADS = {
    "maps": lambda: [np.asarray(at.tanh(_random(300_001))), np.asarray(at.add(_random(701, 333), 0.1))],
    "matmul": lambda: [
        matmul(_random(211, 700), _random(700, 301)),
        matmul(_random(700, 2100).T, _random(130, 700).T),
        matmul(_random(9, 50_000), _random(50_000, 7)),
        matmul(_random(5, 40, 90), _random(5, 90, 70)),
        matmul(_random(501, 1001), _random(1001)),
        matmul(_random(3, 403), _random(403, 1501)),
        matmul(_random(7, 403), _random(1501, 403).T),
    ],
    "convolution": lambda: [
        np.asarray(part)
        for part in at.grad(lambda x, w: (at.nn.conv2d(x, w) ** 2).sum(), (0, 1))(
            _random(9, 20, 21, 24), _random(3, 3, 24, 80)
        )
    ],
    "reductions": lambda: [reduce(np.add, _random(701, 1501), axis, False) for axis in [(0,), (1,), (0, 1)]],
    "softmax": lambda: [rows.along_axis("softmax.softmax", 1, _random(1001, 301))],
    "scatter": lambda: [gathers.scatter_add(_random(20_000, 33), [np.arange(20_000) ** 2 % 50], (50, 33))],
    "sparse": lambda: [
        np.asarray(at.sparse.csr_array(_random(3001, 901) * (_random(3001, 901) > 1)) @ _random(901, 3))
    ],
    "decompositions": lambda: [np.asarray(at.function(np.linalg.eigh)(_random(5001, 3, 3).astype(float))[1])],
}


def digest(*names):
    results = [result for name in names or WORKLOADS for result in WORKLOADS[name]()]
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()


def posing(vector_bytes, registers):
    """Code for the start of a process, after which kernels are made for other registers."""
    return f"""
from autotape.kernels.codegen import host
assert not host.cpu.cache_info().currsize
host.Cpu = lambda name, features, *_, Cpu=host.Cpu: Cpu(name, features, {vector_bytes}, {registers})
"""


def start_python(code, **environment):
    paths = os.pathsep.join([str(Path(__file__).parent), str(Path(at.__file__).parents[1])])
    environment = {**os.environ, "PYTHONPATH": paths, **{k: str(v) for k, v in environment.items()}}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, text=True, **pipes)


def output_of(process):
    try:
        out, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, out + errors
    return out.strip()


def run_python(code, **environment):
    return output_of(start_python(code, **environment))
