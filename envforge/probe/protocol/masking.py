"""Which values are secrets, and hiding them in text. It needs only the standard library, as a job's nodes do."""

from __future__ import annotations

import base64
import json
import re
from urllib.parse import quote, unquote

MASK = "***"

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|(API|ACCESS|SECRET|PRIVATE|AUTH)KEY|CREDENTIALS?|WEBHOOK)\d*(_|$)"
    r"|(^|_)(KEY|PASS|PW|PIN|PAT|JWT|SAS|DSN|AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|SIGNATURE)\d*(_|$)|._PWD$",
    re.IGNORECASE,
)
_SPECIAL_TOKEN = re.compile(r"(PAD|BOS|EOS|UNK|SEP|CLS|MASK)_TOKEN", re.IGNORECASE)
# Their values, such as ens1f0 or a card's UUID, can look random and are what a reader needs.
_SETTING_NAME = re.compile(r"(NCCL|GLOO|CUDA|NVIDIA|NVSHMEM|UCX|FI|OMPI?|TORCH|PYTORCH|TRITON|DS|MASTER)_|.*PATH$")
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null|[01]|", re.IGNORECASE)
_PATH = re.compile(r"[~.]*/[\w./:@ ~-]*")
# As people write them: debug, INFO, DistilBert, eth0, A100, 70B, 29500.
_PLAIN_WORD = re.compile(r"\d{1,10}|\d{0,3}([a-z]{1,18}|[A-Z]{1,14}|[a-z]{0,12}([A-Z][a-z]{2,12}){1,5})\d{0,4}")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_SHORTEST_UNMISTAKABLE = 8

_secrets: set[str] = set()


def looks_random(text: str) -> bool:
    return any(len(word) > 4 and not _PLAIN_WORD.fullmatch(word) for word in re.findall(r"[A-Za-z0-9]+", text))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_SPECIAL_TOKEN.sub("", name)))


def secrets_in(name: str, value: str) -> list[str]:
    """The parts of a variable's value to hide: by its name, or by their own look."""
    # A key in base64 can start with a slash too.
    is_path = _PATH.fullmatch(value) and not (re.fullmatch(r"[A-Za-z0-9/]+", value) and looks_random(value))
    is_count = re.fullmatch(r"\d{1,5}", value) and not re.search("PASS|PIN|PW", name, re.IGNORECASE)
    if is_path or is_count or _SWITCH.fullmatch(value):
        return []
    logins = re.findall(r"://(?:[^/:@\s]*:(?!\d+/)(\S+)|([^/:@\s]+))@", value)
    found = [password or token for password, token in logins]
    found += re.findall(r"(?i)\b(?:bearer|basic) +(\S+)", value)
    # Options, JSON and the query of a URL give names of their own.
    pairs = re.findall(r"""(?:(?<![\w-])([\w-]+)["']?(?:=|: ?(?!//))|(--[\w-]+) +)["']?(?=([^\s"'&;,]+))""", value)
    for key, option, inner in pairs:
        if is_secret_name((key or option).replace("-", "_")) and not _SWITCH.fullmatch(inner):
            found.append(inner)
    if is_secret_name(name):
        return [value, *found]
    if _SETTING_NAME.match(name):
        return found
    pieces = re.findall(r"[\w+.-]+", value) if re.search(r"\s|://", value) else [value]
    return [*found, *(piece for piece in pieces if len(piece) >= _SHORTEST_UNMISTAKABLE and looks_random(piece))]


def keep_secret(value: str) -> None:
    """From now on `mask` hides it, also in the forms in which programs repeat a value."""
    forms = {value, unquote(value), quote(value, safe="", errors="replace"), json.dumps(value)[1:-1], repr(value)[1:-1]}
    if len(value) >= _SHORTEST_UNMISTAKABLE:
        forms.add(base64.b64encode(value.encode(errors="replace")).decode().rstrip("="))
        forms.update(line for line in value.splitlines() if len(line.strip()) >= _SHORTEST_UNMISTAKABLE)
    _secrets.update(filter(None, map(str.strip, forms)))


def keep_variable(name: str, value: str) -> None:
    for secret in secrets_in(name, value):
        keep_secret(secret)


def mask(text: str) -> str:
    secrets = sorted(_secrets, key=len, reverse=True)
    for secret in secrets:
        if len(secret) >= _SHORTEST_UNMISTAKABLE:
            text = text.replace(secret, MASK)
        else:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", MASK, text)
    # What is left of one that was cut off, or wrapped over two lines.
    whole = "\n".join(secrets)
    return _LONG_WORD.sub(lambda word: MASK if word[0] in whole and looks_random(word[0]) else word[0], text)
