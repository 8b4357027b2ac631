"""Processes that take turns at a folder."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from envforge.errors import InputError
from envforge.support.progress import Progress


@contextlib.contextmanager
def taking_turns(file: Path, waiting: str, progress: Progress) -> Iterator[None]:
    """The kernel ends a turn when its process ends, however it does."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.note(waiting)
            fcntl.flock(held, fcntl.LOCK_EX)
        except OSError as error:
            fix = "Use a file system that has flock. Lustre needs `-o flock`."
            raise InputError(f"cannot lock {file}: {error.strerror}", fix=fix) from error
        yield


@contextlib.contextmanager
def holding_folder(folder: Path) -> Iterator[None]:
    """For a moment, and leaving no file. Where a folder cannot be locked, as on NFS, it holds nothing."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.callback(os.close, held := os.open(folder, os.O_RDONLY))
            fcntl.flock(held, fcntl.LOCK_EX)
        yield
