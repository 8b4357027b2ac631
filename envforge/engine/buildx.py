"""The flags of a build that only Docker's buildx takes."""

from __future__ import annotations

import os

from envforge.engine.building import COMPRESSION_LABEL, FIXED_DATE, BuildJob

# BuildKit gives these to RUN, and keeps them out of the image and its history.
_PROXY_VARIABLES = [case(f"{kind}_proxy") for kind in ("http", "https", "no", "all") for case in (str.lower, str.upper)]


def buildx_flags(job: BuildJob, *, containerd_store: bool) -> list[str]:
    return [
        *("--progress", "plain", f"--network={job.network}"),
        *(f"--build-arg={variable}" for variable in _PROXY_VARIABLES if os.environ.get(variable)),
        *(f"--cache-from=type=registry,ref={name}" for name in job.cache_from),
        *(_for_containerd_store(job) if containerd_store else _for_classic_store(job)),
    ]


def _for_classic_store(job: BuildJob) -> list[str]:
    # It can export no other cache. The records hold times, so no two cold builds get one digest.
    return [f"--iidfile={job.id_file}", "--build-arg=BUILDKIT_INLINE_CACHE=1"]


def _for_containerd_store(job: BuildJob) -> list[str]:
    # Without force, a layer that is in the cache keeps the compression that it has there.
    layers = f"compression={job.compression},force-compression=true,oci-mediatypes=true"
    return [
        # Before 0.36, buildx writes an --iidfile that names no image of this store.
        f"--metadata-file={job.id_file}",
        f"--output=type=image,{layers}",
        f"--build-arg=SOURCE_DATE_EPOCH={os.environ.get('SOURCE_DATE_EPOCH') or FIXED_DATE}",
        *([f"--label={COMPRESSION_LABEL}={job.compression}"] if job.compression != "gzip" else []),
        # ECR and Harbor take a cache only in the form of an image.
        *([f"--cache-to=type=registry,ref={job.cache_to},image-manifest=true,{layers}"] if job.cache_to else []),
    ]
