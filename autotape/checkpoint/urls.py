"""Tells URLs from local paths, and keeps their passwords and queries out of messages."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from urllib.parse import unquote

from autotape.errors import AutotapeError

_SCHEME = r"[A-Za-z][\w+.-]+://"  # one letter would be a Windows drive
_IN_LINK = rf"(?:(?!::{_SCHEME}).)"  # fsspec chains URLs with `::`
_SECRETS = [
    re.compile(pattern, re.DOTALL | re.IGNORECASE)
    for pattern in (
        rf"://[^/:]*:({_IN_LINK}+)@",  # up to the last @, since a password may have unescaped ones
        r"https?://([^/:]+)@",  # a token in place of a user
        rf"\?({_IN_LINK}+)",
    )
]
_HIDDEN = "***"


def is_url(path: str) -> bool:
    return re.search(f"(^|::){_SCHEME}", path) is not None


def _secrets(path: str) -> list[re.Match[str]]:
    return [found for pattern in _SECRETS for found in pattern.finditer(path)] if is_url(path) else []


def shown(path: str) -> str:
    """The path as a message may have it."""
    hidden = {index for found in _secrets(path) for index in range(*found.span(1))}
    runs = itertools.groupby(enumerate(path), lambda pair: pair[0] in hidden)
    return "".join(_HIDDEN if is_hidden else "".join(c for _, c in run) for is_hidden, run in runs)


def scrubbed(text: str, path: str) -> str:
    """Another library's message about the path. It may have only a part of a secret, or escape it anew."""
    if not (secrets := _secrets(path)):
        return text
    pieces = {found[1] for found in secrets}
    for found in secrets:
        if found[0].startswith("?"):  # whose short values, such as 1, are not the signature
            pieces.update(re.findall("=([^&]{8,})", found[1]))
        else:
            pieces.update(re.findall(r"[^][/?#@:]+", found[1]))
    for piece in sorted({*pieces, *map(unquote, pieces)}, key=len, reverse=True):
        text = text.replace(piece, _HIDDEN)
    return re.sub(r"(?<=\?)\S+|(?<=://)[^\s/]+(?=@)", _HIDDEN, text)


@contextlib.contextmanager
def discreet(path: str) -> Iterator[None]:
    """If the path has secrets, an error leaves without them, and without the errors that led to it."""
    try:
        yield
    except BaseException as error:
        if not _secrets(path):
            raise
        is_foreign = isinstance(error, Exception) and not isinstance(error, AutotapeError)
        safe = _copy(error, path) if is_foreign else error
        try:
            raise safe.with_traceback(error.__traceback__) from None
        finally:
            safe.__context__ = None  # which `from None` hides, but keeps for loggers to find


def _copy(error: BaseException, path: str) -> BaseException:
    """Of a built-in class, since a library's own may hold the request, and print it."""
    plain: list[type[BaseException]] = [kind for kind in type(error).__mro__ if kind.__module__ == "builtins"]
    kind = next(kind for kind in plain if not issubclass(kind, UnicodeError | ExceptionGroup))
    text = scrubbed(str(error), path)
    copy = (OSError if kind is Exception else kind)(
        text if kind is type(error) else f"{type(error).__name__}: {text}"
    )
    if isinstance(error, OSError) and isinstance(copy, OSError):
        copy.errno = error.errno
    for note in getattr(error, "__notes__", ()):
        copy.add_note(scrubbed(note, path))
    return copy
