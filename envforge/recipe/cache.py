"""What is kept between installs, and between builds that have no engine to keep it."""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import platformdirs

from envforge.errors import ExternalError, InputError
from envforge.lock import Lock
from envforge.recipe.files import toolchain_id
from envforge.support.locking import taking_turns
from envforge.support.progress import Progress


def default_cache() -> Path:
    return platformdirs.user_cache_path("envforge") / "install"


def compiled_in(cache: Path, lock: Lock, *, for_image: bool = False) -> Path:
    """A wheel's search path names the prefix that it was built in, which must not reach an image."""
    return cache / ("compiled-for-images" if for_image else "compiled") / toolchain_id(lock)


def turn_to_compile(compiled: Path, progress: Progress) -> contextlib.AbstractContextManager[None]:
    """Compiling fills the machine's memory."""
    return taking_turns(compiled / "lock", "Waiting for another envforge to finish compiling.", progress)


@contextlib.contextmanager
def being_made() -> Iterator[None]:
    """Keeps `clean` from the caches, and from an image that has no tag yet."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(_busy_file()), fcntl.LOCK_SH)
        yield


@contextlib.contextmanager
def nothing_being_made() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(_busy_file()), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise ExternalError("a build or an install is running", fix="Clean when it has ended.") from error
        except OSError as error:
            raise InputError(f"cannot tell whether a build is running: {error}", fix="Set XDG_CACHE_HOME.") from error
        yield


def _busy_file() -> TextIO:
    return (platformdirs.user_cache_path("envforge", ensure_exists=True) / "busy").open("a+")
