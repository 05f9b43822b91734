"""Random numbers. A draw is a hash of a seed and a counter, computed by ops like any other tensor."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autotape.control.composite import composite
from autotape.core import job
from autotape.core.convert import PYTHON_NUMBERS, cast, operand
from autotape.core.dispatch import active, example_number
from autotape.core.interpreter import VariableLink
from autotape.core.options import holds_boolean
from autotape.core.placement import (
    MEASURED,
    axis_in,
    element_numbers,
    placed_shape,
    placement_in,
    placement_of,
)
from autotape.core.sizes import broadcast_shapes, static_int, static_shape, upper_bound
from autotape.core.tensor import Shape, Tensor, TensorLike, WeakTensor, wrap
from autotape.core.variable import Position, Stateful, Variable
from autotape.errors import (
    ArgumentError,
    ArgumentTypeError,
    ReplicaError,
    is_users_call,
    user_line,
)
from autotape.kernels import Dtype
from autotape.ops.declare import deliver
from autotape.ops.numpy.checks import require
from autotape.ops.numpy.elementwise import cos, exp, log, minimum, sign, sqrt, stop_gradient_op, where
from autotape.ops.numpy.indexing import gather, take
from autotape.ops.numpy.shapes import concatenate
from autotape.ops.numpy.sorting import argsort
from autotape.ops.random_bits import random_bits

__all__ = ["Generator"]

Size = Any  # None, an integer or a sequence of them
Seed = Any  # None, what NumPy takes as a seed, or a generator to draw one from
FloatType = DTypeLike | None  # float32 or float64, or None for that of the parameters
_FLOAT32, _FLOAT64, _WORD = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.uint64)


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
        self._seed = Variable(state[0], _WORD, trainable=False, name="seed")
        self._position = Position(state[1], _WORD, trainable=False, name="position")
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
            seed = random_bits(random_bits(~seed, wrap(np.array(examples, _WORD))), example)
        return _hashed(seed, start, offsets)[0]

    def spawn(self, n_children: int) -> list["Generator"]:
        """Independent generators, whose seeds are drawn from this one."""
        shape = _shape(static_int(n_children, "n_children"))
        return [Generator(seed) for seed in self._bits(shape).tolist()]

    def random(self, size: Size = None, dtype: DTypeLike = np.float64, out: Any = None) -> Tensor:
        """Uniform on [0, 1)."""
        convert = _unit32 if _float_dtype(dtype) == _FLOAT32 else _unit64
        return deliver(convert(self._bits(_shape_for_out(size, out)))[0], out)

    def standard_normal(self, size: Size = None, dtype: DTypeLike = np.float64, out: Any = None) -> Tensor:
        """Normal, with mean 0 and standard deviation 1."""
        shape = _shape_for_out(size, out)
        if _float_dtype(dtype) == _FLOAT32:
            return deliver(_normal32(self._bits(shape))[0], out)
        return deliver(_normal64(self._bits(shape), self._bits(shape))[0], out)

    def uniform(
        self, low: TensorLike = 0.0, high: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """Uniform between `low` and `high`."""
        shape, low, high = _parameters(size, dtype, low, high)
        width = high - low
        _require(lambda w: np.isfinite(w) & (w >= 0), "low and high must be finite, with low <= high", width)
        return low + width * self.random(shape, low.dtype)

    def normal(
        self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """Normal, with mean `loc` and standard deviation `scale`."""
        shape, loc, scale = _location_and_scale(size, dtype, loc, scale)
        return loc + scale * self.standard_normal(shape, loc.dtype)

    def lognormal(
        self, mean: TensorLike = 0.0, sigma: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """The exponential of `normal(mean, sigma)`."""
        return exp(self.normal(mean, sigma, size, dtype=dtype))

    def exponential(self, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None) -> Tensor:
        """Exponential, with mean `scale`."""
        shape, _, scale = _location_and_scale(size, dtype, 0.0, scale)
        return scale * cast(_exponential(self._bits(shape))[0], scale.dtype)

    def laplace(
        self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """Exponential on both sides of `loc`."""
        shape, loc, scale = _location_and_scale(size, dtype, loc, scale)
        return loc + scale * cast(_laplace(self._bits(shape))[0], loc.dtype)

    def gumbel(
        self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: Size = None, *, dtype: FloatType = None
    ) -> Tensor:
        """The Gumbel distribution of maxima, with mode `loc`."""
        shape, loc, scale = _location_and_scale(size, dtype, loc, scale)
        return loc - scale * cast(log(_exponential(self._bits(shape))[0]), loc.dtype)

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
        least, most = _limits(dtype)
        low, high = map(_bound, (0, low) if high is None else (low, high))
        shape = _shape(size, *[x for x in (low, high) if isinstance(x, Tensor)])
        excess = 0 if endpoint else 1
        _require(lambda a, b: a <= b if endpoint else a < b, "the range from low to high is empty", low, high)
        message = f"low and high must lie within the range of {dtype}. Pass a wider dtype."
        _require(lambda a, b: (a >= least) & (b <= most + excess), message, low, high)
        # Arithmetic modulo 2**64 serves every dtype.
        low, high = (cast(x % 2**64 if type(x) is int else x, _WORD) for x in (low, high))
        span = high - low + (1 - excess)
        return cast(_within(self._bits(shape), self._bits(shape), low, span)[0], dtype)

    def permutation(self, x: TensorLike, axis: int = 0) -> Tensor:
        """`x` shuffled along an axis, or for an integer, `arange(x)` shuffled."""
        items, count = _population(x, axis)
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
        items, count = _population(a, axis)
        shape = _shape(size)
        wanted = math.prod(shape)
        if wanted and not count:
            raise ArgumentError("cannot choose from an empty population")
        if wanted > count and not replace:
            raise ArgumentError(f"cannot choose {wanted} of {count} items. Ask for fewer, or replace=True.")
        if p is not None:
            p = _probabilities(p, count, 0 if replace else wanted)
        if not replace:
            # With weights, the items race: each arrives after an exponential time with its own rate.
            keys = self._bits((count,)) if p is None else -p / self.exponential(size=count)
            picked = gather(argsort(keys), np.arange(wanted).reshape(shape))
        elif p is None:
            picked = self.integers(max(count, 1), size=shape)
        else:
            picked = _search(p, self.random(shape))
        return picked if items is None else take(items, picked, axis)


def as_generator(rng: Seed) -> Generator:
    """What an `rng=` argument stands for."""
    return rng if isinstance(rng, Generator) else Generator(rng)


# From words to numbers


@composite(elementwise=True)
def _hashed(seed: Tensor, start: Tensor, offsets: Tensor) -> tuple[Tensor]:
    return (random_bits(seed, start + offsets),)


def _top(bits: Tensor, count: int, dtype: Dtype) -> Tensor:
    """The highest bits, as a float. CPUs convert signed integers faster."""
    return (bits >> (64 - count)).astype(np.int64).astype(dtype)


def _inside_unit(bits: Tensor) -> Tensor:
    """Uniform, and never 0 or 1, so that logarithms are finite."""
    return (_top(bits, 52, _FLOAT64) + 0.5) * 2.0**-52


@composite(elementwise=True)
def _unit32(bits: Tensor) -> tuple[Tensor]:
    return (_top(bits, 24, _FLOAT32) * 2.0**-24,)


@composite(elementwise=True)
def _unit64(bits: Tensor) -> tuple[Tensor]:
    return (_top(bits, 53, _FLOAT64) * 2.0**-53,)


def _box_muller(height: Tensor, turn: Tensor) -> Tensor:
    return sqrt(-2 * log(height)) * cos(math.tau * turn)


@composite(elementwise=True)
def _normal32(bits: Tensor) -> tuple[Tensor]:
    # One word is enough: 40 bits for the radius reach 7.5 standard deviations.
    height = (_top(bits, 40, _FLOAT32) + 0.5) * 2.0**-40
    return (_box_muller(height, _top(bits << 40, 24, _FLOAT32) * 2.0**-24),)


@composite(elementwise=True)
def _normal64(bits: Tensor, more: Tensor) -> tuple[Tensor]:
    return (_box_muller(_inside_unit(bits), _inside_unit(more)),)


@composite(elementwise=True)
def _exponential(bits: Tensor) -> tuple[Tensor]:
    return (-log(_inside_unit(bits)),)


@composite(elementwise=True)
def _laplace(bits: Tensor) -> tuple[Tensor]:
    u = _inside_unit(bits)
    return (sign(0.5 - u) * log(2 * minimum(u, 1 - u)),)


def _high_word(x: Tensor, y: Tensor) -> Tensor:
    """`(x * y) >> 64`, from products of halves."""
    half = 2**32 - 1
    x_low, x_high, y_low, y_high = x & half, x >> 32, y & half, y >> 32
    middle = x_high * y_low + ((x_low * y_low) >> 32)
    return x_high * y_high + (middle >> 32) + ((x_low * y_high + (middle & half)) >> 32)


@composite(elementwise=True)
def _within(bits: Tensor, more: Tensor, low: Tensor, span: Tensor) -> tuple[Tensor]:
    """`low` plus a 128-bit fraction of `span`. The bias is under 2**-64, with no loop of rejections."""
    spill = _high_word(more, span)
    carry = (bits * span + spill < spill).astype(_WORD)
    return (low + where(span == 0, bits, _high_word(bits, span) + carry),)  # a span of 2**64 wraps to 0


def _search(weights: Tensor, fractions: Tensor) -> Tensor:
    """The item at each fraction of the total weight, found by descending a tree of partial sums."""
    levels = []
    while weights.size > 1:
        if weights.size % 2:
            weights = concatenate([weights, np.zeros(1)])
        levels.append((weights[::2], weights[1::2]))
        weights = weights[::2] + weights[1::2]
    rest, node = fractions * weights[0], wrap(np.zeros(fractions.shape, np.int64))
    for lefts, rights in reversed(levels):
        left = gather(lefts, node)
        # Rounding must not lead into a branch without weight.
        goes_right = (rest >= left) & (gather(rights, node) > 0)
        rest, node = where(goes_right, rest - left, rest), 2 * node + goes_right
    return node


# Arguments. They are checked before a draw, so that an error leaves the stream where it was.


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


def _require(condition: Callable[..., Any], message: str, *parameters: Tensor | int) -> None:
    known = [x._data if isinstance(x, Tensor) else x for x in parameters]
    if not all(type(x) in (np.ndarray, int) for x in known):
        given = [stop_gradient_op(x) if isinstance(x, Tensor) else x for x in parameters]
        require(condition(*given), message=message, error=ArgumentError)
    elif not np.all(condition(*known)):
        raise ArgumentError(message)


def _shape(size: Size, *parameters: Tensor) -> Shape:
    common = broadcast_shapes(*[x.shape for x in parameters])
    given = size if isinstance(size, tuple | list) else ()
    placement = placement_of(size, *given, *[x.shape for x in parameters])
    axes = [axis_in(given), *[axis_in(x.shape, len(common if size is None else given)) for x in parameters]]
    axis = next((i for i in axes if i is not None), 0)
    if size is None:
        return placed_shape(placement, common, axis)
    shape = placed_shape(placement, static_shape(size), axis)
    if MEASURED and placement is None:
        _refuse_length_of_shard(shape)
    if any(upper_bound(n) < 0 for n in shape):
        raise ArgumentError(f"size must not be negative, but is {size}")
    if broadcast_shapes(common, shape) != shape:
        raise ArgumentError(f"parameters of shape {common} do not broadcast to size {shape}")
    return shape


def _refuse_length_of_shard(shape: Shape) -> None:
    caller = sys._getframe(1)
    while caller.f_globals is globals() and caller.f_back:
        caller = caller.f_back
    lengths = {x.shape[0] for x in MEASURED.values()}
    is_multiple = any(length > 1 and size % length == 0 for length in lengths for size in shape[:1])
    if is_users_call(caller) and (is_multiple or lengths & {*shape[:1], *[n for n in shape if n != 1]}):
        raise ReplicaError(
            f"the size {shape} of the draw at {user_line()} may come from len() of a parallel tensor. That "
            "is a plain number, so all replicas would get the same noise. Write x.shape[0] for len(x)."
        )


def _shape_for_out(size: Size, out: Any) -> Shape:
    if out is not None and size is not None and _shape(size) != out.shape:
        raise ArgumentError(f"size {size} does not match out, of shape {out.shape}. Pass only one of them.")
    return _shape(size) if out is None else out.shape


def _float_dtype(dtype: DTypeLike) -> Dtype:
    dtype = np.dtype(dtype)
    if dtype not in (_FLOAT32, _FLOAT64):
        raise ArgumentTypeError(f"can draw float32 or float64, not {dtype}. Cast the result.")
    return dtype


def _parameters(
    size: Size, dtype: FloatType, first: TensorLike, second: TensorLike
) -> tuple[Shape, Tensor, Tensor]:
    """The shape of a draw, and its parameters in its dtype."""
    dtypes = [operand(x).dtype for x in (first, second) if type(x) not in (*PYTHON_NUMBERS, WeakTensor)]
    if complex in (type(first), type(second)) or any(given.kind == "c" for given in dtypes):
        raise ArgumentTypeError("parameters must be real. Draw the real and imaginary parts separately.")
    if dtype is None:
        floats = [given for given in dtypes if given.kind == "f"]
        dtype = np.result_type(_FLOAT32, *floats) if floats else _FLOAT64
    first, second = (cast(x, _float_dtype(dtype)) for x in (first, second))
    return _shape(size, first, second), first, second


def _location_and_scale(
    size: Size, dtype: FloatType, loc: TensorLike, scale: TensorLike
) -> tuple[Shape, Tensor, Tensor]:
    shape, loc, scale = _parameters(size, dtype, loc, scale)
    _require(lambda x: ~(x < 0), "the scale of a distribution must not be negative", scale)
    return shape, loc, scale


def _limits(dtype: Dtype) -> tuple[int, int]:
    if dtype.kind not in "biu":
        raise ArgumentTypeError(f"integers cannot draw {dtype}. Use uniform, or cast the result.")
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _bound(value: TensorLike) -> Tensor | int:
    """Python's integers stay as they are, since 2**64 is a valid bound that no dtype holds."""
    if isinstance(value, int | np.integer):
        return int(value)
    bound = operand(value)
    if bound.dtype.kind not in "iu":
        raise ArgumentTypeError(f"low and high must be integers, not {bound.dtype}. Cast them first.")
    return bound


def _population(a: TensorLike, axis: int) -> tuple[Tensor | None, int]:
    """The items, or None for a range of integers, and how many there are."""
    items = operand(a)
    if items.ndim:
        return items, items.shape[normalize_axis_index(axis, items.ndim)]
    count = static_int(a, "a population that is not an array")
    if count < 0:
        raise ArgumentError(f"a population cannot have {count} items")
    return None, count


def _probabilities(p: TensorLike, count: int, distinct: int) -> Tensor:
    p = operand(p)
    if p.shape != (count,):
        raise ArgumentError(f"p needs one probability for each of {count} items, but has shape {p.shape}")
    slack = math.sqrt(np.finfo(p.dtype if p.dtype.kind == "f" else _FLOAT64).eps)
    p = cast(p, _FLOAT64)
    _require(lambda x: x >= 0, "probabilities must not be negative or NaN", p)
    _require(lambda x: abs(x.sum() - 1) <= slack, "probabilities must sum to 1. Pass p / p.sum().", p)
    message = f"fewer than {distinct} probabilities are above zero. Ask for fewer items, or replace=True."
    _require(lambda x: (x != 0).sum() >= distinct, message, p)
    return p


def __dir__() -> list[str]:
    return __all__
