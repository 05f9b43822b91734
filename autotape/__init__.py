"""Reverse-mode automatic differentiation for NumPy."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from numpy import (
    bool,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from autotape import data, nn, optim, random
from autotape import gradients as _gradients  # noqa: F401 (registers the rules)
from autotape.api import thread_limits as _thread_limits  # noqa: F401 (registers with threadpoolctl)
from autotape.api.gradient_tape import GradientTape
from autotape.api.lazy import LAZY_MODULES as _LAZY_MODULES
from autotape.api.methods import API_VERSIONS as _API_VERSIONS
from autotape.api.registry import (
    not_differentiable,
    override_gradient,
    register_batching,
    register_gradient,
    register_jvp,
    registered_ops,
)
from autotape.api.user_ops import define_op
from autotape.core.tensor import Tensor
from autotape.core.tree import tree_map
from autotape.core.variable import Variable
from autotape.devices.device import Device
from autotape.devices.parallel import ParallelDevice
from autotape.diagnosis.nans import detect_nan
from autotape.diagnosis.profiler import profile
from autotape.errors import AutotapeError, GradientError
from autotape.graph import complex_forms as _complex_forms  # noqa: F401 (gives ops their complex kernels)
from autotape.kernels.runtime import allocator as _allocator
from autotape.kernels.runtime.pool import get_num_threads, set_num_threads
from autotape.ops import namespace as _namespace
from autotape.ops.namespace import *
from autotape.ops.numpy.dtypes import NamespaceInfo as _NamespaceInfo
from autotape.transforms.control_flow import cond, scan, while_loop
from autotape.transforms.custom import custom_gradient
from autotape.transforms.forward import hvp, jvp
from autotape.transforms.function import eval_shape, function
from autotape.transforms.jacobian import hessian, jacobian
from autotape.transforms.recompute import recompute_grad
from autotape.transforms.reverse import grad, value_and_grad, vjp
from autotape.transforms.vmap import vmap

if _TYPE_CHECKING:
    import autotape.stats as stats  # noqa: F401
    from autotape import checkpoint as checkpoint
    from autotape import fft as fft
    from autotape import integrate as integrate
    from autotape import interop as interop
    from autotape import interpolate as interpolate
    from autotape import linalg as linalg
    from autotape import ndimage as ndimage
    from autotape import optimize as optimize
    from autotape import signal as signal
    from autotape import sparse as sparse
    from autotape import spatial as spatial
    from autotape import special as special
    from autotape import testing as testing
    from autotape.export.entry import export_onnx
    from autotape.optimize.fitting import curve_fit
    from autotape.optimize.minima import minimize

__all__ = [
    "AutotapeError",
    "Device",
    "GradientError",
    "GradientTape",
    "ParallelDevice",
    "Tensor",
    "Variable",
    "bool",
    "complex64",
    "complex128",
    "cond",
    "curve_fit",
    "custom_gradient",
    "data",
    "define_op",
    "detect_nan",
    "e",
    "eval_shape",
    "export_onnx",
    "float16",
    "float32",
    "float64",
    "function",
    "get_num_threads",
    "grad",
    "hessian",
    "hvp",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "jacobian",
    "jvp",
    "minimize",
    "nan",
    "newaxis",
    "nn",
    "not_differentiable",
    "optim",
    "override_gradient",
    "pi",
    "profile",
    "random",
    "recompute_grad",
    "register_batching",
    "register_gradient",
    "register_jvp",
    "registered_ops",
    "scan",
    "set_num_threads",
    "tree_map",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
__all__ += _namespace.__all__

__version__ = "0.2.0"
__array_api_version__ = _API_VERSIONS[-1]
__array_namespace_info__ = _NamespaceInfo

_LAZY_CLIENTS = "checkpoint", "interop", "testing"

_allocator.keep_freed_memory()


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY_MODULES, *_LAZY_CLIENTS, "__version__"})


def __getattr__(name: str) -> object:
    """Modules with heavy imports load on first use."""
    if name in (*_LAZY_MODULES, *_LAZY_CLIENTS):
        return _importlib.import_module(f"autotape.{name}")
    if home := {"curve_fit": "fitting", "minimize": "minima"}.get(name):
        return getattr(_importlib.import_module(f"autotape.optimize.{home}"), name)
    if name == "export_onnx":
        return _importlib.import_module("autotape.export.entry").export_onnx
    raise AttributeError(f"module 'autotape' has no attribute {name!r}")
