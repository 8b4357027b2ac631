"""Lock to Context: a Dockerfile and its few files, which plain `docker build` accepts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from envforge._version import __version__
from envforge.catalog import Catalog, load_catalog
from envforge.catalog.features import features_named
from envforge.image.layout import (
    CACHES_LABEL,
    ENTRY_POINT,
    LOCK_LABEL,
    LOCK_PATH,
    PREFIX,
    PROJECT_FOLDER,
    PROJECT_LABEL,
    TOOLCHAIN_LABEL,
)
from envforge.lock.model import Lock
from envforge.recipe import additions
from envforge.recipe.context import Context
from envforge.recipe.files import context_for, toolchain_id
from envforge.recipe.places import CONSTRAINTS, Places
from envforge.recipe.steps import recipe_for
from envforge.resolve import Stack
from envforge.support.templates import TEMPLATES, render_template
from envforge.values.versions import parts


def render(lock: Lock, catalog: Catalog | None = None) -> Context:
    values = image_values(lock, places := image_places(lock), catalog or load_catalog())
    return image_context(lock, places, values, {"Dockerfile": render_template("Dockerfile.j2", **values)})


def image_context(lock: Lock, places: Places, values: Mapping[str, Any], for_builder: Mapping[str, str]) -> Context:
    files = {
        **for_builder,
        "rootfs/etc/profile.d/envforge.sh": render_template("runtime/profile.sh.j2", **values),
        f"rootfs{ENTRY_POINT}": (TEMPLATES / "runtime/enter.sh").read_text(),
    }
    return context_for(lock, places, files, f"rootfs{PREFIX}")


def image_values(lock: Lock, places: Places, catalog: Catalog) -> dict[str, Any]:
    """For the templates."""
    stack = lock.stack
    return {
        "lock": lock,
        "stack": stack,
        "places": places,
        "recipe": recipe_for(lock, places, catalog),
        "path": [*places.path, "/usr/local/nvidia/bin"],
        "constraints_path": f"{PREFIX}/{CONSTRAINTS}",
        "entry_point": ENTRY_POINT,
        # apt has only Python 3.8 for the CUDA 11 bases.
        "installer_image": catalog.tools.base_image if stack.nvcc == "base" else "${BASE_IMAGE}",
        "features": features_named(lock.request.feature),
        "own_variables": additions.image_variables(lock),
        "own_block": additions.own_block(lock),
        "toolchain_id": toolchain_id(lock),
        "environment": _environment(stack),
        "labels": _labels(lock),
    }


def image_places(lock: Lock) -> Places:
    cuda_home = "/usr/local/cuda" if lock.stack.nvcc == "base" else "/opt/cuda"
    return Places(PREFIX, cuda_home, PROJECT_FOLDER, context="/tmp", owns_system=True)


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
        LOCK_LABEL: LOCK_PATH,
        "envforge.lock.sha256": lock.digest,
        TOOLCHAIN_LABEL: toolchain_id(lock),
        CACHES_LABEL: "/var/cache/envforge",
        "envforge.gpus": ",".join(stack.gpus),
        "envforge.archs": ",".join(stack.archs),
        "envforge.min-driver": stack.min_driver,
        **{f"envforge.{part}": getattr(stack, part) for part in ("python", "torch", "cuda", "nccl", "deepspeed")},
        **({PROJECT_LABEL: PROJECT_FOLDER} if lock.declared.code else {}),
    }
