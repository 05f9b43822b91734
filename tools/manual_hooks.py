"""MkDocs hooks: the reference, and a page for each source file that the manual links to.

The reference comes from the live objects, since many functions are made at run time.
"""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np

import autotape as at

ROOT = Path(__file__).parents[1]
MODULES = [
    *[
        "nn",
        "optim",
        "data",
        "random",
        "checkpoint",
        "testing",
        "interop",
        "linalg",
        "fft",
        "special",
        "stats",
    ],
    *["integrate", "optimize", "sparse", "sparse.linalg", "interpolate", "ndimage", "signal", "spatial"],
    "spatial.distance",
]
SOURCE_LINK = re.compile(r"\]\(\.\./([\w/]+)\.py\)")


class Shown(str):
    """A default that a signature prints without quotes."""

    __repr__ = str.__str__


def default_of(parameter):
    value = parameter.default
    if value is parameter.empty or isinstance(value, bool | int | float | str | tuple | None):
        return value
    return Shown(getattr(value, "__name__", "..."))


def signature_of(item):
    parameters = [p for p in inspect.signature(item).parameters.values() if p.name != "self"]
    shown = [p.replace(annotation=p.empty, default=default_of(p)) for p in parameters]
    return str(inspect.Signature(shown))


def is_ours(item):
    return (getattr(item, "__module__", None) or "").startswith("autotape")


def members_of(owner, without=()):
    """A list of the methods and attributes of a class or an object, with those that have no text last."""
    kind = owner if inspect.isclass(owner) else type(owner)
    described, bare = [], []
    for key in dir(owner):
        if key.startswith("_") or key in without:
            continue
        member = getattr(kind, key, None)
        text = inspect.getdoc(member) if callable(member) or isinstance(member, property) else None
        code = f"`.{key}{signature_of(getattr(owner, key)) if callable(member) else ''}`"
        if text:
            described.append(f"{code}\n:   " + text.replace("\n", "\n    "))
        else:
            bare.append(code)
    return described + ([f"Also: {', '.join(bare)}."] if bare else [])


def entry(name, item, exported):
    """The blocks of Markdown for one name. A subclass refers to an exported base for what it inherits."""
    blocks = [f"## {name} {{#{name}}}"]
    if type(item) is tuple:
        return [*blocks, ", ".join(f"`{each}`" for each in item)]
    if not is_ours(item):
        return [*blocks, f"NumPy's `{item.__name__}`."]
    if inspect.isclass(item) and issubclass(item, Exception):
        return [*blocks, inspect.getdoc(item)]
    if callable(item):
        blocks.append(f"```python\n{name}{signature_of(item)}\n```")
    blocks.append(inspect.getdoc(item))
    if inspect.isclass(item):
        base = next((base for base in item.__mro__[1:] if base in exported.values()), None)
        if base:
            link = f"{name.rpartition('.')[0]}.{base.__name__}"
            blocks.append(f"It has the members of [`{link}`](#{link}).")
        blocks += members_of(item, dir(base) if base else ())
    elif is_ours(type(item)):
        blocks += members_of(item)
    return blocks


def page(title, introduction, prefix, exported):
    names = sorted(exported, key=lambda name: (name.islower(), name.lower()))
    blocks = [block for name in names for block in entry(f"{prefix}.{name}", exported[name], exported)]
    return "\n\n".join([f"# {title}", introduction, *blocks]) + "\n"


def results():
    """The objects that are reached through results alone."""
    with at.profile() as profile:
        function = at.function(abs)
    graph = function.trace(1.0)
    sections = {
        "What at.function returns": members_of(function),
        "What .trace returns": members_of(graph, set(dir(graph)) - {"draw"}),
        "What at.profile yields": members_of(profile),
    }
    return "".join(f"\n## {title}\n\n" + "\n\n".join(blocks) + "\n" for title, blocks in sections.items())


def reference():
    """The Markdown of each page of the reference, by its name."""
    top = {name: getattr(at, name) for name in at.__all__ if name not in MODULES}
    constants = [name for name, item in top.items() if not is_ours(item)]
    arrays = {name: item for name, item in top.items() if is_ours(item) and hasattr(np, name)}
    core = {name: item for name, item in top.items() if is_ours(item) and name not in arrays}
    pages = {
        "core": page("Tapes and transforms", "The names in `at` that NumPy does not have.", "at", core)
        + results(),
        "arrays": page(
            "Array functions",
            "The names that `at` shares with NumPy. `np.f(tensor)` calls `at.f`, and "
            "[Coverage](../coverage.md) says which have a gradient.\n\nThese dtypes and constants are "
            "NumPy's own: " + ", ".join(f"`at.{name}`" for name in constants) + ".",
            "at",
            arrays,
        ),
    }
    for name in MODULES:
        module = importlib.import_module(f"autotape.{name}")
        exported = {key: x for key in module.__all__ if not inspect.ismodule(x := getattr(module, key))}
        pages[name] = page(f"at.{name}", inspect.getdoc(module), f"at.{name}", exported)
    return pages


def on_files(files, config):
    from mkdocs.structure.files import File  # the tests read the reference without MkDocs

    pages = {f"reference/{name}.md": text for name, text in reference().items()}
    for file in files.documentation_pages():
        for path in SOURCE_LINK.findall(file.content_string):
            code = (ROOT / f"{path}.py").read_text(encoding="utf-8")
            pages[f"source/{path}.md"] = f"# {path}.py\n\n````python\n{code}````\n"
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown, **_):
    return SOURCE_LINK.sub(r"](source/\1.md)", markdown)
