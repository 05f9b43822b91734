"""An MPI job: its ranks start from the same Variables, share the cores and the writing, and end together."""

import atexit
import functools
import gc
import itertools
import os
import sys
import time
import weakref
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from autotape.core import job
from autotape.core.dispatch import EAGER
from autotape.core.variable import Variable
from autotape.devices.ranks import Ranks, described
from autotape.errors import ReplicaError
from autotape.kernels.runtime.forks import at_fork
from autotape.kernels.runtime.pool import get_num_threads, set_num_threads
from autotape.random import Generator


@functools.cache
def join() -> Ranks:
    """The ranks of this job. The first call makes the process behave as one of them."""
    ranks = Ranks(MPI.COMM_WORLD.Dup())
    if ranks.count > 1:
        _end_together(ranks)
        _share_cores(ranks.comm)
        job.current = _MpiJob(ranks)
    return ranks


def _end_together(ranks: Ranks) -> None:
    """A rank that ended alone would leave the others waiting for good."""
    report = sys.excepthook

    def abort(*error: Any) -> None:
        try:
            print(f"Rank {ranks.here[0]} of {ranks.count} failed, and ends the job:", file=sys.stderr)
            report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.2)  # the launcher drops the output that it has not yet passed on
        finally:
            MPI.COMM_WORLD.Abort(1)

    def leave() -> None:
        try:
            if not MPI.Is_finalized():
                ranks.meet("the end of the program")
        except ReplicaError:
            abort(*sys.exc_info())

    sys.excepthook = abort
    atexit.register(leave)
    at_fork(after_in_child=lambda: _leave_job(leave, report))


def _leave_job(leave: Any, report: Any) -> None:
    """A forked child, such as a data loader, is no rank."""
    atexit.unregister(leave)
    sys.excepthook, job.current = report, job.Job()


def _share_cores(comm: Any) -> None:
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    rivals = sum(
        not mine.isdisjoint(theirs) for theirs in comm.Split_type(MPI.COMM_TYPE_SHARED).allgather(mine)
    )
    if not os.environ.get("AUTOTAPE_NUM_THREADS", "").strip():
        set_num_threads(min(get_num_threads(), max(len(mine) // rivals, 1)))


class _MpiJob(job.Job):
    def __init__(self, ranks: Ranks) -> None:
        self._ranks, self._numbers = ranks, itertools.count()
        self._variables: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
        self._seeds = np.random.SeedSequence(ranks.comm.bcast(np.random.SeedSequence().entropy))
        self._notices: list[Any] = []
        ranks.audit = self._audit
        gc.collect()
        # By type, since isinstance would wake lazy proxies.
        existing = [item for item in gc.get_objects() if issubclass(type(item), Variable | Generator)]
        variables = [item for item in existing if isinstance(item, Variable) and item.dtype.kind in "fc"]
        variables += [item._seed for item in existing if isinstance(item, Generator) and item._is_unseeded]
        ranks.meet(f"from_mpi, with {len(variables)} Variables")
        for variable in sorted(variables, key=lambda v: -v._id):
            self._copy_from_first(variable)

    def adopt(self, variable: Any) -> None:
        if variable.dtype.kind in "fc":
            self._copy_from_first(variable)

    def _copy_from_first(self, variable: Variable) -> None:
        self._ranks.meet(f"make a Variable of {described([variable])}")
        EAGER.store(variable, self._ranks.copy_of_first(variable._data))
        if variable.trainable:
            self._variables[next(self._numbers)] = variable

    def _audit(self) -> None:
        variables = dict(self._variables)
        mine = {key: zlib.crc32(np.ascontiguousarray(v._data).data) for key, v in variables.items()}
        first = self._ranks.comm.bcast(mine)
        differing = [variables[key]._title() for key in mine if first.get(key, mine[key]) != mine[key]]
        if titles := self._ranks.comm.allreduce(differing[:1]):
            raise ReplicaError(
                f"{titles[0]} differs between the ranks. It was assigned something that they do not share, "
                "such as a draw with another seed on each. Seed all ranks alike, or pass the value to "
                "at.Variable, which takes that of rank 0."
            )

    def entropy(self) -> Any:
        return self._seeds.spawn(1)[0]

    def write_once(self, path: str, write: Callable[[], None]) -> None:
        """Rank 0 does not wait for the others, so that it may also be the only one to call this."""
        comm, moment = self._ranks.comm, self._ranks.meetings
        if comm.rank:
            while (notice := comm.recv(source=0))[0] < moment:
                pass
            if notice[1] != path:
                write()
            elif notice[2]:
                raise OSError(f"rank 0 could not save {path}: {notice[2]}")
            return
        failure = ""
        try:
            write()
        except BaseException as error:
            failure = repr(error)
            raise
        finally:
            self._notices = [request for request in self._notices if not request.Test()]
            self._notices += [comm.isend((moment, path, failure), rank) for rank in range(1, comm.size)]

    def agree(self, what: str) -> None:
        self._ranks.meet(what)
