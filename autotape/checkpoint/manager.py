"""A directory that holds the last few checkpoints of a run."""

import contextlib
import dataclasses
import os
import posixpath
import re
import warnings
from collections.abc import Callable
from typing import Any

from autotape.checkpoint import trees
from autotape.checkpoint.files import DRAFT_SUFFIX, DamagedError, Path, locate
from autotape.core import job
from autotape.core.convert import static_int
from autotape.core.tree import flatten
from autotape.errors import ArgumentError

_NAME = re.compile(rf"step-(\d{{8}}|[1-9]\d{{8,}})\.safetensors(\.[0-9a-f]{{8}}{re.escape(DRAFT_SUFFIX)})?")


class Manager:
    """Keeps the checkpoints of the last `keep` steps in a directory. One process at a time writes there."""

    def __init__(self, directory: Path, keep: int = 3) -> None:
        self._directory, self._keep = os.fspath(directory), static_int(keep, "keep")
        if self._keep < 1:
            raise ArgumentError(f"keep must be at least 1, but is {keep}")
        self._damaged: set[int] = set()

    @property
    def steps(self) -> list[int]:
        """Those that have a checkpoint, in rising order."""
        return sorted(int(found[1]) for found in self._listed() if not found[2])

    def save(self, step: int, tree: Any) -> None:
        """Save `tree` for this step. Only then are older steps deleted, and the drafts of killed saves."""
        step = static_int(step, "step")
        if step < 0:
            raise ArgumentError(f"step must not be negative, but is {step}")
        write = trees.writer(self._path(step), tree)
        job.current.write_once(self._path(step), lambda: self._replace_oldest(step, write))

    def _replace_oldest(self, step: int, write: Callable[[], None]) -> None:
        write()
        self._damaged.discard(step)
        sound = [other for other in self.steps if other not in self._damaged and other != step]
        kept = {step, *self._damaged, *sound[::-1][: self._keep - 1]} - {s for s in self._damaged if s < step}
        for found in self._listed():
            if found[2] or int(found[1]) not in kept:
                fs, place = locate(posixpath.join(self._directory, found[0]))
                with contextlib.suppress(FileNotFoundError):
                    fs.rm_file(place)

    def restore(self, tree: Any) -> int | None:
        """Restore the Variables of the newest whole checkpoint, and give its step, or None if there is none.

        Tensors and numbers are replaced inside the dicts, lists and dataclasses of `tree`.
        """
        job.current.agree("restore a checkpoint")
        step = self._restore_newest(tree)
        job.current.agree(f"resume from step {step}, which needs a directory that all ranks see")
        return step

    def _restore_newest(self, tree: Any) -> int | None:
        errors = []
        for step in self.steps[::-1]:
            try:
                restored = trees.restore(self._path(step), tree)
            except DamagedError as error:
                self._damaged.add(step)
                errors.append(str(error))
                continue
            updated = _update(tree, restored)
            if any(a is not b for a, b in zip(flatten(tree)[0], flatten(updated)[0], strict=True)):
                warnings.warn(
                    f"the tensors and numbers of {self._path(step)} cannot be put into a "
                    f"{type(tree).__name__}, so only its Variables were restored. Make the tree a dict.",
                    RuntimeWarning,
                    stacklevel=3,
                )
            for message in errors:
                warnings.warn(f"{message} Restored step {step} in its place.", RuntimeWarning, stacklevel=3)
            return step
        if errors:
            raise DamagedError("\n".join([f"every checkpoint in {self._directory} is damaged:", *errors]))
        return None

    def _path(self, step: int) -> str:
        return posixpath.join(self._directory, f"step-{step:08}.safetensors")

    def _listed(self) -> list[re.Match[str]]:
        fs, folder = locate(self._directory)
        fs.invalidate_cache(folder)
        names = map(posixpath.basename, fs.ls(folder, detail=False)) if fs.exists(folder) else ()
        return [found for name in names if (found := _NAME.fullmatch(name))]


def _update(old: Any, new: Any) -> Any:
    """`old` with the leaves of `new`, or `new` where `old` cannot be changed."""
    if old is new:
        return old
    if isinstance(old, dict | list):
        for key in list(old) if isinstance(old, dict) else range(len(old)):
            old[key] = _update(old[key], new[key])
    elif isinstance(old, tuple):
        items = list(map(_update, old, new))
        return type(old)(*items) if hasattr(old, "_fields") else tuple(items)
    elif dataclasses.is_dataclass(old):
        for name in (field.name for field in dataclasses.fields(old)):
            object.__setattr__(old, name, _update(getattr(old, name), getattr(new, name)))
    else:
        return new
    return old
