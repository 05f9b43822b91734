"""`einsum`, as diagonals, sums and one matrix product for each pair of operands."""

import functools
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.core.convert import cast
from autotape.core.tensor import Shape, Tensor
from autotape.errors import ArgumentError, ArgumentTypeError
from autotape.ops.declare import deliver
from autotape.ops.numpy.accumulation import narrowed, widened
from autotape.ops.numpy.contractions import grouped
from autotape.ops.numpy.matrices import diagonal_view
from autotape.ops.numpy.products import matmul_op
from autotape.ops.numpy.shapes import as_tensor, reshape, transpose
from autotape.sizes.shapes import static_int, upper_bound

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of the sublist form's numbers
# Up to this many operands, every order of contraction is considered.
_FEW = 5


class _Term(NamedTuple):
    tensor: Tensor
    labels: str  # one for each axis


def _spelled(sublist: Sequence[Any]) -> str:
    numbers = [item if item is ... else static_int(item, "a subscript") for item in sublist]
    if any(n is not ... and not 0 <= n < len(_LETTERS) for n in numbers):
        raise ArgumentError(f"subscripts must lie in [0, {len(_LETTERS)}), but are {sublist}")
    return "".join(["..." if n is ... else _LETTERS[n] for n in numbers])


def _subscripts_and_operands(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if len(arguments) < 2:
        raise ArgumentError("einsum needs subscripts and at least one operand")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    output = f"->{_spelled(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(_spelled, arguments[1::2])) + output, arguments[:-1:2]


@functools.lru_cache(1024)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """The labels of the operands and of the output, with ellipses spelled out, and each label's size."""

    def refuse(reason: str) -> ArgumentError:
        return ArgumentError(f"einsum {subscripts!r} on shapes {', '.join(map(str, shapes))}: {reason}")

    left, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if any(set(term.replace("...", "", 1)) - set(_LETTERS) for term in (*terms, output)):
        raise refuse("a term may hold only letters and one '...'")
    if len(terms) != len(shapes):
        raise refuse(f"there are {len(terms)} terms for {len(shapes)} operands")
    hidden = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes, strict=True)]
    if any(count < 0 or (count and "..." not in term) for term, count in zip(terms, hidden, strict=True)):
        raise refuse("each term needs one letter for each axis, or '...'")
    batch = "".join([letter for letter in _LETTERS if letter not in subscripts][: max(hidden)])
    if len(batch) < max(hidden):
        raise refuse(f"there are more than {len(_LETTERS)} different axes")
    if not arrow:
        output = "..." + "".join([letter for letter in _LETTERS if left.count(letter) == 1])
    if batch and "..." not in output:
        raise refuse("the output needs '...' for the axes that the operands' ellipses stand for")
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, hidden, strict=True)]
    output = output.replace("...", batch)
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            known = sizes.get(label, 1)
            if size != shape[term.index(label)] or (size != known and 1 not in (size, known)):
                raise refuse(f"the sizes for {'...' if label in batch else label!r} do not match")
            sizes[label] = size if known == 1 else known
    if len(set(output)) < len(output) or not set(output) <= set(sizes):
        raise refuse("each letter of the output must appear once there, and in some operand")
    return terms, output, sizes


@functools.lru_cache(1024)
def _order(terms: tuple[str, ...], output: str, shapes: tuple[Shape, ...], search: str) -> list[Any]:
    """Which terms to take out at each step. Their product goes to the end of the list."""
    models = [np.broadcast_to(0.0, shape) for shape in shapes]
    # With its usual bound on intermediate sizes, NumPy would leave some steps with many operands.
    return np.einsum_path(f"{','.join(terms)}->{output}", *models, optimize=(search, 2**62))[0][1:]


def _steps(terms: list[_Term], output: str, optimize: Any) -> Sequence[Sequence[int]]:
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        return optimize[1:]
    if optimize not in (False, True, None, "greedy", "optimal"):
        raise ArgumentError(
            f"optimize must be a boolean, 'greedy', 'optimal' or a path from np.einsum_path, not {optimize!r}"
        )
    if len(terms) < 3:
        return [range(len(terms))]
    search = optimize if isinstance(optimize, str) else "optimal" if len(terms) <= _FEW else "greedy"
    shapes = tuple([tuple(map(upper_bound, t.tensor.shape)) for t in terms])
    return _order(tuple([t.labels for t in terms]), output, shapes, search)


def _distinct(x: Tensor, labels: str, sizes: dict[str, int]) -> _Term:
    """With repeated labels reduced to their diagonal, and without the axes that broadcast."""
    while label := next((label for label in labels if labels.count(label) > 1), None):
        x = diagonal_view(x, 0, labels.index(label), labels.index(label, labels.index(label) + 1))
        labels = labels.replace(label, "", 2) + label
    full = "".join([label for label, size in zip(labels, x.shape, strict=True) if size == sizes[label]])
    return _Term(x if full == labels else reshape(x, [sizes[label] for label in full]), full)


def _summed(term: _Term, needed: str) -> _Term:
    x, labels = term
    axes = tuple([axis for axis, label in enumerate(labels) if label not in needed])
    return _Term(x.sum(axes, x.dtype), _among(labels, needed)) if axes else term


def _among(labels: str, others: str, inside: bool = True) -> str:
    return "".join([label for label in labels if (label in others) == inside])


def _arranged(term: _Term, *groups: str) -> Tensor:
    """One axis for each group of labels. Labels that the term lacks count as size 1."""
    return grouped(term.tensor, *[[term.labels.index(c) for c in _among(g, term.labels)] for g in groups])


def _product(a: _Term, b: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, needed), _among(shared, needed, False)
    rows, columns = _among(a.labels, shared, False), _among(b.labels, shared, False)
    if not inner or (batch and not rows and not columns):  # no matrix product, and this way it fuses
        labels = a.labels + columns
        return _summed(_Term(_arranged(a, *labels) * _arranged(b, *labels), labels), needed)
    product = matmul_op(_arranged(a, *batch, rows, inner), _arranged(b, *batch, inner, columns))
    labels = batch + rows + columns
    return _Term(reshape(product, [sizes[label] for label in labels]), labels)


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Tensor:
    """A sum of products in Einstein's notation. A cheap order is sought even without `optimize`.

    Limit: `optimize` takes no bound on memory.
    """
    subscripts, given = _subscripts_and_operands(operands)
    tensors = list(map(as_tensor, given))
    labels, output, sizes = _parse(subscripts, tuple([x.shape for x in tensors]))
    if dtype is None:
        dtype = np.result_type(*[x.dtype for x in (tensors if out is None else [*tensors, out])])
    for i, x in enumerate(tensors):
        if not np.can_cast(x.dtype, dtype, casting):
            raise ArgumentTypeError(f"einsum cannot cast {x.dtype} to {np.dtype(dtype)} with {casting=}")
        tensors[i] = x if x.dtype == dtype else cast(x, np.dtype(dtype))
    factors = list(map(widened, tensors)) if len(tensors) > 1 else tensors
    terms = [_distinct(x, own, sizes) for x, own in zip(factors, labels, strict=True)]
    for step in _steps(terms, output, optimize):
        result, *taken = [terms[i] for i in step]
        terms = [term for i, term in enumerate(terms) if i not in step]
        while taken:
            other = taken.pop(0)
            result = _product(result, other, output + "".join([t.labels for t in terms + taken]), sizes)
        terms.append(result)
    if len(terms) > 1:
        raise ArgumentError(f"the path {optimize} leaves {len(terms)} operands, but must end with one")
    last = _summed(terms[0], output)
    value = transpose(last.tensor, [last.labels.index(label) for label in output])
    is_view = len(tensors) == 1 and last is terms[0] and out is None
    return deliver(value if is_view else narrowed(value, tensors[0]).copy(), out)
