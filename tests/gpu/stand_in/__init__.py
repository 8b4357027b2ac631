"""Two GPUs that do not exist, for executing the probe's GPU code. Nothing that runs over them is evidence.

The C++ files stand in for the driver, NCCL and NVML, so that the real torch, Triton and DeepSpeed take their GPU
branches. A kernel that they launch does nothing. The modules here then work out on the CPU what it should have left
in memory, so that the checks compare real values. Streams, timing and the kernels' own code are not tried.
"""

import importlib

from after_import import after_import

for library, (module, function) in {
    "torch": ("operators", "compute_on_the_cpu"),
    "torch._inductor.compile_fx": ("compiled", "compute_inductors_graphs"),
    "triton.runtime.jit": ("compiled", "interpret_triton"),
    "deepspeed.ops.op_builder.builder": ("fused", "compute_fused_ops"),
}.items():

    @after_import(library)
    def _change(imported, module=module, function=function):
        getattr(importlib.import_module(f"{__name__}.{module}"), function)(imported)
