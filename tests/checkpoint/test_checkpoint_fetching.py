"""The requests that tensors in a store are fetched with."""

import itertools

import fsspec
import numpy as np
import pytest
from fsspec.spec import AbstractBufferedFile
from storage_support import foreign

from autotape.checkpoint import CheckpointError, Manager, Reader, fetching, restore, save


class Store(fsspec.AbstractFileSystem):
    """One object, which like a web server answers each request from its present content."""

    protocol, cachable, content, requests = "plainstore", False, b"", None

    def info(self, path):
        return {"name": path, "type": "file", "size": len(self.content), "ETag": hash(self.content)}

    def ls(self, path, detail):
        raise ConnectionError("unreachable")

    def _open(self, path, mode, cache_type, **_):
        return StoredFile(self, path, mode, cache_type=cache_type)


class StoredFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        Store.requests.append(end - start)
        return Store.content[start:end]


@pytest.fixture
def url(monkeypatch):
    fsspec.register_implementation("plainstore", Store, clobber=True)
    monkeypatch.setattr(Store, "requests", [])
    return "plainstore://a"


def saved(tmp_path, tree):
    save(tmp_path / "a", tree)
    return (tmp_path / "a").read_bytes()


@pytest.mark.parametrize(
    ("sizes", "requests"),
    [([99], [99]), ([100], [100]), ([101], [100, 1]), ([50, 0, 50], [100]), ([50, 51], [50, 51])],
)
def test_requests_are_joined_and_cut_at_the_limit(url, tmp_path, monkeypatch, sizes, requests):
    monkeypatch.setattr(fetching, "LARGEST_REQUEST", 100)
    tree = [np.arange(size, dtype="u1") for size in sizes]
    Store.content = saved(tmp_path, tree)
    np.testing.assert_equal(restore(url, [x * 0 for x in tree]), tree)
    assert Store.requests[2:] == requests


def test_a_partial_restore_fetches_only_what_matches(url, tmp_path):
    Store.content = saved(tmp_path, dict.fromkeys("abcd", 1))
    with pytest.warns(UserWarning, match="skipped 1"):
        assert restore(url, dict.fromkeys("abd", 0), partial=True) == dict.fromkeys("abd", 1)
    assert Store.requests[2:] == [16, 8]


def test_no_order_fetches_a_tensor_twice(url, tmp_path):
    Store.content = saved(tmp_path, list(range(5)))
    for order in itertools.permutations(range(5)):
        with Reader(url) as reader:
            Store.requests.clear()
            assert tuple(reader.get(str(n)).item() for n in order) == order
        assert (Store.requests[0], sum(Store.requests)) == (8, 40)


@pytest.mark.parametrize(("most", "largest"), [(15, 16), (16, 24)])
def test_what_is_fetched_ahead_is_bounded(url, monkeypatch, most, largest):
    monkeypatch.setattr(fetching, "MOST_AHEAD", most)
    Store.content = foreign(1, count=20)
    with Reader(url) as reader:
        assert all(reader.get(name)[0] == 1 for name in reader.shapes)
    assert max(Store.requests[2:]) == largest


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_store_without_conditional_requests_gives_no_mix(url, tmp_path, has_checksums):
    old, new = (saved(tmp_path, [n] * 3) if has_checksums else foreign(n, count=3) for n in (1, 2))
    Store.content = old
    with Reader(url) as reader:
        reader.get("0")
        Store.content = new
        for name in "12":  # the second has come with the first
            with pytest.raises(CheckpointError, match="replaced or deleted"):
                reader.get(name)


def test_a_local_file_that_is_overwritten_in_place_gives_no_mix(tmp_path):
    (path := tmp_path / "a").write_bytes(foreign(1))
    with Reader(path) as reader:
        path.write_bytes(foreign(2, count=3))
        with pytest.raises(CheckpointError, match="replaced or deleted"):
            reader.get("1")


def test_an_unreachable_store_is_not_an_empty_one(url):
    with pytest.raises(ConnectionError):
        Manager(url).restore({})
