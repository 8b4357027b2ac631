"""Real faults on healthy images. With FAULT_TABLE=FILE, each also adds a row there, beside what ds_report says."""

import difflib
import os
import subprocess
from pathlib import Path

import pytest
import tomli
from support import failures_of, run_envforge

from envforge.support.text import printable

pytestmark = pytest.mark.e2e
HERE = Path(__file__).parent
FAULTS = tomli.loads((HERE / "faults.toml").read_text())
PRELUDE = (
    "export PIP_CONFIG_FILE=/dev/null PIP_NO_CACHE_DIR=1; [ ! -s /run/secrets/ca ] || export PIP_CERT=/run/secrets/ca; "
    "SITE=$(python -c 'import site; print(site.getsitepackages()[0])'); cd /faults"
)


def dockerfile(healthy, fault):
    run = f"RUN --mount=type=secret,id=ca --mount=target=/faults {PRELUDE}; {fault['run']}" if "run" in fault else ""
    variables = (f'ENV {k}="{v}"' for k, v in fault.get("env", {}).items())
    return "\n".join([f"FROM {healthy}", run, *variables, fault.get("then", "")])


def cases():
    """At most one fault for each check. The long run has all, also under --quick, which must blame nothing else."""
    first = {fault["found_by"]: name for name, fault in reversed(FAULTS.items()) if "long" not in fault}
    for name, fault in FAULTS.items():
        marks = [] if name in first.values() else [pytest.mark.long]
        yield pytest.param(name, f"--only={fault['found_by']}", marks=marks, id=name)
        if "slow" not in fault:
            yield pytest.param(name, "--quick", marks=pytest.mark.long, id=f"{name}-quick")


@pytest.mark.parametrize(("name", "scope"), list(cases()))
def test_the_fault_is_caught_with_its_cause(name, scope, request, build_dockerfile, ds_report_of):
    fault = FAULTS[name]
    healthy = request.getfixturevalue("hand_written_image" if fault.get("on") == "hand-written" else "a100_image")
    image, flags = build_dockerfile(dockerfile(healthy, fault), HERE), fault.get("flags", [])
    timeout = ["--timeout", fault["timeout"]] if "timeout" in fault else []
    report = run_envforge("validate", image, scope, *flags, *timeout, "--json", code=1).json
    failures = failures_of(report)
    failed = [check for check in report["checks"] if check["status"] == "fail"]
    assert set(failures.values()) - set(fault.get("also", [])) == {fault["cause"]}, [
        (check["id"], check["cause"], check["detail"]) for check in failed
    ]
    assert report["level"] == "failed"
    assert all(check["detail"] and check["fix"] for check in failed)
    if (table := os.environ.get("FAULT_TABLE")) and scope != "--quick":
        found_by = ", ".join(f"`{check}`" for check, cause in failures.items() if cause == fault["cause"])
        said = compare(ds_report_of(healthy), ds_report_of(image, *flags))
        with Path(table).open("a") as rows:
            rows.write(f"| {fault['what']} | `{fault['cause']}` | {found_by} | {said} |\n")


@pytest.fixture(scope="module")
def ds_report_of():
    seen = {}

    def ds_report(image, *flags):
        if (image, flags) not in seen:
            # As on a GPU host. Left alone here, it would describe the CPU accelerator.
            script = "DS_ACCELERATOR=${DS_ACCELERATOR:-cuda} ds_report"
            command = ["docker", "run", "--rm", "--network=none", "--shm-size=2g", *flags, image, "sh", "-c", script]
            seen[image, flags] = subprocess.run(command, capture_output=True, text=True)
        return seen[image, flags]

    return ds_report


def compare(healthy, faulty):
    """The last line that ds_report prints of the faulty image and not of the healthy one."""
    if faulty.returncode:
        return f"exit {faulty.returncode}: `{faulty.stderr.strip().splitlines()[-1][:70]}`"
    before, after = (
        [line for line in printable(ran.stdout).splitlines() if line[:3] != "[20"] for ran in (healthy, faulty)
    )
    new = [line[2:].strip() for line in difflib.ndiff(before, after) if line.startswith("+ ")]
    return (
        f"exit 0: `{' '.join(word for word in new[-1].split() if word.strip('.'))[:70]}`"
        if new
        else "exit 0, unchanged"
    )
