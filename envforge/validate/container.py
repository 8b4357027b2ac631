"""Validates an image, in a container."""

from __future__ import annotations

import dataclasses
import socket
from collections.abc import Mapping
from typing import Any

from envforge.catalog.features import features_named
from envforge.engine import Container, Docker, Engine, engine_named, labels_of
from envforge.errors import InputError
from envforge.folder.layout import Folder, is_folder
from envforge.image.layout import LOCK_LABEL, LOCK_PATH
from envforge.lock import Lock
from envforge.probe.protocol.delivery import SCRIPT
from envforge.probe.protocol.devices import own_device_files
from envforge.support.progress import Progress
from envforge.validate.blame import flags_given
from envforge.validate.launches import remember_launch
from envforge.validate.local import validate_folder
from envforge.validate.no_gpu import machine_has_driver, why_no_gpu
from envforge.validate.options import CheckOptions, LaunchOptions
from envforge.validate.report import Report, Subject
from envforge.validate.store import remember
from envforge.validate.validation import Validation


def validate(
    image: str,
    options: CheckOptions | None = None,
    launch: LaunchOptions | None = None,
    progress: Progress | None = None,
) -> Report:
    """Checks any image, in a container, or a folder that `install` made. An image that is not here is pulled."""
    options, launch, progress = options or CheckOptions(), launch or LaunchOptions(), progress or Progress()
    if is_folder(image):
        return validate_folder(Folder(image), options, launch, progress)
    validation = Validation(options)
    engine = engine_for(validation.options, launch)
    details = engine.obtain(image, fix="Check the name, or log in to its registry.", progress=progress)
    # By id from here on: a tag can move while the checks run.
    plain = engine.container_of(details, progress)
    lock = read_lock(engine, details, image)
    _check_that_it_starts(engine, plain, launch)
    container, gpu_refusal = engine.with_gpus_and_memlock(_launched(plain, validation.options, launch))
    # On a machine with no driver the refusal is no news.
    validation.plan.gpu_refusal = why_no_gpu(gpu_refusal) if machine_has_driver() else ""
    validation.plan.host_gpus = own_device_files() if container.gpus else 0
    if isinstance(engine, Docker):
        validation.plan.entry_point = details["Config"].get("Entrypoint") or []
    if container.network == "none":
        # A job has the eth0 of a container network, or this host's interfaces.
        validation.plan.host_interfaces = ["eth0", *(name for _, name in socket.if_nameindex())]
    subject = Subject(kind="image", name=image, id=details["Id"], lock_sha256=lock.digest if lock else None)
    kept = (name for feature in features_named(lock.request.feature if lock else ()) for name in feature.capabilities)
    started = engine.start(
        dataclasses.replace(container, capabilities=tuple(kept)), SCRIPT, validation.options.python or ""
    )
    report = validation.run(started, subject, lock, progress)
    report = report.model_copy(update={"summary": f"{report.summary} {engine.remark}".rstrip()})
    if subject.id:
        remember(report, validation.options, launch)
    remember_launch(engine.program, report, container, flags_given(validation.options, launch))
    return report


def engine_for(options: CheckOptions, launch: LaunchOptions) -> Engine:
    """Refuses what that engine cannot do, before anything is pulled."""
    kind = engine_named(launch.engine)
    chosen_size = None if launch.shm_size == LaunchOptions.shm_size else launch.shm_size
    kind.check(dataclasses.replace(_launched(Container(""), options, launch), shm_size=chosen_size))
    return kind()


def read_lock(engine: Engine, details: Mapping[str, Any], name: str) -> Lock | None:
    """The lock inside an inspected image, if envforge built it."""
    if LOCK_LABEL not in labels_of(details):
        return None
    return Lock.loads(engine.capture(engine.container_of(details), 'cat "$1"', LOCK_PATH), f"{name}:{LOCK_PATH}")


def _check_that_it_starts(engine: Engine, plain: Container, launch: LaunchOptions) -> None:
    """A network or a user that does not exist is no fault of the image."""
    for name in ("network", "user"):
        value = getattr(launch, name)
        if value != getattr(LaunchOptions, name):
            refusal = engine.refusal(dataclasses.replace(plain, **{name: value}))
            if refusal and not engine.refusal(plain):
                raise InputError(f"--{name} {value}: {engine.program} cannot start a container with it: {refusal}")


def _launched(plain: Container, options: CheckOptions, launch: LaunchOptions) -> Container:
    return dataclasses.replace(
        plain,
        network=launch.network,
        shm_size=launch.shm_size,
        user=launch.user,
        read_only=launch.read_only,
        environment=options.environment,
    )
