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


def doubled(source, made):
    for batch in source:
        made.release()
        yield 2 * batch


@pytest.mark.parametrize("nested", [False, True])
def test_batches_behind_a_generator_keep_the_loops_place(tmp_path, nested):
    source, made = batches(np.arange(8), 1, shuffle=False), threading.Semaphore(0)
    items = prefetch(doubled(prefetch(source) if nested else source, made), 3)
    assert [next(items).item(), next(items).item()] == [0, 2]
    assert all(made.acquire(timeout=60) for _ in range(5))
    at.checkpoint.save(tmp_path / "a", source)
    resumed = at.checkpoint.restore(tmp_path / "a", batches(np.arange(8), 1))
    assert np.concatenate(list(resumed)).tolist() == [2, 3, 4, 5, 6, 7]
    assert np.concatenate(list(items)).tolist() == [4, 6, 8, 10, 12, 14]
    assert list(source) == []


def test_items_made_before_a_restore_are_not_given(tmp_path):
    source = batches(np.arange(8), 1)
    at.checkpoint.save(tmp_path / "a", source)
    items = prefetch(batch for batch in source)
    next(items)
    at.checkpoint.restore(tmp_path / "a", source)
    with pytest.raises(ValueError, match="after restoring"):
        next(items)
    assert len(list(source)) == 8


def test_an_epoch_that_the_loop_has_not_reached_is_not_saved(tmp_path):
    def epochs():
        for _ in range(2):
            state["batches"] = batches(np.arange(2), 1, shuffle=False)
            yield from doubled(state["batches"], made)

    state, made = {}, threading.Semaphore(0)
    items = prefetch(epochs(), 2)
    next(items)
    assert all(made.acquire(timeout=60) for _ in range(3))
    with pytest.raises(TypeError, match="ahead of the loop"):
        at.checkpoint.save(tmp_path / "a", state)
    next(items), next(items)
    at.checkpoint.save(tmp_path / "a", state)
    assert at.checkpoint.Reader(tmp_path / "a").get("batches.position") == 1


def noisy(source, draw, made):
    for batch in source:
        item = batch + draw()
        made.release()
        yield item


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("mode", [lambda f: f, at.function], ids=["eager", "compiled"])
def test_draws_made_ahead_are_made_again_after_a_restore(tmp_path, mode, nested):
    def start(seed):
        state = {"batches": batches(np.arange(8.0), 1, shuffle=False), "rng": at.random.Generator(seed)}
        made, rng = threading.Semaphore(0), state["rng"]
        items = noisy(state["batches"], mode(lambda: rng.normal(size=1) + rng.random()), made)
        return state, prefetch(prefetch(items, 2), 1) if nested else prefetch(items, 3), made

    state, items, made = start(0)
    next(items), next(items)
    assert all(made.acquire(timeout=60) for _ in range(5))
    at.checkpoint.save(tmp_path / "a", state)
    resumed, again, _ = start(1)
    at.checkpoint.restore(tmp_path / "a", resumed)
    rest = [item.item() for item in items]
    assert len(rest) == 6
    assert [item.item() for item in again] == rest
    at.checkpoint.save(tmp_path / "a", state)
    assert at.checkpoint.restore(tmp_path / "a", resumed)["rng"].random() == state["rng"].random()


def test_a_generator_that_the_loop_shares_with_the_thread_warns(tmp_path):
    rng, made = at.random.Generator(0), threading.Semaphore(0)
    items = prefetch(noisy(range(9), rng.random, made), 2)
    next(items)
    assert all(made.acquire(timeout=60) for _ in range(3))
    rng.random()
    with pytest.warns(UserWarning, match="of its own") as caught:
        at.checkpoint.save(tmp_path / "a", rng)
    assert caught[0].filename == __file__
    assert at.checkpoint.restore(tmp_path / "a", at.random.Generator()).random() == rng.random()


SHARED = np.random.default_rng(0)


def with_global_noise():
    while True:
        yield SHARED.random()


@pytest.mark.parametrize(
    "source",
    [
        lambda rng: with_global_noise(),
        lambda rng: (rng.random() for _ in range(9)),
        lambda rng: map(rng.normal, range(9)),
        lambda rng: (x for x in prefetch(iter(lambda: rng.random(), None))),
    ],
)
def test_numpys_generator_is_not_saved_while_a_thread_can_draw_from_it(tmp_path, source):
    items = prefetch(source(SHARED))
    next(items)
    with pytest.raises(TypeError, match="'rng' ahead of the loop"):
        at.checkpoint.save(tmp_path / "a", {"rng": SHARED})
    at.checkpoint.save(tmp_path / "a", {"rng": np.random.default_rng(1)})
    items.close()
