"""What is installed. The host judges the versions."""

from __future__ import annotations

import csv
import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

from ..check import Check, Failed
from ..protocol.plan import Plan
from ..tools import some


def distributions() -> dict[str, metadata.Distribution]:
    """By canonical name. Of two with one name, the one that Python finds first."""
    found: dict[str, metadata.Distribution] = {}
    for distribution in metadata.distributions():
        name = distribution.metadata["Name"]
        if name:
            found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), distribution)
    return found


def recorded_paths(distribution: metadata.Distribution) -> list[str]:
    """From RECORD itself: `Distribution.files` leaves out the missing ones from Python 3.12 on."""
    root = str(distribution.locate_file(""))
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    return [os.path.normpath(f"{root}/{row[0]}") for row in rows if row and not row[0].endswith(".pyc")]


def inventory(plan: Plan) -> str:
    installed = distributions()
    cpu = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    facts = plan.facts
    facts.versions = {name: distribution.version for name, distribution in installed.items()}
    facts.requires = {name: distribution.requires or [] for name, distribution in installed.items()}
    facts.python, facts.machine = platform.python_version(), platform.machine()
    facts.cpu = cpu[1] if cpu else facts.machine
    return f"{len(installed)} packages on Python {facts.python} ({sys.executable})"


INSTALLED = Check("packages.installed", inventory)


def recorded_files(plan: Plan) -> str:
    count, missing = 0, {}
    for name, distribution in distributions().items():
        # conda and the system's packager move files after pip has recorded them.
        if (distribution.read_text("INSTALLER") or "").strip() in ("pip", "uv", "poetry", "pdm"):
            paths = recorded_paths(distribution)
            count += len(paths)
            gone = [path for path in paths if not Path(path).exists()]
            if gone:
                missing[name] = gone
    if missing:
        raise Failed(
            "; ".join(f"{name} lacks {some(gone, 2)}" for name, gone in missing.items()), "package-files-missing"
        )
    return f"all {count} files that pip-installed packages record are there"


FILES = Check("packages.files", recorded_files, "package-files-missing")
