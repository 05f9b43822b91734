"""Nothing that autotape prints has a URL's password or query."""

import errno
import functools
import http.server
import io
import re

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from storage_support import foreign, serving

import autotape as at
from autotape.__main__ import main
from autotape.checkpoint import CheckpointError, Manager, Reader, load_weights, restore, save, urls

SECRET = "hunter2secret"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("sftp://me:pw@host:22/a", "sftp://me:***@host:22/a"),
        ("sftp://me:p@/w#?x@host/a", "sftp://me:***"),
        ("https://token@host/a", "https://***@host/a"),
        ("https://host:8/a?by=me@home&sig=x/y", "https://host:***"),
        ("zip://a::https://host/b?sig=x::y", "zip://a::https://host/b?***"),
        ("simplecache::ftp://me:pw@host/a", "simplecache::ftp://me:***@host/a"),
        ("hf://org/model@main/a", "hf://org/model@main/a"),
        ("what?/a:b@c", "what?/a:b@c"),
    ],
)
def test_secrets_are_hidden(path, expected):
    assert urls.shown(path) == expected


def printed(error):
    """All that a logger could make of it, even one that follows suppressed contexts."""
    if error is None:
        return ""
    return f"{error} {error!r} {vars(error)} {printed(error.__cause__)} {printed(error.__context__)}"


def failure(work, kind=Exception):
    with pytest.raises(kind) as caught:
        work()
    assert SECRET not in printed(caught.value)
    return caught.value


@pytest.fixture(params=[f"memory://me:{SECRET}@host/a", f"memory://host/a?sig={SECRET}"])
def url(request, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    return request.param


def test_our_own_messages(url, capsys):
    assert "***" in str(failure(lambda: Reader(url), FileNotFoundError))
    failure(lambda: Reader(url.replace("memory", "nonesuch")), CheckpointError)
    assert main(["list", url]) == 1 and SECRET not in capsys.readouterr().err
    save(url, {"a": 1, "b": 2})
    assert SECRET not in repr(Reader(url))
    failure(lambda: Reader(url).get("c"), KeyError)
    failure(lambda: restore(url, {"c": 0}), CheckpointError)
    failure(lambda: load_weights(url, at.nn.Linear(1, 1, 0)), CheckpointError)
    with pytest.warns(UserWarning, match=r"\*\*\*") as caught:
        restore(url, {"a": 0}, partial=True)
    assert SECRET not in str(caught[0].message)


def test_the_messages_of_a_manager(url):
    manager = Manager(url)
    for step in (1, 2):
        manager.save(step, (step,))
    failure(lambda: manager.save(0, 0), CheckpointError)
    failure(lambda: Manager(url).save(3, 0), CheckpointError)
    failure(lambda: manager.restore((0,)), CheckpointError)
    fsspec.filesystem("memory").pipe_file(f"{url}/step-00000002.safetensors", b"")
    with pytest.warns(RuntimeWarning, match=r"\*\*\*") as caught:
        manager.restore([0])
    assert SECRET not in str(caught[0].message)


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
@pytest.mark.parametrize("call", ["_open", "ls"])
def test_errors_of_the_file_system_keep_their_kind(url, monkeypatch, call, code):
    def fail(self, path, *_, **__):
        raise OSError(code, "refused", path) from ValueError(url)

    save(url, 1)
    monkeypatch.setattr(MemoryFileSystem, call, fail)
    uses = [lambda: save(url, 1), lambda: Reader(url)] if call == "_open" else [lambda: Manager(url).steps]
    for use in uses:
        error = failure(use, type(OSError(code, "")))
        assert error.errno == code and "refused" in str(error)


def test_a_draft_is_not_named_after_a_query(monkeypatch):
    names = []
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setattr(MemoryFileSystem, "_open", lambda _, path, **__: names.append(path) or io.BytesIO())
    monkeypatch.setattr(MemoryFileSystem, "cp_file", lambda *_: None)
    monkeypatch.setattr(MemoryFileSystem, "rm_file", lambda *_: None)
    save(f"memory://a?by=x/y&sig={SECRET}", 1)
    assert re.fullmatch(r"/a\.[0-9a-f]{8}\.draft", *names)


class Signed(http.server.BaseHTTPRequestHandler):
    def __init__(self, files, *arguments):
        self.files = files
        super().__init__(*arguments)

    def do_GET(self):
        name, _, query = self.path.partition("?")
        if name not in self.files or SECRET not in query:
            return self.send_error(403)
        start, stop = re.findall(r"\d+", self.headers.get("Range", "0-999"))
        content = self.files[name][int(start) : int(stop) + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.mark.slow
def test_a_signed_url_serves_shards_and_its_failure_has_no_signature():
    pytest.importorskip("aiohttp")
    files = {"/index.json": b'{"weight_map": {"0": "shard"}}', "/shard": foreign(7)}
    with serving(http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Signed, files))) as port:
        reader = Reader(f"http://127.0.0.1:{port}/index.json?by=a/b&sig={SECRET}")
        assert reader.get("0")[0] == 7
        files.clear()
        failure(lambda: reader.get("1"), OSError)


def test_a_password_with_brackets():
    failure(lambda: Reader(f"sftp://me:x[{SECRET}]@127.0.0.1:1/a"), CheckpointError)


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_cache_does_not_hide_a_save(cache, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    for number in (1, 2):
        save(f"{cache}::memory://folder/a", number)
        assert restore(f"{cache}::memory://folder/a", 0) == number
