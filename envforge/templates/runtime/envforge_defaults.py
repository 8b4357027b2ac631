"""What a job needs and an engine may not give it. Python imports this at start-up, from a .pth file.

Compile caches would be under $HOME, which may be read-only, or shared by nodes and images whose binaries do not mix.
A variable that the user has set is left alone.
"""

import fcntl
import os
import resource
import stat
import sys

KEPT_CACHES = "/var/cache/envforge"
CACHES = {
    "TORCH_EXTENSIONS_DIR": "extensions",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
    "PYTORCH_KERNEL_CACHE_PATH": "",  # torch does not create this folder.
}
OPEN_FILES = 65536


def _as_the_entry_point_does() -> None:
    """enter.sh says why. Kubernetes' `command`, and Slurm, do not go through it."""
    home = os.environ.get("HOME")
    if home in ("/", "/nonexistent") and not os.access(home, os.W_OK) and not os.path.exists("/.cache"):
        os.environ["HOME"] = "/tmp"
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, hard), hard))


def _private_folder(scratch: str) -> str:
    with open(f"{sys.base_prefix}/share/envforge/cache-key") as digest:
        folder = f"{scratch}/envforge-{os.getuid()}-{digest.read(12)}"
    os.makedirs(folder, mode=0o700, exist_ok=True)
    found = os.lstat(folder)
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid():
        return folder
    # /tmp can be the host's, and code that another user put there must not be loaded.
    import tempfile

    return tempfile.mkdtemp(prefix="envforge-", dir=scratch)


def _clear_dead_builds(folder: str) -> None:
    """Older torch waits for ever on the lock file of a build that was killed. Every process here holds the folder."""
    held = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pass
    else:
        from pathlib import Path

        for lock in Path(folder).glob("extensions/*/lock"):
            lock.unlink()
    fcntl.flock(held, fcntl.LOCK_SH)


def _choose_caches() -> None:
    places = (os.environ.get("TMPDIR", "/tmp"), "/tmp", "/dev/shm")
    scratch = next((place for place in places if os.access(place, os.W_OK)), None)
    if scratch:
        if scratch != places[0]:
            os.environ["TMPDIR"] = scratch
        kept = os.path.ismount(KEPT_CACHES) and os.access(KEPT_CACHES, os.W_OK)
        folder = _private_folder(KEPT_CACHES if kept else scratch)
        for variable, name in CACHES.items():
            os.environ.setdefault(variable, f"{folder}/{name}")
        if kept:
            _clear_dead_builds(folder)


_as_the_entry_point_does()
_choose_caches()
