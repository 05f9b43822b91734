"""A pytest plugin that compiles for Apple silicon all that the tests load, and checks what it calls.

The code is made with the widths and tiles of NEON. It runs on this machine; Apple's form of it does not.
"""

import re

import pytest
from llvmlite import binding as llvm

from autotape.kernels.codegen import host

MATH = "a?(sin|cos|tan)h?|atan2|hypot|cbrt|pow|exp(2|m1)?|log(2|10|1p)?|erfc?|[lt]gamma|fmod"
MATH += "|nextafter|ldexp|frexp|fe(clear|test)except"
# What libSystem exports, then Python's and our own.
PROVIDED = re.compile(
    rf"({MATH})f?|__sincosf?_stret|__exp10f?|__chkstk_darwin|mem(cpy|move|set|set_pattern16)|bzero|malloc|free"
    r"|_?Py\w+|autotape_\w+"
)
called, modules = set(), []


def pytest_configure():
    assert not host.cpu.cache_info().currsize
    host.Cpu = lambda name, features, *_, Cpu=host.Cpu: Cpu(name, features, 16, 32)
    from autotape.kernels.runtime import loader, symbols

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target, own = llvm.Target.from_triple("arm64-apple-darwin"), loader.optimised
    apple = target.create_target_machine(cpu="apple-m1", opt=2, codemodel="jitdefault", jit=True)

    def optimised(sources, exported):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loader, "_machine", lambda: apple)
            module = own(
                [text.replace("llvm.x86.sse2.pause", "llvm.donothing") for text in sources], exported
            )
        called.update(symbols.undefined(apple.emit_object(module)))
        modules.append(exported)
        return own(sources, exported)

    loader.optimised = optimised


def pytest_collection_modifyitems(items):
    """Some tests read x86 instructions, and one calls a missing function on purpose."""
    items[:] = [
        item
        for item in items
        if not re.search("machine_code|test_code_that_calls_a_missing_function_is_not_loaded", item.nodeid)
    ]


def pytest_sessionfinish(session):
    print(f"\n{len(modules)} modules for Apple silicon call: {' '.join(sorted(called))}")
    if (missing := [name for name in called if not PROVIDED.fullmatch(name)]) or not modules:
        print(f"Not known to be on macOS: {missing}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
