"""Copying or adding one strided array onto another, whose last axes are both contiguous."""

from __future__ import annotations

from autotape.kernels.codegen.numba_vectors import Data, Integers, lanes, load, share_start, store


def transfer(chunk: int, chunks: int, plan: Integers, target: Data, source: Data, adds: int) -> None:
    """The plan has four extents, and then the three outer strides of the target and of the source."""
    total, length = plan[0] * plan[1] * plan[2] * plan[3], plan[3]
    done, end = share_start(chunk, chunks, total), share_start(chunk + 1, chunks, total)
    row, start = done // length, done % length
    i, j, k = row // (plan[1] * plan[2]), row // plan[2] % plan[1], row % plan[2]
    while done < end:
        to = target + (i * plan[4] + j * plan[5] + k * plan[6] + start)
        of = source + (i * plan[7] + j * plan[8] + k * plan[9] + start)
        count = min(length - start, end - done)
        for at in range(0, count, lanes(source)):
            vector = load(of + at, count - at)
            store(to + at, count - at, vector + load(to + at, count - at) if adds else vector)
        done, start, k = done + count, 0, k + 1
        if k == plan[2]:
            j, k = j + 1, 0
            if j == plan[1]:
                i, j = i + 1, 0
