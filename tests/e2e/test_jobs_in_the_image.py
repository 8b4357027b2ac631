"""What an ordinary job finds in the real A100 image, however it is started."""

import json

import pytest
from support import checks_of, docker_cli, failures_of, run_envforge

pytestmark = pytest.mark.e2e
AS_KUBERNETES_COMMAND = "--entrypoint="


@pytest.fixture
def inside(a100_image):
    return lambda command, *flags: docker_cli("run", "--rm", "--network=none", *flags, a100_image, *command)


def test_any_user_has_a_name_a_home_and_open_files(inside):
    flags = ("--user=12345:678", "--read-only", "--tmpfs=/tmp", "--ulimit=nofile=1024:8192")
    shell = ("sh", "-ec", 'touch "$HOME/file"; echo $(id -un) $(id -gn) $(ulimit -n)')
    assert inside(shell, *flags) == "uid12345 gid678 8192"
    python = (
        "import getpass, os, pathlib; (pathlib.Path.home() / 'file').touch(); print(getpass.getuser(), os.sysconf(4))"
    )
    assert inside(("python", "-c", python), *flags, AS_KUBERNETES_COMMAND) == "uid12345 8192"


def test_a_home_that_was_given_is_left_alone(inside):
    show = ("python", "-c", "import os; print(os.environ['HOME'])")
    assert (inside(show), inside(show, "--user=12345", "--env=HOME=/mine")) == ("/root", "/mine")


def test_a_hung_job_can_be_looked_at(inside):
    script = """
python -c 'import time
def stuck(): print(flush=True); time.sleep(60)
stuck()' | { read -r _; py-spy dump --pid "$(pgrep -xn python)"; ps -e; top -bn1 | less; pkill -x python; }
"""
    printed = inside(("bash", "-c", script), "--cap-add=SYS_PTRACE")
    assert "stuck (<string>:2)" in printed
    assert "load average" in printed


def test_torchrun_starts_with_no_network(a100_image):
    torchrun = ("timeout", "120", "torchrun", "--nproc-per-node=1", "--no-python", "echo", "trained")
    assert run_envforge("run", a100_image, "--network=none", "--", *torchrun).stdout == "trained\n"


def test_compile_caches_outlast_a_run_and_a_killed_builds_lock_does_not(a100_image):
    def run(script):
        folder = "import os, pathlib, sys; op = pathlib.Path(os.environ['TORCH_EXTENSIONS_DIR'], 'op')"
        return run_envforge("run", a100_image, "--user=23456", "--", "python", "-c", f"{folder}; {script}").stdout

    # Another Python, as another rank's would, starts while this one is still building.
    building = (
        "[(op / name).touch() for name in ('op.so', 'lock')]; os.system('python -c 0'); print(len(os.listdir(op)))"
    )
    assert run(f"op.mkdir(parents=True, exist_ok=True); {building}") == "2\n"
    assert run("print(os.listdir(op)); import shutil; shutil.rmtree(op.parents[1])") == "['op.so']\n"


@pytest.mark.parametrize(
    ("entry_point", "status"),
    [
        (["env", "MORE=1"], "pass"),
        (["/bin/bash", "-c", 'echo welcome; exec "$@"', "--"], "pass"),
        (["/bin/bash"], "skip"),
        (["sleep", "infinity"], "skip"),
        (["/bin/sh", "-c", 'exec python -m json.tool "$@"', "--"], "skip"),
        (["/bin/sh", "-c", 'exec setpriv --reuid=1000 "$@"', "--"], "skip"),
        ([], "skip"),
    ],
)
def test_an_entry_point_that_is_no_fault(a100_image, build_dockerfile, entry_point, status):
    image = build_dockerfile(f"FROM {a100_image}\nENTRYPOINT {json.dumps(entry_point)}")
    checks = checks_of(run_envforge("validate", image, "--only=job.limits", "--json").json)
    assert (checks["job.entry-point"]["status"], checks["job.limits"]["status"]) == (status, "pass")


@pytest.mark.long
def test_a_package_that_was_asked_for_must_import(a100_image, tmp_path):
    """pyodbc needs the system's libodbc, and no metadata says so. The catalog knows what opencv-python needs."""
    asked = ("--with=pyodbc", "--with=opencv-python", "--with=protobuf", "--with=pyyaml")
    built = run_envforge(
        "build", "--gpu=a100", *asked, "--no-validate", "--tag=envforge-test:cv", "--json", cwd=tmp_path
    )
    try:
        report = run_envforge("validate", built.json["image"], "--only=job.imports", "--json", code=1).json
    finally:
        docker_cli("rmi", built.json["image"])
    assert failures_of(report) == {"job.imports": "shared-library-missing"}
    assert checks_of(report)["job.imports"]["detail"].count("`import ") == 1
    assert all(
        f"Importing {name}\n" in checks_of(report)["job.imports"]["log"] for name in ("cv2", "google.protobuf", "yaml")
    )
