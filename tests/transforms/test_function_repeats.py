"""From its third time on, a call finds its trace by a native summary. It must find the right one."""

import collections
import dataclasses
import gc
import sys
import tracemalloc
import weakref

import numpy as np
import optree
import pytest
from function_support import X32, X, assert_same, counted

import autotape as at
from autotape.transforms import signatures

pytestmark = pytest.mark.filterwarnings("ignore:.*retraced")
Pair = collections.namedtuple("Pair", "a b")
Other = collections.namedtuple("Other", "a b")


@dataclasses.dataclass(eq=False)
class Box:
    item: object


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1)


def doubled_inputs(tree):
    return at.tree_map(lambda x: x * 2 if isinstance(x, at.Tensor | np.ndarray | float) else x, tree)


# Each is made anew for every call, from a number that changes.
LOOKALIKES = [
    lambda n: X + n,
    lambda n: X32 + n,
    lambda n: (X + n).astype(np.int64),
    lambda n: (X + n).astype(np.uint64 if n > 1 else np.int32),
    lambda n: (X + n).astype(">f8"),
    lambda n: unaligned(X + n),
    lambda n: (X + n)[::-1],
    lambda n: (X + n)[None],
    lambda n: (X + n)[:, None],
    lambda n: np.broadcast_to(n + 0.5, 3),
    lambda n: np.empty((0, 3)),
    lambda n: at.tensor(X + n),
    lambda n: at.tensor(np.arange(9.0) + n)[2:5],
    lambda n: n + 0.5,
    lambda n: np.float64(n),
    lambda n: np.array(n + 0.5),
    lambda n: np.array(n + 0.5, ">f8"),
    lambda n: (X32 + n, 1),
    lambda n: (X32 + n, True),
    lambda n: (X32 + n, 2**70 + n % 2),
    lambda n: (X32 + n, "1"),
    lambda n: (X32 + n, None),
    lambda n: (X32 + n, 1j * (n % 2)),
    lambda n: [X + n, X - n],
    lambda n: (X + n, X - n),
    lambda n: [[X + n], X - n],
    lambda n: [[X + n, X - n]],
    lambda n: Pair(X + n, X - n),
    lambda n: Other(X + n, X - n),
    lambda n: {"a": X + n, "b": X - n},
    lambda n: {"b": X + n, "a": X - n},
    lambda n: {0.5: X + n},
    lambda n: {1.5: X + n},
    lambda n: collections.OrderedDict(a=X + n, b=X - n),
    lambda n: Box(X + n),
]


def test_arguments_that_look_alike_each_get_their_own_result():
    f = at.function(doubled_inputs)
    for n in range(5):
        for make in LOOKALIKES:
            found, expected = f(make(n)), at.function(doubled_inputs)(make(n))
            assert repr(found) == repr(expected)
            assert repr(at.tree_map(type, found)) == repr(at.tree_map(type, expected))


def test_a_repeated_call_does_not_take_its_arguments_apart_in_python(monkeypatch):
    layer = at.nn.Linear(3, 3)
    f = at.function(lambda layer, tree, *, scale, mode: layer(tree["x"][0].a) * scale)

    def call(n):
        return f(layer, {"x": [Pair(X32 + n, at.tensor(X)), None]}, scale=float(n), mode="sum")

    call(0), call(1)
    monkeypatch.delattr(signatures, "split")
    assert_same(call(2), layer(X32 + 2) * 2)


def test_an_object_that_takes_the_address_of_a_dead_one_is_read_anew():
    class Setting:
        def __init__(self, factor):
            self.factor = factor

    f, addresses = at.function(lambda setting, x: setting.factor * x), []
    for factor in range(20):
        setting = Setting(factor)
        for _ in range(3):
            assert_same(f(setting, X), factor * X)
        addresses.append(id(setting))
        gone = weakref.ref(setting)
        del setting
        assert gone() is None
    assert len(set(addresses)) < len(addresses)


def test_what_a_registered_tuple_holds_beside_its_items_is_seen():
    class Scaled(tuple):
        pass

    def scaled(factor, items):
        made = Scaled(items)
        made.factor = factor
        return made

    optree.register_pytree_node(Scaled, lambda t: (tuple(t), t.factor), scaled, namespace="autotape")
    f = at.function(lambda t: t[0] * t.factor)
    for factor in (2, 2, 2, 3):
        assert_same(f(scaled(factor, [X])), factor * X)


def test_changes_inside_the_same_objects_are_seen():
    class Tagged(tuple):
        __hash__ = object.__hash__

    f, box, items, whole = at.function(doubled_inputs), Box(X), [X], at.tensor(X)
    view, by_tag = whole[1:], at.function(lambda tagged, x: tagged.tag * x)
    for n in range(5):
        box.item, items[0], whole[:] = X + n, X + n, X + n
        assert_same([f(box).item, f(items)[0], f(whole), f(view)], [2 * (X + n)] * 3 + [2 * (X[1:] + n)])
        tagged = Tagged()
        tagged.tag = n
        assert_same([by_tag(tagged, X) for _ in range(3)], [n * X] * 3)


def test_modes_and_tapes_are_noticed_after_many_calls():
    weight, dropout = at.Variable(X), at.nn.Dropout(0.5)
    f, runs = counted(lambda x: np.sum(weight * x) + 0 * np.sum(dropout(x)))
    for _ in range(4):
        f(X)
    dropout.eval()
    f(X), f(X), f(X)
    assert len(runs) == 2
    with at.GradientTape() as tape:
        loss = f(X)
    assert_same(tape.gradient(loss, weight), X)


def test_arguments_too_many_to_sum_up_still_work():
    f, many = at.function(lambda x, table: x * table[-1]), list(range(6000))
    for last in (2, 2, 2, 3):
        assert_same(f(X, [*many, last]), X * last)


def test_a_list_that_holds_itself_raises():
    loop = [X]
    loop.append(loop)
    with pytest.raises(RecursionError):
        at.function(lambda tree: 0)(loop)


def test_repeated_calls_leak_nothing():
    f = at.function(lambda tree, index: tree["x"][index] * tree["scale"])
    x, tensor, name = X.copy(), at.tensor(X), "some" + str(id(f))
    good, bad = np.array([1]), np.array([7])

    def calls(count):
        for _ in range(count):
            for array in (x, x[::-1], tensor):
                f({"x": array, "scale": 0.5, name: None}, good)
                with pytest.raises(IndexError):
                    f({"x": array, "scale": 0.5, name: None}, bad)
        gc.collect()
        return [sys.getrefcount(item) for item in (x, tensor, tensor._data, name, good, bad)]

    before = calls(5)
    tracemalloc.start()
    after = calls(300)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert after == before
    assert grown < 20_000
