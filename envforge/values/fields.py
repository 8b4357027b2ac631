"""The kinds of text that users type. Each is checked here, so that none can become an instruction or a shell word."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, TypeVar
from urllib.parse import quote, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from pydantic import AfterValidator, BeforeValidator, StringConstraints

from envforge.errors import InputError
from envforge.support.text import redact
from envforge.support.urls import BROKEN_LOGIN, has_broken_login, without_token, written_token
from envforge.values.versions import specifier

# The grammar of github.com/distribution/reference.
_HOST = r"[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?(?::[0-9]+)?"
_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?:{_HOST}/)?{_PATH_PART}(?:/{_PATH_PART})*(?::\w[\w.-]{{0,127}})?(?:@sha256:[0-9a-f]{{64}})?", re.A
)
_SECRET_NAME = re.compile(r"(^|(?<!PAD|BOS|EOS)_)(TOKEN|PASSWORD|SECRET|API_KEY|ACCESS_KEY)$", re.IGNORECASE)
VARIABLE_NAME = "[A-Za-z_][A-Za-z0-9_]*"
MAX_VALUE_LENGTH = 400
# A presigned URL with a session token has about 1,500 characters. No lock keeps them.
_QUERY = re.compile(r"\?\S{1,4000}")


def _one_line(value: object, *, uncounted: re.Pattern[str] | None = None) -> str:
    if isinstance(value, float):
        raise ValueError(f"write it in quotes: as a number, 3.10 reads as 3.1 (this one read as {value})")
    if isinstance(value, bool) or not isinstance(value, (str, int)):
        raise ValueError(redact(f"expected text, not {value!r}"))
    text = str(value).strip(" ")
    if len(uncounted.sub("", text, count=1) if uncounted else text) > MAX_VALUE_LENGTH:
        raise ValueError(f"longer than the limit of {MAX_VALUE_LENGTH} characters")
    if not text.isprintable():
        raise ValueError(redact(f"{text!r} holds a newline or another control character"))
    if not text:
        raise ValueError("is empty")
    return text


def _version_wish(text: str) -> str:
    text = text.replace(" ", "").removesuffix(".*") if text[0].isdigit() else text.replace(" ", "")
    if "+cu" in text:
        raise ValueError(f"{text!r} names a CUDA variant: give the version alone, and the variant as `cuda`")
    try:
        if text.isascii() and specifier(text):
            return text
    except InvalidSpecifier:
        pass
    raise ValueError(f"{text!r} is neither a version such as 2.5 nor a specifier such as '>=2.5,<2.8'")


def driver_version(text: str) -> str:
    if not re.fullmatch(r"[0-9]{3}(\.[0-9]{1,3}){0,2}", text):
        raise ValueError(f"{text!r} is not an NVIDIA driver version such as 550 or 550.54.15")
    return text


def _day(value: object) -> str:
    """TOML has dates of its own, and people write them bare."""
    text = str(value).strip()
    try:
        return datetime.datetime.strptime(text, "%Y-%m-%d").date().isoformat()
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a date such as 2024-03-01") from None


def url_file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def parse_requirement(text: str) -> Requirement:
    """As PEP 508 has it, or a wheel's URL or path alone."""
    if has_broken_login(text):
        raise ValueError(BROKEN_LOGIN)
    try:
        if wheel := re.fullmatch(r"(?![\w.\[\],-]+@)(\S+\.whl([?#]\S*)?)( +;.*)?", text):
            text = f"{parse_wheel_filename(url_file_name(wheel[1]))[0]} @ {text}"
        requirement = Requirement(text)
    except (InvalidRequirement, InvalidWheelFilename) as error:
        raise ValueError(redact(f"{text!r} is not a requirement: {str(error).splitlines()[0]}")) from error
    try:
        if requirement.marker:
            requirement.marker.evaluate()
    except (ValueError, KeyError) as error:
        raise ValueError(redact(f"{text!r} has a marker that cannot be evaluated: {error}")) from error
    if requirement.name.endswith(".txt"):
        raise ValueError(f"{text!r} is a file, not a package: name it with -r, or `requirement-file`")
    return requirement


def _requirement(text: str) -> str:
    requirement = parse_requirement(text)
    login = re.match(r"(git\+)?https?://([^/]*)@", requirement.url or "")
    if login and not re.fullmatch(r"([^:]*:)?\$\{\w+\}", login[2]):
        raise ValueError(
            f"{requirement.name}'s URL holds a login, which the lock would keep: write it as ${{VARIABLE}}"
        )
    return with_path_moved(str(requirement), os.path.normpath)


def with_path_moved(text: str, move: Callable[[str], str]) -> str:
    """A requirement, with `move` applied to its path if it names a local file."""
    requirement = parse_requirement(text)
    url = urlsplit(requirement.url or "")
    if not requirement.url or url.scheme not in ("", "file") or "${" in url.path:
        return text
    requirement.url = f"file:{quote(move(unquote(url.path)))}#{url.fragment}".removesuffix("#")
    return str(requirement)


def with_token_removed(text: str, *, keep_variables: bool = False) -> str:
    """A requirement, with a variable in place of any token in its URL's query."""
    requirement = Requirement(text)
    if not requirement.url or (keep_variables and not written_token(requirement.url)):
        return text
    requirement.url = without_token(requirement.url, requirement.name)
    return str(requirement)


def inside_path(text: str) -> str:
    if (path := PurePosixPath(text)).is_absolute() or ".." in path.parts:
        raise ValueError(f"{text!r} leads out of the package")
    return text


def _matching(pattern: str, kind: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {kind}")
        return text

    return AfterValidator(check)


def _assignments(value: object) -> object:
    """From a TOML table too, in which people write numbers bare."""
    if not isinstance(value, dict):
        return _listed(value)
    if nested := [name for name, item in value.items() if isinstance(item, (bool, list, dict))]:
        raise ValueError(f"write {nested[0]}'s value as text, in quotes")
    return [f"{name}={item}" for name, item in value.items()]


def _image_variables(items: tuple[str, ...]) -> tuple[str, ...]:
    variables = dict(item.split("=", 1) for item in items)
    for name, value in variables.items():
        if _SECRET_NAME.search(name) or re.search(r"://[^/\s]+@", value):
            raise ValueError(f"{name} looks like a secret, which anyone with the image could read: set it at run time")
        if name == "PATH":
            raise ValueError("PATH would replace the image's own: extend it in a template block")
    return tuple(f"{name}={value}" for name, value in sorted(variables.items()))


def image_reference(text: str) -> str:
    if len(text) > MAX_VALUE_LENGTH or not _IMAGE.fullmatch(text):
        raise ValueError(f"{text!r} is not an image reference such as debian:12-slim")
    return text


def check_image(flag: str, name: str) -> None:
    try:
        image_reference(name)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from error


def check_tag(tag: str) -> None:
    check_image("--tag", tag)
    if "@" in tag:
        raise InputError(f"--tag: {tag!r} holds a digest")


def check_shm_size(size: str) -> None:
    if not re.fullmatch(r"\d+(\.\d+)?([kmgt]i?)?b?", size, re.IGNORECASE):
        raise InputError(f"--shm-size: {size!r} is not a size such as 64m or 8g")


def _listed(value: object) -> object:
    return value if isinstance(value, (list, tuple)) else [value]


def _names(items: tuple[str, ...]) -> tuple[str, ...]:
    """Order, case and repeats do not make a different request."""
    names = {name.strip().lower() for item in items for name in item.split(",")} - {""}
    if items and not names:
        raise ValueError("is empty")
    return tuple(sorted(names))


Line = Annotated[str, BeforeValidator(_one_line)]
VersionWish = Annotated[Line, AfterValidator(_version_wish)]
ImageReference = Annotated[Line, AfterValidator(image_reference)]
RequirementText = Annotated[
    str, BeforeValidator(lambda value: _one_line(value, uncounted=_QUERY)), AfterValidator(_requirement)
]
Driver = Annotated[str, BeforeValidator(_one_line, json_schema_input_type=str | int), AfterValidator(driver_version)]
Day = Annotated[str, BeforeValidator(_day)]
"""As in 2024-03-01, so that days sort as text."""
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
PackageName = Annotated[Line, AfterValidator(lambda name: canonicalize_name(name, validate=True))]
VariableName = Annotated[str, StringConstraints(pattern=f"^{VARIABLE_NAME}$")]
LocalPath = Annotated[Line, AfterValidator(os.path.normpath)]

_ONE_OR_MORE = BeforeValidator(_listed, json_schema_input_type=str | list[str])
_Item = TypeVar("_Item")
SetOf = Annotated[tuple[_Item, ...], _ONE_OR_MORE, AfterValidator(lambda items: tuple(sorted(set(items))))]
Names = Annotated[tuple[Line, ...], _ONE_OR_MORE, AfterValidator(_names)]
AptPackage = Annotated[
    Line, _matching(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:\w+)?(=[\w.+:~-]+)?", "an apt package, as name or name=version")
]
CondaSpec = Annotated[Line, _matching(r"\w[\w.-]*([ =<>!~][\w .*,|=<>!~+]*)?", "a conda-forge package, as in ffmpeg=7")]
ImageVariables = Annotated[
    tuple[Annotated[Line, _matching(f"{VARIABLE_NAME}=.*", "NAME=VALUE")], ...],
    BeforeValidator(_assignments, json_schema_input_type=dict[str, str | float] | list[str]),
    AfterValidator(_image_variables),
]
