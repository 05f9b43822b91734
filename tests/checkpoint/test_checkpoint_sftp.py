"""Checkpoints on an SFTP server."""

import os
import threading

import numpy as np
import pytest
from storage_support import PASSWORD, sftp_server

from autotape.checkpoint import Manager, Reader, restore, save

pytestmark = pytest.mark.slow


@pytest.fixture
def url(tmp_path):
    with sftp_server(tmp_path) as url:
        yield url


@pytest.mark.parametrize("name", ["a", "a[1]"])
def test_a_file_is_saved_replaced_and_restored(url, tmp_path, name):
    tree = {"w": np.arange(600_000.0), "none": np.zeros(0), "n": 3}  # more than a block
    save(f"{url}/new/folder/{name}", 1)
    save(f"{url}/new/folder/{name}", tree)
    found = restore(f"{url}/new/folder/{name}", {name: value * 0 for name, value in tree.items()})
    np.testing.assert_equal(found, tree)
    assert os.listdir(tmp_path / "new/folder") == [name]


@pytest.mark.skipif(os.name != "posix", reason="the server needs files that outlive their names")
def test_an_open_reader_keeps_the_old_file(url):
    save(f"{url}/a", [1, 1])
    with Reader(f"{url}/a") as reader:
        save(f"{url}/a", [2, 2])
        assert reader.get("1") == 1
        assert PASSWORD not in repr(reader)


def test_a_manager_keeps_its_steps_and_deletes_old_drafts(url, tmp_path):
    manager, tree = Manager(f"{url}/run", keep=2), {"n": 0}
    assert manager.restore(tree) is None
    manager.save(1, {"n": 1})
    old, recent = (tmp_path / f"run/step-00000001.safetensors.0123abc{n}.draft" for n in (0, 1))
    old.touch()
    recent.touch()
    os.utime(old, (10**9, 10**9))
    for step in (2, 3):
        manager.save(step, {"n": step})
    assert (manager.steps, old.exists(), recent.exists()) == ([2, 3], False, True)
    assert (Manager(f"{url}/run").restore(tree), tree) == (3, {"n": 3})


def test_a_write_that_fails_midway_keeps_the_old_file(url, tmp_path, monkeypatch):
    def write(handle, offset, data):
        return paramiko.SFTP_FAILURE if 50_000 < offset < 80_000 else original(handle, offset, data)

    paramiko = pytest.importorskip("paramiko")
    original = paramiko.SFTPHandle.write
    monkeypatch.setattr(paramiko.SFTPHandle, "write", write)
    save(f"{url}/a", 1)
    with pytest.raises(OSError, match="cannot save"):
        save(f"{url}/a", np.ones(30_000))
    assert (restore(f"{url}/a", 0), os.listdir(tmp_path)) == (1, ["a"])


def test_failures_name_the_file_but_not_the_password(url, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=r"sftp://user:\*\*\*@127.0.0.1:\d+/folder"):
        save(f"{url}/folder", 1)
    assert os.listdir(tmp_path) == ["folder"]
    with pytest.raises(FileNotFoundError, match=r"no file sftp://user:\*\*\*@"):
        Reader(f"{url}/missing")
    with pytest.raises(OSError, match="Authentication"):
        Manager(url.replace(PASSWORD, "mistyped")).restore({})


def test_another_thread_reads_while_this_one_saves(url):
    ones, totals = np.ones(100_000), []

    def work():
        save(f"{url}/a", [ones])
        with Reader(f"{url}/a") as reader:
            other = threading.Thread(
                target=lambda: totals.extend(reader.get("0").sum().item() for _ in range(8)), daemon=True
            )
            other.start()
            for _ in range(4):
                save(f"{url}/b", ones)
            other.join()

    (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join(120)
    assert not thread.is_alive() and totals == [ones.size] * 8
