"""A directory that holds the last few checkpoints of a run."""

import contextlib
import dataclasses
import functools
import os
import posixpath
import re
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

from autotape.checkpoint import locks, trees, urls
from autotape.checkpoint.errors import ChangedError, CheckpointError, DamagedError, MissingFileError
from autotape.checkpoint.files import DRAFT_SUFFIX
from autotape.checkpoint.places import Path, locate, within
from autotape.core import holds, job
from autotape.core.tree import flatten
from autotape.errors import ArgumentError
from autotape.sizes.shapes import static_int

_NAME = re.compile(rf"step-(\d{{8}}|[1-9]\d{{8,}})\.safetensors(\.[0-9a-f]{{8}}{re.escape(DRAFT_SUFFIX)})?")
# Where no lock shows that a draft's writer is gone, its age in seconds must.
_ABANDONED = 24 * 3600
_RESTORE_ATTEMPTS = 3


class Manager:
    """Keeps the checkpoints of the last `keep` steps of one run in a directory.

    It saves beside the checkpoints that are there only after it has restored from them.
    """

    def __init__(self, directory: Path, keep: int = 3) -> None:
        self._directory, self._keep = os.fspath(directory), static_int(keep, "keep")
        if self._keep < 1:
            raise ArgumentError(f"keep must be at least 1, but is {keep}")
        self._damaged: set[int] = set()
        self._own: set[int] = set()  # the steps that this run saved, or resumed from
        self._lock, self._is_saving = threading.RLock(), False

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.RLock(), _is_saving=False)

    @property
    def _title(self) -> str:
        return urls.shown(self._directory)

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
        with urls.discreet(self._directory):
            job.current.write_once(self._path(step), lambda: self._save_alone(step, write))

    def _save_alone(self, step: int, write: Callable[[], None]) -> None:
        with self._lock:
            if self._is_saving:  # a signal's handler has interrupted a save, which holds the folder
                self._add(step, write)
                return
            try:
                self._is_saving = True
                with locks.sole_writer(self._directory) as is_locked:
                    self._add(step, write)
                    self._delete_old(is_locked)
            finally:
                self._is_saving = False

    def _add(self, step: int, write: Callable[[], None]) -> None:
        steps = set(self.steps)
        if others := steps - self._own:
            raise CheckpointError(
                f"{self._title} has step {max(others)} of another run, so nothing was saved. To continue "
                "that run, call this Manager's restore first. To start a new one, use another folder."
            )
        if step < (last := max(steps - self._damaged, default=0)):
            raise CheckpointError(
                f"{self._title} already has step {last}, from which a run would resume, so step {step} "
                "was not saved. Count on from the step that restore gives, or use another folder."
            )
        self._own.add(step)
        try:
            write()
            self._damaged.discard(step)
        except BaseException:
            with contextlib.suppress(OSError):
                self._own &= set(self.steps)
            raise

    def _delete_old(self, is_locked: bool) -> None:
        self._own &= set(self.steps)
        sound = sorted(self._own - self._damaged)
        kept = {*sound[-self._keep :], *[step for step in self._damaged if step > max(sound, default=-1)]}
        # What Windows holds for another program is deleted by a later save.
        held = (PermissionError,) if holds.OPEN_FILES_ARE_HELD else ()
        for found in self._listed():
            fs, place = locate(within(self._directory, found[0]))
            # A store may keep no times.
            with contextlib.suppress(FileNotFoundError, NotImplementedError, *held):
                if not found[2]:
                    if int(found[1]) in self._own - kept:
                        fs.rm_file(place)
                elif is_locked or time.time() - fs.modified(place).timestamp() > _ABANDONED:
                    fs.rm_file(place)

    def restore(self, tree: Any) -> int | None:
        """Restore the newest whole checkpoint, and give its step, or None if there is none.

        Tensors and numbers are replaced inside the dicts, lists and dataclasses of `tree`.
        """
        job.current.agree("restore a checkpoint")
        for attempts_left in reversed(range(_RESTORE_ATTEMPTS)):
            try:
                step = self._restore_newest(tree)
                break
            except (ChangedError, MissingFileError):  # the run that saves here has moved on since the listing
                if not attempts_left:
                    raise
        job.current.agree(f"resume from step {step}, which needs a directory that all ranks see")
        return step

    def _restore_newest(self, tree: Any) -> int | None:
        errors, steps = [], self.steps
        for step in steps[::-1]:
            try:
                restoration = trees.prepare(self._path(step), tree)
            except DamagedError as error:
                self._damaged.add(step)
                errors.append(str(error))
                continue
            if not _can_update(tree, restoration.tree):
                raise CheckpointError(
                    f"the tensors and numbers of {urls.shown(self._path(step))} cannot be put into a "
                    f"{type(tree).__name__}, so nothing was restored. Make the tree a dict."
                )
            restoration.changes.append(functools.partial(_update, tree, restoration.tree))
            restoration.apply()
            self._own = set(steps)
            self._damaged.discard(step)
            for message in errors:
                warnings.warn(f"{message} Restored step {step} in its place.", RuntimeWarning, stacklevel=3)
            return step
        if errors:
            raise DamagedError("\n".join([f"every checkpoint in {self._title} is damaged:", *errors]))
        return None

    def _path(self, step: int) -> str:
        return within(self._directory, f"step-{step:08}.safetensors")

    def _listed(self) -> list[re.Match[str]]:
        fs, folder = locate(self._directory)
        names: list[str] = []
        # Not `exists`, to which a store that cannot be reached is an empty one.
        with urls.discreet(self._directory), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            names = [posixpath.basename(name) for name in fs.ls(folder, detail=False)]
        return [found for name in names if (found := _NAME.fullmatch(name))]


def _can_update(old: object, new: object) -> bool:
    """Whether each leaf that differs is within something that can be changed."""
    if isinstance(old, dict | list) or dataclasses.is_dataclass(old):
        return True
    if isinstance(old, tuple) and isinstance(new, tuple):
        return all(map(_can_update, old, new))
    return all(a is b for a, b in zip(flatten(old)[0], flatten(new)[0], strict=True))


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
