"""The tape: a gradient is right, or there is an error."""

import asyncio
import contextlib
import dataclasses
import gc
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at

Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    bias: object


@contextlib.contextmanager
def watching(*tensors, **options):
    with at.GradientTape(**options) as tape:
        tape.watch(tensors)
        yield tape


def assert_right_or_refused(compute, expected):
    try:
        gradient = compute()
    except at.GradientError:
        return
    assert_allclose(gradient.numpy(), expected, rtol=1e-14)


def in_thread(f, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f, *args).result()


# Targets and sources


def test_gradient_descent_fits_a_line():
    x = np.random.default_rng(0).normal(size=(50, 3))
    y, w = x @ [1.0, -2.0, 3.0], at.Variable(np.zeros(3))
    for _ in range(200):
        with at.GradientTape() as tape:
            loss = np.mean((x @ w - y) ** 2)
        w.assign_sub(0.2 * tape.gradient(loss, w))
    assert_allclose(w.numpy(), [1, -2, 3], rtol=1e-12)


def test_trees_keep_their_structure_and_key_order():
    a, b, c = (at.Variable(value) for value in (1.0, 2.0, 3.0))
    with at.GradientTape() as tape:
        target = {"y": [a * b], "x": (b * c * np.ones(2),)}
    found = tape.gradient(target, {"z": Layer(a, None), "a": Pair([b], (c, c))})
    assert list(found) == ["z", "a"]
    assert type(found["a"]) is Pair
    assert at.tree_map(float, found) == {"z": Layer(2, None), "a": Pair([7], (4, 4))}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 1), (2, 3)])
def test_a_gradient_has_its_sources_shape_and_dtype(dtype, shape):
    w = at.Variable(np.ones(shape, dtype))
    with at.GradientTape() as tape:
        y = w * np.full((4, 2, 3), 2.0)
    gradient = tape.gradient(y, w)
    assert (type(gradient), gradient.dtype) == (at.Tensor, dtype)
    assert gradient.tolist() == np.full(shape, 48 / w.size).tolist()


def test_intermediates_can_be_sources_and_targets():
    w = at.Variable(2.0)
    with at.GradientTape(persistent=True) as tape:
        h = w * w
        y = h * h + w
    assert tape.gradient(y, h).item() == 8
    assert [g.item() for g in tape.gradient([y, h, h], [h, w])] == [10, 41]


@pytest.mark.parametrize("make", [at.tensor, at.Variable])
def test_a_source_can_be_its_own_target(make):
    x = make([1.0, 2.0])
    with at.GradientTape() as tape:
        if make is at.tensor:
            tape.watch(x)
    assert tape.gradient(x, x).tolist() == [1, 1]


def test_gradients_share_nothing_that_can_be_written():
    a, b, upstream = at.Variable([1.0, 2.0]), at.Variable([3.0, 4.0]), np.ones(2)
    with at.GradientTape() as tape:
        y = a + b
    first, second = tape.gradient(y, [a, b], upstream)
    first *= 5
    upstream[:] = 9
    assert (first.tolist(), second.tolist()) == ([5, 5], [1, 1])


def test_output_gradients_weight_the_targets():
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        target = {"a": w * w, "b": w.sum()}
    assert tape.gradient(target, w, {"b": 10, "a": [1, -1]}).tolist() == [12, 6]


@pytest.mark.parametrize("wrong", [[1.0], [np.ones(3)], [np.ones((1, 2))], [np.ones(2)] * 2, {"a": 1}])
def test_wrong_output_gradients_raise_and_do_not_use_up_the_tape(wrong):
    w = at.Variable([1.0, 2.0])
    with at.GradientTape() as tape:
        y = w * w
    with pytest.raises(at.GradientError, match="output_gradients"):
        tape.gradient([y], w, wrong)
    assert tape.gradient(y, w).tolist() == [2, 4]


def test_arguments_that_are_not_tensors_are_named():
    w = at.Variable(1.0)
    with at.GradientTape() as tape:
        y = w * w
        with pytest.raises(TypeError, match="ndarray"):
            tape.watch(np.ones(2))
    with pytest.raises(at.GradientError, match=r"sources\['b'\] is a ndarray"):
        tape.gradient(y, {"a": w, "b": np.ones(2)})
    with pytest.raises(at.GradientError, match="target is a float"):
        tape.gradient(y.item(), w)
    with pytest.raises(ValueError, match="unconnected_gradients"):
        tape.gradient(y, w, unconnected_gradients="zeros")


# Unconnected sources


@pytest.mark.parametrize("mode", ["auto", "zero", "none", "error"])
@pytest.mark.parametrize(
    ("source", "is_watched", "complaint"),
    [
        (at.tensor([1.0, 2.0]), True, None),
        (at.Variable([1.0, 2.0]), False, None),
        (at.Variable([1.0, 2.0], trainable=False), True, None),
        (at.tensor([1.0, 2.0]), False, "never watched"),
        (at.Variable([1.0, 2.0], trainable=False), False, "not trainable"),
        (at.tensor([1, 2]), True, "not floating point"),
        (at.Variable([1, 2]), False, "not floating point"),
    ],
)
def test_an_unused_source(mode, source, is_watched, complaint):
    w = at.Variable(3.0)
    with watching([source] if is_watched else []) as tape:
        y = w * w
    if mode == "error" or (mode == "auto" and complaint):
        with pytest.raises(at.GradientError, match=rf"sources\[1\].*{complaint or 'does not depend'}"):
            tape.gradient(y, [w, source], unconnected_gradients=mode)
        return
    used, unused = tape.gradient(y, [w, source], unconnected_gradients=mode)
    assert used.item() == 6
    assert unused is None if mode == "none" else (unused.tolist(), unused.dtype) == ([0, 0], source.dtype)


@pytest.mark.parametrize(
    "cut", [at.stop_gradient, lambda w: at.tensor(w.numpy()), lambda w: w.astype(int), lambda w: w > 0]
)
def test_a_target_that_depends_on_no_source(cut):
    w = at.Variable(3.0)
    with at.GradientTape(persistent=True) as tape:
        y = cut(w) * 2.0
    with pytest.raises(at.GradientError, match="does not depend"):
        tape.gradient(y, w)
    assert tape.gradient(y, w, unconnected_gradients="zero").item() == 0
    assert tape.gradient(y, w, unconnected_gradients="none") is None


@pytest.mark.parametrize("mode", ["auto", "error"])
@pytest.mark.parametrize("step", [np.floor, np.round, np.sign])
def test_a_step_function_is_connected_with_slope_zero(mode, step):
    w = at.Variable(2.3)
    with at.GradientTape() as tape:
        y = step(w) * 2
    assert tape.gradient(y, w, unconnected_gradients=mode).item() == 0


@pytest.mark.parametrize("persistent", [False, True])
def test_a_target_finished_after_the_block_raises(persistent):
    w = at.Variable([1.0, 2.0])
    with at.GradientTape(persistent) as tape:
        y = w * w
    with pytest.raises(at.GradientError, match="inside the `with` block"):
        tape.gradient(y.sum(), w)


# Watching


def test_watched_variables():
    a, b, frozen, by_hand = (at.Variable(1.0, trainable=flag) for flag in (True, True, False, False))
    with watching(by_hand, at.ones(1)) as tape:
        b * frozen + a * b
    assert list(map(id, tape.watched_variables())) == [id(by_hand), id(b), id(a)]


def test_watching_variables_can_be_switched_off():
    a, b = at.Variable(2.0), at.Variable(3.0)
    with watching(a, watch_accessed_variables=False) as tape:
        y = a * b * float(b)
    with pytest.raises(at.GradientError, match="watch_accessed_variables"):
        tape.gradient(y, [a, b])
    assert tape.gradient(y, a).item() == 9


@pytest.mark.parametrize("mode", ["auto", "zero", "none", "error"])
@pytest.mark.parametrize("early", [lambda x, w: x * x, lambda x, w: x * w, lambda x, w: np.exp(x[None])[0]])
def test_a_late_watch_raises(mode, early):
    x, w = at.tensor(2.0), at.Variable(3.0)
    with at.GradientTape() as tape:
        h = early(x, w)
        tape.watch(x)
        y = h * x
    with pytest.raises(at.GradientError, match=r"before tape\.watch"):
        tape.gradient(y, x, unconnected_gradients=mode)


def test_a_late_watch_is_harmless_where_the_early_use_does_not_matter():
    x = at.tensor(2.0)
    with at.GradientTape(persistent=True) as tape:
        h = x * x
        tape.watch([x, h])
        y, z = x * 3, h * h
    assert tape.gradient(y, x).item() == 3
    assert tape.gradient(z, h).item() == 8


def test_a_variable_made_trainable_between_two_uses():
    w = at.Variable(2.0, trainable=False)
    with at.GradientTape() as tape:
        h = w * w
        w.trainable = True
        y = h * w
    assert_right_or_refused(lambda: tape.gradient(y, w), 12)


def test_stop_recording_makes_constants_for_its_own_tape_alone():
    w = at.Variable(2.0)
    with at.GradientTape() as outer, at.GradientTape() as inner:
        with inner.stop_recording():
            with inner.stop_recording():
                pass
            h = w * w
        y = h * w
    assert (inner.gradient(y, w).item(), outer.gradient(y, w).item()) == (4, 12)


def test_reset_forgets_everything():
    w, x = at.Variable(2.0), at.tensor(1.0)
    with watching(x) as tape:
        h = w * w
        tape.reset()
        assert tape.watched_variables() == ()
        y = h * w * x
    with pytest.raises(at.GradientError, match="never watched"):
        tape.gradient(y, x)
    assert tape.gradient(y, w).item() == 4
    tape.reset()
    with tape:
        y = w * 5
    assert tape.gradient(y, w).item() == 5


# Using a tape again


def test_a_tape_gives_one_gradient():
    w = at.Variable(2.0)
    with at.GradientTape() as tape:
        y = w * w
    with pytest.raises(at.GradientError, match="persistent=True"), tape:
        pass
    assert tape.gradient(y, w).item() == 4
    with pytest.raises(at.GradientError, match="persistent=True"):
        tape.gradient(y, w)


@pytest.mark.parametrize("persistent", [False, True])
def test_an_open_tape_cannot_be_entered(persistent):
    with at.GradientTape(persistent) as tape, pytest.raises(at.GradientError, match="already open"), tape:
        pass


def test_a_persistent_tape_can_be_entered_again_and_notices_work_in_between():
    w = at.Variable(2.0)
    with at.GradientTape(persistent=True) as tape:
        h = w * w
    between = h * w
    with tape:
        whole, broken = h * w, between * w
    assert [tape.gradient(whole, w).item() for _ in range(2)] == [12, 12]
    with pytest.raises(at.GradientError, match="not open"):
        tape.gradient(broken, w)


def test_a_source_written_after_the_block_does_not_get_a_zero():
    x, w = at.tensor([1.0, 2.0]), at.Variable(3.0)
    with watching(x, persistent=True) as tape:
        y = x * w
    x -= 0.1 * tape.gradient(y, x)
    assert_right_or_refused(lambda: tape.gradient(y, [x, w])[0], [3, 3])


def test_an_exception_closes_the_tape():
    w = at.Variable(2.0)
    with pytest.raises(KeyError), at.GradientTape() as tape, tape.stop_recording():
        raise KeyError
    assert float(w) == 2
    assert type(at.grad(np.sin)(1.0)) is np.ndarray


# Nesting


def test_tapes_nest_to_any_order():
    w = at.Variable(0.5)

    def derivative(order):
        if not order:
            return np.exp(2 * w)
        with at.GradientTape() as tape:
            y = derivative(order - 1)
        return tape.gradient(y, w)

    assert_allclose([derivative(order).item() for order in range(6)], np.e * 2.0 ** np.arange(6), rtol=1e-14)


def test_an_inner_gradient_can_be_taken_while_both_tapes_are_open():
    w = at.Variable(2.0)
    with at.GradientTape() as outer, at.GradientTape() as inner:
        penalty = inner.gradient(w**3, w) ** 2
    assert outer.gradient(penalty, w).item() == 288


def test_tapes_may_close_in_any_order():
    w, first, second = at.Variable(2.0), at.GradientTape(), at.GradientTape()
    first.__enter__()
    second.__enter__()
    h = w * w
    first.__exit__(None, None, None)
    y = h * w
    second.__exit__(None, None, None)
    assert (first.gradient(h, w).item(), second.gradient(y, w).item()) == (4, 12)
    assert type(at.grad(np.sin)(1.0)) is np.ndarray


def test_one_tape_cannot_differentiate_its_own_gradient():
    w = at.Variable(2.0)
    with at.GradientTape(persistent=True) as tape:
        y = w**3
        total = y + tape.gradient(y, w)
    with pytest.raises(at.GradientError, match="Nest two tapes"):
        tape.gradient(total, w)


@pytest.mark.parametrize("make", [at.Variable, at.tensor])
def test_a_second_tape_that_saw_only_the_backward_pass(make):
    x = make(1.0)
    by_hand = [x] if make is at.tensor else []
    with watching(by_hand) as first:
        y = x * np.exp(x)
    with watching(by_hand) as second:
        slope = first.gradient(y, x)
    assert_right_or_refused(lambda: second.gradient(slope, x), 3 * np.e)


# Operands that change between forward and backward

USES = {
    "multiply": lambda w, a: w * a,
    "power": lambda w, a: a**w,
    "matmul": lambda w, a: a @ w,
    "dot with a batch": lambda w, a: np.dot(w, a[None]),
    "where": lambda w, a: np.where(a, w, 0),
    "clip": lambda w, a: np.clip(w, a, None),
    "0-d": lambda w, a: w * a[0, 0, ...],
    "transpose": lambda w, a: w * at.transpose(a),
    "reshape": lambda w, a: w * at.reshape(a, (2, 2)),
    "split": lambda w, a: w * at.split(a, 2)[0],
    "broadcast_to": lambda w, a: w * at.broadcast_to(a, (2, 2)),
    "real": lambda w, a: w * at.real(a),
    "astype": lambda w, a: w * at.astype(a, float, copy=False),
    "stop_gradient": lambda w, a: w * at.stop_gradient(a),
    "max over no axis": lambda w, a: w * at.max(a, ()),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_numpy_operand_may_be_overwritten(use):
    w, array = at.Variable([[1.5, 2.5], [0.5, 4.5]]), np.array([[1.0, 2.0], [3.0, 4.0]])
    with at.GradientTape(persistent=True) as tape:
        y = use(w, array)
    before = tape.gradient(y, w).tolist()
    array[...] = 0
    assert tape.gradient(y, w).tolist() == before


@pytest.mark.parametrize("index", [[0, 0], np.array([0, 0]), at.tensor([0, 0]), np.array([True, False])])
def test_an_index_may_be_overwritten(index):
    w, index = at.Variable([1.0, 2.0]), index.copy()
    with at.GradientTape() as tape:
        y = w[index]
    index[:] = [1, 1]
    assert tape.gradient(y, w).tolist() == [y.size, 0]


# Threads and tasks


def test_threads_use_their_own_tapes_over_the_same_variable():
    w, barrier = at.Variable([1.0, 2.0]), threading.Barrier(4, timeout=60)

    def work(scale):
        found = []
        for _ in range(20):
            with at.GradientTape() as tape:
                barrier.wait()
                y = w * w * scale
                barrier.wait()
            found.append(tape.gradient(y, w).tolist())
        return found

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[[2 * scale, 4 * scale]] * 20 for scale in range(4)]


@pytest.mark.parametrize(
    "use", [np.sin, np.asarray, float, at.grad(np.sin)], ids=["op", "array", "float", "grad"]
)
def test_using_an_open_tapes_result_in_another_thread_raises(use):
    with at.GradientTape():
        h = at.Variable(2.0) * 2
        with pytest.raises(at.GradientError, match="another thread"):
            in_thread(use, h)
        in_thread(use, at.stop_gradient(h))
        assert in_thread(str, h) == "4.0"
    in_thread(use, h)


@pytest.mark.parametrize("make", [at.Variable, at.tensor])
def test_work_on_a_source_in_another_thread_is_not_lost_in_silence(make):
    x = make(2.0)
    with watching([x] if make is at.tensor else [], persistent=True) as tape:
        elsewhere = in_thread(lambda: x * x + 1)
        broken, cut = elsewhere * x, at.stop_gradient(elsewhere) * x
    with pytest.raises(at.GradientError, match="another thread"):
        tape.gradient(broken, x)
    assert tape.gradient(cut, x).item() == 5


def test_a_closed_tape_gives_its_gradient_in_any_thread():
    w = at.Variable(2.0)
    with at.GradientTape() as tape:
        y = w * w
    assert in_thread(tape.gradient, y, w).item() == 4


def test_interleaved_tasks_use_their_own_tapes():
    w = at.Variable(2.0)

    async def work(power):
        with at.GradientTape() as tape:
            y = 1.0
            for _ in range(power):
                y = y * w
                await asyncio.sleep(0)
        return tape.gradient(y, w).item()

    async def main():
        return await asyncio.gather(*map(work, (1, 2, 3)))

    assert asyncio.run(main()) == [1, 4, 12]


async def square(x):
    return x * x


@pytest.mark.parametrize(
    "start", [square, lambda x: asyncio.to_thread(np.square, x)], ids=["task", "to_thread"]
)
@pytest.mark.parametrize("paused", [False, True])
def test_work_handed_to_a_task(start, paused):
    w = at.Variable(2.0)

    async def main():
        with at.GradientTape() as tape:
            task = asyncio.create_task(start(w * 1))
            with tape.stop_recording() if paused else contextlib.nullcontext():
                h = await task
            y = h * w
        return tape.gradient(y, w)

    assert_right_or_refused(lambda: asyncio.run(main()), 12)


def test_a_task_started_under_an_earlier_tape():
    gc.collect()  # a persistent tape left over from another test would hide a miss
    w = at.Variable(2.0)

    async def main():
        with at.GradientTape():
            task = asyncio.create_task(square(w))
        with at.GradientTape() as tape:
            y = await task * w
        return tape.gradient(y, w)

    assert_right_or_refused(lambda: asyncio.run(main()), 12)


def test_a_task_that_outlives_its_tape_is_outside_any_tape():
    async def slope():
        return at.grad(np.sin)(0.0)

    async def main():
        with at.GradientTape():
            task = asyncio.create_task(slope())
        return await task

    assert type(asyncio.run(main())) is np.ndarray
