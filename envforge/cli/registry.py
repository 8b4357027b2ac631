"""What the registry commands share: their flags, and showing evidence."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from envforge.cli import output
from envforge.cli.options import (
    Command,
    ca_bundle_option,
    driver_option,
    gpu_names,
    gpu_option,
    option,
    text_list_option,
)
from envforge.errors import InputError
from envforge.registry import Access, Evidence, Need, Signer, Trust
from envforge.registry.evidence import Standing
from envforge.registry.signing import GITHUB_ISSUER

plain_http_option = option("--plain-http", is_flag=True, help="Reach a registry that is not on loopback without TLS.")
local_tag_option = option(
    "--tag", metavar="NAME:TAG", help="Also give the image this local name. With Apptainer, it is a .sif file."
)
allow_secret_option = text_list_option(
    "--allow-secret",
    metavar="PATH",
    help="Let this project file go out although it looks like a secret. PATH may hold * as a wildcard.",
)


def access_options(command: Command) -> Command:
    """Passes the command `access`."""

    @plain_http_option
    @ca_bundle_option
    @functools.wraps(command)
    def wrapper(plain_http: bool, ca_bundle: Path | None, **rest: Any) -> Any:
        return command(access=Access(ca_bundle, plain_http), **rest)

    return wrapper


def signer_options(command: Command) -> Command:
    """Passes the command `signer`."""

    @option("--key", metavar="KEY", help="Sign the attached report with this cosign private key, or KMS URI.")
    @option("--keyless", is_flag=True, help="Sign the attached report as this CI job, in Sigstore's public log.")
    @functools.wraps(command)
    def wrapper(key: str | None, keyless: bool, **rest: Any) -> Any:
        if key is not None and (keyless or not key):
            raise InputError("give either --key, with a value, or --keyless")
        return command(signer=Signer(key) if key or keyless else None, **rest)

    return wrapper


def trust_options(command: Command) -> Command:
    """Passes the command `trust`."""

    @option("--key", metavar="KEY", help="Count only reports signed by this cosign public key, or KMS URI.")
    @option("--identity", metavar="NAME", help="Count only reports signed keyless by this workflow or person.")
    @option(
        "--issuer", metavar="URL", default=GITHUB_ISSUER, help="The OIDC issuer of --identity.", unset="GitHub Actions"
    )
    @functools.wraps(command)
    def wrapper(key: str | None, identity: str | None, issuer: str, **rest: Any) -> Any:
        # An empty value, as from an unset shell variable, must not turn the check off.
        return command(trust=None if key is None and identity is None else Trust(key, identity, issuer), **rest)

    return wrapper


def need_options(command: Command) -> Command:
    """Passes the command `need`."""

    @gpu_option
    @option(
        "--accept", type=click.Choice(["gpu", "cpu"]), default="gpu", help="Accept reports of this level or higher."
    )
    @option(
        "--min-gpus", type=click.IntRange(min=1), default=1, metavar="N", help="Require a report from N or more GPUs."
    )
    @driver_option
    @functools.wraps(command)
    def wrapper(gpu: Sequence[str], accept: str, min_gpus: int, driver: str | None, **rest: Any) -> Any:
        return command(need=Need(gpu_names(gpu), accept == "cpu", min_gpus, driver), **rest)

    return wrapper


def show_evidence(evidence: Evidence) -> None:
    show_reports(evidence)
    show_signer(evidence.signer)


def show_reports(evidence: Evidence) -> None:
    standings = evidence.standings()
    if not standings:
        output.say("This image has no report.", "yellow")
    output.table(
        ["evidence", "when", "what was shown"],
        # A pass on GPUs stands for `cpu` too, and is shown once.
        (_row(standing) for standing in standings if standing.family != "cpu" or standing.report.level != "gpu"),
    )
    for reason in evidence.ignored:
        output.say(f"Ignored {reason}.", "yellow")
    if evidence.min_driver:
        output.say(f"It needs driver {evidence.min_driver} or later.")


def show_signer(signer: str | None) -> None:
    if signer:
        output.say(f"Only reports signed by {signer} were counted.")
    else:
        output.say("The reports are treated as unsigned. To check signatures, pass --key or --identity.", "yellow")


def evidence_json(evidence: Evidence) -> dict[str, Any]:
    return {
        "reference": evidence.image.reference,
        "tags": evidence.image.tags,
        "created": evidence.image.created.isoformat(timespec="seconds"),
        "min_driver": evidence.min_driver,
        "signed": evidence.signer is not None,
        "evidence": [
            {"family": standing.family, "passed": standing.passed, "gpus": standing.gpus}
            | standing.report.model_dump(include={"level", "summary", "created", "targets", "hardware", "versions"})
            for standing in evidence.standings()
        ],
        "ignored": evidence.ignored,
    }


def _row(standing: Standing) -> list[str | tuple[str, str]]:
    return [(str(standing), "green" if standing.passed else "red"), standing.report.created, standing.report.summary]
