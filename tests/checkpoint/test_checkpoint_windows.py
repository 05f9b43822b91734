"""Windows' rules for open files and for paths, on any system."""

import ntpath
import os
from types import SimpleNamespace

import pytest
from fsspec.implementations.local import LocalFileSystem

from autotape.checkpoint import CheckpointError, Manager, Reader, files, places, restore, save
from autotape.core import holds


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    monkeypatch.setattr(holds, "OPEN_FILES_ARE_HELD", True)
    monkeypatch.setattr(holds, "_PAUSES", [0, 0])


def hold(monkeypatch, owner, name, times):
    """The call fails so many times, as it does while another program has the file open."""
    original, refusals = getattr(owner, name), [PermissionError(13, "in use")] * times

    def held(*arguments):
        if refusals:
            raise refusals.pop()
        return original(*arguments)

    monkeypatch.setattr(owner, name, held)


def test_a_save_waits_for_a_brief_hold_but_not_for_good(tmp_path, monkeypatch):
    hold(monkeypatch, os, "replace", 2)
    save(tmp_path / "a", 1)
    hold(monkeypatch, os, "replace", 3)
    with pytest.raises(PermissionError, match="another program has the file open"):
        save(tmp_path / "a", 2)
    assert (restore(tmp_path / "a", 0), os.listdir(tmp_path)) == (1, ["a"])


def test_an_export_waits_for_a_brief_hold_but_not_for_good(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    from autotape.export import writing

    hold(monkeypatch, os, "replace", 2)
    writing.write(str(tmp_path / "a"), b"1")
    hold(monkeypatch, os, "replace", 3)
    with pytest.raises(PermissionError):
        writing.write(str(tmp_path / "a"), b"2")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"1"]


def test_a_held_step_is_deleted_by_a_later_save(tmp_path, monkeypatch):
    manager = Manager(tmp_path, keep=1)
    hold(monkeypatch, LocalFileSystem, "rm_file", 1)
    for step, steps in ((1, [1]), (2, [1, 2]), (3, [3])):
        manager.save(step, step)
        assert manager.steps == steps


@pytest.mark.parametrize("change", [lambda path: save(path, [2, 2]), os.remove])
def test_a_reader_does_not_hold_its_file(tmp_path, change):
    save(tmp_path / "a", [1, 1])
    with Reader(tmp_path / "a") as reader:
        assert reader.get("0") == 1
        change(tmp_path / "a")
        with pytest.raises(CheckpointError, match="replaced or deleted"):
            reader.get("1")
    with pytest.raises(ValueError, match="closed"):
        reader.get("0")


@pytest.mark.parametrize("path", [r"C:\run\a", "C://run/a", r"\\host\share\a", r"\\?\C:\run\a"])
def test_drives_and_backslashes_are_local(path, monkeypatch):
    monkeypatch.setattr(places, "os", SimpleNamespace(path=ntpath, fspath=os.fspath))
    fs, place = places.locate(path)
    assert isinstance(fs, LocalFileSystem)
    assert places.beside(fs, place, "shard") == place[:-1] + "shard"


def test_a_missing_drive_is_an_error(monkeypatch):
    def makedirs(folder, exist_ok):
        raise FileNotFoundError(folder)

    paths = SimpleNamespace(dirname=ntpath.dirname, exists=lambda _: False)
    monkeypatch.setattr(files, "os", SimpleNamespace(path=paths, makedirs=makedirs))
    with pytest.raises(FileNotFoundError, match="Q:"):
        files.make_folder(r"Q:\run")
