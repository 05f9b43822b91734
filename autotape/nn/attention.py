"""Scaled dot-product attention."""

import itertools
import math
from typing import Any, Literal

import numpy as np

from autotape.control.composite import composite
from autotape.core.convert import cast, operand, owned
from autotape.core.options import flag, refuse_boolean
from autotape.core.tensor import Tensor, TensorLike, wrap
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.kernels.runtime.probes import is_finite
from autotape.ops.nn.softmax import softmax
from autotape.ops.numpy.creation import arange
from autotape.ops.numpy.elementwise import minimum, where
from autotape.ops.numpy.logic import isfinite
from autotape.ops.numpy.shapes import concatenate, moveaxis
from autotape.sizes.shapes import broadcast_shapes, upper_bound
from autotape.sizes.symbolic import exceeds
from autotape.transforms.control_flow import scan

# Queries go in blocks of so many, unless all scores together are few.
_BLOCK, _FEW_SCORES = 64, 2**18
# Causal attention goes in up to so many bands of at least two blocks, each without the keys after it.
_BANDS = 4
Causal = bool | Literal["last"]


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    mask: TensorLike = None,
    causal: Causal = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v` for `(..., heads, length, depth)`, in memory that grows linearly.

    `scale` defaults to `1 / sqrt(depth)`. `mask` broadcasts to `(..., queries, keys)`: it is true where a
    query may see a key, or holds numbers to add to the scores. With `causal`, query `i` sees keys up to `i`.
    With `causal="last"`, the queries are the last positions of the keys, as in decoding with a cache.
    A query that sees no key gives zeros, and NaN or infinity in a key or value reaches only the queries
    that see it.
    """
    if (are_last := isinstance(causal, str)) and causal != "last":
        raise ArgumentTypeError(f"causal must be True or False, or 'last' for decoding, but is {causal!r}")
    causal = are_last or flag(causal, "causal")
    refuse_boolean(scale, "scale")
    if isinstance(mask, bool):
        raise ArgumentTypeError(f"mask is {mask}, but takes an array or None. For causal, use its keyword.")
    q, k, v = tensors = [owned(x) for x in (q, k, v)]
    shapes = f"attention got queries {q.shape}, keys {k.shape} and values {v.shape}"
    if min(x.ndim for x in tensors) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ArgumentError(f"{shapes}. Queries and keys need one depth, and keys and values one length.")
    dtype = np.result_type(*[x.dtype for x in tensors], 0.0)
    if dtype.kind == "c":
        raise ArgumentTypeError(f"{shapes}, of dtype {dtype}. It takes real values.")
    tensors = [cast(x, np.promote_types(dtype, np.float32)) for x in tensors]  # scores overflow float16
    try:
        scores = (*broadcast_shapes(*[x.shape[:-2] for x in tensors]), q.shape[-2], k.shape[-2])
        if mask is not None:
            mask = owned(mask)
            shapes += f", with a mask {mask.shape}"
            if broadcast_shapes(mask.shape, scores) != scores:
                raise ValueError
    except ValueError:
        raise ArgumentError(
            f"{shapes}. The leading axes must broadcast, and a mask to (..., queries, keys)."
        ) from None
    if are_last and k.shape[-2] < q.shape[-2] and mask is None:
        mask = wrap(np.ones((1, 1), bool))  # the first queries see no key, which only a mask provides for
    isolates_nan = (causal or mask is not None) and not all(map(_is_known_finite, tensors))
    if mask is not None:
        if mask.dtype.kind not in "bf":
            raise ArgumentTypeError(
                f"a mask holds booleans, or floats to add, not {mask.dtype}. Pass mask != 0."
            )
        tensors.append(operand(mask.reshape((1,) * (2 - mask.ndim) + mask.shape)))
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale)
    size = upper_bound(math.prod(scores))
    options = {"causal": causal, "are_last": are_last, "scale": scale, "isolates_nan": isolates_nan}
    result = _attention(*tensors, size=size, **options)
    return cast(result, dtype)


def _is_known_finite(x: Tensor) -> bool:
    return type(x._data) is np.ndarray and is_finite(x._data)


def _first_bad_row(x: Tensor, rows: Tensor, beyond: int) -> Tensor:
    """For each matrix, the first row that holds NaN or infinity, or else `beyond`."""
    return where(isfinite(x), beyond, rows[:, None]).min((-2, -1), keepdims=True, initial=beyond)


def _spoiled(result: Tensor, is_spoiled: Tensor) -> Tensor:
    """A product and not a choice, so that a spoiled result that is used has a NaN gradient too."""
    return result * cast(where(is_spoiled, math.nan, 1.0), result.dtype)


@composite()
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool,
    are_last: bool,
    scale: float,
    isolates_nan: bool,
) -> Tensor:
    """A weight of zero does not hide a NaN from a product.

    So with `isolates_nan` the products get zeros in its place, and the results that it would rightly have
    reached are multiplied by NaN afterwards.
    """
    # Keys are numbered from the first query's position.
    length, count = q.shape[-2], k.shape[-2]
    columns = arange(length - count, length, dtype=np.int32) if are_last else arange(count, dtype=np.int32)
    if isolates_nan:
        if mask is None:
            first_bad = minimum(*[_first_bad_row(x, columns, length) for x in (k, v)])
        else:
            is_bad = ~(isfinite(k).all(-1) & isfinite(v).all(-1))[..., None, :]
        k, v = (where(isfinite(x), x, 0) for x in (k, v))
    per_key = k.mT, columns, mask, is_bad if isolates_nan and mask is not None else None

    def attention_block(queries: Tensor, rows: Tensor, values: Tensor, *per_key: Any) -> Tensor:
        keys, columns, mask, is_bad = per_key
        if isolates_nan:
            is_finite = isfinite(queries)
            queries, is_bad_query = where(is_finite, queries, 0), ~is_finite.all(-1, keepdims=True)
        scores = (queries * scale) @ keys
        if mask is None or mask.dtype.kind == "b":
            visible = mask
        else:
            added = cast(mask, scores.dtype)  # which may make it infinite
            scores, visible = scores + added, added != -math.inf
        if causal:
            earlier = rows[:, None] >= columns
            visible = earlier if visible is None else visible & earlier
        if visible is None or mask is None:
            result = softmax(scores if visible is None else where(visible, scores, -math.inf)) @ values
            return _spoiled(result, is_bad_query | (rows[:, None] >= first_bad)) if isolates_nan else result
        has_key = visible.any(-1, keepdims=True)
        result = softmax(where(visible, scores, cast(where(has_key, -math.inf, 0.0), scores.dtype))) @ values
        if isolates_nan:
            result = _spoiled(result, is_bad_query | (visible & is_bad).any(-1, keepdims=True))
        return where(has_key, result, 0)

    size = math.prod(broadcast_shapes(*[x.shape[:-2] for x in (q, k, v)])) * length * count
    if not (exceeds(upper_bound(length), 2 * _BLOCK) and exceeds(upper_bound(size), _FEW_SCORES)):
        return attention_block(q, arange(length, dtype=np.int32), v, *per_key)

    def band(blocks: Tensor, end: int | None) -> Tensor:
        """With the keys before `end`."""
        keys, columns, mask, is_bad = (x if x is None or end is None else x[..., :end] for x in per_key)
        values = v if end is None else v[..., :end, :]

        def step(_: None, rows: Tensor) -> tuple[None, Tensor]:
            block_mask = mask if mask is None or mask.shape[-2] == 1 else mask[..., rows, :]
            return None, attention_block(q[..., rows, :], rows, values, keys, columns, block_mask, is_bad)

        # A compiled scan recomputes each step for the gradient, so the scores of one block exist at a time.
        return scan(step, None, blocks)[1]

    blocks = minimum(arange(length + -length % _BLOCK, dtype=np.int32), length - 1).reshape(-1, _BLOCK)
    if causal and type(length) is type(count) is int and (bands := min(_BANDS, len(blocks) // 2)) > 1:
        cuts, before = [len(blocks) * i // bands for i in range(bands + 1)], (count - length) * are_last
        parts = [band(blocks[a:b], max(b * _BLOCK + before, 1)) for a, b in itertools.pairwise(cuts)]
        results = moveaxis(concatenate(parts), 0, -3)
    else:
        results = moveaxis(band(blocks, None), 0, -3)
    return results.reshape((*results.shape[:-3], blocks.size, v.shape[-1]))[..., :length, :]
