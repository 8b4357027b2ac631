"""NCCL's network plugin. NCCL passes over one that it cannot use, with a line at INFO, and falls back to TCP."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from pathlib import Path

from ..check import Check, Failed, Skipped
from ..protocol.plan import Plan
from ..protocol.words import some
from . import pytorch

CAUSE = "net-plugin-broken"
# What aws-ofi-nccl needs for EFA.
OLDEST_LIBFABRIC = (1, 18)
_SYMBOL = re.compile(rb"ncclNetPlugin_v(\d{1,2})\0")


def plugin(plan: Plan) -> str:
    path, own = load()
    nccl = _loaded("libnccl.so") or _loaded("libtorch_cuda.so")
    if nccl is None:
        raise Skipped("this torch has no NCCL")
    spoken = _versions_in(nccl)
    if not own & spoken:
        raise Failed(f"{path} has plugin interface {_listed(own)}, and this NCCL speaks only {_listed(spoken)}")
    if _holds(path, b"libcudart.so\0"):
        _open("libcudart.so", f"{path} opens libcudart.so by that name, which fails")
    return f"{path} loads, with plugin interface v{max(own & spoken)}{_libfabric()}"


PLUGIN = Check("cluster.plugin", plugin, CAUSE, needs=(pytorch.IMPORT,), applies=lambda plan: plan.has_net_plugin)


def load() -> tuple[Path, set[int]]:
    """The first that opens, of the names that NCCL tries, and the versions of its interface."""
    settings = [setting for setting in os.environ.get("NCCL_NET_PLUGIN", "").split(",") if setting]
    names = [name for setting in settings for name in (setting, f"libnccl-net-{setting}.so")] or ["libnccl-net.so"]
    for name in names:
        try:
            library = ctypes.CDLL(name, os.RTLD_NOW)
        except OSError as error:
            if str(error).startswith("libcuda.so.1: "):
                raise Skipped(f"{name} needs the NVIDIA driver, and there is none here") from error
            if not str(error).startswith(f"{name}: cannot open shared object file"):
                raise Failed(f"{name} is there, and does not load: {error}", CAUSE) from error
        else:
            path = _path_of(library)
            if own := {number for number in _versions_in(path) if hasattr(library, f"ncclNetPlugin_v{number}")}:
                return path, own
            raise Failed(f"{path} has no ncclNetPlugin symbol, so it is not a network plugin")
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    others = sorted({str(path) for folder in folders for path in folder.glob("libnccl-net*.so*")})
    hint = f". Name the file that is there: {some(others, 3)}" if others else ""
    raise Failed(f"NCCL looks for {some(names)}, which the loader does not find{hint}")


def _libfabric() -> str:
    """Of the copy that the plugin brought in, if it uses one."""
    path = _loaded("libfabric.so")
    if path is None:
        return ""
    version = divmod(ctypes.CDLL(str(path)).fi_version(), 1 << 16)
    name = "libfabric {}.{}".format(*version)
    # Slingshot's is older, and has its own provider.
    if version < OLDEST_LIBFABRIC and not _holds(path, b"cxi"):
        raise Failed("{} is {}, and the plugin needs {}.{}".format(path, name, *OLDEST_LIBFABRIC), "efa-misconfigured")
    if not _holds(path, b"cuPointerGetAttribute"):
        raise Failed(f"{path} was built without CUDA, so it cannot send from GPU memory", "efa-misconfigured")
    return f", over {name} with CUDA memory"


def _open(name: str, complaint: str) -> None:
    try:
        ctypes.CDLL(name)
    except OSError as error:
        raise Failed(f"{complaint}: {error}", CAUSE) from error


def _path_of(library: ctypes.CDLL) -> Path:
    # A handle is a link_map, whose second field is the file's name.
    return Path(os.fsdecode(ctypes.cast(library._handle, ctypes.POINTER(ctypes.c_char_p))[1]))


def _loaded(name: str) -> Path | None:
    mapped = (Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    return next((path for path in mapped if path.name.startswith(name)), None)


def _versions_in(path: Path) -> set[int]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return set(map(int, _SYMBOL.findall(content)))


def _holds(path: Path, text: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(text) >= 0


def _listed(versions: set[int]) -> str:
    return ", ".join(f"v{number}" for number in sorted(versions))
