"""Runs the workflows' own shell steps. GitHub's expressions and `uses:` steps do not run here."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from advisories import Advisory, make_database
from registry_support import attach_fixture
from support import ENVFORGE, REPO

from envforge.registry import Need, Signer, verify
from envforge.workflows.matrix import read_matrix


@pytest.fixture
def run_step(tmp_path):
    """Runs a step, by its file and id, and returns its outputs."""

    def run(file, step_id, *, code=0, cwd=tmp_path, **variables):
        path, outputs = REPO / ".github" / file, tmp_path / "outputs"
        document = yaml.safe_load(path.read_text())
        jobs = document["jobs"].values() if "jobs" in document else [document["runs"]]
        step = next(step for job in jobs for step in job["steps"] if step.get("id") == step_id)
        assert set(variables) <= set(step.get("env", {}))
        outputs.write_text("")
        runner = {"GITHUB_OUTPUT": outputs, "GITHUB_ACTION_PATH": path.parent, "RUNNER_TEMP": tmp_path}
        runner["PATH"] = f"{Path(ENVFORGE[0]).parent}:{os.environ['PATH']}"
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(command, env=os.environ | runner | variables, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return dict(line.split("=", 1) for line in outputs.read_text().splitlines())

    return run


def test_the_matrix_job_lists_the_release_matrix(run_step):
    matrix = json.loads(run_step("workflows/publish.yml", "matrix", cwd=REPO)["matrix"])
    assert [entry["name"] for entry in matrix["include"]] == list(read_matrix())


@pytest.mark.parametrize(("severity", "code"), [("high", 1), ("critical", 0)])
def test_the_publish_action_gates_on_an_audit(run_step, small_image, tmp_path, severity, code):
    database = make_database(tmp_path, [Advisory("CVE-2000-1", "deb", "glibc", "high", "2.99-1")])
    settings = {"IMAGE": small_image(), "ENVFORGE_FAIL_ON": severity, "ENVFORGE_DATABASE": database}
    assert run_step("actions/publish/action.yml", "audit", code=code, **settings) == {}


def test_publish_then_prove_then_promote(run_step, small_image, repo, keys):
    private, public = keys / "ours.key", keys / "ours.pub"
    signing = {"ENVFORGE_KEY": private, "ENVFORGE_KEYLESS": "false"}
    published = run_step("actions/publish/action.yml", "publish", IMAGE=small_image(), REPO=repo.upper(), **signing)
    reference = published["reference"]

    runners = json.dumps({"a100": "two-a100s", "t4": "one-t4"})
    pairs = json.loads(run_step("workflows/publish.yml", "pair", GPU_RUNNERS=runners)["pairs"])
    assert pairs == [{"reference": reference, "gpu": "a100", "runner": "two-a100s"}]

    promotion = {"REFERENCE": reference, "ENVFORGE_GPU": "a100", "ENVFORGE_KEY": public, "ENVFORGE_IDENTITY": ""}
    run_step("actions/prove/action.yml", "validate", code=1, REFERENCE=reference, **signing)
    run_step("actions/prove/action.yml", "promote", code=1, **promotion)
    attach_fixture(reference, "a100", "a100", signer=Signer(str(private)))
    run_step("actions/prove/action.yml", "promote", **promotion)
    evidence = verify(f"{repo}:a100", Need())
    assert evidence.image.reference == reference
    assert sorted(report.level for report in evidence.reports) == ["cpu", "failed", "gpu"]


@pytest.mark.parametrize("path", sorted(REPO.glob(".github/actions/*/action.yml")), ids=lambda path: path.parent.name)
def test_an_actions_steps_are_clean_under_actionlint(path):
    """actionlint reads only workflows, so the steps are put in one."""
    action = yaml.safe_load(path.read_text())
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": action["runs"]["steps"]}
    workflow = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})
    linted = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout
