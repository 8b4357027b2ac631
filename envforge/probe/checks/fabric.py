"""The network between nodes: its RDMA devices, and which of them NCCL takes."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..check import Check, Failed, OnRanks, Rank, Skipped, Warned
from ..lazy import dist, torch
from ..protocol.plan import Plan
from ..protocol.words import some
from . import collectives, net_plugin

# A container sees this even when it was not given the devices.
RDMA_DEVICES = Path("/sys/class/infiniband")


def rdma_drivers() -> dict[str, str]:
    """The kernel driver of each device that has an active port."""
    active = {state.parents[2] for state in RDMA_DEVICES.glob("*/ports/*/state") if "ACTIVE" in state.read_text()}
    return {device.name: (device / "device/driver").resolve().name for device in sorted(active)}


def efa(plan: Plan) -> str:
    devices = [name for name, driver in rdma_drivers().items() if driver == "efa"]
    if not devices:
        raise Skipped("there is no AWS EFA device")
    try:
        path, _ = net_plugin.load()
    except Failed as error:
        detail = f"NCCL needs the aws-ofi-nccl plugin for {some(devices)} (AWS EFA). {error}"
        raise (Failed if plan.needs_fast_network else Warned)(detail, "efa-plugin-missing") from error
    return f"{path} loads and is an NCCL network plugin, for {some(devices)}"


EFA = Check("cluster.efa", efa, "efa-plugin-missing", applies=lambda plan: plan.nodes > 0 and not plan.has_net_plugin)


def transport(plan: Plan, rank: Rank) -> str:
    total = torch.ones(1, device=rank.device)
    dist.all_reduce(total)
    total.item()
    return judge_transport(plan, Path(f"nccl.{os.getpid()}").read_text(errors="replace"))


TRANSPORT = Check(
    "nccl.transport",
    OnRanks(transport, "nccl"),
    "nccl-system-error",
    needs=(collectives.NCCL_PAIRS,),
    unless_failed=(collectives.OVER_NCCL,),
    applies=lambda plan: plan.nodes > 1,
    # NCCL puts the process id for %p, and the working folder is the check's own.
    variables={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_DEBUG_FILE": "nccl.%p"},
)


def judge_transport(plan: Plan, log: str) -> str:
    chosen = re.findall(r"NCCL INFO Using network (.+)", log)
    if not chosen:
        print(log)
        raise Failed("NCCL's log does not say which network it uses")
    network = plan.facts.transport = chosen[-1].strip()
    through = re.search(rf"NET/{re.escape(network)} : Using ?([^;\n]*)", log)
    detail = f"NCCL uses {network}" + (f" on {through[1].strip()}" if through else "")
    drivers = rdma_drivers()
    cause = "efa-plugin-missing" if "efa" in drivers.values() and not plan.has_net_plugin else "nccl-on-sockets"
    if network == "Socket" and plan.needs_fast_network:
        # The reason is among NCCL's lines about its plugin.
        print(*(line for line in log.splitlines() if "NET/" in line), sep="\n")
        raise Failed(f"{detail}, although the job asked for a fast network", cause)
    if network == "Socket" and drivers:
        raise Warned(f"{detail}, although RDMA hardware is here: {some(list(drivers))}", cause)
    return detail
