"""The command line: `python -m autotape`."""

import argparse
import math
import platform
import sys
from collections.abc import Sequence
from importlib import metadata

import autotape
from autotape.errors import AutotapeError
from autotape.kernels.codegen.host import cpu
from autotape.kernels.runtime import cache
from autotape.kernels.runtime.pool import get_num_threads

_DEPENDENCIES = ("numpy", "numba", "llvmlite", "scipy", "optree", "fsspec")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"


def _megabytes(nbytes: int) -> str:
    return f"{nbytes / 2**20:.1f} MB"


def _cache_usage() -> tuple[int, int]:
    """The number of our files, and their bytes."""
    sizes = [size for _, size, _ in cache.files()]
    return len(sizes), sum(sizes)


def _info(_: argparse.Namespace) -> int:
    count, nbytes = _cache_usage()
    features = sorted(name[1:] for name in cpu().features.split(",") if name.startswith("+"))
    facts = {
        "autotape": autotape.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: _version(package) for package in _DEPENDENCIES},
        "CPU": f"{cpu().name}, with vectors of {8 * cpu().vector_bytes} bits",
        "CPU features": " ".join(features) or "none",
        "threads": get_num_threads(),
        "cache": cache.directory(),
        "cache size": f"{_megabytes(nbytes)} in {count} file(s)",
        "cache limit": _megabytes(cache.limit()),
    }
    for name, fact in facts.items():
        print(f"{name + ':':14}{fact}")
    return 0


def _clear_cache(_: argparse.Namespace) -> int:
    before = cache.files()
    cache.trim(0)
    left = {path for _, _, path in cache.files()}
    removed = [size for _, size, path in before if path not in left]
    print(f"Removed {len(removed)} file(s), {_megabytes(sum(removed))}, from {cache.directory()}")
    if stuck := len(before) - len(removed):
        print(f"Could not remove {stuck} file(s). Check their permissions.", file=sys.stderr)
    return int(stuck > 0)


def _printable(text: str) -> str:
    """Text from a file must not be able to steer the terminal, nor fail to print in its encoding."""
    text = "".join(c if c.isprintable() and c != "\\" else c.encode("unicode_escape").decode() for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _list(options: argparse.Namespace) -> int:
    with autotape.checkpoint.Reader(options.path) as reader:
        shapes, dtypes = reader.shapes, reader.dtypes
    names = {name: _printable(name) for name in sorted(shapes)}
    width = min(max(map(len, names.values()), default=0), 80)
    for name, shown in names.items():
        print(f"{shown:{width}}  {_printable(str(dtypes[name])):10}  {shapes[name]}")
    print(f"{len(shapes):,} tensor(s), {sum(map(math.prod, shapes.values())):,} element(s)")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m autotape",
        description="Describe this installation, look after its cache, or list a checkpoint.",
    )
    parser.set_defaults(run=_info)
    commands = parser.add_subparsers(title="commands")
    for name, run, purpose in (
        ("info", _info, "print versions, CPU features, threads and the state of the cache (the default)"),
        ("clear-cache", _clear_cache, "delete the compiled code in the cache, and no other file"),
    ):
        commands.add_parser(name, help=purpose, description=purpose).set_defaults(run=run)
    purpose = "print the name, dtype and shape of each tensor in a checkpoint or other safetensors file"
    listing = commands.add_parser("list", help=purpose, description=purpose)
    listing.add_argument("path", help="a path, or a URL that fsspec knows")
    listing.set_defaults(run=_list)
    options = parser.parse_args(arguments)
    try:
        return options.run(options)
    except (AutotapeError, PermissionError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
