"""The last full, passing report of each image, so that `build` and `publish` need not validate it again."""

from __future__ import annotations

import contextlib
import hashlib
from datetime import datetime, timezone
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from envforge._version import __version__
from envforge.errors import InputError
from envforge.support.files import write_atomically
from envforge.validate.blame import flags_given, flags_to_blame
from envforge.validate.options import CheckOptions, LaunchOptions
from envforge.validate.report import Report

_WHAT_JUDGES = ("probe/**/*.py", "validate/**/*.py", "catalog/data/**/*.toml")


def alterations(options: CheckOptions, launch: LaunchOptions | None = None) -> list[str]:
    """The flags that change what is checked, so that a pass is not one of the image as others will run it."""
    flags = {"--interpreter": options.python, "--cpu": options.cpu, "--user": launch and launch.user}
    return [*(f"--env {name}" for name in options.environment), *(flag for flag, given in flags.items() if given)]


def remember(report: Report, options: CheckOptions, launch: LaunchOptions | None = None) -> None:
    """A failure of the image forgets the pass. A home that cannot be written costs only a second validation."""
    # A report quotes the user's own commands, which can hold a token that `publish` must not upload unasked.
    altered = alterations(options, launch) or options.commands
    # The user's own test may have found what the checks miss, so the next build looks again.
    if (blamed := flags_to_blame(report, flags_given(options, launch))) and "--check" not in blamed:
        return
    with contextlib.suppress(InputError, OSError):
        if report.level == "failed":
            _path(report.subject.id or "").unlink(missing_ok=True)
        elif not (report.quick or report.partial or altered):
            write_atomically(_path(report.subject.id or ""), report.model_dump_json())
            write_atomically(_path(report.subject.id or "").with_suffix(".checks"), _seal(checks_digest(), report))


def recall(image_id: str) -> Report | None:
    try:
        report = Report.model_validate_json(_path(image_id).read_bytes())
        checks = _path(image_id).with_suffix(".checks").read_text()
    except (OSError, ValidationError):
        return None
    same_checks = report.envforge == __version__ and checks == _seal(checks_digest(), report)
    return report if report.subject.id == image_id and same_checks else None


def remember_machine(machine: str, report: Report) -> None:
    """Notes that `build` made the stored report, and where."""
    with contextlib.suppress(InputError):
        write_atomically(_path(report.subject.id or "").with_suffix(".machine"), _seal(machine, report))


def recall_from(machine: str, image_id: str) -> Report | None:
    """Not a report from elsewhere, nor one that a later `validate`, with its own flags, has put in its place."""
    report, note = recall(image_id), _path(image_id).with_suffix(".machine")
    return report if report and note.exists() and note.read_text() == _seal(machine, report) else None


def note_build(image_id: str) -> None:
    """An image that has one digest in every build cannot hold the time of its latest."""
    with contextlib.suppress(InputError):
        write_atomically(_path(image_id).with_suffix(".built"), datetime.now(timezone.utc).isoformat())


def last_built(image_id: str) -> str | None:
    """On this machine."""
    note = _path(image_id).with_suffix(".built")
    return note.read_text() if note.exists() else None


def checks_digest() -> str:
    """An envforge installed from git can check other things under the same version number."""
    files = (path for pattern in _WHAT_JUDGES for path in sorted(Path(__file__).parents[1].glob(pattern)))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _seal(circumstances: str, report: Report) -> str:
    return hashlib.sha256(f"{circumstances}\n{report.model_dump_json()}".encode()).hexdigest()


def _path(image_id: str) -> Path:
    return platformdirs.user_state_path("envforge") / "reports" / f"{image_id.partition(':')[2]}.json"
