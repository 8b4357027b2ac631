"""Locks the toolchain from conda-forge, with py-rattler."""

from __future__ import annotations

from collections.abc import Collection, Sequence, Set

import rattler
from packaging.utils import canonicalize_name
from rattler.exceptions import InvalidMatchSpecError, SolverError

from envforge.errors import ExternalError, InputError, NoStackError
from envforge.inputs.channel import ask_channel
from envforge.lock.model import CondaPackage
from envforge.resolve import Stack
from envforge.support.text import redact
from envforge.values.indexes import Indexes

_TOOLS = ("binutils", "libaio", "rdma-core", "git", "make", "curl")
_FOR_A_HUNG_JOB = ("procps-ng", "less", "py-spy")
# The `_<subdir>` packages unpack under targets/, off the load path, so torch's libcudart stays the only one.
_NVCC = ("cuda-nvcc-tools", "cuda-cuobjdump", "cuda-nvcc-dev_{subdir}", "cuda-cudart-dev_{subdir}")
_IN_TORCH_WHEELS = ("pytorch", "libtorch", "nccl", "libcudnn", "libcublas", "cuda-cudart", "cudatoolkit")
_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def toolchain_specs(stack: Stack, glibc: str) -> list[str]:
    subdir = _SUBDIRS[stack.machine]
    specs = [f"python {stack.python}.*"]
    specs += [f"gcc {stack.gcc}.*", f"gxx {stack.gcc}.*", f"sysroot_{subdir} {glibc}.*", *_TOOLS]
    if stack.nvcc == "conda":
        specs += [f"cuda-version {stack.cuda}.*", *(name.format(subdir=subdir) for name in _NVCC)]
    if stack.nvcc != "base":
        # The libcuda.so stub. Any minor's will do, and conda-forge trails NVIDIA's wheels.
        specs += [f"cuda-driver-dev_{subdir} {stack.cuda_major}.*"]
    return specs


def lock_toolchain(
    stack: Stack,
    glibc: str,
    indexes: Indexes,
    keep: Sequence[CondaPackage],
    extras: Sequence[str] = (),
    wheels: Collection[str] = (),
    patches: Sequence[str] = (),
    limits: Sequence[str] = (),
) -> tuple[CondaPackage, ...]:
    """Packages in `keep` stay where the stack lets them. `extras` may not replace any of `wheels`.

    Python is one of `patches` if the channel has one that fits. `limits` install nothing themselves.
    """

    def solve(keep: Sequence[CondaPackage], specs: Sequence[str]) -> list[rattler.RepoDataRecord]:
        return _records(stack, glibc, indexes, keep, specs, limits)

    python = [f"python {'|'.join(f'=={patch}' for patch in patches)}"] if patches else []
    try:
        packages = _locked(solve(keep, python))
    except NoStackError:
        python, packages = [], _locked(solve(keep, ()))
    if not extras:
        return packages
    # The toolchain is solved first, and then preferred, so that extras leave its layer alone where they can.
    toolchain = {package.name for package in packages}
    keep = [*packages, *(package for package in keep if package.name not in toolchain)]
    records = solve(keep, [*python, *extras])
    if clashes := [r.name.normalized for r in records if r.name.normalized not in toolchain and _is_copy(r, wheels)]:
        raise NoStackError(
            f"--conda {' '.join(extras)} would bring a second copy of what comes from PyPI: {', '.join(clashes)}",
            fix="Take Python packages from PyPI, with --with, and choose builds without CUDA.",
        )
    return tuple(p if p.name in toolchain else p.model_copy(update={"group": "user"}) for p in _locked(records))


def _is_copy(record: rattler.RepoDataRecord, wheels: Collection[str]) -> bool:
    is_python = any(need.split()[0] == "python" for need in record.depends)
    return record.name.normalized in _IN_TORCH_WHEELS or (is_python and canonicalize_name(record.name.source) in wheels)


def _records(
    stack: Stack,
    glibc: str,
    indexes: Indexes,
    keep: Sequence[CondaPackage],
    extras: Sequence[str],
    limits: Sequence[str],
) -> list[rattler.RepoDataRecord]:
    try:
        records = ask_channel(indexes, _solve(stack, glibc, indexes.channel, keep, extras, limits))
    except SolverError as error:
        named = ", ".join(spec for spec in (*extras, *limits) if not spec.startswith("python "))
        wanted = f"{named} to go with" if named else "toolchain for"
        raise NoStackError(redact(f"{indexes.channel} has no {wanted} this stack:\n{error}")) from error
    except InvalidMatchSpecError as error:
        raise InputError(f"--conda: {error}") from error
    return sorted(records, key=lambda record: record.name.normalized)


async def _solve(
    stack: Stack, glibc: str, channel: str, keep: Sequence[CondaPackage], extras: Sequence[str], limits: Sequence[str]
) -> list[rattler.RepoDataRecord]:
    gateway = rattler.Gateway()
    subdirs = [rattler.Subdir(_SUBDIRS[stack.machine]), rattler.Subdir("noarch")]
    names = [package.name for package in keep]
    published = await gateway.query([channel], subdirs, names, recursive=False) if keep else []
    kept = {package.sha256 for package in keep}
    # A toolchain that was locked without them stays as it is.
    inspecting = [name for name in _FOR_A_HUNG_JOB if name in names or not keep]
    host = {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}
    return await rattler.solve(
        [channel],
        [*toolchain_specs(stack, glibc), *inspecting, *map(rattler.MatchSpec, extras)],
        gateway=gateway,
        constraints=list(limits),
        platforms=subdirs,
        locked_packages=[r for records in published for r in records if r.sha256 and r.sha256.hex() in kept],
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in host.items()
        ],
    )


def _locked(records: Sequence[rattler.RepoDataRecord]) -> tuple[CondaPackage, ...]:
    names = {record.name.normalized for record in records}
    return tuple(_package(record, names) for record in records)


def _package(record: rattler.RepoDataRecord, locked: Set[str]) -> CondaPackage:
    if not record.sha256:
        raise ExternalError(f"the channel gives no sha256 for {record.file_name}")
    return CondaPackage(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        subdir=record.subdir,
        format="conda" if record.file_name.endswith(".conda") else "tar.bz2",
        sha256=record.sha256.hex(),
        needs=tuple(sorted({need.split()[0] for need in record.depends} & locked)),
        size=record.size or 0,
    )
