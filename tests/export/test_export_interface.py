"""Names, arguments and refusals."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest
from export_support import Exported, normal

import autotape as at
from autotape import nn
from autotape.errors import ArgumentError, ArgumentTypeError, MissingExtraError, UnsupportedError


def dimensions(item):
    return [d.dim_param or d.dim_value for d in item.type.tensor_type.shape.dim]


@pytest.mark.parametrize("wrap", [lambda m: m, at.function, lambda m: lambda x: m(x), lambda m: m.forward])
def test_weights_have_the_modules_names(wrap):
    model = nn.Sequential(nn.Linear(3, 4, 0), nn.relu, nn.Linear(4, 2, 1))
    exported = Exported(wrap(model), normal(1, 3), dynamic_axes={0: "batch"})
    assert exported.names("initializer") == list(model.named_variables())
    assert (exported.names("input"), exported.names("output")) == (["x"], ["output"])
    assert dimensions(exported.model.graph.output[0]) == ["batch", 2]
    exported.agrees(normal(5, 3))


def test_a_compiled_method():
    class Model(nn.Module):
        def __init__(self):
            self.head = nn.Linear(3, 2, 0)

        @at.function
        def predict(self, features):
            return self.head(features)

    exported = Exported(Model().predict, normal(2, 3))
    assert (exported.names("input"), exported.names("initializer")) == (
        ["features"],
        ["head.weight", "head.bias"],
    )
    exported.agrees(-normal(2, 3))


def test_names_stay_text_and_never_collide():
    odd, scale = 'é "\n{0}%s', at.Variable(np.float32(2), name="Mul")
    other = at.Variable(np.float32(3), name="Mul")

    def f(constant, Add):
        return {odd: constant * scale * other + 1, "Add": Add, "again": Add}

    exported = Exported(f, normal(2), normal(3), dynamic_axes=[{0: odd}, None])
    assert (exported.names("input"), exported.names("output")) == (
        ["constant", "Add"],
        [odd, "Add_1", "again"],
    )
    assert dimensions(exported.model.graph.input[0]) == [odd]
    exported.agrees(normal(5), normal(3))


def test_trees_and_constants():
    @dataclasses.dataclass
    class Pair:
        left: np.ndarray
        right: np.ndarray

    table, fixed = normal(3), at.asarray(normal(3) + 1)

    def f(batch, pair, gain, twice):
        y = batch["x"] * table + batch["shift"] * fixed
        return (y * gain, pair.left + pair.right * (2 if twice else 1)), 7, None

    def inputs(n):
        return {"x": normal(n, 3), "shift": normal(3)}, Pair(normal(n), -normal(n)), 0.5, True

    exported = Exported(f, *inputs(2), dynamic_axes=[{"x": {0: "n"}}, {-1: "n"}, None, None])
    assert exported.names("input") == ["batch.x", "batch.shift", "pair.left", "pair.right"]
    assert exported.names("output") == ["output.0.0", "output.0.1", "output.1"]
    exported.agrees(*inputs(4))


@pytest.mark.parametrize(
    ("axes", "error", "text"),
    [
        ([{0: "n"}], ArgumentError, "has 1 for 2"),
        ({"x": {0: "n"}}, ArgumentTypeError, "Pass a list"),
        ([[0], None], ArgumentTypeError, "For x it has"),
        ([{2: "n"}, None], ArgumentError, r"axis 2 of x, which has shape \(2, 3\)"),
        ([{0: None}, None], ArgumentTypeError, "the name for axis 0"),
        ([{0: "n", -2: "m"}, None], ArgumentError, "two names"),
        ([{0: "n"}, {0: "n"}], ArgumentError, "'n' has size 3 in y, but 2 before"),
        ([{1: "n"}, None], UnsupportedError, "only one size of the axis 'n'"),
    ],
)
def test_wrong_axes(tmp_path, axes, error, text):
    with pytest.raises(error, match=text):
        at.export_onnx(tmp_path / "f.onnx", lambda x, y: x @ y, normal(2, 3), normal(3), dynamic_axes=axes)
    assert not os.listdir(tmp_path)


def test_an_op_without_an_operator_is_named_with_its_line(tmp_path):
    def f(x):
        return at.cond(x.sum() > 0, lambda: at.special.gammaln(x), lambda: x)

    (path := tmp_path / "f.onnx").write_bytes(b"earlier")
    with pytest.raises(
        UnsupportedError, match=rf"'special.gammaln' at .*py:{f.__code__.co_firstlineno + 1} "
    ):
        at.export_onnx(path, f, normal(3))
    assert (os.listdir(tmp_path), path.read_bytes()) == (["f.onnx"], b"earlier")


def test_an_op_of_the_users_is_refused(tmp_path, define):
    op = define(lambda x: np.cumsum(x), None)
    with pytest.raises(UnsupportedError, match="'planted_0'"):
        at.export_onnx(tmp_path / "f.onnx", lambda x: op(x), normal(3))


def test_a_failed_write_leaves_nothing(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="folder"):
        at.export_onnx(tmp_path / "folder", np.tanh, normal(3))
    assert os.listdir(tmp_path) == ["folder"]


def test_a_size_that_is_needed_as_a_number(tmp_path):
    def f(x):
        return x * np.array([0.5] * len(x))

    with pytest.raises(UnsupportedError, match=rf"py:{f.__code__.co_firstlineno + 1} .*'rows'.*dynamic_axes"):
        at.export_onnx(tmp_path / "f.onnx", f, normal(3), dynamic_axes=[{0: "rows"}])


def test_an_example_of_size_one_that_takes_its_own_path(tmp_path):
    with pytest.raises(UnsupportedError, match="treats size 1 of the axis 'n' unlike larger ones"):
        at.export_onnx(
            tmp_path / "f.onnx", lambda x: x if len(x) == 1 else -x, normal(1), dynamic_axes={0: "n"}
        )


def test_an_array_argument_is_an_array_to_the_function():
    Exported(lambda x: x + isinstance(x, np.ndarray), normal(2)).agrees(normal(2))


def test_the_values_of_an_argument_are_never_taken_for_granted(tmp_path):
    with pytest.raises(at.AutotapeError, match="depends on data"):
        at.export_onnx(tmp_path / "f.onnx", lambda x, keep: x[keep], normal(2), np.array([True, False]))


@pytest.mark.parametrize("layer", [nn.Dropout(0.5, 0), nn.BatchNorm(3)], ids=["dropout", "batch norm"])
def test_training_mode_is_refused_and_changes_nothing(tmp_path, layer):
    before = [v.numpy().copy() for v in layer.variables]
    with pytest.raises(UnsupportedError, match=r"call \.eval\(\)"):
        at.export_onnx(tmp_path / "f.onnx", layer, normal(4, 3))
    np.testing.assert_equal([v.numpy() for v in layer.variables], before)


def test_effects_are_refused_and_do_not_happen(tmp_path, capsys):
    log, rng, x = [], np.random.default_rng(0), np.ones(3)

    def prints(x):
        print("here")
        return x

    def appends(x):
        log.append(1)
        return x

    def writes(x):
        x += 1
        return x * 2

    cases = [
        (prints, "it prints"),
        (appends, "changes an argument, an attribute, a container"),
        (writes, "changes an argument"),
        (lambda x: x + rng.normal(), "calls normal"),
        (lambda x: nn.Linear(3, 2, 0, dtype=float)(x), "makes a Variable"),
        (lambda x: None, "returns no array"),
        (lambda x: (x, "text"), "'text', which is no array"),
        (lambda x: x * 1j, "complex128"),
    ]
    for f, text in cases:
        with pytest.raises(UnsupportedError, match=text):
            at.export_onnx(tmp_path / "f.onnx", f, x)
    assert (capsys.readouterr().out, log, x.tolist(), os.listdir(tmp_path)) == ("", [], [1, 1, 1], [])
    assert rng.normal() == np.random.default_rng(0).normal()


def test_under_an_open_tape():
    with at.GradientTape():
        exported = Exported(nn.LayerNorm(3), normal(2, 3))
    exported.agrees(-normal(2, 3))


def test_too_many_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("autotape.export.writing.MOST_BYTES", 100)
    with pytest.raises(UnsupportedError, match="less than 2 GiB"):
        at.export_onnx(tmp_path / "f.onnx", nn.Linear(8, 8, 0), normal(1, 8))
    assert not os.listdir(tmp_path)


def test_without_the_extra(tmp_path, monkeypatch):
    export_onnx = at.export_onnx
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "autotape.export.writing", raising=False)
    monkeypatch.delattr("autotape.export.writing", raising=False)
    with pytest.raises(MissingExtraError, match=r"autotape\[onnx\]"):
        export_onnx(tmp_path / "f.onnx", np.tanh, normal(3))


@pytest.mark.slow
def test_importing_autotape_loads_none_of_this():
    code = "import sys, autotape; print({'onnx', 'autotape.export'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
