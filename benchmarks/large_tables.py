"""A training step on a large embedding table, beside PyTorch's with sparse gradients.

python benchmarks/large_tables.py
"""

import itertools
import statistics
import time

import numpy as np
import torch

import autotape as at

WIDTH, BATCH, LENGTH, BATCHES, ROUNDS = 64, 256, 16, 50, 8


def batches(rows):
    rng = np.random.default_rng(0)
    return [(rng.integers(0, rows, (BATCH, LENGTH)), rng.integers(0, 10, BATCH)) for _ in range(BATCHES)]


def ours(rows, kind, compiled):
    table, head = at.nn.Embedding(rows, WIDTH, rng=0), at.nn.Linear(WIDTH, 10, rng=0)
    variables = [*table.trainable_variables, *head.trainable_variables]
    optimizer = at.optim.SGD(variables, 0.1) if kind == "SGD" else at.optim.Adam(variables, lazy=True)

    def step(ids, labels):
        with at.GradientTape() as tape:
            loss = at.nn.cross_entropy(head(table(ids).mean(1)), labels)
        optimizer.step(tape.gradient(loss, variables))

    return at.function(step) if compiled else step


def theirs(rows, kind):
    table, head = torch.nn.Embedding(rows, WIDTH, sparse=True), torch.nn.Linear(WIDTH, 10)
    if kind == "SGD":
        optimizers = [torch.optim.SGD([*table.parameters(), *head.parameters()], 0.1)]
    else:
        optimizers = [torch.optim.SparseAdam(list(table.parameters())), torch.optim.Adam(head.parameters())]

    def step(ids, labels):
        logits = head(table(torch.from_numpy(ids)).mean(1))
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step


def milliseconds(steps, data):
    """They take turns, so that a change in the machine's pace affects them all."""
    times = [[] for _ in steps]
    for _ in range(ROUNDS):
        for step, own in zip(steps, times, strict=True):
            for batch in data:
                start = time.perf_counter()
                step(*batch)
                own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own) for own in times]


def main():
    print("| Optimiser | Rows | Eager (ms) | Compiled (ms) | PyTorch (ms) |\n|---|--:|--:|--:|--:|")
    for kind, rows in itertools.product(("SGD", "Adam"), (10_000, 1_000_000)):
        steps = ours(rows, kind, False), ours(rows, kind, True), theirs(rows, kind)
        print(f"| {kind} | {rows:,} |", *[f"{x:.2f} |" for x in milliseconds(steps, batches(rows))])


if __name__ == "__main__":
    main()
