"""Exports a function, checks the file, and compares ONNX Runtime's results with the function's own."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import autotape as at
from autotape.core.tree import flatten

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng([*shape, 1]).standard_normal(shape).astype(dtype)


class Exported:
    def __init__(self, f, *args, dynamic_axes=None):
        with tempfile.TemporaryDirectory() as folder:
            at.export_onnx(path := Path(folder, "model.onnx"), f, *args, dynamic_axes=dynamic_axes)
            self.f, self.model = f, onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = ort.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])

    @property
    def kinds(self):
        return {node.op_type for node in self.model.graph.node}

    def names(self, part):
        return [item.name for item in getattr(self.model.graph, part)]

    def __call__(self, *args):
        arrays = [
            np.asarray(x) for x in flatten(args)[0] if isinstance(x, np.ndarray | np.generic | at.Tensor)
        ]
        return self.session.run(None, dict(zip(self.names("input"), arrays, strict=True)))

    def agrees(self, *args, rtol=1e-4, atol=1e-4):
        with np.errstate(all="ignore"):
            wanted = [np.asarray(x) for x in flatten(self.f(*args))[0]]
        for found, expected in zip(self(*args), wanted, strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol, atol, strict=True)
            else:
                np.testing.assert_array_equal(found, expected, strict=True)

    def fails(self, *args, match):
        with pytest.raises(Exception, match=match) as caught:
            self(*args)
        assert "onnxruntime" in type(caught.value).__module__
