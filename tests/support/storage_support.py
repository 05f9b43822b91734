"""Servers on loopback, in the test's own process."""

import contextlib
import os
import socket
import socketserver
import threading

import fsspec
import pytest

PASSWORD = "hunter2secret"


@contextlib.contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


class Traffic:
    """A WSGI application that notes the bytes in each response of another."""

    def __init__(self, application):
        self.application, self.sizes = application, []

    def __call__(self, environ, start_response):
        body = b"".join(self.application(environ, start_response))
        self.sizes.append(len(body))
        return [body]

    def of(self, work):
        """The number of requests, and the bytes that were sent."""
        self.sizes.clear()
        work()
        return len(self.sizes), sum(self.sizes)


@contextlib.contextmanager
def s3_server():
    """Makes `s3://` lead to moto. Gives its traffic, and a client that shares no cache with autotape's."""
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    from werkzeug.serving import make_server

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        traffic = Traffic(moto.create_backend_app("s3"))
        with serving(make_server("127.0.0.1", 0, traffic, threaded=True)) as port:
            options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{port}"}
            patch.setitem(fsspec.config.conf, "s3", options)
            other = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False, **options)
            other.mkdir("bucket")
            yield traffic, other
        s3fs.S3FileSystem.clear_instance_cache()


def _sftp_files(paramiko, root):
    def status(action):
        def method(self, *paths):
            try:
                return action(*[root + p if isinstance(p, str) else p for p in paths]) or paramiko.SFTP_OK
            except OSError as error:
                return paramiko.SFTPServer.convert_errno(error.errno)

        return method

    class Handle(paramiko.SFTPHandle):
        def stat(self):
            return paramiko.SFTPAttributes.from_stat(os.fstat(self.readfile.fileno()))

    def opened(path, flags, _):
        handle = Handle(flags)
        mode = "wb" if flags & os.O_WRONLY else "rb"
        handle.readfile = handle.writefile = open(path, mode, buffering=0)  # noqa: SIM115
        return handle

    def described(path):
        return paramiko.SFTPAttributes.from_stat(os.stat(path), os.path.basename(path))

    class Files(paramiko.SFTPServerInterface):
        open, stat, remove = status(opened), status(described), status(os.remove)
        mkdir, posix_rename = status(lambda path, _: os.mkdir(path)), status(os.replace)

        def list_folder(self, path):
            if not os.path.isdir(root + path):
                return paramiko.SFTP_NO_SUCH_FILE
            return [described(entry.path) for entry in os.scandir(root + path)]

    return Files


@contextlib.contextmanager
def sftp_server(root):
    """Serves a folder, and gives its URL."""
    paramiko = pytest.importorskip("paramiko")
    key, transports = paramiko.ECDSAKey.generate(), []

    class Door(paramiko.ServerInterface):
        def check_auth_password(self, username, password):
            return paramiko.AUTH_SUCCESSFUL if password == PASSWORD else paramiko.AUTH_FAILED

        def check_channel_request(self, kind, chanid):
            return paramiko.OPEN_SUCCEEDED

    class Connection(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transports.append(transport := paramiko.Transport(self.request))
            transport.add_server_key(key)
            transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _sftp_files(paramiko, str(root)))
            transport.start_server(server=Door())
            transport.join()

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection)
    with pytest.MonkeyPatch.context() as patch, serving(server) as port:
        patch.setitem(fsspec.config.conf, "sftp", {"allow_agent": False, "look_for_keys": False})
        try:
            yield f"sftp://user:{PASSWORD}@127.0.0.1:{port}"
        finally:
            for transport in transports:
                transport.close()
            fsspec.get_filesystem_class("sftp").clear_instance_cache()


def foreign(value, count=2):
    """A file without checksums, of tensors "0", "1" and so on, each 8 bytes of this value."""
    entry = '"{}":{{"dtype":"U8","shape":[8],"data_offsets":[{},{}]}}'
    text = ("{" + ",".join(entry.format(n, 8 * n, 8 * n + 8) for n in range(count)) + "}").encode()
    return len(text).to_bytes(8, "little") + text + bytes([value]) * 8 * count
