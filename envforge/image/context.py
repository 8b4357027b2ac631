"""Lock to Context: a Dockerfile and its few files, which plain `docker build` accepts."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from envforge._version import __version__
from envforge.catalog import Catalog, load_catalog
from envforge.image import additions, layers
from envforge.image.folder import Context
from envforge.image.layout import (
    CACHE_KEY_PATH,
    CACHES_LABEL,
    CONSTRAINTS_PATH,
    ENTRY_POINT,
    LOCK_PATH,
    PREFIX,
    PROJECT_FOLDER,
    PROJECT_LABEL,
    TOOLCHAIN_LABEL,
)
from envforge.lock.model import CondaPackage, Lock
from envforge.request.names import check_known
from envforge.resolve import Stack
from envforge.support.templates import TEMPLATES, render_template
from envforge.values.versions import parts

# gcc 10 and earlier do not know the x86-64 levels by name.
_MARCH_BEFORE_GCC_11 = {"x86-64-v2": "nehalem", "x86-64-v3": "haswell", "x86-64-v4": "skylake-avx512"}


def render(lock: Lock, catalog: Catalog | None = None) -> Context:
    catalog = catalog or load_catalog()
    stack = lock.stack
    for name in stack.ops:
        check_known("op", name, [op.name for op in catalog.ops])
    check_known("CPU baseline", stack.cpu, [cpu.name for cpu in catalog.cpus])
    cpu = catalog.cpu(stack.cpu)
    cuda_home = "/usr/local/cuda" if stack.nvcc == "base" else "/opt/cuda"
    stack_layers, deepspeed, user = layers.stack_layers(lock), layers.deepspeed_layer(lock), layers.user_layers(lock)
    sources, code = additions.sources(lock), lock.declared.code
    wheels = {place: path for layer in user for place, path in layer.local_wheels.items()}
    more_conda = any(package.group == "user" for package in lock.conda)
    values = {
        "lock": lock,
        "stack": stack,
        "prefix": PREFIX,
        "cuda_home": cuda_home,
        "path": [f"{PREFIX}/bin", f"{cuda_home}/bin", "/usr/local/nvidia/bin"],
        "constraints_path": CONSTRAINTS_PATH,
        "entry_point": ENTRY_POINT,
        # apt has only Python 3.8 for the CUDA 11 bases.
        "installer_image": catalog.tools.base_image if stack.nvcc == "base" else "${BASE_IMAGE}",
        "stack_layers": stack_layers,
        "deepspeed_layer": deepspeed,
        "user_layers": user,
        "sources": sources,
        "more_conda": more_conda,
        "own_variables": additions.image_variables(lock),
        "own_block": additions.own_block(lock),
        "code": code,
        "project_path": PROJECT_FOLDER,
        "project_variables": additions.project_variables(lock),
        "ops": [catalog.op(name) for name in stack.ops],
        "arch_list": ";".join(stack.archs),
        "march": _MARCH_BEFORE_GCC_11.get(cpu.march, cpu.march) if parts(stack.gcc) < (11,) else cpu.march,
        "simd": cpu.simd,
        "toolchain_id": toolchain_id(lock),
        "environment": _environment(stack),
        "labels": _labels(lock),
    }
    site_packages = f"rootfs{PREFIX}/lib/python{stack.python}/site-packages"
    helpers = {"build_source.py": sources, "add_conda.py": more_conda, "install-apt.sh": lock.request.apt}
    files = {
        "Dockerfile": render_template("Dockerfile.j2", **values),
        **_build_scripts(),
        **{f"build/{name}": (TEMPLATES / "additions" / name).read_text() for name, used in helpers.items() if used},
        "packages/conda.txt": _conda_list(package for package in lock.conda if package.group == "stack"),
        **({"packages/more-conda.txt": _conda_list(lock.conda)} if more_conda else {}),
        **{layer.file: layer.requirements for layer in (*stack_layers, deepspeed, *user)},
        **{source.file: source.recipe for source in sources},
        "rootfs/etc/profile.d/envforge.sh": render_template("runtime/profile.sh.j2", **values),
        f"rootfs{PREFIX}/pip.conf": render_template("runtime/pip.conf.j2", **values),
        f"rootfs{LOCK_PATH}": lock.dumps(),
        f"rootfs{CACHE_KEY_PATH}": f"{lock.digest}\n",
        f"rootfs{CONSTRAINTS_PATH}": _constraints(lock),
        f"rootfs{ENTRY_POINT}": (TEMPLATES / "runtime/enter.sh").read_text(),
        f"{site_packages}/envforge_defaults.py": (TEMPLATES / "runtime/envforge_defaults.py").read_text(),
        f"{site_packages}/envforge_defaults.pth": "import envforge_defaults\n",
    }
    return Context(files, wheels, Path(code.folder) if code else None)


def _conda_list(packages: Iterable[CondaPackage]) -> str:
    return "".join(f"{p.subdir}/{p.name}-{p.version}-{p.build}.{p.format} {p.sha256}\n" for p in packages)


def is_guarded(package: str) -> bool:
    """Whether a later install is kept from replacing it."""
    return bool(re.fullmatch(r"torch|triton|deepspeed|ninja|cuda-toolkit|nvidia-(?!ml-py).*", package))


def _build_scripts() -> dict[str, str]:
    return {f"build/{path.name}": path.read_text() for path in sorted((TEMPLATES / "build").glob("*.*"))}


def toolchain_id(lock: Lock) -> str:
    """Two images with the same one share their large layers, and their compilers and headers."""
    inputs = [package.sha256 for package in lock.conda if package.group == "stack"]
    guarded = (package for package in lock.pypi if package.group == "stack" and is_guarded(package.name))
    inputs += [digest for package in guarded for digest in package.sha256]
    inputs += _build_scripts().values()
    return hashlib.sha256(" ".join([lock.base_image, *inputs]).encode()).hexdigest()[:16]


def _environment(stack: Stack) -> dict[str, str]:
    return {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        # Naming the minor would turn away drivers that run this image through minor-version compatibility.
        "NVIDIA_REQUIRE_CUDA": f"cuda>={stack.cuda_major}.0",
        "LD_LIBRARY_PATH": "/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
        "TORCH_CUDA_ARCH_LIST": ";".join(stack.archs),
        "PYTHONNOUSERSITE": "1",
        "LANG": "C.UTF-8",
        # Docker denies the NUMA calls that these releases need between cards with no peer-to-peer.
        **({"NCCL_CUMEM_HOST_ENABLE": "0"} if (2, 24) <= parts(stack.nccl) < (2, 26, 5) else {}),
    }


def _labels(lock: Lock) -> dict[str, str]:
    stack = lock.stack
    return {
        "org.opencontainers.image.title": "DeepSpeed training environment",
        "org.opencontainers.image.description": f"DeepSpeed {stack.deepspeed} on torch {stack.torch} "
        f"and CUDA {stack.cuda}, for {', '.join(stack.gpus)}",
        "org.opencontainers.image.version": stack.name,
        "org.opencontainers.image.base.name": lock.base_image,
        "envforge.version": __version__,
        "envforge.lock": LOCK_PATH,
        "envforge.lock.sha256": lock.digest,
        TOOLCHAIN_LABEL: toolchain_id(lock),
        CACHES_LABEL: "/var/cache/envforge",
        "envforge.gpus": ",".join(stack.gpus),
        "envforge.archs": ",".join(stack.archs),
        "envforge.min-driver": stack.min_driver,
        **{f"envforge.{part}": getattr(stack, part) for part in ("python", "torch", "cuda", "nccl", "deepspeed")},
        **({PROJECT_LABEL: PROJECT_FOLDER} if lock.declared.code else {}),
    }


def _constraints(lock: Lock) -> str:
    pins = [f"{name}=={version}" for name, version in lock.versions.items() if is_guarded(name)]
    return "".join(f"{line}\n" for line in (*pins, *lock.constraints))
