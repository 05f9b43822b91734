"""SciPy's ufuncs with three inputs or several results, which `unary` and `binary` cannot declare."""

import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from autotape.core.convert import operand, promote
from autotape.core.dispatch import run, run_unary
from autotape.core.op import ALL_MAGNITUDES, Case, Domain, Family
from autotape.core.tensor import Array, Tensor, TensorLike
from autotape.errors import ArgumentError
from autotape.ops.declare import declared, public
from autotape.ops.numpy.ufuncs import with_options

F = TypeVar("F", bound=Callable[..., object])


class Ternary(Protocol):
    def __call__(
        self, x: TensorLike, y: TensorLike, z: TensorLike, /, out: Any = None, **options: Any
    ) -> Tensor: ...


class SeveralResults(Protocol):
    def __call__(
        self, x: TensorLike, /, *outs: Any, out: Any = None, **options: Any
    ) -> tuple[Tensor, ...]: ...


def _named(call: F, ufunc: np.ufunc, doc: str) -> F:
    call.__name__ = call.__qualname__ = ufunc.__name__
    call.__module__ = sys._getframe(2).f_globals["__name__"]  # the declaring file, where pickle looks
    call.__doc__ = doc
    return public(f"special.{ufunc.__name__}")(call)


def ternary(
    ufunc: np.ufunc,
    inputs: tuple[str, str, str],
    domain: Domain,
    doc: str,
    magnitudes: tuple[float, float] = ALL_MAGNITUDES,
) -> Ternary:
    """Declares a ufunc of three inputs as an op."""
    name, cases = f"special.{ufunc.__name__}", [Case((2,), (), (2,))]
    op = declared(
        name,
        ufunc,
        Family.ELEMENTWISE,
        inputs=inputs,
        ufunc=ufunc,
        domain=domain,
        cases=cases,
        magnitudes=magnitudes,
    )

    def call(x: TensorLike, y: TensorLike, z: TensorLike, /, out: Any = None, **options: Any) -> Tensor:
        if out is not None or options:
            return with_options(call, (x, y, z), out, **options)
        return run(op, promote((x, y, z)), {})

    return _named(call, ufunc, doc)


def part_of(ufunc: np.ufunc, index: int, name: str, domain: Domain = None) -> Callable[[TensorLike], Tensor]:
    """Declares one result of a ufunc as an op, since an elementwise op has only one."""

    def compute(x: Array) -> Array:
        return ufunc(x)[index]

    op = declared(f"special.{name}", compute, Family.ELEMENTWISE, inputs=("x",), domain=domain)

    def call(x: TensorLike) -> Tensor:
        return run_unary(op, operand(x), {})

    call.__name__ = f"special.{ufunc.__name__}"
    return call


def joined(ufunc: np.ufunc, *parts: Callable[[TensorLike], Tensor], doc: str) -> SeveralResults:
    """The function that gives all of a ufunc's results."""

    def call(x: TensorLike, /, *outs: Any, out: Any = None, **options: Any) -> tuple[Tensor, ...]:
        targets = (*outs, *[None] * (len(parts) - len(outs))) if out is None else out
        if not isinstance(targets, tuple) or len(targets) != len(parts) or (outs and out is not None):
            raise ArgumentError(
                f"{ufunc.__name__} has {len(parts)} results. Pass one `out` for each, as a tuple."
            )
        if outs or out is not None:
            x = operand(x).copy()  # it may be among the targets
        return tuple(with_options(f, (x,), to, **options) for f, to in zip(parts, targets, strict=True))

    return _named(call, ufunc, doc)
