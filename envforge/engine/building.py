"""What is asked of a builder, in no engine's words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

COMPRESSIONS = ("gzip", "zstd")
# On an image whose layers are not gzip, since an engine does not tell.
COMPRESSION_LABEL = "envforge.compression"
# 1980, as on the files in the layers.
FIXED_DATE = 315532800


@dataclass(frozen=True)
class BuildJob:
    context: Path
    id_file: Path
    """Where the builder leaves the image's id, for `built_id`."""
    network: str
    arguments: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, Path] = field(default_factory=dict)
    """Files by their ids. A path must hold no comma."""
    no_cache: bool = False
    cache_from: Sequence[str] = ()
    cache_to: str | None = None
    compression: str = "gzip"
