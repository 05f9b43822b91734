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


def nan_unless(valid: Tensor, result: Tensor, operands: list[Tensor]) -> Tensor:
    """`result` where valid. Elsewhere it is NaN, and so are its derivatives unless a caller masks it."""
    if type(valid._data) is np.ndarray and valid._data.all():
        return result
    total = sum(ew.where(valid, 0, x) for x in operands)
    return ew.where(valid, result, ew.square(total * cast(ew.where(valid, 0, nan), result.dtype)))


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

    def _repaired(self, *shapes: Tensor) -> tuple[Tensor | bool, list[Tensor]]:
        """Where the shape parameters are good, and those with harmless values in the place of bad ones."""
        valid: Tensor | bool = True
        for shape in shapes:
            valid = (shape > 0) & valid
        return valid, [ew.where(shape > 0, shape, 1) for shape in shapes]


class Continuous(Univariate):
    """Subclasses give formulas for the standard form, which see only good parameters and the support."""

    _support: tuple[float, float] | None = (-inf, inf)  # None if the formulas hold everywhere
    _is_closed = True  # the formula of the density holds at the finite ends of the support
    _logpdf: Callable[..., Tensor]
    _cdf: Callable[..., Tensor]
    _sf: Callable[..., Tensor]
    _logcdf: Callable[..., Tensor]
    _logsf: Callable[..., Tensor]
    _ppf: Callable[..., Tensor]  # these two also see 0 and 1
    _isf: Callable[..., Tensor]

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

    def ppf(self, q: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The quantile: the value at which `cdf` is `q`."""
        return self._quantile(self._ppf, q, args, kwds)

    def isf(self, q: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The value at which `sf` is `q`."""
        return self._quantile(self._isf, q, args, kwds)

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
        operands, dtype = self._operands(x, args, kwds)
        x, *shapes, loc, scale = operands
        valid, shapes, scale = self._repaired_with_scale(shapes, scale)
        with np.errstate(all="ignore"):
            z = (x - loc) / scale
            log_scale = ew.log(scale) if density else 0
            if self._support is None:
                result = formula(z) - log_scale
            else:
                # A density has a value of its own at a closed end. A probability has a kink there.
                under, over, inside = self._outside(z, shapes, density and self._is_closed)
                valid = valid & ~isnan(z)
                result = formula(ew.where(under | over | ~valid, inside, z), *shapes) - log_scale
                result = ew.where(under, below, ew.where(over, above, result))
            return cast(nan_unless(valid, result, operands), dtype)

    def _outside(
        self, z: Tensor, shapes: list[Tensor], closed: bool
    ) -> tuple[Tensor, Tensor, Tensor | float]:
        """Where `z` is below the support, where it is above, and a point within."""
        assert self._support
        low, high = self._support
        under = z < low if closed and low > -inf else z <= low
        return under, z > high if closed and high < inf else z >= high, 0.5

    def _quantile(
        self, formula: Callable[..., Tensor], q: TensorLike, args: tuple[Any, ...], kwds: dict[str, Any]
    ) -> Tensor:
        operands, dtype = self._operands(q, args, kwds)
        q, *shapes, loc, scale = operands
        valid, shapes, scale = self._repaired_with_scale(shapes, scale)
        is_probability = (q >= 0) & (q <= 1)
        with np.errstate(all="ignore"):
            result = loc + scale * formula(ew.where(is_probability, q, 0.5), *shapes)
            return cast(nan_unless(valid & is_probability, result, operands), dtype)

    def _repaired_with_scale(
        self, shapes: list[Tensor], scale: Tensor
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        valid, shapes = self._repaired(*shapes)
        return (scale > 0) & valid, shapes, ew.where(scale > 0, scale, 1)


class Symmetric(Continuous):
    """A distribution whose upper tail mirrors its lower one."""

    def _sf(self, z: Tensor, *shapes: Tensor) -> Tensor:
        return self._cdf(-z, *shapes)

    def _logsf(self, z: Tensor, *shapes: Tensor) -> Tensor:
        return self._logcdf(-z, *shapes)

    def _isf(self, q: Tensor, *shapes: Tensor) -> Tensor:
        return -self._ppf(q, *shapes)
