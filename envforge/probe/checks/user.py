"""The user's own commands."""

from __future__ import annotations

import functools
import os
import subprocess

from ..check import Check, Failed
from ..protocol.plan import Plan


def user_command(plan: Plan, command: str) -> str:
    status = subprocess.run(["/bin/sh", "-c", command], env={**os.environ, "PYTHONUNBUFFERED": "1"}).returncode
    if status:
        raise Failed(f"`{command}` exited with {status}", "user-check-failed")
    return f"`{command}` succeeded"


def checks(plan: Plan) -> list[Check]:
    return [
        Check(f"user.{number}", functools.partial(user_command, command=command), "user-check-failed", own_caches=False)
        for number, command in enumerate(plan.commands, start=1)
    ]
