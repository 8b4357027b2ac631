"""Lock to a validated folder."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from envforge.errors import ExternalError
from envforge.folder.layout import Environment, Folder
from envforge.folder.making import make_environment
from envforge.folder.options import InstallOptions
from envforge.folder.own_files import own_files, remove_unused
from envforge.folder.preflight import preflight
from envforge.folder.reuse import added_by_hand
from envforge.lock import Lock
from envforge.probe.protocol.words import some
from envforge.recipe.cache import being_made, default_cache
from envforge.support.progress import Progress
from envforge.validate import CheckOptions, LaunchOptions, Report
from envforge.validate.local import validate_environment


@dataclass(frozen=True)
class Installed:
    folder: Path | None
    """None when the environment failed validation, and the folder is as it was."""
    prefix: Path
    """Where the environment lies, inside the folder."""
    report: Report | None
    """None when it was not validated."""


def install(
    lock: Lock,
    folder: Path | str,
    *,
    validated: bool = True,
    options: InstallOptions | None = None,
    progress: Progress | None = None,
) -> Installed:
    """The folder changes last, and only to an environment that did not fail."""
    target, options, progress = Folder(folder), options or InstallOptions(), progress or Progress()
    preflight(lock, target)
    # `clean` leaves a moved cache alone, and such an install writes nothing in the home.
    guard = being_made() if options.cache == default_cache() and not options.no_cache else contextlib.nullcontext()
    try:
        with guard, target.taken(progress):
            return _install(lock, target, validated, options, progress)
    except OSError as error:
        raise ExternalError(f"cannot install in {target.path}: {error}") from error


def _install(lock: Lock, folder: Folder, validated: bool, options: InstallOptions, progress: Progress) -> Installed:
    new, old = make_environment(lock, folder, options, progress), folder.current
    # A login node's own card and driver are not the fleet's.
    checks = CheckOptions(gpus=lock.stack.archs, for_other_hosts=True)
    report = validate_environment(new, new.prefix, folder, checks, LaunchOptions(), progress) if validated else None
    if report and report.level == "failed":
        return Installed(None, new.prefix, report)
    folder.switch_to(new)
    if old and old != new and old.receipt:
        _say_what_stays_behind(old, progress)
    remove_unused(folder, progress)
    return Installed(folder.path, new.prefix, report)


def _say_what_stays_behind(old: Environment, progress: Progress) -> None:
    if added := sorted(f"{canonicalize_name(one.name)} {one.version}" for one in added_by_hand(old)):
        progress.note(f"warning: the lock lacks {some(added, 10)}, which the folder had. --with adds a package.")
    if files := own_files(old):
        progress.note(f"warning: the new environment lacks your files {some(files)}. They are in {old.prefix}.")
