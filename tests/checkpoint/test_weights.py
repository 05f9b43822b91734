"""Loading weights by name from another library's file."""

import numpy as np
import pytest

import autotape as at
from autotape import nn
from autotape.checkpoint import CheckpointError, Reader, load_weights

STORED = {
    "fc.weight": np.arange(6.0).reshape(3, 2),
    "low": np.float16([1]),
    "high": np.float16([2, 3]),
    "layers.2.weight": np.float32([[1], [2], [3]]),
    "vast": np.array([1e300]),
}
MAPPING = {
    "layers.0.weight": ("fc.weight", np.transpose),
    "layers.0.bias": (["low", "high"], lambda *parts: np.concatenate(parts)),
    "layers.2.bias": None,
}


@pytest.fixture
def path(tmp_path):
    pytest.importorskip("safetensors.numpy").save_file(STORED, tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(2, 3, 0), nn.Dropout(0.5, 0), nn.Linear(3, 1, 1))


@pytest.mark.parametrize("mapping", [MAPPING, lambda name: MAPPING.get(name, name)])
def test_names_layouts_and_dtypes_are_mapped(path, model, mapping):
    with Reader(path) as reader:
        assert load_weights(reader, model, mapping) == ["vast"]
    expected = [[0, 2, 4], [1, 3, 5]], [1, 2, 3], [[1], [2], [3]], [0]
    for variable, values in zip(model.trainable_variables, expected, strict=True):
        assert (variable.tolist(), variable.dtype) == (values, np.float32)


def test_all_faults_are_listed_and_nothing_changes(path, model):
    before = [v.tolist() for v in model.variables]
    wrong = {"layers.0.weight": "fc.weight", "layers.0.bias": "hihg", "layers.2.bias": "vast", "head": None}
    with pytest.raises(CheckpointError) as failure:
        load_weights(path, model, wrong)
    for part in (
        "of shape (3, 2)",
        "though it has 'high'",
        "float32 cannot hold",
        "'head' is in the mapping",
    ):
        assert part in str(failure.value)
    assert [v.tolist() for v in model.variables] == before


def test_our_own_checkpoint_needs_no_mapping(tmp_path, model):
    other = nn.Sequential(nn.Linear(2, 3, 5), nn.Dropout(0.5, 5), nn.Linear(3, 1, 6))
    at.checkpoint.save(tmp_path / "own", other)
    assert load_weights(tmp_path / "own", model) == []
    assert [v.tolist() for v in model.variables] == [v.tolist() for v in other.variables]
