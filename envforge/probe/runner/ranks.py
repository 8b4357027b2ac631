"""Joins the ranks of one check."""

from __future__ import annotations

import contextlib
import os
import resource
from collections.abc import Iterator
from typing import NamedTuple

from ..check import Backend, Rank, Skipped, Warned
from ..checks.nccl_memory import lacks_fallback
from ..lazy import dist, torch
from ..tools import check_folder
from .team import connect


class Group(NamedTuple):
    """The ranks of one check, as one node sees them."""

    local: int
    """How many each node has."""
    nodes: int = 1
    place: int = 0
    """This node's, among them."""
    address: tuple[str, int] | None = None
    """Of the store, for ranks that meet over the network."""
    meeting: str = ""
    interface: str | None = None
    shares_card: bool = False

    @property
    def size(self) -> int:
        return self.local * self.nodes

    def rank(self, process: int) -> int:
        return self.place * self.local + process


@contextlib.contextmanager
def joined(backend: Backend, group: Group, process: int, timeout: float) -> Iterator[Rank]:
    # Libraries take the local rank for the card's number.
    number, (local_rank, local_size) = group.rank(process), (0, 1) if group.shares_card else (process, group.local)
    os.environ.update(RANK=str(number), WORLD_SIZE=str(group.size), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    os.environ.update(LOCAL_RANK=str(local_rank), LOCAL_WORLD_SIZE=str(local_size))
    # Under srun, frameworks would take every rank for the one task that Slurm started.
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        del os.environ[name]
    store = _store(group, timeout)
    device = _card(group, local_rank, number) if backend == "nccl" else _cpu(group)
    dist.init_process_group(backend, store=store, rank=number, world_size=group.size)
    # A barrier that came first would guess its card from the global rank.
    dist.all_reduce(torch.zeros(1, device=device))
    try:
        yield Rank(backend, device, number, group.size, group.nodes, group.shares_card, store)
    except (Skipped, Warned):
        _leave()
        raise
    _leave()


def _store(group: Group, timeout: float) -> dist.Store:
    if group.address:
        os.environ.update({"GLOO_SOCKET_IFNAME": group.interface} if group.interface else {})
        return connect(group.address, group.meeting, timeout)
    # Ranks meet through a file and talk over loopback, so no port is open to the network and no host name is
    # needed. launch.network has judged the job's own setting, which a container with no network cannot honour.
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    return dist.FileStore(f"{check_folder()}/rendezvous", group.size)


def _card(group: Group, index: int, rank: int) -> torch.device:
    # Some images turn TF32 on, whose rounding comes close to the tolerances.
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    if lacks_fallback():
        # The check of that has warned, and the rest of NCCL can still be tried.
        os.environ["NCCL_CUMEM_HOST_ENABLE"] = "0"
    if group.shares_card:
        # NCCL refuses two ranks on one card of one host. As two hosts, they talk over sockets.
        os.environ.update(NCCL_HOSTID=f"envforge-{rank}", NCCL_NET="Socket", NCCL_IB_DISABLE="1", NCCL_MNNVL_ENABLE="0")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _cpu(group: Group) -> torch.device:
    os.environ.update(DS_ACCELERATOR="cpu", CUDA_VISIBLE_DEVICES="", LOCAL_SIZE=str(group.local))
    torch.set_num_threads(1)
    # gloo keeps a socket for every other rank, which a job over NCCL does not need.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft + 2 * group.size, hard), hard))
    return torch.device("cpu")


def _leave() -> None:
    """Without both, gloo ranks now and then abort on the way out."""
    dist.barrier()
    dist.destroy_process_group()
