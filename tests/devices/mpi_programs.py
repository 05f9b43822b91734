"""The programs that test_mpi.py starts on several ranks. The first argument names one."""

import contextlib
import os
import signal
import sys

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from parallel_support import batch, network, step_for, trained

import autotape as at


def training(device):
    for compiled in (False, True):
        for rows in (12, 11):
            np.save(f"{compiled}-{rows}-{device.rank}.npy", trained(device, compiled, rows))


def collectives(device):
    x = np.arange(10.0).reshape(5, 2)
    shards = device.shard(x, uneven=True)
    assert_array_equal(np.concatenate(device.unpack(shards * 2)), x * 2)
    own = device.pack([np.full(device.rank + 1, device.rank, np.float16)])
    assert [part.tolist() for part in device.unpack(own)] == [[0], [1, 1]]
    totals = device.sum(
        {"half": own.sum(), "whole": shards.sum(0), "count": (shards > 2).sum(), "none": x[:0]}
    )
    assert (totals["half"].dtype, totals["half"].item(), totals["count"].item()) == (np.float16, 2, 7)
    assert_array_equal(totals["whole"], x.sum(0))

    def loss(x):
        return device.sum((device.shard(x, uneven=True) ** 3).sum())

    for run in (lambda f: f, at.function):
        assert_allclose(run(at.grad(loss))(x), 3 * x**2)
        assert_allclose(run(at.hvp)(loss, x, np.ones_like(x)), 6 * x)
    assert at.get_num_threads() == max(len(os.sched_getaffinity(0)) // 2, 1)


class Recording:
    """A communicator that notes the bytes in the largest buffer of each collective that moves arrays."""

    def __init__(self, comm):
        self.comm, self.sizes = comm, []

    def __getattr__(self, name):
        def recorded(*arguments):
            buffers = [item[0] if isinstance(item, tuple) else item for item in arguments]
            self.sizes.append(max(getattr(buffer, "nbytes", 0) for buffer in buffers))
            return getattr(self.comm, name)(*arguments)

        is_recorded = name in ("Ibcast", "Iallgatherv", "Iallgather", "Ireduce_scatter_block")
        return recorded if is_recorded else getattr(self.comm, name)


def pieces(device):
    from autotape.devices import mpi, ranks

    ranks.MOST_BYTES = limit = 48
    job = mpi.join()
    job.comm = comm = Recording(job.comm)

    def check(work, expected, calls):
        comm.sizes.clear()
        assert_array_equal(work(), expected, strict=True)
        assert len(comm.sizes) == calls and max(comm.sizes, default=0) <= limit, comm.sizes

    for size, count in ((0, 0), (5, 1), (6, 1), (7, 2), (12, 2), (20, 4)):
        x = np.arange(1.0, size + 1)
        check(lambda x=x: at.Variable(x * (device.rank + 1)).numpy(), x, count)
        check(lambda x=x: job.sum([x * (device.rank + 1)])[0], x * 6, 2 * count)
        for edges in ([size // 3, size // 2], [0, size], [size, size]):
            parts = np.split(x, edges)
            shapes = [part.shape for part in parts]
            check(lambda p=parts, s=shapes: np.concatenate(job.gather(p[device.rank], s)), x, count)


def unseeded(device):
    models = [MADE_EARLY, at.nn.Linear(3, 3), at.nn.Linear(3, 3, at.random.Generator(device.rank))]
    weights = [v.numpy().ravel() for model in models for v in model.trainable_variables]
    np.save(f"{device.rank}.npy", np.concatenate([*weights, at.random.Generator().random(2)]))


def resumable(device, failure="none"):
    model = network()
    optimizer = at.optim.Adam(model)
    step = step_for(model, optimizer, device, compiled=True)
    state, manager = {"model": model, "optimizer": optimizer}, at.checkpoint.Manager("run")
    first = manager.restore(state) or 0
    for number in range(first, 6):
        if number == 3 and device.rank == 1 and failure != "none":
            if failure == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if failure == "exit":
                sys.exit(3)
            raise KeyError("a missing shard")
        step(*batch(number, 7))
        manager.save(number + 1, state)
    np.savez(f"{device.rank}.npz", *[v.numpy() for v in model.trainable_variables], first=first)


def disagreeing(device, about):
    if about == "shape":
        device.sum(np.ones(3 + device.rank))
    elif about == "dtype":
        at.function(device.sum)(np.ones(4, [np.float32, np.int32][device.rank]))
    elif about == "batch":
        device.sum(device.shard(np.ones(6 + 2 * device.rank)).sum())
    elif about == "failure":
        for rows in ([0, 9], [1, 1], [2, 2]):
            with contextlib.suppress(IndexError):
                device.sum(at.arange(4.0)[device.shard(np.array(rows))].sum())
    else:
        v = at.Variable(np.zeros(2), name="drifting")
        v.assign_add(np.full(2, float(device.rank)))
        device.sum(v)


if __name__ == "__main__":
    MADE_EARLY = at.nn.Linear(3, 3)
    globals()[sys.argv[1]](at.ParallelDevice.from_mpi(), *sys.argv[2:])
