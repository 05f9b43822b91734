"""`python -m autotape`, and the size limit of the cache that it reports on."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autotape as at
from autotape.kernels.codegen.host import cpu
from autotape.kernels.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTAPE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("AUTOTAPE_CACHE_LIMIT_MB", raising=False)
    monkeypatch.setattr(cache, "_bytes_until_trim", 0)
    return tmp_path / "cache"


def command(*arguments, **variables):
    environment = {**os.environ, "PYTHONPATH": str(Path(at.__file__).parents[1]), **variables}
    line = [sys.executable, "-m", "autotape", *arguments]
    return subprocess.run(line, env=environment, capture_output=True, text=True, timeout=600)


def facts(*arguments, **variables):
    done = command(*arguments, **variables)
    assert done.returncode == 0, done.stderr
    return {name: fact.strip() for name, fact in (line.split(":", 1) for line in done.stdout.splitlines())}


def test_it_describes_the_installation(folder):
    cache.store("a", bytes(2**20))
    cache.store("b", bytes(2**19))
    (folder / "notes.txt").write_bytes(bytes(2**20))
    found = facts(AUTOTAPE_NUM_THREADS="3", AUTOTAPE_CACHE_LIMIT_MB="20")
    assert (found["autotape"], found["numpy"], found["threads"]) == (at.__version__, np.__version__, "3")
    assert found["CPU"].startswith(cpu().name)
    assert found["cache"] == str(folder)
    assert (found["cache size"], found["cache limit"]) == ("1.5 MB in 2 file(s)", "20.0 MB")


def test_it_lists_the_features_that_code_is_compiled_for():
    found = facts("info", NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="+fma,-avx512f,+avx")
    assert (found["CPU"], found["CPU features"]) == ("x86-64-v3, with vectors of 256 bits", "avx fma")


def test_no_command_creates_the_cache(folder):
    assert facts()["cache size"] == "0.0 MB in 0 file(s)"
    assert command("clear-cache").returncode == 0
    assert not folder.exists()


def test_clearing_removes_our_files_and_no_others(folder):
    cache.store("a", b"code")
    (folder / "empty.atcode").touch()
    (folder / "inner").mkdir()
    others = {folder / "notes.txt", folder / "inner" / "b.atcode"}
    for path in others:
        path.touch()
    done = command("clear-cache")
    assert (done.returncode, done.stdout) == (0, f"Removed 2 file(s), 0.0 MB, from {folder}\n")
    assert set(folder.rglob("*")) == {*others, folder / "inner"}


def test_clearing_says_what_it_could_not_remove(folder):
    (folder / "stuck.atcode").mkdir(parents=True)  # unlike a permission, this stops root too
    done = command("clear-cache")
    assert done.returncode == 1
    assert "Could not remove 1 file" in done.stderr


@pytest.mark.parametrize("variable", ["AUTOTAPE_CACHE_LIMIT_MB", "AUTOTAPE_NUM_THREADS"])
def test_a_bad_setting_is_named_in_one_line(variable):
    done = command(**{variable: "lots"})
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert variable in line and "'lots'" in line


def test_an_unknown_command_lists_the_known_ones():
    done = command("clean")
    assert done.returncode == 2
    assert "clear-cache" in done.stderr


def test_compiled_functions_keep_the_cache_within_its_limit(folder, monkeypatch):
    limit = 2**13
    monkeypatch.setenv("AUTOTAPE_CACHE_LIMIT_MB", str(limit / 2**20))
    seen = set()
    for size in range(1, 21):
        assert at.function(lambda x: (x * 2).sum())(np.ones(size)) == 2 * size
        assert sum(path.stat().st_size for path in folder.iterdir()) <= limit
        seen.update(folder.iterdir())
    assert len(seen) > len(list(folder.iterdir())) > 0
