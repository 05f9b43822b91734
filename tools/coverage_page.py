"""Writes docs/coverage.md, by calling, differentiating and tracing every public function.

Run it after adding a function: python tools/coverage_page.py
"""

import functools
import importlib
import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from coverage_samples import GUESSES, SAMPLES, USES

import autotape as at
from autotape.compiler.lowering.storing import kind_of
from autotape.compiler.program import optimise
from autotape.core.tree import flatten
from autotape.errors import TraceError
from autotape.ops import namespace

PAGE = Path(__file__).parents[1] / "docs" / "coverage.md"
INTRODUCTION = """\
# Coverage

Every array function of `at`, and of its modules that have SciPy's names.
[Using NumPy and SciPy code](numpy.md) explains how calls reach them.
`python tools/coverage_page.py` writes this page, by differentiating and tracing each function on small
inputs with default options. Other options and sizes may compile differently: a long sort calls NumPy, and so
does any op on float16, long double or empty arrays. A gradient has ops of its own.

| Column | Entry | Meaning |
|---|---|---|
| Gradient | yes | A gradient flows to at least one argument. The limit names any that gets none. |
| | complex input | It flows only if the input is complex. |
| | no | The result is constant, piecewise constant or not floating point. |
| Each dtype | fused | `at.function` merges the function into the loops around it. |
| | native | It needs a step of its own, which runs without Python. |
| | Python | The compiled code calls NumPy or SciPy through Python, for some or all of its steps. |
| | (blank) | The function does not take that dtype, or not with the sample's values. |
| | constant | The result does not depend on any values, and is computed while tracing. |
| | not traceable | Its shape or type depends on values. `at.function` runs uncompiled; `at.vmap` raises. |
"""

MODULES = [
    *["linalg", "fft", "special", "stats", "integrate", "optimize", "sparse", "sparse.linalg"],
    *["interpolate", "ndimage", "signal", "spatial", "spatial.distance"],
]
DTYPES = np.float64, np.float32, np.complex128, np.int64


def public_functions() -> Iterator[tuple[str, Callable[..., Any]]]:
    """By their names below `at`. A distribution stands for its methods."""
    yield from ((name, getattr(at, name)) for name in sorted(set(namespace.__all__) - {"define_op"}))
    for module in MODULES:
        loaded = importlib.import_module(f"autotape.{module}")
        for name in sorted(loaded.__all__):
            item = getattr(loaded, name)
            if inspect.isroutine(item) or f"{module}.{name}" in USES:
                yield f"{module}.{name}", item
            elif not isinstance(item, type) and not inspect.ismodule(item):
                methods = inspect.getmembers(item, inspect.isroutine)
                yield from ((f"{module}.{name}.{key}", f) for key, f in methods if not key.startswith("_"))


def on_arrays(function: Callable[..., Any], arguments: Any) -> tuple[Callable[..., Any], list[Any]]:
    """The arrays among the arguments, and a function of just those that gives the tensors of the result."""

    def call(*arrays: Any) -> list[at.Tensor]:
        supply = (at.copy(array) for array in arrays)
        given = at.tree_map(lambda x: next(supply) if isinstance(x, np.ndarray) else x, arguments)
        result = function(*given)
        written = given[0] if result is None else result
        return [x for x in flatten(written)[0] if isinstance(x, at.Tensor)]

    return call, [x for x in flatten(arguments)[0] if isinstance(x, np.ndarray)]


def sample_call(name: str, function: Callable[..., Any]) -> tuple[Callable[..., Any], list[Any]]:
    if name in USES:
        use, *given = USES[name]
        return on_arrays(functools.partial(use, function), given)
    listed = SAMPLES.get(name) or SAMPLES.get(name.rpartition(".")[0])
    parameters = inspect.signature(function).parameters.values() if not listed else ()
    count = sum(p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.KEYWORD_ONLY) for p in parameters)
    failure = None
    for arguments in [listed] if listed else [(guess,) * count for guess in GUESSES]:
        call, arrays = on_arrays(function, arguments)
        try:
            call(*arrays)
        except (TypeError, ValueError, IndexError) as error:
            failure = error
        else:
            return call, arrays
    raise LookupError(f"no sample arguments suit at.{name}. Add some to SAMPLES.") from failure


def has_gradient(call: Callable[..., Any], arrays: list[Any]) -> bool:
    rng = np.random.default_rng(0)
    for position in [i for i, array in enumerate(arrays) if array.dtype.kind in "fc"]:
        inputs = list(map(at.tensor, arrays))
        try:
            with at.GradientTape() as tape:
                tape.watch(inputs[position])
                results = [x for x in call(*inputs) if x.dtype.kind in "fc"]
                total = sum(np.sum(x * (rng.normal(size=x.shape) * (1 + 1j))).real for x in results)
            if results and tape.gradient(total, inputs[position], unconnected_gradients="zero").any():
                return True
        except (at.GradientError, TypeError):  # this argument has no gradient, or cannot be complex
            continue
    return False


def gradient_entry(call: Callable[..., Any], arrays: list[Any]) -> str:
    if has_gradient(call, arrays):
        return "yes"
    complex_arrays = [x + 1j * x**2 if x.dtype.kind == "f" else x for x in arrays]
    return "complex input" if has_gradient(call, complex_arrays) else "no"


def fusion_entry(call: Callable[..., Any], arrays: list[Any]) -> str:
    try:
        graph = optimise(at.function(call).trace(*map(at.tensor, arrays)))
    except TraceError:
        return "not traceable"
    if all(value.constant is not None for value in graph.outputs):
        return "constant"
    kinds = set(map(kind_of, graph.nodes)) - {"view"}
    if "callback" in kinds:
        return "Python"
    return "native" if kinds & {"matmul", "native", "control"} else "fused"


def in_dtype(arrays: list[Any], dtype: type) -> list[Any]:
    """Integer arrays are indices, and stay. As integers, the others keep their order and avoid zero."""
    scale = 10 if dtype is np.int64 else 1
    return [(x * scale).astype(dtype) if x.dtype.kind == "f" else x for x in arrays]


def fusion_entries(call: Callable[..., Any], arrays: list[Any]) -> list[str]:
    def entry(given: list[Any]) -> str:
        try:
            call(*given)
        except (TypeError, ValueError, IndexError):
            return ""
        return fusion_entry(call, given)

    return [entry(in_dtype(arrays, dtype)) for dtype in DTYPES]


def limit_of(function: Callable[..., Any]) -> str:
    """From its docstring and, for a method, that of its class."""
    owner = getattr(function, "__self__", None)
    text = "\n\n".join(inspect.getdoc(x) or "" for x in (function, owner) if x is not None)
    limits = re.findall(r"^Limit: (.*?)(?:\n\n|\Z)", text, re.MULTILINE | re.DOTALL)
    sentences = [limit[0].upper() + " ".join(limit.split())[1:] for limit in limits]
    return " ".join(sentences).replace("|", "\\|")


def page() -> str:
    lines, section = [INTRODUCTION.rstrip()], None
    for name, function in public_functions():
        module = max((each for each in MODULES if name.startswith(f"{each}.")), key=len, default="")
        short = name.removeprefix(module).lstrip(".")
        if module != section:
            section = module
            title = f"at.{module}".rstrip(".")
            columns = ["Function", "Gradient", *[dtype.__name__ for dtype in DTYPES], "Limit"]
            lines += ["", f"## {title}", "", f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            sample = sample_call(name, function)
            entries = [f"`{short}`", gradient_entry(*sample), *fusion_entries(*sample), limit_of(function)]
        lines.append(f"| {' | '.join(entries)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
