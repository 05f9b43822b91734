"""Lists the public names and signatures. Run it to add new ones to tests/fixtures/public_names.txt."""

import importlib
import inspect
from pathlib import Path

import autotape as at

PINNED = Path(__file__).parents[1] / "tests" / "fixtures" / "public_names.txt"
MODULES = [
    *[
        "checkpoint",
        "data",
        "fft",
        "interop",
        "linalg",
        "nn",
        "optim",
        "random",
        "special",
        "stats",
        "testing",
    ],
    *["integrate", "optimize", "sparse", "sparse.linalg", "interpolate", "ndimage", "signal", "spatial"],
    "spatial.distance",
]


def signature_of(item):
    try:
        parameters = inspect.signature(item).parameters.values()
    except ValueError:
        return ""
    # The repr of other defaults differs between versions of Python and NumPy.
    plain = bool | int | float | str | tuple | None
    shown = [
        p.replace(
            annotation=p.empty,
            default=p.default if p.default is p.empty or isinstance(p.default, plain) else ...,
        )
        for p in parameters
    ]
    return str(inspect.Signature(shown))


def lines_of(name, item):
    kind = item if inspect.isclass(item) else type(item)
    if inspect.isclass(item) and not kind.__module__.startswith("autotape"):
        return [name]
    lines = [name + (signature_of(item) if callable(item) else "")]
    if kind.__module__.startswith("autotape") and not issubclass(kind, Exception):
        lines += members_of(name, item)
    return lines


def members_of(name, owner):
    members = {key: getattr(owner, key) for key in dir(owner) if not key.startswith("_")}
    return [f"{name}.{key}{signature_of(x) if callable(x) else ''}" for key, x in members.items()]


def public_lines():
    lines = []
    for suffix in ["", *[f".{name}" for name in MODULES]]:
        module = importlib.import_module(f"autotape{suffix}")
        lines += [
            line for name in module.__all__ for line in lines_of(f"at{suffix}.{name}", getattr(module, name))
        ]
    # These are reached through results alone.
    with at.profile() as profile:
        function = at.function(abs)
    lines += members_of("at.profile()", profile) + members_of("at.function()", function)
    return sorted([*lines, f"at.function().trace().draw{signature_of(function.trace(1.0).draw)}"])


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_lines()) + "\n", encoding="utf-8")
