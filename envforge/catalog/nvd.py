"""What the National Vulnerability Database calls conda-forge's packages."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import tomli

from envforge.catalog.loader import SHIPPED
from envforge.support.files import read_text


@cache
def nvd_names() -> Mapping[str, str]:
    """`vendor:product`, by package."""
    return tomli.loads(read_text(SHIPPED / "nvd_names.toml"))
