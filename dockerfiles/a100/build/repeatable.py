"""Usage: python -BS repeatable.py COMMAND...

Runs a step of the build so that its layer has the same bytes whenever and wherever it is built. What the step wrote
gets one fixed date, and its Python modules get bytecode, since the image may run read-only.

BuildKit's rewrite-timestamp would set the dates too, but it compresses every layer again in every build.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# 1980, the earliest date that a wheel can hold.
EPOCH = 315532800
FILES_PER_COMPILER = 200
MODULE = re.compile(r".*/lib/python3\.\d+/.*\.py")
# ldconfig keeps inode numbers in it.
LOADERS_NOTES = "var/cache/ldconfig/aux-cache"


def walk(folder: str, mounts: set[str]) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if entry.path not in mounts:
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from walk(entry.path, mounts)


def compile_bytecode(modules: list[str]) -> None:
    """A file's bytecode depends on what the process compiled before it, so the groups never depend on the cores."""
    # Some packages ship files that are not valid Python, so a failure is no error.
    command = [sys.executable, "-BS", "-m", "compileall", "-qq", "-f", "--invalidation-mode=checked-hash"]
    groups = [modules[start : start + FILES_PER_COMPILER] for start in range(0, len(modules), FILES_PER_COMPILER)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda group: subprocess.run([*command, *group], stderr=subprocess.DEVNULL), groups))


def main(root: Path, command: list[str]) -> int:
    os.environ.update(SOURCE_DATE_EPOCH=str(EPOCH), PYTHONHASHSEED="0", PYTHONDONTWRITEBYTECODE="1")
    # By the file system's own clock, which is coarser than time.time().
    with tempfile.TemporaryFile() as marker:
        started = os.fstat(marker.fileno()).st_ctime_ns
    if code := subprocess.run(command).returncode:
        return code
    (root / LOADERS_NOTES).unlink(missing_ok=True)
    mounts = {line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()}

    def changed() -> Iterator[str]:
        for entry in walk(str(root), mounts):
            status = entry.stat(follow_symlinks=False)
            # Any folder, since the engine makes its mount points before the step starts.
            if status.st_mtime != EPOCH and (status.st_ctime_ns >= started or entry.is_dir(follow_symlinks=False)):
                yield entry.path

    paths = list(changed())
    if modules := sorted(filter(MODULE.fullmatch, paths)):
        compile_bytecode(modules)
        paths = list(changed())
    for path in paths:
        os.utime(path, (EPOCH, EPOCH), follow_symlinks=False)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path("/"), sys.argv[1:]))
