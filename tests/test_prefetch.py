"""`at.data.prefetch`: order, bounds, errors, the thread's end, and its place in a checkpoint."""

import itertools
import threading
import traceback

import numpy as np
import pytest

import autotape as at
from autotape.data import batches, prefetch


def test_items_come_in_order():
    assert list(prefetch([None, 1, (), 3], 1)) == [None, 1, (), 3]
    assert list(prefetch([])) == []
    with pytest.raises(ValueError, match="at least 1"):
        prefetch([], 0)


@pytest.mark.parametrize("way", ["break", "close", "drop"])
def test_it_reads_ahead_within_its_size_and_the_thread_ends(way):
    threads, full = [], threading.Event()

    def source():
        for n in itertools.count():
            threads.append(threading.current_thread())
            if n == 3:
                full.set()
            yield n

    items = prefetch(source(), 3)
    if way == "break":
        for _ in items:
            assert full.wait(60)
            break
    else:
        next(items)
        assert full.wait(60)
        if way == "close":
            items.close()
        else:
            del items
    threads[0].join(60)
    assert not threads[0].is_alive()
    assert len(threads) == 4


def test_an_exception_arrives_in_its_place_with_its_traceback():
    def faulty():
        yield 1
        raise KeyError("lost")

    items = prefetch(faulty())
    assert next(items) == 1
    with pytest.raises(KeyError, match="lost") as error:
        next(items)
    assert traceback.extract_tb(error.tb)[-1].name == "faulty"
    assert list(items) == []


def test_batches_go_on_from_the_last_one_taken():
    source = batches(np.arange(6), 1, shuffle=False)
    for _ in prefetch(source, 4):
        break
    assert np.concatenate(list(source)).tolist() == [1, 2, 3, 4, 5]


def test_a_restore_rewinds_a_running_or_finished_prefetch(tmp_path):
    items, expected = prefetch(batches(np.arange(9), 2, rng=0)), list(batches(np.arange(9), 2, rng=0))
    next(items)
    at.checkpoint.save(tmp_path / "a", items)
    next(items)
    for _ in range(2):
        at.checkpoint.restore(tmp_path / "a", items)
        assert np.array_equal(np.concatenate(list(items)), np.concatenate(expected[1:]))
    with pytest.raises(TypeError, match="directly over"):
        at.checkpoint.save(tmp_path / "a", prefetch([1]))
