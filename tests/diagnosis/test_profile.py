"""What a profile counts. How well its times add up is measured in benchmarks/overheads.py."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from parallel_support import trained

import autotape as at


def logged(profile, phase):
    return [event for event in profile.events if event.phase == phase]


def test_ops_are_logged_in_order_with_their_bytes():
    w, x = at.Variable(np.ones((4, 5))), at.tensor(np.ones((3, 4)))
    with at.profile() as p:
        with at.GradientTape() as tape:
            loss, _ = np.tanh(x @ w).sum(), -w
        tape.gradient(loss, w)
    forward, backward = ([(e.name, e.nbytes) for e in logged(p, phase)] for phase in ("forward", "backward"))
    assert forward == [("matmul", 120), ("tanh", 120), ("sum", 8), ("negative", 160)]
    assert backward == [("sum", 120), ("tanh", 120), ("matmul", 160)]
    assert p.tape_bytes == {"matmul": 96, "tanh": 120}
    assert 0 < sum(event.seconds for event in p.events) <= p.seconds
    assert all(word in str(p) for word in ("Forward", "Backward", "calls", "time", "bytes", "216 B alive"))


def test_a_tape_that_gives_no_gradient_is_weighed_too():
    with at.profile() as p, at.GradientTape() as tape:
        np.exp(at.Variable(np.ones(10)))
    assert p.tape_bytes == {"exp": 80} and "80 bytes kept" in repr(tape)


def test_a_compiled_function_shows_groups_and_fallbacks():
    @at.function
    def f(x):
        return np.partition(np.exp(x) * 2, 3)[:3].sum()

    with at.profile() as p:
        for _ in range(3):
            f(np.arange(9.0))
    assert [e.name for e in logged(p, "trace") + logged(p, "compile")] == ["f", "f"]
    names = [event.name for event in logged(p, "compiled")]
    assert names.count("1. fused: exp, multiply") == names.count("2. eager: partition") == 3
    assert "compile time" in str(p) and "fell back to eager execution: partition" in str(p)
    assert all(event.seconds >= 0 for event in p.events)


def test_groups_inside_a_loop_are_counted():
    w = np.eye(64)
    f = at.function(lambda x: at.scan(lambda c, _: (np.tanh(c @ w), None), x, None, length=7)[0])
    f(w)
    with at.profile() as p:
        f(w)
    assert not logged(p, "compile")
    assert [event.calls for event in p.events if "matmul" in event.name] == [7]


def test_the_gradient_of_a_compiled_function_has_its_groups():
    with at.profile() as p:
        at.grad(at.function(lambda x: np.sin(x).sum()))(np.ones(100))
    assert any("cos" in e.name and "gradient of" in e.function for e in logged(p, "compiled"))


@pytest.mark.parametrize("compiled", [False, True])
def test_results_are_those_without_a_profile(compiled):
    with at.profile():
        found = trained(compiled=compiled)
    assert_array_equal(found, trained(compiled=compiled))


def test_it_works_with_devices_and_second_derivatives():
    with at.profile() as p, at.Device():
        assert_allclose(at.function(at.grad(at.grad(np.sin)))(1.0), -np.sin(1))
        assert_allclose(at.grad(at.grad(np.sin))(1.0), -np.sin(1))
    assert logged(p, "compiled") and "cos" in [event.name for event in logged(p, "backward")]


def test_an_error_leaves_the_profile_usable():
    with at.profile() as p:
        with pytest.raises(ValueError, match="matmul"):
            at.ones(2) @ at.ones(3)
        np.exp(at.ones(2))
    assert p.events[-1].name == "exp"


def test_the_trace_file_keeps_names_as_text(tmp_path):
    def f(x):
        return x + 1

    f.__name__ = '"><b>é\\'
    with at.profile() as p:
        at.function(f)(np.ones(3))
    p.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert events[0]["name"] == f.__name__ and len(events) == len(p.events)
    assert all(event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0 for event in events)


def test_a_block_inside_a_trace_names_the_remedy():
    with pytest.raises(at.AutotapeError, match="around the call"):
        at.function(lambda: at.profile().__enter__()).trace()
