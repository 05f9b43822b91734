"""Jacobians of vectors by vectors, from a pass for each colour of their pattern."""

from collections.abc import Sequence

import numpy as np

from autotape.core.convert import cast
from autotape.core.tensor import Array, Tensor, wrap
from autotape.forward.sweep import Pushforward
from autotape.frontend.state.provenance import ancestors
from autotape.frontend.state.session import current
from autotape.graph.ir import Value
from autotape.ops.numpy.creation import zeros, zeros_like
from autotape.ops.numpy.indexing import gather
from autotape.ops.numpy.shapes import concatenate
from autotape.ops.numpy.sparse.arrays import SparseArray, sparse_array
from autotape.tape.tape import Tape
from autotape.transforms.basis import Linear, on_positions

# A sparse Jacobian pays from so many columns on, if it needs at most this share of a dense one's passes.
FEWEST_COLUMNS, MOST_PASSES = 48, 0.25
MOST_WRITTEN_OUT = 12  # so few passes are compiled one by one, and then fuse


def _compressed(linear: Linear, colours: Array, model: Tensor, widest: int, one_by_one: bool) -> Tensor:
    """The results of the map on each colour's sum of unit vectors, one after the other."""
    count = int(colours.max()) + 1

    def on_colour(position: Tensor | int) -> Sequence[Tensor]:
        return linear([cast(wrap(colours.astype(np.int32)) == position, model.dtype)])

    return on_positions(on_colour, count, widest, 0 if one_by_one and count <= MOST_WRITTEN_OUT else None)[
        0
    ].reshape(-1)


def _could_be_known(indices: Tensor) -> bool:
    """Whether they follow from arrays that the compiled function could guard, in place of taking them."""
    reads = current().reads
    return bool(reads and type(indices._data) is Value and reads.paths.keys() >= ancestors(indices._data))


def sparse_slopes(tape: Tape, x: Tensor, y: Tensor, only_if_it_pays: bool) -> SparseArray | None:
    from autotape.sparsity.analysis import pattern_behind  # late, to keep the import of the package quick
    from autotape.sparsity.colouring import passes_for

    if only_if_it_pays and x.size < FEWEST_COLUMNS:
        return None
    forward, most = Pushforward(tape._record.entries, [x], [y]), MOST_PASSES * min(x.size, y.size)
    limit = int(most * max(x.size, y.size) / 2) if only_if_it_pays else None
    if (pattern := pattern_behind(forward, x, y, limit, _could_be_known)) is None:
        return None
    passes, parts = passes_for(pattern), [zeros(0, x.dtype)]
    if only_if_it_pays and sum(passes.counts) > most:
        return None
    widest = max(tape._workload().widest, x.size, y.size)
    if passes.counts[0]:
        is_straight = not any(step.op and step.op.holds_graphs for step in forward.steps)
        parts.append(_compressed(forward, passes.columns, x, widest, is_straight))
    if passes.counts[1]:
        with tape._pullbacks([y], [x], "zero") as pullback:

            def backward(upstreams: Sequence[Tensor]) -> list[Tensor]:
                return [zeros_like(x) if g is None else g for g in pullback(upstreams)]

            parts.append(_compressed(backward, passes.rows, y, widest, False))
    found = parts[-1] if len(parts) == 2 else concatenate(parts)
    return sparse_array(gather(cast(found, x.dtype), wrap(passes.places)), pattern)
