"""Saving and restoring the state of a training run, in safetensors files."""

from autotape.checkpoint.errors import CheckpointError
from autotape.checkpoint.manager import Manager
from autotape.checkpoint.reading import Reader
from autotape.checkpoint.trees import restore, save
from autotape.checkpoint.weights import load_weights

__all__ = ["CheckpointError", "Manager", "Reader", "load_weights", "restore", "save"]
