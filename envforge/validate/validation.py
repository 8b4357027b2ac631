"""One run of the checks: from options to a plan, and from the probe's findings to a report."""

from __future__ import annotations

import dataclasses
import functools
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timezone

import tomli

from envforge._version import __version__
from envforge.catalog import Catalog, load_catalog
from envforge.catalog.features import load_features
from envforge.catalog.loader import SHIPPED
from envforge.errors import InputError
from envforge.lock import Lock
from envforge.probe.checks import checks_for
from envforge.probe.protocol.facts import Facts
from envforge.probe.protocol.plan import FeatureCheck, Plan, Variant
from envforge.request.names import check_known, find_gpu
from envforge.support.files import read_text
from envforge.support.progress import Progress
from envforge.validate import deepspeed_config, versions
from envforge.validate.options import CheckOptions
from envforge.validate.report import (
    Card,
    CheckResult,
    Hardware,
    Report,
    Subject,
    level_of,
    nccl_ran,
    summarise,
)
from envforge.validate.session import run_probe

_JUDGED_HERE = ("packages.lock", "packages.requirements", "packages.known-bad")
_JUDGED_OF_A_CONFIG = ("config.keys", "config.batch", "config.precision", "config.ops")
_JUDGED_OF_NODES = ("cluster.nodes", "cluster.image", "cluster.driver", "cluster.gpus")
_REPORTED_VERSIONS = (
    "torch",
    "deepspeed",
    "triton",
    "ninja",
    "numpy",
    "transformers",
    "lightning",
    "pytorch-lightning",
)


class Validation:
    """Made first, so that bad options are refused before anything starts."""

    def __init__(
        self, options: CheckOptions, nodes: int = 0, gpus_per_node: int = 0, net_plugin: Sequence[str] = ()
    ) -> None:
        self.options, self.catalog = options, load_catalog()
        if options.cpu:
            check_known("CPU baseline", options.cpu, [cpu.name for cpu in self.catalog.cpus])
        # Thousands of cards have a few names.
        self._family = functools.cache(lambda name: _family(name, self.catalog))
        path, world_size = options.deepspeed_config, options.world_size or nodes * gpus_per_node or None
        self.config = deepspeed_config.read_deepspeed_config(path, world_size) if path else None
        self.plan = Plan(
            capabilities=sorted({find_gpu(name, self.catalog).capability for name in options.gpus}),
            cpu=options.cpu,
            # Naming other targets says that the cards here are not the point.
            cards_must_be_targets=not options.gpus,
            host_must_fit=not options.for_other_hosts,
            python_was_named=bool(options.python),
            quick=options.quick,
            only=list(options.only),
            timeout=options.timeout,
            min_busbw=options.min_busbw,
            commands=list(options.commands),
            variables=list(options.environment),
            zero_config=self.config.zero if self.config else None,
            expected_gpus=options.expect_gpus or 0,
            variants=load_variants(),
            feature_checks=[
                FeatureCheck(own.name, own.summary, list(own.needs), own.cause, own.check)
                for own in load_features().values()
            ],
            nodes=nodes,
            gpus_per_node=gpus_per_node,
            net_plugin=list(net_plugin),
        )
        # The image's features are not known yet, and each can add a check or take the place of one.
        plans = (self.plan, dataclasses.replace(self.plan, features=list(load_features())))
        ids = [check.id for plan in plans for check in checks_for(plan)]
        ids += [*_JUDGED_HERE, *(_JUDGED_OF_A_CONFIG if self.config else ()), *(_JUDGED_OF_NODES if nodes else ())]
        for name in options.only:
            check_known("check", name, [*dict.fromkeys(id.partition(".")[0] for id in ids), *ids])

    def run(
        self,
        started: AbstractContextManager[subprocess.Popen[str]],
        subject: Subject,
        lock: Lock | None,
        progress: Progress,
    ) -> Report:
        if lock:
            self.plan.use_lock(lock.model_dump(by_alias=True))
        with started as process:
            checks, facts = run_probe(process, self.plan, progress)
        self.plan.facts, cards = facts, self.cards(facts)
        hardware = Hardware(
            cpu=facts.cpu,
            gpus=cards,
            driver=facts.driver,
            nccl_ranks=len(cards) if nccl_ran(checks) else 0,
            busbw=facts.busbw,
        )
        return self.report(checks, subject, lock, hardware)

    def cards(self, facts: Facts) -> tuple[Card, ...]:
        return tuple(
            Card(name=card.name, capability=card.capability, family=self._family(card.name)) for card in facts.gpus
        )

    def report(
        self,
        checks: list[CheckResult],
        subject: Subject,
        lock: Lock | None,
        hardware: Hardware,
    ) -> Report:
        """Of the probe's results, and of what is judged here from the facts in the plan."""
        plan, facts = self.plan, self.plan.facts
        if facts.python and not plan.is_preflight:
            checks[1:1] = [
                versions.against_lock(facts, lock),
                versions.against_each_other(facts, lock),
                *versions.against_rules(facts, plan.targets, lock),
            ]
        if self.config:
            checks += deepspeed_config.judge(self.config, facts, plan.targets, checks)
        return Report(
            level=level_of(checks),
            summary=summarise(checks, hardware, quick=plan.quick, partial=bool(plan.only)),
            subject=subject,
            targets=tuple(plan.targets),
            quick=plan.quick,
            partial=bool(plan.only),
            hardware=hardware,
            versions=_headline_versions(facts),
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            envforge=__version__,
            checks=tuple(checks),
        )


def load_variants() -> list[Variant]:
    return [Variant(**row) for row in tomli.loads(read_text(SHIPPED / "variants.toml"))["variant"]]


def _family(name: str, catalog: Catalog) -> str | None:
    try:
        return find_gpu(name, catalog).family
    except InputError:
        return None


def _headline_versions(facts: Facts) -> dict[str, str]:
    packages = {name: version for name, version in facts.versions.items() if name in _REPORTED_VERSIONS}
    return facts.stack | dict(sorted(packages.items()))
