"""Optimisers, schedules and clipping. All that changes from step to step is kept in Variables."""

from autotape.optim.averages import Accumulator, Average
from autotape.optim.base import Optimizer as Optimizer
from autotape.optim.clipping import clip_by_global_norm
from autotape.optim.rates import Group
from autotape.optim.schedules import cosine_decay, step_decay, warmup
from autotape.optim.updates import SGD, Adam, AdamW, RMSprop

__all__ = [
    "SGD",
    "Accumulator",
    "Adam",
    "AdamW",
    "Average",
    "Group",
    "RMSprop",
    "clip_by_global_norm",
    "cosine_decay",
    "step_decay",
    "warmup",
]
