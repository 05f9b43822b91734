"""Whatever happens to the disk cache costs a recompile at most."""

import os
import shutil
from pathlib import Path

import pytest
from kernel_support import digest, output_of, run_python, start_python

from autotape.kernels.runtime import cache

# The runtime, three generated kernels and one from numba.
WORK = """
import sys
from kernel_support import digest
print(digest("maps", "sparse"), "numba" in sys.modules)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def expected():
    return digest("maps", "sparse")


@pytest.fixture(scope="module")
def filled(tmp_path_factory, expected):
    """A cache that three processes filled at once."""
    folder = tmp_path_factory.mktemp("filled") / "not" / "there"
    processes = [start_python(WORK, AUTOTAPE_CACHE_DIR=folder) for _ in range(3)]
    assert [output_of(process).split()[0] for process in processes] == [expected] * 3
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTAPE_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_a_shared_cache_is_whole_and_spares_the_next_process_numba(filled, expected):
    before = {path: path.stat().st_ino for path in filled.iterdir()}
    assert len(before) == 5
    assert run_python(WORK, AUTOTAPE_CACHE_DIR=filled) == f"{expected} False"
    assert {path: path.stat().st_ino for path in filled.iterdir()} == before


@pytest.mark.slow
def test_every_family_of_kernels_runs_from_the_cache_without_numba(tmp_path):
    code = WORK.replace('"maps", "sparse"', "")
    cold, warm = (run_python(code, AUTOTAPE_CACHE_DIR=tmp_path) for _ in range(2))
    assert [cold, warm] == [f"{digest()} True", f"{digest()} False"]


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda c: c[: len(c) // 2], lambda c: flipped(c, 200)], ids=["truncated", "bit-flipped"]
)
@pytest.mark.slow
def test_a_damaged_cache_is_repaired(damage, filled, folder, expected):
    for name, content in contents(filled).items():
        (folder / name).write_bytes(damage(content))
    assert run_python(WORK) == f"{expected} True"
    assert run_python(WORK) == f"{expected} False"


@pytest.mark.slow
def test_a_cache_that_cannot_be_written(tmp_path, expected):
    (tmp_path / "file").touch()  # unlike a permission, this stops root too
    assert run_python(WORK, AUTOTAPE_CACHE_DIR=tmp_path / "file" / "cache") == f"{expected} True"


@pytest.mark.slow
def test_a_change_to_any_kernel_source_outdates_the_cache(tmp_path):
    shutil.copytree(Path(cache.__file__).parents[2], tmp_path / "autotape")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import autotape as at; at.exp([1.0] * 9999)"
    counts = []
    for edit in ("", "", "# edited\n"):
        with (tmp_path / "autotape/kernels/codegen/numba_vectors.py").open("a") as source:
            source.write(edit)
        run_python(code, AUTOTAPE_CACHE_DIR=tmp_path / "cache")
        counts.append(len(contents(tmp_path / "cache")))
    assert counts == [2, 2, 4]


def test_every_truncation_every_flip_and_a_wrong_name_are_misses(folder):
    cache.store("key", b"payload")
    assert cache.load("key") == b"payload"
    (path,) = folder.iterdir()
    content = path.read_bytes()
    shutil.copy(path, path.with_stem("other"))
    assert cache.load("other") is None
    for position in range(len(content)):
        for damaged in (content[:position], flipped(content, position)):
            path.write_bytes(damaged)
            assert cache.load("key") is None


def test_a_failed_write_leaves_nothing_behind(folder):
    (folder / "key.atcode").mkdir()
    cache.store("key", b"payload")
    assert cache.load("key") is None
    assert os.listdir(folder) == ["key.atcode"]


def test_the_limit_removes_what_was_used_longest_ago_and_only_our_files(folder, monkeypatch):
    monkeypatch.setenv("AUTOTAPE_CACHE_LIMIT_MB", "1")
    monkeypatch.setattr(cache, "_bytes_until_trim", 0)
    (folder / "notes.txt").write_bytes(bytes(2**21))
    for age, key in enumerate("abc"):
        cache.store(key, bytes(300_000))
        os.utime(folder / f"{key}.atcode", (age, age))
    cache.load("a")
    cache.store("d", bytes(300_000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_importing_autotape_loads_nothing_heavy():
    loaded = run_python("import sys, autotape; print(*sys.modules)").split()
    assert "autotape.kernels.library.matmul" in loaded
    assert not {"numba", "llvmlite", "scipy", "hypothesis"} & set(loaded)


has_owners = pytest.mark.skipif(os.name == "nt", reason="Windows has access lists")


@has_owners
def test_the_cache_is_private_whatever_the_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTAPE_CACHE_DIR", str(tmp_path / "new" / "cache"))
    earlier = os.umask(0)
    try:
        cache.store("key", b"code")
    finally:
        os.umask(earlier)
    assert [path.stat().st_mode & 0o777 for path in sorted(tmp_path.rglob("*"))] == [0o700, 0o700, 0o600]
    assert cache.load("key") == b"code"


@has_owners
@pytest.mark.parametrize("mode", [0o020, 0o002])
def test_code_that_others_can_write_is_not_loaded(folder, mode):
    cache.store("key", b"code")
    (file,) = folder.iterdir()
    file.chmod(0o600 | mode)
    assert cache.load("key") is None
    file.chmod(0o600)
    folder.chmod(0o700 | mode)
    assert cache.load("key") is None
    cache.store("key", b"own")  # into a private folder inside
    assert cache.load("key") == b"own"
    cache.directory().chmod(0o700 | mode)
    assert cache.load("key") is None


@has_owners
def test_code_that_another_user_owns_is_not_loaded(folder, monkeypatch):
    cache.store("key", b"code")
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        os.chown(folder, 12345, -1)
    assert cache.load("key") is None
