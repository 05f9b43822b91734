"""What a restore from an object store fetches, and what it does when others change the store."""

import numpy as np
import pytest
from numpy.testing import assert_equal
from storage_support import foreign, s3_server

import autotape as at
from autotape.checkpoint import CheckpointError, Manager, Reader, load_weights, restore, save, trees

pytestmark = pytest.mark.slow
LARGE = "s3://bucket/large/step-00000001.safetensors"


class Model(at.nn.Module):
    def __init__(self, values):
        vars(self).update({name: at.Variable(value) for name, value in values.items()})


@pytest.fixture(scope="module")
def server():
    with s3_server() as parts:
        yield parts


@pytest.fixture
def other(server):
    return server[1]


@pytest.fixture(scope="module")
def values(server):
    """12.8 MB. Their dtypes alternate, so the file has them in another order."""
    rng = np.random.default_rng(0)
    values = {f"w{n}": rng.random(17_800).astype("fd"[n % 2]) for n in range(120)}
    save(LARGE, values)
    return values


@pytest.mark.parametrize("way", ["restore", "manager", "load_weights", "forwards", "backwards", "shuffled"])
def test_a_restore_fetches_the_file_once(server, values, way):
    model, found = Model({name: value * 0 for name, value in values.items()}), {}
    names = list(values)[:: -1 if way == "backwards" else 1]

    def get_each():
        with Reader(LARGE) as reader:
            for name in np.random.default_rng(0).permutation(names).tolist() if way == "shuffled" else names:
                found[name] = reader.get(name)

    ways = {
        "restore": lambda: restore(LARGE, model),
        "manager": lambda: Manager("s3://bucket/large").restore(model),
        "load_weights": lambda: load_weights(LARGE, model),
    }
    requests, fetched = server[0].of(ways.get(way, get_each))
    assert requests <= (8 if way in ("restore", "manager") else 24)
    assert fetched <= 1.01 * server[1].size(LARGE)
    assert_equal({name: x.numpy() for name, x in (found or model.named_variables()).items()}, values)


def test_one_tensor_costs_its_own_size(server, values):
    with Reader(LARGE) as reader:
        assert server[0].of(lambda: reader.get("w61")) == (1, values["w61"].nbytes)


def test_a_tensor_that_several_variables_are_cut_from_is_fetched_once(server, values):
    model = Model({name: np.zeros(10) for name in "qkv"})

    def cut(array):
        array += 1
        return array[:10]

    _, fetched = server[0].of(lambda: load_weights(LARGE, model, lambda _: ("w1", cut)))
    assert fetched < 1.2 * values["w1"].nbytes
    assert_equal([v.numpy() for v in model.variables], [values["w1"][:10] + 1] * 3)


def test_changes_by_others_are_seen(other):
    manager, path = Manager("s3://bucket/changing"), "s3://bucket/changing/step-0000000{}.safetensors".format
    manager.save(1, {"n": 1})
    assert manager.steps == [1]  # which leaves a listing in the cache
    other.pipe_file(path(1), foreign(1, count=3))
    assert list(Reader(path(1)).shapes) == ["0", "1", "2"]
    assert manager.steps == [1]
    other.pipe_file(path(2), foreign(2))
    assert (Reader(path(2)).get("0")[0], manager.steps) == (2, [1, 2])
    other.rm_file(path(1))
    with pytest.raises(FileNotFoundError, match="there is no file"):
        Reader(path(1))
    assert manager.steps == [2]


@pytest.mark.parametrize("change", ["replace", "delete"])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_file_that_changes_in_mid_read_gives_no_mix(other, change, has_checksums):
    def write(value):
        if has_checksums:
            return save("s3://bucket/mix", [np.full(8, value)] * 2)
        return other.pipe_file("bucket/mix", foreign(value))

    write(1)
    with Reader("s3://bucket/mix") as reader:
        assert reader.get("0")[0] == 1
        write(2) if change == "replace" else other.rm_file("bucket/mix")
        with pytest.raises(CheckpointError, match="replaced or deleted"):
            reader.get("1")


def test_a_manager_follows_a_run_that_moves_on(server, monkeypatch):
    def prepare(*arguments):
        monkeypatch.undo()
        run.save(2, {"n": 2})
        return trees.prepare(*arguments)

    run, tree = Manager("s3://bucket/moving [1]", keep=1), {"n": 0}
    run.save(1, {"n": 1})
    monkeypatch.setattr(trees, "prepare", prepare)
    assert (Manager("s3://bucket/moving [1]").restore(tree), tree) == (2, {"n": 2})


def test_a_name_that_is_also_a_folder_is_refused(server):
    save("s3://bucket/model", 1)
    save("s3://bucket/model/average", 9)
    with pytest.raises(OSError, match="directory"):
        save("s3://bucket/model", 2)
    assert restore("s3://bucket/model", 0) == 1
