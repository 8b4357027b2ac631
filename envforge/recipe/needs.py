"""What a recipe needs of the system below it."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from envforge.catalog import Catalog
from envforge.errors import ExternalError
from envforge.lock import Lock
from envforge.values.versions import parts

GB = 10**9
# The stack's packages, unpacked.
DOWNLOADS_GB = 7


def glibc_needed(lock: Lock, catalog: Catalog) -> str:
    of_wheels = (package.wheel.glibc for package in lock.pypi if package.wheel)
    return max([catalog.tools.glibc, *of_wheels, *(archive.glibc for archive in lock.archive)], key=parts)


def require_free(needs: Sequence[tuple[Path, int]], min_free_gb: float | None, work: str, fix: str) -> None:
    """Gigabytes by place. Those on one file system add up. It cannot see a quota."""
    totals = Counter[int]()
    for place, gigabytes in needs:
        device = (found := nearest(place)).stat().st_dev
        totals[device] += gigabytes
        needed = totals[device] if min_free_gb is None else min_free_gb
        if (free := shutil.disk_usage(found).free) < needed * GB:
            raise ExternalError(
                f"too little disk: {found} has {free / GB:.1f} GB free, and this {work} needs {needed:g} GB", fix=fix
            )


def nearest(path: Path) -> Path:
    """Itself, or the first folder above it that exists."""
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))  # noqa: PTH110 (never raises)
