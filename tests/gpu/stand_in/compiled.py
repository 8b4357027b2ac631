"""Triton and torch.compile really compile and launch. Then their results are worked out from what they were given."""

import copy

import torch

from .operators import on_cpu


def interpret_triton(jit):
    launch = jit.JITFunction.run

    def run(self, *arguments, **options):
        from triton.runtime.interpreter import InterpretedFunction

        kernel = launch(self, *arguments, **options)
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        if any(tensor.device != torch.device("cuda", torch.cuda.current_device()) for tensor in tensors):
            raise ValueError("Pointer argument cannot be accessed from Triton")
        InterpretedFunction(self.fn).run(*map(on_cpu, arguments), **options)
        return kernel

    jit.JITFunction.run = run


def compute_inductors_graphs(compile_fx):
    compile_graph = compile_fx._compile_fx_inner

    def compile_and_compute(graph, *arguments, **options):
        # Compiling rewrites the graph.
        plain = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
        compiled = compile_graph(graph, *arguments, **options)
        launch = compiled.current_callable

        def run(inputs):
            values = [value.clone() if isinstance(value, torch.Tensor) else value for value in plain(*inputs)]
            outputs = launch(inputs)
            for output, value in zip(outputs, values, strict=True):
                if isinstance(output, torch.Tensor):
                    on_cpu(output).copy_(on_cpu(value))
            return outputs

        compiled.current_callable = run
        return compiled

    compile_fx._compile_fx_inner = compile_and_compute
