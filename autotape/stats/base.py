"""What the distributions share: parameters, freezing, `loc` and `scale`, and the edges of the support."""

import inspect
from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np

from autotape.core.convert import cast, promote
from autotape.core.tensor import Tensor, TensorLike
from autotape.errors import ArgumentTypeError
from autotape.ops.numpy import elementwise as ew
from autotape.ops.numpy.logic import isnan

DOUBLE = np.dtype(np.float64)


def real_operands(name: str, *arguments: TensorLike) -> tuple[list[Tensor], np.dtype[Any]]:
    """The arguments as tensors, and the floating-point dtype of a result."""
    *tensors, zero = promote((*arguments, 0.0))  # with a float, 300 need not fit beside uint8 counts
    dtype = zero.dtype
    if dtype.kind == "c":
        raise ArgumentTypeError(f"at.stats.{name} takes real arguments, not {dtype}")
    return tensors, np.promote_types(dtype, np.float32)


class Frozen:
    """A distribution with its parameters filled in. It has the distribution's methods."""

    def __init__(self, dist: Any, kwds: dict[str, Any]) -> None:
        self.dist, self.kwds = dist, kwds

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self.dist, name)
        taken = inspect.signature(method).parameters
        # The entropy of a normal distribution has no use for `allow_singular`.
        kwds = {k: v for k, v in self.kwds.items() if k in taken or "kwds" in taken}
        return lambda *values: method(*values, **kwds)


class Univariate:
    """A distribution on the real line, whose parameters broadcast against its values."""

    name: str
    _shapes: tuple[str, ...] = ()
    _placement: tuple[tuple[str, int], ...] = (("loc", 0), ("scale", 1))

    def __init__(self) -> None:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(name, kind) for name in self._shapes]
            + [inspect.Parameter(name, kind, default=value) for name, value in self._placement]
        )

    def __call__(self, *args: TensorLike, **kwds: TensorLike) -> Frozen:
        """The distribution with these parameters filled in."""
        return Frozen(self, self._parameters(args, kwds))

    def _parameters(self, args: tuple[Any, ...], kwds: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self.__signature__.bind(*args, **kwds)
        except TypeError as error:
            raise ArgumentTypeError(
                f"at.stats.{self.name} has the parameters {self.__signature__}: {error}"
            ) from None
        bound.apply_defaults()
        return bound.arguments

    def _operands(
        self, x: TensorLike, args: tuple[Any, ...], kwds: dict[str, Any]
    ) -> tuple[list[Tensor], np.dtype[Any]]:
        tensors, dtype = real_operands(self.name, x, *self._parameters(args, kwds).values())
        # With a shape parameter, large terms cancel, which would leave few digits in float32.
        return [cast(tensor, DOUBLE if self._shapes else dtype) for tensor in tensors], dtype


class Continuous(Univariate):
    """Subclasses give formulas for the standard form, which see only good parameters and the support."""

    _support: tuple[float, float] | None = (-inf, inf)  # None if the formulas hold everywhere
    _logpdf: Callable[..., Tensor]
    _cdf: Callable[..., Tensor]
    _sf: Callable[..., Tensor]
    _logcdf: Callable[..., Tensor]
    _logsf: Callable[..., Tensor]

    def pdf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The density at `x`."""
        return ew.exp(self.logpdf(x, *args, **kwds))

    def logpdf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of the density at `x`."""
        return self._evaluate(self._logpdf, -inf, -inf, x, args, kwds, density=True)

    def cdf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of a value up to `x`."""
        return self._evaluate(self._cdf, 0.0, 1.0, x, args, kwds)

    def logcdf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of `cdf`, also where that underflows."""
        return self._evaluate(self._logcdf, -inf, 0.0, x, args, kwds)

    def sf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of a value above `x`."""
        return self._evaluate(self._sf, 1.0, 0.0, x, args, kwds)

    def logsf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of `sf`, also where that underflows."""
        return self._evaluate(self._logsf, 0.0, -inf, x, args, kwds)

    def _evaluate(
        self,
        formula: Callable[..., Tensor],
        below: float,
        above: float,
        x: TensorLike,
        args: tuple[Any, ...],
        kwds: dict[str, Any],
        density: bool = False,
    ) -> Tensor:
        (x, *shapes, loc, scale), dtype = self._operands(x, args, kwds)
        valid = scale > 0
        for shape in shapes:
            valid = valid & (shape > 0)
        scale, *shapes = [ew.where(p > 0, p, 1) for p in (scale, *shapes)]
        with np.errstate(all="ignore"):
            z = (x - loc) / scale
            log_scale = ew.log(scale) if density else 0
            if self._support is None:
                result = formula(z) - log_scale
            else:
                low, high = self._support
                # A density has a value of its own at a finite end. A probability has a kink there.
                under = z < low if density and low > -inf else z <= low
                over = z > high if density and high < inf else z >= high
                valid = valid & ~isnan(z)
                result = formula(ew.where(under | over | ~valid, 0.5, z), *shapes) - log_scale
                result = ew.where(under, below, ew.where(over, above, result))
            return cast(ew.where(valid, result, nan), dtype)
