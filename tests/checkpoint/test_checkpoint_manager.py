"""A Manager's folder belongs to one run, and to one writer at a time."""

import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import autotape as at
from autotape.checkpoint import CheckpointError, Manager, files, places


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    yield str(tmp_path) if request.param == "local" else f"memory://{tmp_path.name}"
    if request.param == "memory":
        places.locate("memory://")[0].rm(tmp_path.name, recursive=True)


def during_a_write(monkeypatch, act):
    def write(*arguments):
        monkeypatch.setattr(files, "_write", original)
        act()
        original(*arguments)

    original = files._write
    monkeypatch.setattr(files, "_write", write)


def resumed(folder):
    tree = {"n": 0}
    return Manager(folder).restore(tree), tree["n"]


@pytest.mark.parametrize("step", [0, 10, 20])
def test_a_second_run_is_refused(folder, step):
    early = Manager(folder, keep=1)
    assert early.restore({"n": 0}) is None
    Manager(folder).save(10, {"n": 1})
    for second in (early, Manager(folder, keep=1)):
        with pytest.raises(CheckpointError, match="step 10 of another run"):
            second.save(step, {"n": 2})
    assert resumed(folder) == (10, 1)


def test_a_resumed_run_counts_on_and_takes_the_folder_over(folder):
    first, second = Manager(folder, keep=1), Manager(folder, keep=1)
    first.save(10, {"n": 1})
    second.restore({"n": 0})
    with pytest.raises(CheckpointError, match="already has step 10"):
        second.save(9, {"n": 2})
    second.save(10, {"n": 1})
    pickle.loads(pickle.dumps(second)).save(11, {"n": 2})
    with pytest.raises(CheckpointError, match="another run"):
        first.save(11, {"n": 3})
    assert (first.steps, resumed(folder)) == ([11], (11, 2))


def test_a_second_writer_is_refused_while_a_draft_is_open(folder, monkeypatch):
    def intrude():
        with ThreadPoolExecutor(1) as pool, pytest.raises(CheckpointError, match="another Manager"):
            pool.submit(Manager(folder).save, 2, {"n": 2}).result()

    during_a_write(monkeypatch, intrude)
    Manager(folder).save(1, {"n": 1})
    assert resumed(folder) == (1, 1)


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
def test_another_process_is_refused_too(tmp_path, monkeypatch):
    def intrude():
        line = [sys.executable, "-c", "import autotape as at; at.checkpoint.Manager('.').save(2, {'n': 2})"]
        environment = {**os.environ, "PYTHONPATH": str(Path(at.__file__).parents[1])}
        done = subprocess.run(
            line, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert "another Manager is saving" in done.stderr

    during_a_write(monkeypatch, intrude)
    Manager(tmp_path).save(1, {"n": 1})
    assert resumed(tmp_path) == (1, 1)


def test_a_signal_handler_may_save_during_a_save(folder, monkeypatch):
    manager = Manager(folder)
    during_a_write(monkeypatch, lambda: manager.save(2, {"n": 2}))
    manager.save(1, {"n": 1})
    manager.save(3, {"n": 3})
    assert manager.steps == [1, 2, 3]


@pytest.mark.parametrize(("hours", "stays"), [(23, True), (25, False)])
def test_without_a_lock_only_old_drafts_are_deleted(tmp_path, monkeypatch, hours, stays):
    monkeypatch.setattr("autotape.checkpoint.locks._lock", lambda *_: False)
    draft = tmp_path / "step-00000001.safetensors.0123abcd.draft"
    draft.touch()
    os.utime(draft, (time.time() - 3600 * hours,) * 2)
    Manager(tmp_path).save(2, {"n": 2})
    assert draft.exists() == stays
