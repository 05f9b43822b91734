"""What goes wrong with a checkpoint."""

from autotape.errors import AutotapeError


class CheckpointError(AutotapeError, ValueError):
    """A checkpoint cannot be opened, or does not fit what it is restored into."""


class DamagedError(CheckpointError, OSError):
    """The file is not whole, or is no checkpoint."""


class ChangedError(CheckpointError, OSError):
    """The file was replaced or deleted after it was opened."""


class SaveError(AutotapeError, OSError):
    """The file system failed during a save. `errno` is that of the failure."""


class MissingFileError(AutotapeError, FileNotFoundError):
    pass


class MissingTensorError(CheckpointError, KeyError):
    __str__ = Exception.__str__  # KeyError would print the message's repr
