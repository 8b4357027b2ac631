"""Reads a request from `envforge.toml` or `[tool.envforge]`, and names the line of any mistake."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from envforge.errors import InputError
from envforge.request import Request
from envforge.request.ignored import Ignored
from envforge.request.profiles import Config, Profile
from envforge.support.files import from_here, line_of, parse_toml, read_text
from envforge.values.model import Value, first_problem

CONFIG_FILE = "envforge.toml"


def find_config(folder: Path) -> Path | None:
    """The file that holds the request."""
    if (own := folder / CONFIG_FILE).exists():
        keys = _read(own).model_fields_set
        # Adding only a profile or an ignore list must not drop a request that is kept elsewhere.
        if not keys or keys & Request.model_fields.keys():
            return own
    shared = folder / "pyproject.toml"
    return shared if shared.is_file() and read_config(shared) != Request() else None


def read_config(path: Path) -> Request:
    return _read(path).request.moved(partial(from_here, folder=path.parent))


def read_profile(name: str) -> Profile:
    """From the working folder's config file."""
    path = _in_the_working_folder()
    profiles = _read(path).profile if path else {}
    if name not in profiles:
        fix = f"It has: {', '.join(profiles)}." if profiles else f"Add a table [profile.{name}] to {CONFIG_FILE}."
        raise InputError(f"--profile: {path or 'this folder'} has no profile {name!r}", fix=fix)
    return profiles[name]


def read_ignored(path: Path | None = None) -> tuple[Ignored, ...]:
    """By default from the working folder's config file."""
    path = path or _in_the_working_folder()
    return _read(path).audit.ignore if path else ()


def _in_the_working_folder() -> Path | None:
    return next((path for path in map(Path, (CONFIG_FILE, "pyproject.toml")) if path.exists()), None)


def _read(path: Path) -> Config:
    text = read_text(path)
    table = parse_toml(text, str(path))
    prefix = ("tool", "envforge") if path.name == "pyproject.toml" or "envforge" in _tools(table) else ()
    if prefix:
        table = _tools(table).get("envforge", {})
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        location, cause = first_problem(error)
        key = str(location[0]) if location else "tool.envforge"
        where = f"{path}:{line_of([*prefix, *location], text)}"
        in_profile = key == "profile" and len(location) == 3
        if error.errors()[0]["type"] != "extra_forbidden" or (len(location) > 1 and not in_profile):
            key = ".".join(step for step in location if isinstance(step, str)) or key
            raise InputError(f"{where}: {key}: {cause}") from error
        key, keys = str(location[-1]), _keys(Profile if in_profile else Config)
        near = difflib.get_close_matches(key.lower(), keys, n=1)
        fix = f"Did you mean {near[0]}?" if near else f"The keys are: {', '.join(keys)}."
        raise InputError(f"{where}: unknown key {key!r}", fix=fix) from error


def with_flags(request: Request, flags: Mapping[str, Any]) -> Request:
    """Flags win, key by key."""
    try:
        return request.replace(**{name: value for name, value in flags.items() if value not in (None, ())})
    except ValidationError as error:
        location, cause = first_problem(error)
        raise InputError(f"--{Request.model_fields[str(location[0])].alias}: {cause}") from error


def _keys(model: type[Value]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _tools(document: dict[str, Any]) -> dict[str, Any]:
    tools = document.get("tool")
    return tools if isinstance(tools, dict) else {}
