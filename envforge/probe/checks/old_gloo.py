"""ZeRO needs two collectives on flat tensors that an old torch's gloo lacks. Here they are made of ones that it has."""

from __future__ import annotations

from typing import Any

from ..lazy import dist, torch


def complete() -> None:
    """On every rank, before DeepSpeed is imported. A gloo that has them is left alone."""
    count = dist.get_world_size()
    for name, stand_in, sizes in (
        ("all_gather_into_tensor", _all_gather, (count, 1)),
        ("reduce_scatter_tensor", _reduce_scatter, (1, count)),
    ):
        try:
            getattr(dist, name)(*map(torch.zeros, sizes))
        except (AttributeError, RuntimeError):
            setattr(torch.distributed, name, stand_in)


def _all_gather(output_tensor: Any, input_tensor: Any, group: Any = None, async_op: bool = False) -> Any:
    shares = list(output_tensor.detach().view(-1).chunk(dist.get_world_size(group)))
    # The input is often a part of the output.
    return dist.all_gather(shares, input_tensor.detach().flatten().clone(), group, async_op)


def _reduce_scatter(output: Any, input: Any, op: Any = None, group: Any = None, async_op: bool = False) -> Any:
    total = input.detach().flatten().clone()
    dist.all_reduce(total, dist.ReduceOp.SUM if op is None else op, group)
    output.detach().view(-1).copy_(total.chunk(dist.get_world_size(group))[dist.get_rank(group)])
    return dist.barrier(group, async_op=True) if async_op else None
