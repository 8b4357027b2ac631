"""Runs the user's own command on a cluster, in the same kind of job that validates it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from envforge.cluster.job import Job, call, job_name
from envforge.cluster.launchers import launch_script
from envforge.cluster.preflight import with_preflight
from envforge.cluster.schedulers import scheduler_for, submitted
from envforge.cluster.settings import Cluster
from envforge.errors import InputError
from envforge.run import RunSettings
from envforge.support.progress import Progress
from envforge.validate.report import Report, nodes_at_fault


@dataclass(frozen=True)
class Submitted:
    id: str
    follow: str
    """The command that shows its output."""
    cancel: str
    preflight: Literal["passed", "failed"] | None = None
    report: Report | None = None
    """The preflight's. If that failed, the job has ended."""
    exclude: tuple[str, ...] = ()
    """The nodes to leave out next time, with those that were left out this time."""


def training_job(
    image: str,
    command: Sequence[str],
    cluster: Cluster,
    settings: RunSettings | None = None,
    launcher: str | None = None,
    *,
    preflight_timeout: float | None = None,
) -> str:
    """The sbatch script or the manifests, to submit by hand. With `preflight_timeout`, the nodes are checked first."""
    job = _job(image, command, cluster, settings or RunSettings(), launcher)
    return scheduler_for(with_preflight(job, preflight_timeout).job if preflight_timeout else job).document()


def run_on(
    image: str,
    command: Sequence[str],
    cluster: Cluster,
    settings: RunSettings | None = None,
    launcher: str | None = None,
    progress: Progress | None = None,
    *,
    preflight_timeout: float | None = None,
) -> Submitted:
    """Returns as soon as the scheduler has the job, or its preflight has ended: training outlasts a terminal."""
    job, progress = _job(image, command, cluster, settings or RunSettings(), launcher), progress or Progress()
    preflight = with_preflight(job, preflight_timeout) if preflight_timeout else None
    scheduler = scheduler_for(preflight.job if preflight else job)
    with submitted(scheduler, progress, keep=True) as job_id:
        commands = scheduler.commands()
    result = Submitted(job_id, commands["follow"], commands["cancel"])
    if not preflight:
        return result
    progress.note(f"Submitted job {job_id}. Ctrl-C stops only this wait. To cancel the job: {result.cancel}")
    fit, report = preflight.wait(scheduler, progress)
    if fit:
        return dataclasses.replace(result, preflight="passed", report=report)
    # A node that hangs must not hold the allocation.
    call(*scheduler.removal())
    at_fault = nodes_at_fault(report)
    exclude = (*cluster.exclude, *at_fault) if at_fault else ()
    return dataclasses.replace(result, preflight="failed", report=report, exclude=exclude)


def _job(image: str, command: Sequence[str], cluster: Cluster, settings: RunSettings, launcher: str | None) -> Job:
    for flag, given in (
        ("--name", settings.name),
        ("--publish", settings.ports),
        ("--engine-option", settings.engine_options),
    ):
        if given:
            raise InputError(f"{flag} is for a job on this host, and does not go with --on")
    script, arguments = launch_script(command, launcher, cluster.nodes, max(cluster.gpus_per_node, 1))
    container = dataclasses.replace(
        settings.container(image), gpus=cluster.gpus_per_node > 0, shm_size=settings.shm_size
    )
    if cluster.on == "kubernetes":
        # An id that the image does not know gets / for a home, which it cannot write.
        environment = {"HOME": "/tmp", **container.environment}
        user = container.user or f"{os.getuid()}:{os.getgid()}"
        container = dataclasses.replace(container, user=user, environment=environment)
    return Job(job_name("run"), cluster, container, script, arguments)
