"""One vocabulary over the libraries that are compared, so that each workload is written once."""

import functools
import importlib

import numpy as np


class Library:
    """Attributes that a subclass lacks come from its array module."""

    module = ""

    def __getattr__(self, name):
        return getattr(importlib.import_module(self.module), name)

    def prepare(self, function):
        return function

    def wait(self, result):
        return result

    def dense(self, x, w, b):
        return x @ w + b


class Autotape(Library):
    module = "autotape"

    def __init__(self, compiled):
        import autotape as at

        self.prepare = at.function if compiled else self.prepare
        self.put, self.softplus, self.sigmoid, self.relu = (
            at.tensor,
            at.nn.softplus,
            at.nn.sigmoid,
            at.nn.relu,
        )
        self.cross_entropy, self.layer_norm = at.nn.cross_entropy, at.nn.layer_norm
        self.gelu = functools.partial(at.nn.gelu, approximate=True)
        self.attend = functools.partial(at.nn.attention, causal=True)
        self.convolve = lambda x, w, b: at.nn.conv2d(x, w, padding="same") + b
        self.pool = functools.partial(at.nn.max_pool2d, size=2)
        vars(self).update(
            {name: getattr(at, name) for name in (*at.__all__, "fft") if name not in vars(self)}
        )


class Jax(Library):
    module = "jax.numpy"

    def __init__(self, double):
        import jax

        jax.config.update("jax_enable_x64", double)
        self._jax, self.prepare, self.wait, self.put = jax, jax.jit, jax.block_until_ready, jax.device_put
        self.grad, self.value_and_grad, self.vmap = jax.grad, jax.value_and_grad, jax.vmap
        self.jacobian, self.hessian, self.scan = jax.jacfwd, jax.hessian, jax.lax.scan
        for name in ("softplus", "sigmoid", "relu", "gelu", "logsumexp"):
            setattr(self, name, getattr(jax.nn, name))

    def hvp(self, f, x, v):
        return self._jax.jvp(self.grad(f), (x,), (v,))[1]

    def cross_entropy(self, logits, labels):
        picked = self.take_along_axis(logits, labels[..., None], -1)[..., 0]
        return (self.logsumexp(logits, -1) - picked).mean()

    def layer_norm(self, x, scale, bias):
        return self._jax.nn.standardize(x, epsilon=1e-5) * scale + bias

    def attend(self, q, k, v):
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        return self._jax.nn.dot_product_attention(q, k, v, is_causal=True).swapaxes(1, 2)

    def convolve(self, x, w, b):
        return (
            self._jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")) + b
        )

    def pool(self, x):
        n, height, width, channels = x.shape
        return x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))


class Torch(Library):
    module = "torch"

    def __init__(self, compiled):
        import torch
        from torch import func
        from torch.nn import functional

        self._compiled = torch.compile if compiled else lambda f: f
        self._torch, self._f, self.put = torch, functional, torch.tensor
        self.grad, self.vmap, self.jacobian, self.hessian = func.grad, func.vmap, func.jacfwd, func.hessian
        self.softplus, self.cross_entropy = functional.softplus, functional.cross_entropy
        self.gelu = functools.partial(functional.gelu, approximate="tanh")
        self.attend = functools.partial(functional.scaled_dot_product_attention, is_causal=True)
        self.dense = lambda x, w, b: functional.linear(x, w.T, b)
        for name in ("tanh", "exp", "log", "sin", "sqrt", "sigmoid", "relu", "logsumexp"):
            setattr(self, name, getattr(torch, name))

    def value_and_grad(self, f):
        """Through plain autograd, which is faster than torch.func."""
        forward = self._compiled(f)

        def both(parameters, *data):
            loss = forward([p.requires_grad_() for p in parameters], *data)
            return loss.detach(), self._torch.autograd.grad(loss, parameters)

        return both

    def hvp(self, f, x, v):
        return self._torch.func.vjp(self.grad(f), x)[1](v)[0]

    def scan(self, step, carry, xs):
        ys = []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, self._torch.stack(ys)

    def layer_norm(self, x, scale, bias):
        return self._f.layer_norm(x, x.shape[-1:], scale, bias)

    # The permutations are views, so the data stay channels-last, which is PyTorch's faster layout too.
    def convolve(self, x, w, b):
        return self._f.conv2d(x.movedim(3, 1), w.permute(3, 2, 0, 1), b, padding=len(w) // 2).movedim(1, 3)

    def pool(self, x):
        return self._f.max_pool2d(x.movedim(3, 1), 2).movedim(1, 3)


def library(name, arrays):
    """JAX needs to know whether any of the arrays is float64."""
    if name == "jax":
        return Jax(any(array.dtype == np.float64 for array in arrays))
    return (
        Torch(name == "torch.compile") if name.startswith("torch") else Autotape(compiled=name == "compiled")
    )
