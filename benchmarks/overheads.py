"""Times what does not depend on the arithmetic: starting, compiling, calling, and growth with length."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
from libraries import Autotape
from workloads import WORKLOADS

import autotape as at

FIRST_GRADIENT = """
import numpy as np, autotape as at
at.grad(lambda w: at.nn.cross_entropy(np.tanh(w @ w), np.zeros(300, int)))(np.ones((300, 300), np.float32))
"""
FIRST_CALL = """
import time, numpy as np, autotape as at
def chain(x):
    for i in range({ops} // 3):
        x = np.tanh(x * 0.9 + i / {ops})
    return x.sum()
start = time.perf_counter()
at.function(at.grad(chain))(np.ones(8))
print(time.perf_counter() - start)
"""


def in_new_process(code, **environment):
    """The time that it took, or that it printed."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    return float(printed or time.perf_counter() - start)


def chain(x, length):
    for _ in range(length):
        x = x * 1.000001
    return x


def share_in_profile(compiled):
    """How much of a CNN step's wall time the rows of its profile add up to."""
    build, *arrays = WORKLOADS["convolutional"]()
    xp = Autotape(compiled)
    step, arguments, shares = xp.prepare(build(xp)), at.tree_map(at.tensor, arrays), []
    for _ in range(30):
        with at.profile() as profile:
            step(*arguments)
        shares.append(sum(event.seconds for event in profile.events) / profile.seconds)
    return statistics.median(shares)


def main():
    starts = {"`import numpy`": "import numpy", "`import autotape`": "import autotape"}
    rows = {
        f"A new process: {title}": f"{statistics.median(in_new_process(code) for _ in range(7)):.2f} s"
        for title, code in {**starts, "first gradient, warm cache": FIRST_GRADIENT}.items()
    }
    for ops in (300, 3000):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (
                in_new_process(FIRST_CALL.format(ops=ops), AUTOTAPE_CACHE_DIR=cache) for _ in range(2)
            )
        rows[f"First call of a compiled gradient of {ops:,} ops in a loop, empty and warm cache"] = (
            f"{cold:.2f} s, {warm:.2f} s"
        )
    f, x = at.function(lambda a, b: a * b + a), at.ones(8)
    rows["Calling a small compiled function"] = (
        f"{min(timeit.repeat(lambda: f(x, x), number=10_000)) * 100:.1f} µs"
    )
    for length in (10**5, 10**6):
        seconds = timeit.timeit(lambda n=length: at.grad(chain)(np.ones(2).sum(), n), "gc.enable()", number=1)
        rows[f"Eager gradient of a chain of {length:,} ops"] = f"{seconds:.1f} s"
    rows["Share of a CNN step that its profile accounts for, eager and compiled"] = (
        f"{share_in_profile(False):.0%}, {share_in_profile(True):.0%}"
    )
    print(
        "| What | Time |\n|---|--:|", *[f"| {title} | {figure} |" for title, figure in rows.items()], sep="\n"
    )


if __name__ == "__main__":
    main()
