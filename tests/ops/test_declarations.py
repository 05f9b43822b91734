"""What other layers take for granted of every op's declaration."""

import numpy as np

import autotape as at
from autotape.core.op import Family
from autotape.core.registry import OPS

at.registered_ops()
BUILT_IN = [op for op in OPS.values() if op.is_built_in]


def test_shapes_are_known_without_running_the_op():
    implied = (Family.ELEMENTWISE, Family.REDUCTION, Family.ALONG_AXIS)
    assert [op for op in BUILT_IN if op.family not in implied and op.shape_rule is None] == []
    vast = at.eval_shape(lambda x: np.broadcast_to(x, (2**40, 2**20, 3)).T[1:, ::2].sum(0), np.ones(3))
    assert vast.shape == (2**19, 2**40)


def test_views_and_gathers_have_batching_rules():
    assert [op for op in BUILT_IN if op.family in (Family.VIEW, Family.GATHER) and not op.batching_rule] == []
