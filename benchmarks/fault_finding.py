"""Counts the planted faults that check_op, torch.autograd.gradcheck and jax.test_util.check_grads catch.

Each also gets the repaired ops, on which any failure is a false alarm. Name faults to see their reports.
"""

import inspect
import sys
import time
import warnings

import jax
import jax.test_util
import numpy as np
import torch
from planted_faults import FAULTS

import autotape as at
from autotape.core.op import domain_of
from autotape.testing import check_op


def with_autotape(fault, body, rule):
    op = at.define_op(fault.name, domain=fault.domain, replace=True)(body)
    at.register_gradient(fault.name, replace=True)(rule)
    check_op(op, order=1, seed=0)


def random_point(fault):
    rng, inputs = np.random.default_rng(0), []
    for position, shape in enumerate(fault.shapes):
        domain, values = domain_of(fault.domain, position), rng.normal(size=shape)
        if isinstance(domain, range):
            values = rng.integers(domain.start, domain.stop, shape)
        elif domain and np.isfinite(domain).all():
            values = domain[0] + (domain[1] - domain[0]) * rng.uniform(0.1, 0.9, shape)
        elif domain and np.isfinite(domain).any():
            values = domain[0] + np.exp(values) if np.isfinite(domain[0]) else domain[1] - np.exp(values)
        inputs.append(np.asarray(values))
    return inputs


def on_arrays(fault, body, rule):
    """The point's floating-point inputs, and the forward and backward functions of those."""
    inputs = random_point(fault)
    moving = [i for i, x in enumerate(inputs) if x.dtype.kind == "f"]
    parameters = inspect.signature(body).parameters

    def filled(arrays):
        given = dict(zip(moving, arrays, strict=True))
        return [np.array(given.get(i, x)) for i, x in enumerate(inputs)]

    def forward(*arrays):
        return np.asarray(body(*filled(arrays)))

    def backward(arrays, g):
        known = {name: p.default for name, p in parameters.items()} | {"out": forward(*arrays)}
        known |= dict(zip(parameters, filled(arrays), strict=False))
        found = rule(np.array(g), **{name: known[name] for name in [*inspect.signature(rule).parameters][1:]})
        return tuple(np.array((found if isinstance(found, tuple) else (found,))[i]) for i in moving)

    return [inputs[i] for i in moving], forward, backward


def with_torch(fault, body, rule):
    inputs, forward, backward = on_arrays(fault, body, rule)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *xs):
            ctx.arrays = [x.detach().numpy().copy() for x in xs]
            return torch.tensor(forward(*ctx.arrays))

        @staticmethod
        def backward(ctx, g):
            return tuple(map(torch.tensor, backward(ctx.arrays, g.numpy())))

    torch.autograd.gradcheck(Function.apply, [torch.tensor(x, requires_grad=True) for x in inputs])


def with_jax(fault, body, rule):
    inputs, forward, backward = on_arrays(fault, body, rule)
    f = jax.custom_vjp(forward)
    f.defvjp(lambda *xs: (forward(*xs), xs), backward)
    jax.test_util.check_grads(f, tuple(inputs), order=1, modes=["rev"])


def failure(checker, *arguments):
    try:
        checker(*arguments)
    except Exception as error:
        return error


def main(names):
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    faults = [fault for fault in FAULTS if not names or fault.name in names]
    for checker in (with_autotape, with_torch, with_jax):
        missed, alarms, start = [], [], time.perf_counter()
        for fault in faults:
            found = failure(checker, fault, fault.body, fault.rule)
            alarm = failure(checker, fault, fault.sound_body, fault.sound_rule)
            missed += [fault.name] * (found is None)
            alarms += [fault.name] * (alarm is not None)
            if names and checker is with_autotape:
                print(f"Faulty: {found}\nRepaired: {alarm}\n")
        seconds = time.perf_counter() - start
        print(f"{checker.__name__}: caught {len(faults) - len(missed)} of {len(faults)} in {seconds:.0f} s")
        print(f"  missed: {', '.join(missed)}\n  false alarms: {', '.join(alarms)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
