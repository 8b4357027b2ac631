"""Output as the nodes of a large GPU cluster would write it. No GPU ran for this: it exists only in tests."""

import json
import time

import yaml

from envforge.api import Cluster, validation_job
from envforge.probe.checks import selected
from envforge.probe.protocol import pairing
from envforge.probe.protocol.events import node_lines
from envforge.probe.protocol.plan import Plan

IMAGE = "registry.example.com/team/train:1"
H100 = {"name": "NVIDIA H100 80GB HBM3", "capability": "9.0"}


def description(options=None):
    """What a real job's nodes are told."""
    _, config, _ = yaml.safe_load_all(validation_job(IMAGE, Cluster("kubernetes", 2, 8), options))
    return json.loads(config["data"]["stdin"].splitlines()[1])


class Simulation:
    """Every node is healthy until a test changes its events."""

    def __init__(self, job, size):
        self.job, self.size = job | {"plan": job["plan"] | {"nodes": size}}, size
        self._checks = selected(Plan.from_json(self.job["plan"]))
        self.events = [self._healthy(rank) for rank in range(size)]

    def _healthy(self, rank):
        events = [{"stage": "started", "name": f"gpu{rank:03}", "job": self.job, "at": int(time.time())}]
        hardware = {"gpus": [H100] * 8, "driver": "580.65.06"}
        events += [{"stage": stage} for stage in ("ready", "reached", "joined")]
        for check in self._checks:
            result = {"id": check.id, "status": "pass", "detail": "simulated", "usual_cause": check.cause}
            if check.span == "pairs":
                partners = (pairing.partner(rank, self.size, round_) for round_ in range(pairing.rounds(self.size)))
                result["links"] = [[other, 180 + (rank + other) % 7] for other in partners if other is not None]
            events += [
                {"started": check.id},
                {"result": result, **({"hardware": hardware} if check.id == "gpu.driver" else {})},
            ]
        facts = {"versions": {"torch": "2.10.0"}, "requires": {}, "python": "3.12.1", "machine": "x86_64"}
        facts |= {**hardware, "transport": "IB", "busbw": 170, "fingerprint": "f" * 64}
        return [*events, {"facts": facts, "stage": "finished"}]

    def facts(self, rank):
        return self.events[rank][-1]["facts"]

    def result(self, rank, id):
        return next(event["result"] for event in self.events[rank] if event.get("result", {}).get("id") == id)

    def set_links(self, victim, busbw):
        for rank in range(self.size):
            for link in self.result(rank, "nccl.pairs")["links"]:
                if victim in (rank, link[0]):
                    link[1] = busbw
                    if not busbw:
                        self.result(rank, "nccl.pairs").update(status="fail", cause="check-timeout")

    def stop(self, ranks, at, **ending):
        """They get as far as the event `at`, and then say `ending` or nothing."""
        for rank in ranks:
            last = [{"facts": self.facts(rank), **ending}] if ending else []
            self.events[rank] = [*self.events[rank][: self.events[rank].index(at) + 1 if at else 0], *last]

    def lines(self):
        """Mixed line by line, as srun mixes them."""
        each = [
            [line for event in own for line in node_lines(rank, json.dumps(event))]
            for rank, own in enumerate(self.events)
        ]
        hosts = " ".join(f"gpu{rank:03}" for rank in range(self.size))
        turns = range(max(map(len, each)))
        mixed = (f"{rank:3}: {own[turn]}\n" for turn in turns for rank, own in enumerate(each) if turn < len(own))
        return [f"@envforge-hosts {hosts}\n", *mixed]
