import base64
import dataclasses
import os
import subprocess
import sys

import pytest

from envforge.probe.protocol import masking
from envforge.probe.protocol.delivery import SCRIPT, delivery
from envforge.validate import CheckOptions
from envforge.validate.session import explained
from envforge.validate.validation import Validation

RANDOM = "Zq7xW3kPv9Lm2RtB5nYc8HdF"


@pytest.fixture(autouse=True)
def _nothing_is_secret_yet(monkeypatch):
    monkeypatch.setattr(masking, "_secrets", set())


def reported(text, **variables):
    CheckOptions(environment=variables)
    return explained("user.1", "pass", text).detail


def test_a_secret_is_in_no_form_of_the_report_and_settings_stay_readable(envforge, tmp_path):
    variables = [f"--env=HF_TOKEN={RANDOM}", "--env=DB_PASSWORD=open sesame", "--env=NCCL_DEBUG=INFO"]
    checks = ["--check=env; false", f"--check=test $HF_TOKEN = {RANDOM}"]
    files = [f"--report=report.{suffix}" for suffix in ("json", "xml", "md")]
    ran = envforge("doctor", "--python", sys.executable, "--only=user", "--json", *variables, *checks, *files, code=1)
    everything = ran.stdout + ran.stderr + "".join(path.read_text() for path in tmp_path.glob("report.*"))
    assert RANDOM not in everything and "sesame" not in everything
    log = next(check["log"] for check in ran.json["checks"] if check["id"] == "user.1")
    assert {"HF_TOKEN=***", "NCCL_DEBUG=INFO"} <= {*log.splitlines()}


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("PGPASSWORD", "abc", "abc"),
        ("DB_PASS", "1234", "1234"),
        ("wandb_api_key", "onlyletters", "onlyletters"),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}/a", RANDOM),
        ("NCCL_PLUGIN_TOKEN", "onlyletters", "onlyletters"),
        ("ANYTHING", RANDOM, RANDOM),
        ("ANYTHING", "0b9f6c1e-7a2d-4c3b-9e8f-1a2b3c4d5e6f", "7a2d"),
        ("DATABASE_URL", "postgres://me:front/back@db.example.com/a", "back"),
        ("HOOK", f"https://example.com/services/{RANDOM}", RANDOM),
        ("OPTIONS", "--retries 3 --password onlyletters", "onlyletters"),
        ("SETTINGS", '{"api_key": "onlyletters"}', "onlyletters"),
        ("HEADER", "Bearer onlyletters", "onlyletters"),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_look(name, value, secret):
    assert secret not in reported(f"got {value}.", **{name: value})


def test_a_secret_is_hidden_when_it_is_cut_wrapped_or_encoded():
    value = f'{RANDOM}/"x\nsecond line of it'
    forms = [value[10:], value[:12], repr(value), value.splitlines()[1], base64.b64encode(value.encode()).decode()]
    for form in forms:
        assert not reported(form, KEY=value).strip("*'=/\"x\n"), form


@pytest.mark.parametrize(
    "assignment",
    [
        "NCCL_DEBUG=INFO",
        "NCCL_SOCKET_IFNAME=enp5s0f1",
        "PATH=/opt/x86_64v3/bin:/usr/bin",
        "CUDA_VISIBLE_DEVICES=GPU-0b9f6c1e-7a2d-4c3b-9e8f-1a2b3c4d5e6f",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        "TOKENIZERS_PARALLELISM=false",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "HF_TOKEN_PATH=/run/secrets/hf",
        "MAX_TOKENS=131072",
        "PAD_TOKEN=<pad>",
        "MODEL=meta-llama/Llama-3.1-8B-Instruct",
        "HF_ENDPOINT=https://mirror.example.com:8443/hub",
    ],
)
def test_a_setting_stays_readable(assignment):
    name, _, value = assignment.partition("=")
    assert reported(assignment, **{name: value}) == assignment


def test_the_probes_own_output_holds_no_secret_since_a_cluster_keeps_it_as_a_log():
    given = {"ANYTHING": RANDOM, "NCCL_DEBUG": "INFO"}
    plan = Validation(CheckOptions(only=("user",), commands=("env; false",), environment=given)).plan
    output = subprocess.check_output(
        ["/bin/sh", "-c", SCRIPT, "sh", sys.executable],
        input=delivery({"plan": dataclasses.asdict(plan)}) + "\n",
        env={"PATH": os.environ["PATH"], "FROM_A_CLUSTER_SECRET": "onlyletters", **given},
        text=True,
    )
    assert "NCCL_DEBUG=INFO" in output and RANDOM not in output and "onlyletters" not in output
