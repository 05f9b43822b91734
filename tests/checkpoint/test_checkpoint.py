"""Saving, restoring, the format, other libraries' files, and the Manager."""

import dataclasses
import json
import os
import tracemalloc
import zlib
from pathlib import Path
from typing import ClassVar

import fsspec
import numpy as np
import pytest

import autotape as at
from autotape.__main__ import main
from autotape.checkpoint import CheckpointError, Manager, Reader, restore, save
from autotape.checkpoint.places import locate

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version-1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.safetensors"


@pytest.fixture(params=["str", "pathlib", "file", "memory"])
def place(request, tmp_path):
    name, chain = ("new [1]/é", "") if os.name == "nt" else ("new [1]/é*", "::x")  # Windows forbids * and :
    local, memory = tmp_path / name, f"memory://{tmp_path.name}"
    yield {
        "str": f"{local}{chain}",
        "pathlib": local,
        "file": f"file://{local}",
        "memory": f"{memory}/{name}",
    }[request.param]
    if request.param == "memory":
        store = fsspec.filesystem("memory").store
        for key in [key for key in store if key.startswith(f"/{tmp_path.name}/")]:
            del store[key]


def same(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def write_foreign(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.mark.parametrize("dtype", "?bBhHiIlLqQefdFD")
def test_every_dtype_and_layout_survives(path, dtype):
    a = np.frombuffer(np.random.default_rng(0).bytes(24 * np.dtype(dtype).itemsize), dtype).reshape(4, 6)
    a = a.view("u1") > 127 if dtype == "?" else a
    arrays = [a, a.T, a[::-1, ::2], a[1, 1, ...], a[:0], a[:1, 2], np.broadcast_to(a[0], (3, 6))]
    save(path, [arrays, list(map(at.asarray, arrays)), a.astype(a.dtype.newbyteorder())])
    variables = [at.Variable(np.zeros_like(array)) for array in arrays]
    _, tensors, swapped = restore(path, [variables, [at.zeros_like(v) for v in variables], np.zeros_like(a)])
    for found, expected in zip([*variables, *tensors, swapped], [*arrays, *arrays, a], strict=True):
        same(found, expected)


def test_every_kind_of_place(place):
    large = np.arange(1_200_000.0)  # several blocks
    save(place, {"w": large * 0})
    save(place, {"w": large})
    same(Reader(place).get("w"), large)


def test_numbers_keep_their_types(path):
    values = [3, 0.1, True, 1 + 2j, np.float32(2), 2**63, None]
    save(path, values)
    found = restore(path, [0, 0, False, 0j, np.float32(0), 0, None])
    assert (found, list(map(type, found))) == (values, list(map(type, values)))


def test_odd_keys_stay_text(path):
    tree = {
        key: n for n, key in enumerate(["é", "重み", "😀", "", "value", "a\nb", '"\\', "\0", "007", "../x"])
    }
    save(path, tree)
    assert list(Reader(path).shapes) == list(tree)
    assert restore(path, dict.fromkeys(tree, -1)) == tree
    assert pytest.importorskip("safetensors.numpy").load_file(path) == tree


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ({"a.b": 1, "a": {"b": 2}}, "collide.*'a.b'"),
        ({1: 1, "1": 2}, "collide"),
        ({"__metadata__": 1}, "does not allow"),
        ({"\ud800": 1}, "does not allow"),
        ({"a": "text"}, "'a' is a str"),
        ({"a": 2**70}, "'a' cannot be"),
    ],
)
def test_what_cannot_be_saved_is_named(path, tree, words):
    with pytest.raises(at.AutotapeError, match=words):
        save(path, tree)
    assert not list(path.parent.iterdir())


def test_all_mismatches_are_reported_and_partial_skips_them(path):
    save(path, {"good": np.ones(2), "shape": np.ones(3), "dtype": np.ones(2, "f"), "extra": 1})
    tree = {name: at.Variable(np.zeros(2)) for name in ("good", "shape", "dtype", "missing")}
    with pytest.raises(CheckpointError) as error:
        restore(path, tree)
    assert not any(variable.any() for variable in tree.values())
    with pytest.warns(UserWarning) as warned:
        restore(path, tree, partial=True)
    assert [name for name in tree if tree[name].any()] == ["good"]
    for message in (str(error.value), str(warned[0].message)):
        assert all(word in message for word in (str(path), "'shape'", "'dtype'", "'extra'", "'missing'"))
    with pytest.raises(CheckpointError, match="Nothing matches"):
        restore(path, {"other": 1}, partial=True)


def test_tied_variables_must_agree(path):
    save(path, [1.0, 2.0])
    with pytest.raises(CheckpointError, match="one Variable"):
        restore(path, [at.Variable(0.0)] * 2)


def test_compiled_functions_see_restored_values(path):
    w = at.Variable(1.0)
    times = at.function(lambda x: x * w)
    assert times(2.0) == 2
    save(path, 5.0)
    restore(path, w)
    assert times(2.0) == 10


def test_memory_is_bounded(path):
    # Large, since a thread of free-threaded Python takes a megabyte in a process with much code.
    tree = [at.Variable(np.ones(2**20)) for _ in range(8)]
    for work, copies in (
        (lambda: save(path, tree), 0.1),
        (lambda: Reader(path).get("0"), 0.2),
        (lambda: restore(path, tree), 1.1),
    ):
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < copies * 2**26


def test_safetensors_and_we_read_each_other(path):
    safetensors = pytest.importorskip("safetensors.numpy")
    arrays = {code: np.arange(6).reshape(2, 3).astype(code) for code in "?bBhHiIlLefd"}
    save(path, {**arrays, "z": np.array([1 + 2j])})
    theirs = safetensors.load_file(path)
    same(theirs["z"], [[1.0, 2.0]])
    safetensors.save_file(arrays, path, metadata={"format": "pt"})
    with Reader(path) as reader:
        for name, array in arrays.items():
            same(theirs[name], array)
            same(reader.get(name), array)
            assert (reader.shapes[name], reader.dtypes[name]) == (array.shape, array.dtype)
        with pytest.raises(KeyError, match="no tensor 'nope'"):
            reader.get("nope")


@pytest.mark.parametrize("spaces", [0, 7, 8, 100])
def test_a_header_may_start_with_spaces(path, spaces):
    text = b" " * spaces + b'{"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}'
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"\7")
    assert Reader(path).get("w") == 7


def test_shards_open_through_their_index(place):
    save(f"{place}/one", {"a": np.arange(100_000.0)})
    save(f"{place}/in/two", {"b": np.arange(3)})
    fs, folder = locate(place)
    fs.pipe_file(f"{folder}/model.index.json", b'{"weight_map": {"a": "one", "b": "in/two"}}')
    assert Reader(f"{place}/model.index.json").shapes == {"a": (100_000,), "b": (3,)}
    tree = restore(f"{place}/model.index.json", {"a": at.Variable(np.zeros(100_000)), "b": np.zeros(3, int)})
    same(tree["a"], np.arange(100_000.0))
    same(tree["b"], np.arange(3))


def test_a_bad_index_is_refused(tmp_path):
    index = tmp_path / "in" / "model.safetensors.index.json"
    save(index, {"w": 1})  # no index, whatever its name
    assert Reader(index).get("w") == 1
    save(tmp_path / "outside", {"w": 1})
    save(index.with_name("other"), {"v": 1})
    leaving = ["../outside", "a/../../outside", str(tmp_path / "outside"), "..\\outside", "memory://a", 1]
    for shard, words in [*[(name, "within the index's folder") for name in leaving], ("other", "lacks 'w'")]:
        index.write_text(json.dumps({"weight_map": {"w": shard}}))
        with pytest.raises(CheckpointError, match=words):
            Reader(index)
    index.write_text('{"weight_map": {"w": "gone"}}')
    with pytest.raises(FileNotFoundError, match="'gone'"):
        Reader(index)
    index.write_text('{"weight_map": [1')
    with pytest.raises(CheckpointError, match="not an index"):
        Reader(index)


def test_bfloat16_opens_as_float32(path):
    write_foreign(
        path, {"w": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]}}, bytes.fromhex("803f20c0807f")
    )
    assert Reader(path).dtypes == {"w": np.float32}
    same(Reader(path).get("w"), np.float32([1, -2.5, np.inf]))


def test_bfloat16_from_safetensors(path):
    values = np.float32([[0.1, -3e30]]).astype(pytest.importorskip("ml_dtypes").bfloat16)
    pytest.importorskip("safetensors.numpy").save_file({"w": values}, path)
    same(Reader(path).get("w"), values.astype("f"))


def version_1_values():
    return {
        **{np.dtype(code).name: np.arange(6).reshape(2, 3).astype(code) for code in "?bBhHiIqQefd"},
        "complex64": np.complex64([1 + 2j, -3j]),
        "complex128": 0.5 - 1j,
        "empty": np.zeros((0, 2)),
        "é重😀": 7,
    }


def version_1_objects():
    model = at.nn.Sequential(at.nn.Linear(2, 1, 0), at.nn.Dropout(0.5, 0))
    optimizer = at.optim.Adam(model, at.optim.warmup(0.5, 4))
    batches = at.data.batches(np.arange(4), 2, shuffle=False)
    return {"model": model, "optimizer": optimizer, "rng": at.random.Generator(1), "batches": batches}


def test_version_1_opens_whole():
    """The fixture must never be written again: users have files like it."""
    assert zlib.crc32(FIXTURE.read_bytes()) == 0x21C9EB5D
    expected = version_1_values()
    tree = restore(FIXTURE, at.tree_map(np.zeros_like, expected) | version_1_objects())
    for name, value in expected.items():
        same(tree[name], value)
    same(tree["model"].layers[0].weight, np.float32([[1.5], [-2]]))
    assert tree["optimizer"].learning_rate == 0.25
    same(tree["rng"].random(2), at.random.Generator(5).random(2))
    assert [batch.tolist() for batch in tree["batches"]] == [[2, 3]]


def test_the_file_is_as_the_manual_specifies(path):
    save(path, {"b": np.int8(1), "é": np.complex64([1 + 2j])})
    content = path.read_bytes()
    length = int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    assert (length % 8, data) == (0, np.float32([1, 2]).tobytes() + b"\1")
    assert header["é"] == {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}
    assert header["__metadata__"]["autotape.format"] == "2"
    covered = "2\n" + header["__metadata__"]["autotape.tensors"]
    assert header["__metadata__"]["autotape.crc32"] == f"{zlib.crc32(covered.encode()):08x}"
    sums = zlib.crc32("é\nF32\n1,2\n1\n".encode() + data[:8]), zlib.crc32(b"b\nI8\n\n0\n\1")
    assert json.loads(header["__metadata__"]["autotape.tensors"]) == {
        "é": {"crc32": f"{sums[0]:08x}", "complex": True},
        "b": {"crc32": f"{sums[1]:08x}"},
    }


def test_manager_keeps_the_last_steps(place):
    manager, tree = Manager(place, keep=2), {"n": 0}
    assert manager.restore(tree) is None
    for step in (0, 9, 10, 10**9):
        manager.save(step, {"n": step + 1})
    assert manager.steps == [10, 10**9]
    assert (Manager(place).restore(tree), tree) == (10**9, {"n": 10**9 + 1})


def test_manager_falls_back_and_deletes_only_its_own(tmp_path):
    manager, w = Manager(tmp_path, keep=2), at.Variable(0)
    for step in (1, 2):
        manager.save(step, [step])
    for name in ("step-00000002.safetensors", "step-00000003.safetensors.0123abcd.draft", "notes"):
        (tmp_path / name).write_bytes(b"")
        if os.name == "nt":  # with no lock, only its age shows that a draft is abandoned
            os.utime(tmp_path / name, (10**9, 10**9))
    with pytest.warns(RuntimeWarning, match="00000002.*empty.*Restored step 1"):
        assert (manager.restore([w]), w) == (1, 1)
    manager.save(3, [w])
    assert sorted(os.listdir(tmp_path)) == ["notes", *(f"step-0000000{n}.safetensors" for n in (1, 3))]
    with pytest.raises(CheckpointError, match="does not fit"):
        manager.restore({"other": w})
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    with pytest.raises(CheckpointError, match="every checkpoint"):
        manager.restore([w])


def test_manager_puts_numbers_in_the_tree_or_refuses(tmp_path):
    @dataclasses.dataclass
    class State:
        pair: tuple
        hint: dataclasses.InitVar[int]
        kind: ClassVar[str] = "a"

    manager, state = Manager(tmp_path), State((0, 0), 0)
    manager.save(1, State((1, 2), 0))
    manager.restore(state)
    assert vars(state) == {"pair": (1, 2)}
    manager.save(2, (1, 2))
    with pytest.raises(CheckpointError, match="cannot be put into a tuple"):
        manager.restore((0, 0))


def test_the_command_lists_and_escapes(path, capsys):
    header = {
        "é\x1b[2J\n\x9b\u202e": {"dtype": "U8", "shape": [2, 1], "data_offsets": [0, 2]},
        "a": {"dtype": "\x1b[0m", "shape": [], "data_offsets": [2, 3]},
    }
    write_foreign(path, header, b"abc")
    assert main(["list", str(path)]) == 0
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        r"a \x1b[0m ()",
        r"é\x1b[2J\n\x9b\u202e uint8 (2, 1)",
        "2 tensor(s), 3 element(s)",
    ]
    write_foreign(path, header | {"\x1b": {"dtype": "U8", "shape": [9], "data_offsets": [3, 4]}}, b"abcd")
    assert main(["list", str(path)]) == 1
    message = capsys.readouterr().err
    assert str(path) in message and message.strip().isprintable()
    assert main(["info"]) == 0
    assert fsspec.__version__ in capsys.readouterr().out
