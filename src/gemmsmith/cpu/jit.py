"""From IR to machine code in this process."""

from __future__ import annotations

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from gemmsmith import cache as kernel_cache
from gemmsmith.kernels.cpu.target import Target, describe

_OPTIMIZATION = 2

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def host_features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def host_target() -> Target:
    triple = llvm.get_process_triple()
    # A virtual machine may hide features that its model name implies, so they are switched off by name.
    absent = sorted(llvm.get_host_cpu_features().keys() - host_features())
    return describe(triple, llvm.get_host_cpu_name(), host_features(), absent)


def compiler_name() -> str:
    return "LLVM {}.{}".format(*llvm.llvm_version_info)


def _machine(target: Target) -> Any:
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, _OPTIMIZATION, jit=True)


def optimized(source: str, target: Target) -> tuple[Any, Any]:
    """The module, and the target machine that can emit it."""
    machine, module = _machine(target), llvm.parse_assembly(source)
    module.data_layout = str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=_OPTIMIZATION)
    # The generators have already chosen their vectors and unrolling.
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module, machine


@cache
def addresses(source: str, target: Target, names: tuple[str, ...]) -> tuple[int, ...]:
    """Where the named functions are. They stay for the life of the process."""

    def build() -> bytes:
        module, machine = optimized(source, target)
        return bytes(machine.emit_object(module))

    def load(binary: bytes) -> tuple[Any, tuple[int, ...]]:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
        engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
        engine.finalize_object()
        found = tuple(engine.get_function_address(name) for name in names)
        engine.detach()  # a worker may still be in this code while the interpreter shuts down
        return engine, found

    options = f"LLVM {llvm.llvm_version_info} O{_OPTIMIZATION}"
    return kernel_cache.kernel(source, options, repr(target), build, load)[1]
