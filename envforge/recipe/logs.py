"""The log of a build or an install, and what to do about a step that failed."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

import platformdirs

from envforge.diagnose import faults_in, load_causes
from envforge.engine.buildlog import Step
from envforge.errors import ExternalError, InputError

LOGS_KEPT = 20
_NETWORK_TROUBLE = re.compile(
    "failure resolving|name resolution|dns error|network is unreachable|failed to fetch|sending request"
    "|certificate verif|peer certificate|connection (refused|reset)|timed out"
)
_NETWORK_FIX = (
    "If it cannot reach an index: behind a proxy, try --ca-bundle; "
    "for mirrors, --index-url, --conda-channel and --github-url."
)


def step_failure(work: str, step: Step, log_path: Path, *, full_disk: str, no_network: str = "") -> ExternalError:
    """`full_disk` and `no_network` are advice that is particular to this kind of work."""
    advice = _advice("\n".join(step.output), full_disk, no_network)
    return ExternalError(
        "\n".join([f"the {work} failed in `{step.title}`:", *(f"  {line}" for line in step.lines_that_matter())]),
        fix="\n".join([*advice, f"The full log is {log_path}"]),
    )


def _advice(output: str, full_disk: str, no_network: str) -> list[str]:
    findings, output = faults_in(output), output.lower()
    if "no space left" in output or "quota exceeded" in output:
        return [full_disk]
    if "hash mismatch" in output or "do not match the hashes" in output:
        return ["The index served a file other than the one in the lock. Do not use it until you know why."]
    if re.search("40[13] (client error|unauthorized|forbidden)", output):
        return ["A server refused the login or the token. A signed URL may have expired: give a new one."]
    if _NETWORK_TROUBLE.search(output):
        return [f"{_NETWORK_FIX} {no_network}".rstrip()]
    return [f"Likely cause: {finding.cause}. {load_causes()[finding.cause].fix}" for finding in findings[:1]]


def default_logs() -> Path:
    return platformdirs.user_log_path("envforge")


def logs_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("build-*.log"))


def new_log(folder: Path | None = None) -> Path:
    folder = folder or default_logs()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for old in logs_in(folder)[:-LOGS_KEPT]:
            old.unlink(missing_ok=True)
        path = folder / f"build-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
        path.touch()
    except OSError as error:
        raise InputError(
            f"cannot write a build log in {folder}: {error.strerror}", fix="Set XDG_STATE_HOME."
        ) from error
    return path
