"""What is installed. The host judges the versions."""

from __future__ import annotations

import csv
import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

from ..check import Check
from ..protocol.plan import Plan


def distributions() -> dict[str, metadata.Distribution]:
    """By canonical name. Of two with one name, the one that Python finds first."""
    found: dict[str, metadata.Distribution] = {}
    for distribution in metadata.distributions():
        name = distribution.metadata["Name"]
        if name:
            found.setdefault(canonical(name), distribution)
    return found


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def record_rows(distribution: metadata.Distribution) -> list[tuple[str, str, str]]:
    """Path, hash and size, from RECORD itself: `Distribution.files` leaves out the missing ones from Python 3.12 on."""
    root = str(distribution.locate_file(""))
    rows = ([*row, "", ""] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row)
    return [(os.path.normpath(f"{root}/{row[0]}"), row[1], row[2]) for row in rows if row[0][-4:] != ".pyc"]


def recorded_paths(distribution: metadata.Distribution) -> list[str]:
    return [path for path, _, _ in record_rows(distribution)]


def inventory(plan: Plan) -> str:
    installed = distributions()
    cpu = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    facts = plan.facts
    facts.versions = {name: distribution.version for name, distribution in installed.items()}
    facts.requires = {name: distribution.requires or [] for name, distribution in installed.items()}
    facts.python, facts.machine = platform.python_version(), platform.machine()
    facts.cpu = cpu[1] if cpu else facts.machine
    return f"{len(installed)} packages on Python {facts.python} ({sys.executable})"


INSTALLED = Check("packages.installed", inventory, "package-files-changed")
