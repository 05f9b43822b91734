"""The file system that a path is on, and the names in it."""

import os
import posixpath
import re

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from autotape.checkpoint import urls
from autotape.checkpoint.errors import CheckpointError

Path = str | os.PathLike[str]


def locate(path: Path) -> tuple[AbstractFileSystem, str]:
    """A local path is taken as it is: fsspec would read `::` in it as a chain of file systems."""
    text = os.fspath(path)
    if not urls.is_url(text):
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(text))
    with urls.discreet(text):
        try:
            fs, place = url_to_fs(text)
        except (ValueError, ImportError) as error:
            raise CheckpointError(
                f"cannot reach {urls.shown(text)}: {urls.scrubbed(str(error), text)}. Check the URL's "
                "scheme, and that fsspec's package for it is installed."
            ) from error
        fs.invalidate_cache()  # the instance is shared, and remembers listings that others have outdated
    return fs, place


def is_sftp(fs: AbstractFileSystem) -> bool:
    return "sftp" in fs.protocol


def split_query(place: str) -> tuple[str, str]:
    """Only on the web is a question mark not part of the name."""
    name, mark, query = place.partition("?")
    return (name, mark + query) if re.search("(^|::)https?://", name) else (place, "")


def within(folder: str, name: str) -> str:
    if not urls.is_url(folder):
        return os.path.join(folder, name)
    folder, query = split_query(folder)
    return posixpath.join(folder, name) + query


def beside(fs: AbstractFileSystem, place: str, name: str) -> str:
    place, query = split_query(place)
    paths = os.path if isinstance(fs, LocalFileSystem) else posixpath
    return paths.join(paths.dirname(place), name) + query
