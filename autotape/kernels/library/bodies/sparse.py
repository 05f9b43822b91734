"""Products with a matrix in compressed rows, and the searches that find and colour a pattern."""

from __future__ import annotations

from autotape.kernels.codegen.numba_vectors import (
    Data,
    Integers,
    filled,
    lane_sum,
    lanes,
    load,
    share_start,
    store,
)


def product(
    chunk: int,
    chunks: int,
    starts: Integers,
    columns: Integers,
    rows: int,
    width: int,
    out: Data,
    data: Data,
    x: Data,
) -> None:
    """`x` and `out` have rows of this width."""
    for row in range(share_start(chunk, chunks, rows), share_start(chunk + 1, chunks, rows)):
        if width == 1:
            number = 0.0
            for entry in range(starts[row], starts[row + 1]):
                number += data[entry] * x[columns[entry]]
            out[row] = number
            continue
        for i in range(0, width, lanes(x)):
            total = filled(x, 0)
            for entry in range(starts[row], starts[row + 1]):
                total = total + filled(x, data[entry]) * load(x + columns[entry] * width + i, width - i)
            store(out + row * width + i, width - i, total)


def sampled(
    chunk: int,
    chunks: int,
    rows: Integers,
    columns: Integers,
    count: int,
    width: int,
    out: Data,
    a: Data,
    b: Data,
) -> None:
    """The entries of `a @ b.T` at these places."""
    for entry in range(share_start(chunk, chunks, count), share_start(chunk + 1, chunks, count)):
        left, right = a + rows[entry] * width, b + columns[entry] * width
        if width == 1:
            out[entry] = left[0] * right[0]
            continue
        total = filled(a, 0)
        for i in range(0, width, lanes(a)):
            total = total + load(left + i, width - i) * load(right + i, width - i)
        out[entry] = lane_sum(total)


def leaves(
    chunk: int,
    starts: Integers,
    children: Integers,
    roots: Integers,
    count: int,
    last_leaf: int,
    seen: Integers,
    stack: Integers,
    ends: Integers,
    found: Integers,
    room: int,
) -> None:
    """For each root of a graph, the nodes from 1 to `last_leaf` below it. It stops when `found` is full."""
    total = 0
    for row in range(count):
        stack[0], depth = roots[row], 1
        seen[roots[row]] = row + 1
        while depth:
            depth -= 1
            node = stack[depth]
            if 0 < node <= last_leaf:
                if total == room:
                    ends[count] = -1
                    return
                found[total] = node - 1
                total += 1
            for edge in range(starts[node], starts[node + 1]):
                child = children[edge]
                if seen[child] <= row:
                    seen[child], stack[depth] = row + 1, child
                    depth += 1
        ends[row + 1] = total


def colour(
    chunk: int,
    row_starts: Integers,
    columns: Integers,
    column_starts: Integers,
    rows: Integers,
    count: int,
    taken: Integers,
    colours: Integers,
) -> None:
    """Each column gets the least colour that no earlier column has with which it shares a row."""
    for column in range(count):
        for entry in range(column_starts[column], column_starts[column + 1]):
            for other in range(row_starts[rows[entry]], row_starts[rows[entry] + 1]):
                if columns[other] < column:
                    taken[colours[columns[other]]] = column + 1
        least = 0
        while taken[least] > column:
            least += 1
        colours[column] = least
