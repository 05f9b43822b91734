"""Stored files of each version. They must never be written again: users have files like them."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from checkpoint_support import Net, run, stepped
from test_checkpoint import same, version_1_values

import autotape as at
from autotape.checkpoint import CheckpointError, restore, save

FIRST = Path(__file__).parents[1] / "fixtures" / "version-1-run.safetensors"
SECOND = FIRST.with_name("version-2.safetensors")


def velocities(optimizer, *variables):
    found = {id(variable): state["velocity"].item() for _, variable, state in optimizer._trained()}
    return [found[id(variable)] for variable in variables]


def check(state, gain):
    model, other = state["model"], state["other"]
    assert [model.a, model.b, model.c, other.a, other.b] == [-9, -2, -3, -5, -6]
    assert velocities(state["optimizer"], model.a, model.b, model.c, model.helper.gain) == [1, 2, 3, gain]
    assert velocities(state["joint"], other.a, other.b, other.c, model.a) == [5, 6, 7, 8]


def test_the_fixtures_are_unchanged():
    assert [zlib.crc32(path.read_bytes()) for path in (FIRST, SECOND)] == [0x11C54007, 0x83F6E9B6]


@pytest.mark.parametrize("order", ["abc", "bca"])
def test_version_1_restores_all_that_it_has(order):
    with pytest.warns(UserWarning, match="lacks the Variables in plain objects.*'model.helper.gain'"):
        state = restore(FIRST, run(order))
    check(state, gain=0)
    assert (state["model"].level, state["model"].table.tolist()) == (0, [0, 0])


@pytest.mark.filterwarnings("error")
def test_version_1_with_tensor_attributes_restores_quietly():
    state = run()
    for name in ("model", "other"):
        del state[name].helper
    model, other = state["model"], state["other"]
    state["optimizer"] = at.optim.SGD(model.trainable_variables, 1.0, momentum=0.5)
    state["joint"] = at.optim.SGD([other.a, other.b, other.c, model.a], 1.0, momentum=0.5)
    restore(FIRST, state)
    assert velocities(state["optimizer"], model.a, model.b, model.c) == [1, 2, 3]


def test_version_1_refuses_a_list_whose_order_it_cannot_know():
    state = run("bca")
    state["optimizer"] = at.optim.SGD(state["model"].trainable_variables, 1.0, momentum=0.5)
    with pytest.raises(CheckpointError, match="in another order"):
        restore(FIRST, state)
    assert state["model"].a == 0


@pytest.mark.parametrize("order", ["abc", "bca"])
def test_version_2_opens_whole(order):
    expected = version_1_values()
    state = restore(SECOND, {**run(order), "values": at.tree_map(np.zeros_like, expected)})
    check(state, gain=4)
    model = state["model"]
    assert (model.helper.gain, model.level, model.table.tolist()) == (-4, 9, [1, 1])
    assert model.cache.tolist() == [0, 1, 2]
    assert model.noise.random() == np.random.default_rng(5).random()
    for name, value in expected.items():
        same(state["values"][name], value)


@pytest.mark.filterwarnings("ignore:.*plain objects")
def test_files_without_a_version_restore(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    path, state = tmp_path / "a", stepped()
    safetensors.save_file({name: np.array(2.0) for name in ("a", "b", "c", "level")}, path)
    model = restore(path, Net())
    assert (model.a, model.level, model.table.tolist()) == (2, 2, [0, 0])
    safetensors.save_file(safetensors.load_file(FIRST), path)
    check(restore(path, run()), gain=0)
    state["model"].cache = None
    save(path, state)
    safetensors.save_file(safetensors.load_file(path), path)
    check(restore(path, run("bca")), gain=4)
