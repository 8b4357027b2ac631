"""Lock to a validated, tagged image."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from envforge.engine import Apptainer, Docker, connect_builder, engine_named, sif
from envforge.image.base import on_local_base
from envforge.image.build import BuildOptions, build_image
from envforge.image.sif_build import build_sif, require_sif_support
from envforge.lock import Lock
from envforge.recipe.cache import being_made
from envforge.support.progress import Progress
from envforge.validate import CheckOptions, LaunchOptions, Report, validate
from envforge.validate.machine import describe_machine
from envforge.validate.store import note_build, recall_from, remember_machine
from envforge.values.fields import check_tag


@dataclass(frozen=True)
class Built:
    id: str
    """Of a SIF file that failed validation, its path."""
    tag: str | None
    """None when the image failed validation."""
    report: Report | None
    """None when it was not validated."""


@being_made()
def build(
    lock: Lock,
    *,
    tag: str | None = None,
    validated: bool = True,
    options: BuildOptions | None = None,
    progress: Progress | None = None,
) -> Built:
    """The tag moves last, and only to an image that did not fail."""
    options, progress = options or BuildOptions(), progress or Progress()
    check_build(tag, options)
    if engine_named(options.engine) is Apptainer:
        return _build_file(lock, Path(tag or f"envforge-{lock.stack.name}.sif"), validated, options, progress)
    tag = tag or f"envforge:{lock.stack.name}"
    docker = connect_builder(options.engine)
    image = build_image(on_local_base(lock, docker, progress), docker, options, progress)
    note_build(image)
    report = _prove(image, lock, docker, progress, afresh=options.no_cache) if validated else None
    if report and report.level == "failed":
        return Built(image, None, report)
    docker.name_built(image, tag)
    return Built(image, tag, _named(report, tag))


def check_build(tag: str | None, options: BuildOptions) -> None:
    """What can be refused with no lock and no engine."""
    if engine_named(options.engine) is Apptainer:
        require_sif_support(options, tag)
    elif tag is not None:
        check_tag(tag)


def _build_file(lock: Lock, file: Path, validated: bool, options: BuildOptions, progress: Progress) -> Built:
    apptainer, report, failed = Apptainer(), None, file.with_suffix(".failed.sif")
    with sif.making(file.absolute()) as partial:
        build_sif(lock, apptainer, partial, options, progress)
        if validated:
            report = _validate(str(partial), lock, apptainer.program, progress)
        if report and report.level == "failed":
            return Built(str(partial.replace(failed)), None, report)
    return Built(sif.digest_of(file), str(file), _named(report, str(file)))


def _named(report: Report | None, name: str) -> Report | None:
    return report and report.model_copy(update={"subject": report.subject.model_copy(update={"name": name})})


def _prove(image: str, lock: Lock, docker: Docker, progress: Progress, *, afresh: bool) -> Report:
    machine = describe_machine(docker, image)
    if not afresh and (earlier := recall_from(machine, image)):
        progress.note(f"This image was validated on this hardware at {earlier.created}, so that report is reused.")
        return earlier
    report = _validate(image, lock, docker.program, progress)
    remember_machine(machine, report)
    return report


def _validate(image: str, lock: Lock, engine: str, progress: Progress) -> Report:
    # A build machine's own card and driver are not the fleet's, and do not fail the image.
    checks = CheckOptions(gpus=lock.stack.archs, for_other_hosts=True)
    return validate(image, checks, LaunchOptions(engine=engine), progress)
