"""Files of variables. Their values are often tokens, so no message quotes one."""

from __future__ import annotations

import io
import os
import re
from pathlib import Path

from dotenv.parser import parse_stream

from envforge.errors import InputError
from envforge.support.files import read_text
from envforge.values.fields import VARIABLE_NAME

# Linux starts no program that has a longer one.
MAX_VARIABLE_BYTES = 128 * 1024
# In the engine's own environment, these would change what its client does.
_STEER_THE_CLIENT = re.compile(
    r"PATH|HOME|TMPDIR|(LD|XDG|PODMAN|APPTAINER(ENV)?|SINGULARITY(ENV)?|SSL_CERT)_\w*"
    r"|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION|DEFAULT_PLATFORM|CONTENT_TRUST(_SERVER)?)"
    r"|CONTAINER_(HOST|CONNECTION)|CONTAINERS_\w*CONF\w*|STORAGE_(DRIVER|OPTS)"
)


def read_env_file(path: Path) -> dict[str, str | None]:
    """A name with no value takes the user's own."""
    variables = {}
    for binding in parse_stream(io.StringIO(read_text(path), newline=None)):
        text = binding.original.string
        line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        if binding.error or (binding.key and not re.fullmatch(VARIABLE_NAME, binding.key)) or "\0" in text:
            raise InputError(f"{path}:{line}: not NAME=VALUE")
        if len(text.encode()) >= MAX_VARIABLE_BYTES:
            raise InputError(f"{path}:{line}: longer than the limit of {MAX_VARIABLE_BYTES // 1024} KB")
        if binding.key:
            # The job gets the file's bytes, whatever this locale is.
            variables[binding.key] = binding.value and os.fsdecode(binding.value.encode())
    return variables


def can_be_inherited(name: str) -> bool:
    """Whether the engine may get it in its own environment, which keeps its value out of the command line."""
    return bool(re.search("TOKEN|PASS|SECRET|KEY|AUTH", name)) or not _STEER_THE_CLIENT.fullmatch(name)
