"""Damaged files change nothing, and failed or killed saves lose nothing."""

import errno
import io
import json
import os
import pickle
import random
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileOpener

import autotape as at
from autotape.checkpoint import CheckpointError, Manager, Reader, restore, save

VALUES = {"w": np.float32([[1, 2]]), "é😀": np.complex64(1j), "n": np.int8(3), "e": np.zeros((0, 2))}


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "a.safetensors", VALUES)
    return tmp_path / "a.safetensors"


def refusal(path, content):
    tree = {name: at.Variable(np.zeros_like(value)) for name, value in VALUES.items()}
    path.unlink()
    path.write_bytes(content)
    with pytest.raises(CheckpointError) as error:
        restore(path, tree)
    assert str(path) in str(error.value)
    assert not any(np.asarray(variable).any() for variable in tree.values())
    return str(error.value).replace(str(path), "")


def test_every_flipped_bit_is_noticed(path):
    whole = path.read_bytes()
    for bit in range(8 * len(whole)):
        content = bytearray(whole)
        content[bit // 8] ^= 1 << bit % 8
        message = refusal(path, content)
        assert "damaged" in message or "truncated" in message, (bit, message)


def test_every_truncation_is_noticed(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        assert ("truncated" if length else "empty") in refusal(path, whole[:length])
    assert "longer" in refusal(path, whole + b"\0")


def test_other_formats_and_absurd_headers(path):
    whole = path.read_bytes()
    for write, words in ((np.save, ".npy"), (np.savez, "zip")):
        write(file := io.BytesIO(), np.ones(3))
        assert words in refusal(path, file.getvalue())
    for content in (pickle.dumps(VALUES), b'{"a": "some JSON"}', b"\xff" * 8 + whole[8:]):
        assert "not a safetensors file" in refusal(path, content)
    for name, shape in (("w", [0, 2**70]), ("w", [0] * 65), ("w", [-1, 0]), ("w", None), ("\ud800", [0])):
        text = json.dumps({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}}).encode()
        assert "header is damaged" in refusal(path, len(text).to_bytes(8, "little") + text)


def test_a_newer_version_is_refused_by_name(tmp_path, monkeypatch):
    manager = Manager(tmp_path)
    manager.save(1, VALUES)
    with monkeypatch.context() as patch:
        patch.setattr("autotape.checkpoint.header.VERSION", 3)
        manager.save(2, VALUES)
    with pytest.raises(CheckpointError, match=r"format version 3.*Upgrade"):
        Manager(tmp_path).restore(dict(VALUES))


def test_a_flipped_version_digit_is_damage(tmp_path):
    manager, tree = Manager(tmp_path), {"n": 0}
    for step in (1, 2):
        manager.save(step, {"n": step})
    newest = tmp_path / "step-00000002.safetensors"
    old = (Path(__file__).parents[1] / "fixtures" / "version-1.safetensors").read_bytes()
    for content in (newest.read_bytes().replace(b't":"2"', b't":"3"'), old.replace(b't":"1"', b't":"3"')):
        newest.write_bytes(content)
        with pytest.warns(RuntimeWarning, match="damaged.*Restored step 1"):
            assert (Manager(tmp_path).restore(tree), tree) == (1, {"n": 1})


@pytest.mark.parametrize("version", [float("inf"), "Infinity", None, 2, "0", "9" * 5000])
def test_a_version_that_is_no_version(path, version):
    text = json.dumps({"__metadata__": {"autotape.format": version, "autotape.tensors": "{}"}}).encode()
    assert "its format version is" in refusal(path, len(text).to_bytes(8, "little") + text)


def test_axes_are_counted_before_they_are_multiplied(path):
    def content(shape):
        text = json.dumps({"w": {"dtype": "U8", "shape": shape, "data_offsets": [0, 1]}}).encode()
        return len(text).to_bytes(8, "little") + text + b"a"

    assert "65 axes" in refusal(path, content([1] * 65))
    assert "40,000 axes" in refusal(path, content([2**62] * 40_000))
    path.write_bytes(content([1] * 64))
    assert Reader(path).get("w").shape == (1,) * 64


def test_an_unknown_scheme_is_named():
    for use in (Reader, lambda url: save(url, 1), lambda url: Manager(url).restore({})):
        with pytest.raises(CheckpointError, match=r"nonesuch://a.*scheme"):
            use("nonesuch://a")


AT_EXIT = """
import atexit, numpy as np, autotape as at

@atexit.register
def last():
    for size in (2**18 - 1, 2**18, 2**18 + 1, 2**23):
        at.checkpoint.Manager(str(size)).save(1, [np.full(size, n, "u1") for n in (1, 2)])
        tree = [np.zeros(size, "u1") for _ in range(2)]
        at.checkpoint.Manager(str(size)).restore(tree)
        print(np.sum(tree) == 3 * size)
"""


@pytest.mark.parametrize("ending", ["", "at.checkpoint.save('early', np.ones(2**18))"])
def test_saving_and_restoring_at_exit(tmp_path, ending):
    environment = {**os.environ, "PYTHONPATH": str(Path(at.__file__).parents[1])}
    line = [sys.executable, "-c", AT_EXIT + ending]
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.stdout.split() == ["True"] * 4, done.stderr


def test_an_interrupted_restore_is_whole(path, monkeypatch):
    def assign(variable, value):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return original(variable, value)

    tree = {name: at.Variable(np.zeros_like(value)) for name, value in VALUES.items()}
    calls, original = iter(range(99)), at.Variable.assign
    monkeypatch.setattr(at.Variable, "assign", assign)
    with pytest.raises(KeyboardInterrupt):
        restore(path, tree)
    assert all(np.array_equal(tree[name], value) for name, value in VALUES.items())


def test_missing_files_and_directories(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        Reader(tmp_path / "nothing")
    with pytest.raises(OSError, match="Give the path of a file"):
        save(tmp_path, 1)


@pytest.mark.parametrize("call", [(LocalFileOpener, "write"), (os, "fsync"), (os, "replace")])
def test_a_failed_save_loses_nothing(tmp_path, monkeypatch, call):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    manager = Manager(tmp_path, keep=1)
    manager.save(1, VALUES)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(*call, fail)
    for step in (1, 2):
        with pytest.raises(OSError, match=f"step-0000000{step}.*No space.*save again") as error:
            manager.save(step, [0])
        assert error.value.errno == errno.ENOSPC and isinstance(error.value, at.AutotapeError)
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.skipif(os.name != "posix", reason="only POSIX syncs folders")
def test_data_is_synced_before_the_rename_and_folders_after(tmp_path, monkeypatch):
    events, replace, path = [], os.replace, tmp_path / "new" / "a"
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda *names: events.append(replace(*names) or "rename"))
    save(path, VALUES)
    assert events == [tmp_path.stat().st_ino, path.stat().st_ino, "rename", path.parent.stat().st_ino]


@pytest.mark.skipif(os.name != "posix", reason="only POSIX syncs folders")
def test_folders_that_cannot_be_synced(path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(codes.pop(), "failed")

    codes = [errno.EIO, errno.EINVAL]
    monkeypatch.setattr(os, "fsync", fsync)
    save(path, 1)
    with pytest.raises(OSError, match="was written, but may not survive"):
        save(path, 2)


@pytest.mark.skipif(os.name != "posix", reason="needs modes, links, and files that outlive their names")
def test_a_save_keeps_links_modes_and_open_readers(path):
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    with Reader(path) as reader:
        save(link, 5)
        assert reader.get("n") == 3
    assert (restore(path, 0), link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (5, True, 0o600)


KILLING = """
import itertools, os, signal, sys, time
import numpy as np
from autotape.checkpoint import Manager, restore, save

def tree(n):
    return [np.full(50_000, n) for _ in range(4)]

manager = Manager("run", keep=1)
save("one", tree(0))
manager.save(0, tree(0))
interrupted = 0
for delay in sys.argv[1:]:
    ready, tell = os.pipe()
    first = manager.steps[-1] + 1
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            os.write(tell, b"!")
            for n in itertools.count(first):
                save("one", tree(n))
                manager.save(n, tree(n))
        finally:
            os._exit(1)
    os.read(ready, 1)
    time.sleep(float(delay))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    found = tree(-1)
    step = manager.restore(found)
    assert step >= first - 1 and np.unique(found).tolist() == [step]
    assert np.unique(restore("one", tree(-1))).tolist() in ([step], [step + 1])
    for draft in [name for name in os.listdir() if name.endswith(".draft")]:
        interrupted += 1
        os.remove(draft)
assert interrupted
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_killed_at_50_moments_leaves_a_whole_checkpoint(tmp_path):
    delays = [str(random.Random(seed).uniform(0, 0.04)) for seed in range(50)]
    line = [sys.executable, "-W", "error::RuntimeWarning", "-c", KILLING, *delays]
    environment = {**os.environ, "PYTHONPATH": str(Path(at.__file__).parents[1])}
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
