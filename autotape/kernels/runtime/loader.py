"""From LLVM IR to object code, through the disk cache, and into memory.

Loading needs llvmlite alone, so a process with a warm cache never pays for starting numba.
"""

import functools
import hashlib
import importlib.util
from collections.abc import Callable, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from autotape.kernels.codegen.host import cpu
from autotape.kernels.runtime import cache, symbols
from autotape.kernels.runtime.building import BUILDING

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Library:
    """Loaded code, which stays in memory for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(empty := llvm.parse_assembly(""), _machine())
        self._engine.remove_module(empty)  # compiling even this would set up, and keep, a code generator
        symbols.resolve(code)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self._engine.get_global_value_address(name)


def load(description: str, sources: Callable[[], Sequence[str]], exported: Sequence[str]) -> Library:
    """The code that `description` determines. On a cache miss, `sources` gives its LLVM modules."""
    key = hashlib.sha256(f"{_environment()}\n{description}".encode()).hexdigest()[:40]
    with BUILDING:
        code = cache.load(key)
        if code is None:
            code = _machine().emit_object(optimised(sources(), exported))
            cache.store(key, code)
        return Library(code)


def optimised(sources: Sequence[str], exported: Sequence[str]) -> Any:
    """The modules linked and optimised, with all that the exported names do not need dropped."""
    machine, context = _machine(), llvm.create_context()
    module, *others = (llvm.parse_assembly(source, context) for source in sources)
    for part in (module, *others):
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    for other in others:
        module.link_in(other)
    if others:
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name not in exported:
                symbol.linkage = "internal"
    module.verify()
    # The code is vectorised and unrolled as written; LLVM's own attempts only cost compile time.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    if exported:
        manager = passes.getModulePassManager()
    else:  # the runtime, which mostly calls Python, and which every first step waits for
        manager = llvm.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_simplify_cfg_pass()
    manager.run(module, passes)
    # llvmlite's own close() does not free a pass manager, which takes 80 kB.
    NewPassManager._dispose(manager)
    manager.detach()
    return module


def assembly(sources: Sequence[str], exported: Sequence[str]) -> str:
    """The machine instructions, for those who tune kernels."""
    return _machine().emit_assembly(optimised(sources, exported))


def export(name: str, address: int) -> None:
    """Let code that is loaded from now on call `name`."""
    llvm.add_symbol(name, address)


def _machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(
        cpu=cpu().name, features=cpu().features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True
    )


@functools.cache
def _environment() -> str:
    """All else that the object code depends on: our kernels' source, the compilers and the CPU."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    numba = importlib.util.find_spec("numba")
    # Importing numba to ask for its version would take longer than everything else here.
    numba_version = Path(numba.origin).with_name("_version.py").read_bytes() if numba and numba.origin else ""
    versions = (llvmlite.__version__, numba_version, EXTENSION_SUFFIXES[0])  # which names the ABI
    return repr((source.hexdigest(), versions, llvm.get_process_triple(), cpu()))
