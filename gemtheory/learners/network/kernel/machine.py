"""The processor that code is made for, and LLVM's part of the work."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Machine:
    """A kind of processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str  # such as "+avx2,-avx512f"

    @property
    def vector_bytes(self) -> int:
        return 64 if self._has("avx512f") else 32 if self._has("avx") else 16

    @property
    def registers(self) -> int:
        """How many vectors it holds."""
        return 16 if self.triple.startswith("x86") and not self._has("avx512f") else 32

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


def object_code(machine: Machine, source: str) -> bytes:
    """Compile LLVM IR."""
    module, target = llvm.parse_assembly(source), _target(machine)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # keeps running sums in registers; the source needs little else
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(1)))
    return target.emit_object(module)


@lru_cache(maxsize=32)  # the points of a sweep often share their code
def loaded(machine: Machine, source: str) -> Any:
    """An engine that holds the compiled code, ready to run, for as long as it lives."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target(machine))
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code(machine, source)))
    engine.finalize_object()
    return engine


def _target(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(machine.cpu, machine.features, opt=2, jit=True)


@cache
def this_machine() -> Machine:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems tell only the processor's name
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
