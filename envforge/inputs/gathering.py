"""Collects requirements from wherever they are written, in the form that a lock may keep."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, canonicalize_version
from pydantic import TypeAdapter, ValidationError

from envforge.errors import InputError
from envforge.fields import RequirementText, parse_requirement
from envforge.indexes import PYTORCH_INDEX, Indexes, check_index
from envforge.model import first_problem
from envforge.probe.protocol.masking import keep_secret
from envforge.resolve.limits import limits_of
from envforge.text import redact
from envforge.urls import VARIABLE, keep_url_secret, split_query, token_variable, without_token

_SCHEMES = ("https", "http", "git+https", "git+http", "git+file")
_PYTORCH_HOST = urlsplit(PYTORCH_INDEX).hostname


def pin(name: str, version: str) -> str:
    """The key of a release among `Inputs.hashes`."""
    return f"{canonicalize_name(name)}=={canonicalize_version(version)}"


def expand_variables(text: str, origin: str) -> str:
    """`${NAME}`, as pip does it. pip would leave an unset one in place, and fail later."""
    is_index = bool(re.match(r"\s*(-i|-f|--(extra-)?index-url|--find-links)", text))
    # pdm and uv write this one themselves.
    variables = {"PROJECT_ROOT": str(Path.cwd()), **os.environ}

    def value(match: re.Match[str]) -> str:
        if not (found := variables.get(match[1])):
            fix = "Set it to the query of the package's URL: what follows the ?, which no lock keeps."
            is_ours = match[1].startswith(token_variable(""))
            raise InputError(f"{origin}: the variable {match[1]} is not set", fix=fix if is_ours else "")
        before, after = text[: match.start()], text[match.end() :]
        if re.search(r"://[^/\s]*$", before) and re.match(r"[^/\s]*@", after):
            # A / or a # in a password would end the login.
            return quote(found, safe="%:")
        if is_index and "://" not in found:
            keep_secret(found)
        return found

    expanded = VARIABLE.sub(value, text)
    # The login and the query's token are taken out of a package's URL. A git revision, after its own @, is no secret.
    if not is_index and (url := re.search(r"://[^/\s]+(/[^\s@]*)", text)):
        parameters = re.findall(r"(?<=[?&])[^&#]*", url[1].partition("#")[0])
        kept = [re.sub(r"\?[^#]*", "", url[1])]
        kept += [part for part in parameters if not split_query("?" + VARIABLE.sub("x", part))[1]]
        if any(map(VARIABLE.search, kept)):
            raise InputError(
                f"{origin}: the lock would keep the secret in this URL, if that variable is one",
                fix="Give a token as the login, or in the query as in ?token=${TOKEN}; write anything else out.",
            )
    return expanded


class Gathering:
    def __init__(self, indexes: Indexes) -> None:
        self.indexes = indexes
        self.requirements: list[str] = []
        self.constraints: list[str] = []
        self.origins: dict[str, str] = {}
        self.hashes: dict[str, set[str]] = defaultdict(set)
        self.warnings: list[str] = []
        self._checked = TypeAdapter[str](RequirementText)

    def add(self, text: str, origin: str, *, constraint: bool = False, hashes: Sequence[str] = ()) -> None:
        try:
            requirement = parse_requirement(text)
            if requirement.url:
                requirement = self._direct(requirement, origin, hashes)
            elif hashes:
                self._allow(requirement, hashes)
            text = self._checked.validate_python(str(requirement))
            limits_of(text)
        except ValidationError as error:
            raise InputError(f"{origin}: {first_problem(error)[1]}") from error
        except ValueError as error:
            raise InputError(redact(f"{origin}: {error}")) from error
        (self.constraints if constraint else self.requirements).append(text)
        self.origins.setdefault(text, origin)

    def add_index(self, kind: str, url: str, origin: str) -> None:
        """`kind` is a field of `Indexes`."""
        check_index(url, origin)
        if not re.match(r"https?://\w", url):
            raise InputError(
                redact(f"{origin}: the build cannot reach {url}"), fix="Serve it over HTTP, or list its wheels by path."
            )
        if urlsplit(url).hostname == _PYTORCH_HOST:
            # envforge goes there itself when it must. All that the line adds is the variant.
            if variant := re.search(r"/cu(1[0-9])([0-9])\b", url):
                self.add(f"cuda=={variant[1]}.{variant[2]}", origin, constraint=True)
        elif kind == "index_url":
            self.indexes = dataclasses.replace(self.indexes, index_url=url)
        elif kind == "find_links":
            self.indexes = dataclasses.replace(self.indexes, find_links=(*self.indexes.find_links, url))
        else:
            self.indexes = dataclasses.replace(self.indexes, extra_index_urls=(*self.indexes.extra_index_urls, url))

    def _allow(self, requirement: Requirement, hashes: Sequence[str]) -> None:
        if not (exact := re.fullmatch(r"===?([^,*]+)", str(requirement.specifier))):
            raise ValueError(f"{requirement.name} has a --hash, so it needs an exact version")
        self.hashes[pin(requirement.name, exact[1])].update(_digests(hashes))

    def _direct(self, requirement: Requirement, origin: str, hashes: Sequence[str]) -> Requirement:
        """With its login and token moved aside, and a local wheel's path made relative."""
        url, name = urlsplit(requirement.url or ""), canonicalize_name(requirement.name)
        if url.hostname == _PYTORCH_HOST and url.path.endswith(".whl") and name.startswith("torch"):
            limits, marker = limits_of(str(requirement)), f"; {requirement.marker}" if requirement.marker else ""
            if "python" in limits and not marker:
                self.add(f"python{limits['python']}", origin, constraint=True)
            return Requirement(f"{name}{limits[name]}{marker}")
        if name in ("torch", "deepspeed", "ninja"):
            raise ValueError(f"{name} cannot come from a URL, as the catalog must know it: write {name}==VERSION")
        if url.scheme in ("", "file"):
            path = Path(unquote(url.path))
            if path.suffix != ".whl" or not path.is_file():
                raise ValueError(f"{name}: {path} is not a wheel on this machine")
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            if hashes and digest not in _digests(hashes):
                raise ValueError(f"{path} does not have the hash given")
            requirement.url = f"file:{quote(os.path.relpath(path))}#sha256={digest}"
            return requirement
        if url.scheme not in _SCHEMES:
            raise ValueError(
                f"a build cannot fetch {name} by {url.scheme}: use https or git+https, with a token if need be"
            )
        keep_url_secret(url.geturl())
        login, _, address = url.netloc.rpartition("@")
        if login and url.hostname:
            self.indexes = dataclasses.replace(self.indexes, logins={**self.indexes.logins, url.hostname: login})
        fragment = [part for part in url.fragment.split("&") if part and not part.startswith("egg=")]
        own, listed = re.findall(r"sha256=(\w+)", url.fragment), _digests(hashes)
        if own and listed and own[0] not in listed:
            raise ValueError(f"the hash in {name}'s URL is not one of its --hash values")
        self.hashes[name].update(own or listed)
        whole = url._replace(netloc=address, fragment="&".join(fragment)).geturl()
        requirement.url = without_token(whole, name)
        if token := split_query(whole)[1]:
            tokens = {**self.indexes.tokens, requirement.url.partition("#")[0]: token}
            self.indexes = dataclasses.replace(self.indexes, tokens=tokens)
        return requirement


def _digests(hashes: Sequence[str]) -> list[str]:
    digests = [text.removeprefix("sha256:").lower() for text in hashes if text.startswith("sha256:")]
    if hashes and not digests:
        raise ValueError("only sha256 hashes can be locked")
    return digests
