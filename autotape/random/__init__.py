"""Random numbers. A draw is a hash of a seed and a counter, computed by ops like any other tensor."""

import importlib
import math
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autotape.core import job
from autotape.core.convert import cast, operand
from autotape.core.dispatch import active, example_number
from autotape.core.interpreter import VariableLink
from autotape.core.options import holds_boolean
from autotape.core.placement import (
    placement_in,
)
from autotape.core.tensor import Shape, Tensor, TensorLike, wrap
from autotape.core.variable import Position, Stateful, Variable
from autotape.errors import (
    ArgumentError,
    ArgumentTypeError,
)
from autotape.kernels.runtime.building import BUILDING
from autotape.ops.declare import deliver
from autotape.ops.nn.activations import sigmoid
from autotape.ops.nn.softmax import softmax
from autotape.ops.numpy.creation import element_numbers
from autotape.ops.numpy.elementwise import exp, log, where
from autotape.ops.numpy.indexing import gather, take
from autotape.ops.numpy.sorting import argsort
from autotape.ops.random_bits import random_bits
from autotape.random import words
from autotape.random.arguments import (
    FloatType,
    Size,
    as_bound,
    draw_shape,
    float_dtype,
    limits,
    location_and_scale,
    population,
    probabilities,
    require_that,
    shape_and_parameters,
    shape_for_out,
)
from autotape.random.words import FLOAT32, FLOAT64, WORD
from autotape.sizes.shapes import static_int

__all__ = ["Generator"]

Seed = Any  # None, what NumPy takes as a seed, or a generator to draw one from
_PIECE = 2**18
_MOST_EVENTS = 9.2e18  # a Poisson draw of this mean still fits int64


class Generator(Stateful):
    """A stream of random tensors, with the methods of `np.random.Generator` but other numbers.

    Gradients flow to the parameters of the continuous distributions. Their `dtype` is float32 or float64,
    by default that of the parameters. Threads that share a generator never get the same part of its stream.
    """

    def __init__(self, seed: Seed = None) -> None:
        self.__setstate__((_seed_word(job.current.entropy() if seed is None else seed), 0))
        self._is_unseeded = seed is None

    def __getstate__(self) -> tuple[int, int]:
        return self._seed.item(), self._position.item()

    def __setstate__(self, state: tuple[int, int]) -> None:
        self._seed = Variable(state[0], WORD, trainable=False, name="seed")
        self._position = Position(state[1], WORD, trainable=False, name="position")
        self._is_unseeded = False

    def _named_variables(self) -> dict[str, Variable]:
        return {"seed": self._seed, "position": self._position}

    def _bits(self, shape: Shape) -> Tensor:
        """The next words of the stream. Nothing else reads or advances the state."""
        offsets, count = element_numbers(shape, placement_in(shape))
        example, examples = example_number()

        def advance() -> Tensor:
            start = active().nearest(VariableLink).read_for_update(self._position)
            self._position.assign(start + count)
            return start

        seed, start = operand(self._seed), self._position._lock.holding(advance)
        if type(example) is not int:  # each has a stream of its own, since some may draw more than others
            seed = random_bits(random_bits(~seed, wrap(np.array(examples, WORD))), example)
        return words.hashed(seed, start, offsets)[0]

    def spawn(self, n_children: int) -> list["Generator"]:
        """Independent generators, whose seeds are drawn from this one."""
        shape = draw_shape(static_int(n_children, "n_children"))
        return [Generator(seed) for seed in self._bits(shape).tolist()]

    def random(self, size: Size = None, dtype: DTypeLike = np.float64, out: Any = None) -> Tensor:
        """Uniform on [0, 1)."""
        convert = words.unit32 if float_dtype(dtype) == FLOAT32 else words.unit64
        return deliver(convert(self._bits(shape_for_out(size, out)))[0], out)

    def standard_normal(self, size: Size = None, dtype: DTypeLike = np.float64, out: Any = None) -> Tensor:
        """Normal, with mean 0 and standard deviation 1."""
        shape = shape_for_out(size, out)
        if float_dtype(dtype) == FLOAT32:
            return deliver(words.normal32(self._bits(shape))[0], out)
        return deliver(words.normal64(self._bits(shape), self._bits(shape))[0], out)

    def _normal_table(self, shape: Shape, dtype: DTypeLike) -> Tensor:
        """`standard_normal(shape).astype(dtype)`, drawn in pieces, which spares five times its memory."""
        size = math.prod(shape)
        if size <= _PIECE:
            return self.standard_normal(shape).astype(dtype)

        def advance() -> int:
            start = self._position.item()
            self._position.assign(np.uint64((start + 2 * size) % 2**64))
            return start

        seed, first, table = (
            operand(self._seed),
            self._position._lock.holding(advance),
            np.empty(shape, dtype),
        )
        starts = [wrap(np.array(start % 2**64, WORD)) for start in (first, first + size)]
        for begin in range(0, size, _PIECE):
            offsets = wrap(np.arange(begin, min(begin + _PIECE, size), dtype=WORD))
            bits = [words.hashed(seed, start, offsets)[0] for start in starts]
            table.reshape(-1)[begin : begin + _PIECE] = words.normal64(*bits)[0].numpy()
        return wrap(table)

    def uniform(
        self, low: TensorLike = 0.0, high: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """Uniform between `low` and `high`."""
        shape, low, high = shape_and_parameters(size, dtype, low, high)
        width = high - low
        require_that(
            lambda w: np.isfinite(w) & (w >= 0), "low and high must be finite, with low <= high", width
        )
        return low + width * self.random(shape, low.dtype)

    def normal(
        self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """Normal, with mean `loc` and standard deviation `scale`."""
        shape, loc, scale = location_and_scale(size, dtype, loc, scale)
        return loc + scale * self.standard_normal(shape, loc.dtype)

    def lognormal(
        self, mean: TensorLike = 0.0, sigma: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """The exponential of `normal(mean, sigma)`."""
        return exp(self.normal(mean, sigma, size, dtype=dtype))

    def exponential(self, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None) -> Tensor:
        """Exponential, with mean `scale`."""
        shape, _, scale = location_and_scale(size, dtype, 0.0, scale)
        return scale * cast(words.exponential(self._bits(shape))[0], scale.dtype)

    def laplace(
        self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """Exponential on both sides of `loc`."""
        shape, loc, scale = location_and_scale(size, dtype, loc, scale)
        return loc + scale * cast(words.laplace(self._bits(shape))[0], loc.dtype)

    def gumbel(
        self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """The Gumbel distribution of maxima, with mode `loc`."""
        shape, loc, scale = location_and_scale(size, dtype, loc, scale)
        return loc - scale * cast(log(words.exponential(self._bits(shape))[0]), loc.dtype)

    def standard_gamma(
        self, shape: TensorLike, size: Size = None, dtype: DTypeLike = np.float64, out: Any = None
    ) -> Tensor:
        """Gamma, with scale 1."""
        size = size if out is None else shape_for_out(size, out)
        return deliver(self.gamma(shape, 1.0, size, dtype=float_dtype(dtype)), out)

    def gamma(
        self, shape: TensorLike, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """Gamma, with mean `shape * scale`.

        Limit: the gradient in a `shape` above 1e8 may raise.
        """
        size, shape, scale = location_and_scale(size, dtype, shape, scale)
        require_that(lambda x: ~(x < 0), "the shape of a gamma distribution must not be negative", shape)
        return scale * cast(_quantiles().gamma(shape, self._inside_unit(size)), scale.dtype)

    def chisquare(self, df: TensorLike, size: Size = None, *, dtype: FloatType = None) -> Tensor:
        """Chi-squared, with `df` degrees of freedom."""
        shape, df = _degrees_of_freedom(size, dtype, df)
        return self.gamma(df / 2, 2.0, shape)

    def standard_t(self, df: TensorLike, size: Size = None, *, dtype: FloatType = None) -> Tensor:
        """Student's t, with `df` degrees of freedom."""
        shape, df = _degrees_of_freedom(size, dtype, df)
        half = cast(df, FLOAT64) / 2
        return cast(
            self.standard_normal(shape) * exp((log(half) - self._log_gamma(half, shape)) / 2), df.dtype
        )

    def beta(self, a: TensorLike, b: TensorLike, size: Size = None, *, dtype: FloatType = None) -> Tensor:
        """Beta, with mean `a / (a + b)`."""
        shape, a, b = shape_and_parameters(size, dtype, a, b)
        require_that(lambda a, b: ~((a <= 0) | (b <= 0)), "a and b must be positive", a, b)
        return cast(sigmoid(self._log_gamma(a, shape) - self._log_gamma(b, shape)), a.dtype)

    def dirichlet(self, alpha: TensorLike, size: Size = None, *, dtype: FloatType = None) -> Tensor:
        """Dirichlet, with the components along a last axis that follows `size`."""
        _, alpha, _ = shape_and_parameters(None, dtype, alpha, 0.0)
        if alpha.ndim != 1:
            raise ArgumentError(
                f"alpha must be a vector, but has shape {alpha.shape}. Use at.vmap for a batch."
            )
        leading = () if size is None else size if isinstance(size, tuple | list | np.ndarray) else (size,)
        shape = draw_shape((*leading, *alpha.shape), alpha)
        require_that(lambda x: x >= 0, "alpha must not be negative or NaN", alpha)
        absent = alpha == 0
        logs = where(absent & ~absent.all(), -math.inf, self._log_gamma(where(absent, 1, alpha), shape))
        return cast(where(absent, 0, softmax(logs, -1) if alpha.size else logs), alpha.dtype)

    def poisson(self, lam: TensorLike = 1.0, size: Size = None) -> Tensor:
        """Poisson, with mean `lam`. The counts are integers, so no gradient flows through them."""
        shape, lam, _ = shape_and_parameters(size, FLOAT64, lam, 0.0)
        require_that(lambda x: (x >= 0) & (x <= _MOST_EVENTS), f"lam must lie from 0 to {_MOST_EVENTS}", lam)
        return cast(_quantiles().poisson_count(self._inside_unit(shape), lam), np.dtype(np.int64))

    def _inside_unit(self, shape: Shape) -> Tensor:
        return words.inside_unit(self._bits(shape))

    def _log_gamma(self, a: Tensor, shape: Shape) -> Tensor:
        return _quantiles().log_gamma(a, self._inside_unit(shape), self._inside_unit(shape))

    def integers(
        self,
        low: TensorLike,
        high: TensorLike = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
    ) -> Tensor:
        """Uniform on [low, high), or on [0, low) without `high`. `endpoint` includes the upper bound."""
        dtype = np.dtype(dtype)
        least, most = limits(dtype)
        low, high = map(as_bound, (0, low) if high is None else (low, high))
        shape = draw_shape(size, *[x for x in (low, high) if isinstance(x, Tensor)])
        excess = 0 if endpoint else 1
        require_that(
            lambda a, b: a <= b if endpoint else a < b, "the range from low to high is empty", low, high
        )
        message = f"low and high must lie within the range of {dtype}. Pass a wider dtype."
        require_that(lambda a, b: (a >= least) & (b <= most + excess), message, low, high)
        # Arithmetic modulo 2**64 serves every dtype.
        low, high = (cast(x % 2**64 if type(x) is int else x, WORD) for x in (low, high))
        span = high - low + (1 - excess)
        return cast(words.within(self._bits(shape), self._bits(shape), low, span)[0], dtype)

    def permutation(self, x: TensorLike, axis: int = 0) -> Tensor:
        """`x` shuffled along an axis, or for an integer, `arange(x)` shuffled."""
        items, count = population(x, axis)
        order = argsort(self._bits((count,)))
        return order if items is None else take(items, order, axis)

    def choice(
        self,
        a: TensorLike,
        size: Size = None,
        replace: bool = True,
        p: TensorLike = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Tensor:
        """Samples from `a`, or from `arange(a)`, with probabilities `p`. Their order is always random."""
        items, count = population(a, axis)
        shape = draw_shape(size)
        wanted = math.prod(shape)
        if wanted and not count:
            raise ArgumentError("cannot choose from an empty population")
        if wanted > count and not replace:
            raise ArgumentError(f"cannot choose {wanted} of {count} items. Ask for fewer, or replace=True.")
        if p is not None:
            p = probabilities(p, count, 0 if replace else wanted)
        if not replace:
            # With weights, the items race: each arrives after an exponential time with its own rate.
            keys = self._bits((count,)) if p is None else -p / self.exponential(size=count)
            picked = gather(argsort(keys), np.arange(wanted).reshape(shape))
        elif p is None:
            picked = self.integers(max(count, 1), size=shape)
        else:
            picked = words.search(p, self.random(shape))
        return picked if items is None else take(items, picked, axis)


def as_generator(rng: Seed) -> Generator:
    """What an `rng=` argument stands for."""
    return rng if isinstance(rng, Generator) else Generator(rng)


def _quantiles() -> ModuleType:
    """That module imports scipy.special, which is slow, so it waits for the first draw that needs it."""
    with BUILDING:
        return importlib.import_module("autotape.random.quantiles")


def _degrees_of_freedom(size: Size, dtype: FloatType, df: TensorLike) -> tuple[Shape, Tensor]:
    shape, df, _ = shape_and_parameters(size, dtype, df, 0.0)
    require_that(lambda x: ~(x <= 0), "df must be positive", df)
    return shape, df


def _seed_word(seed: Seed) -> int:
    if holds_boolean(seed):
        raise ArgumentTypeError(
            f"{seed!r} stands where a seed or a Generator belongs. Pass a flag by keyword, as in bias=False."
        )
    if isinstance(seed, Generator | np.random.Generator):
        seed = seed.integers(2**63).item()
    elif isinstance(seed, Tensor):
        seed = seed.tolist()
    try:
        sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
    except (TypeError, ValueError) as error:
        kind = ArgumentError if isinstance(error, ValueError) else ArgumentTypeError
        raise kind(
            f"a seed is None, a non-negative integer, a sequence of them or a Generator, not {seed!r}. "
            "If it was meant for another parameter, pass it by keyword."
        ) from None
    return int(sequence.generate_state(1, np.uint64)[0])


def __dir__() -> list[str]:
    return __all__
