"""Lock to a validated, tagged image."""

from __future__ import annotations

from dataclasses import dataclass

from envforge.engine import Docker, connect_builder
from envforge.image.base import on_local_base
from envforge.image.build import BuildOptions, build_image
from envforge.lock import Lock
from envforge.support.progress import Progress
from envforge.validate import CheckOptions, LaunchOptions, Report, validate
from envforge.validate.machine import describe_machine
from envforge.validate.store import note_build, recall_from, remember_machine
from envforge.values.fields import check_tag


@dataclass(frozen=True)
class Built:
    id: str
    tag: str | None
    """None when the image failed validation."""
    report: Report | None
    """None when it was not validated."""


def build(
    lock: Lock,
    *,
    tag: str | None = None,
    validated: bool = True,
    options: BuildOptions | None = None,
    progress: Progress | None = None,
) -> Built:
    """The tag moves last, and only to an image that did not fail."""
    tag, progress = tag or f"envforge:{lock.stack.name}", progress or Progress()
    check_tag(tag)
    options = options or BuildOptions()
    docker = connect_builder(options.engine)
    image = build_image(on_local_base(lock, docker, progress), docker, options, progress)
    note_build(image)
    report = _prove(image, lock, docker, progress, afresh=options.no_cache) if validated else None
    if report and report.level == "failed":
        return Built(image, None, report)
    docker.name_built(image, tag)
    if report:
        report = report.model_copy(update={"subject": report.subject.model_copy(update={"name": tag})})
    return Built(image, tag, report)


def _prove(image: str, lock: Lock, docker: Docker, progress: Progress, *, afresh: bool) -> Report:
    machine = describe_machine(docker, image)
    if not afresh and (earlier := recall_from(machine, image)):
        progress.note(f"This image was validated on this hardware at {earlier.created}, so that report is reused.")
        return earlier
    # A build machine's own card and driver are not the fleet's, and do not fail the image.
    checks = CheckOptions(gpus=lock.stack.archs, for_other_hosts=True)
    report = validate(image, checks, LaunchOptions(engine=docker.program), progress)
    remember_machine(machine, report)
    return report
