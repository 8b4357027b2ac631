"""`run` and `validate` on every engine, with a small image."""

import errno
import json
import platform
import re
import select
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from engine_support import processes_with
from support import checks_of, failures_of

SHM_MB = "import shutil; print(shutil.disk_usage('/dev/shm').total >> 20)"
WAIT = """
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"heard"))
print("{mark}", flush=True)
time.sleep(120)
"""
HAS_GPU = bool(shutil.which("nvidia-smi"))


def test_the_streams_and_the_exit_code_are_the_commands_own(anyone):
    ran = anyone.run("--", "sh", "-c", "cat; echo trouble >&2; exit 23", input="fed in\n", code=23)
    assert ran.stdout == "fed in\n"
    assert ran.stderr.endswith("trouble\n")


def test_what_the_job_writes_is_the_users_own(anyone):
    data, fixed = anyone.new_folder('da ta,"x"'), anyone.new_folder()
    script = 'id -u >result; [ -w "$HOME" ] || [ "$(id -u)" = 0 ] || exit 9; echo >/fixed/file'
    mounts = ["--mount", f"{data}:/new/place", "-v", f"{fixed}:/fixed:ro", "--workdir", "/new/place"]
    ran = anyone.run(*mounts, "--", "sh", "-c", script, code=2)
    assert "Read-only file system" in ran.stderr
    assert (data / "result").read_text() == f"{anyone.uid}\n"
    assert (data / "result").stat().st_uid == anyone.uid


def test_a_mounted_checkout_replaces_the_built_in_one(anyone):
    (checkout := anyone.new_folder()).joinpath("demo.py").write_text("print('mounted')")
    assert anyone.run("--", "python3", "demo.py").stdout == "built in\n"
    installed = ["--workdir", "/", "--", "python3", "-c", "import demo"]
    assert anyone.run("--project", checkout.relative_to(anyone.folder), *installed).stdout == "mounted\n"


def test_text_stays_text_and_the_dry_run_is_the_same_command(anyone):
    text = 'a,b=c "$(exit 3)" `id` \'$HOME\'\n\\"'
    show = "import json, os, sys; print(json.dumps([sys.argv[1], dict(os.environ)]))"
    arguments = ["--env", f"ODD={text}", "-e", "TOKEN", "-e", "UNSET", "--", "python3", "-c", show, text]
    outside = {"TOKEN": "s3cret $x", "NOT_PASSED": "1"}
    line = anyone.run("--dry-run", *arguments, env=outside).stdout
    assert "s3cret" not in line
    for ran in (anyone.run(*arguments, env=outside), anyone.does("sh", "-c", line, env=outside)):
        argument, inside = ran.json
        assert (argument, inside["ODD"], inside["TOKEN"], inside["FROM_THE_IMAGE"]) == (text, text, "s3cret $x", "yes")
        assert not {"UNSET", "NOT_PASSED"} & set(inside)


def test_a_dry_run_starts_no_job(anyone):
    data = anyone.new_folder()
    words = ["sh", "-c", f"echo >{data}/ran"]
    assert anyone.run("--mount", data, "--dry-run", "--json", "--", *words).json["command"][-3:] == words
    assert not any(data.iterdir())
    anyone.run("--mount", data, "--", *words)
    assert (data / "ran").exists()


def test_no_network_is_no_network(anyone):
    script = "import socket; print([name for _, name in socket.if_nameindex()])"
    assert anyone.run("--network", "none", "--", "python3", "-c", script).stdout == "['lo']\n"


def test_with_no_network_the_hosts_own_name_has_an_address(anyone):
    """torchrun waits for one."""
    script = "import socket; print(socket.gethostbyname(socket.gethostname()))"
    assert anyone.run("--network", "none", "--", "python3", "-c", script).stdout == "127.0.0.1\n"


@pytest.mark.parametrize("name", ["ordinary podman", "ordinary apptainer"])
def test_the_limit_on_open_files_is_raised(users, name):
    """These two pass the user's own limits on, as Docker does its daemon's."""
    user = users(name)
    conf = Path(user.environment.get("CONTAINERS_CONF", user.folder / "unused.conf"))
    low = user.new_folder() / "containers.conf"
    low.write_text(conf.read_text().replace("[]", '["nofile=1024:4096"]') if conf.exists() else "")
    run = [user.program, "run", f"--engine={user.engine}", user.image, "--", "sh", "-c", "ulimit -Sn"]
    ran = user.does("prlimit", "--nofile=1024:4096", *run, env={"CONTAINERS_CONF": str(low)})
    assert int(ran.stdout) >= 4096


def test_a_user_with_no_account_gets_a_home(users):
    users("ordinary docker").run("--user", "12345", "--", "sh", "-c", 'echo >"$HOME/file"')


def test_a_companys_certificate_is_trusted_beside_the_public_ones(anyone):
    bundle = anyone.new_folder() / "company.pem"
    subject = ("-subj", "/CN=Company", "-keyout", "-", "-out", "-")
    made = subprocess.check_output(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject])
    bundle.write_bytes(b"\xef\xbb\xbf" + made.replace(b"\n", b"\r\n"))
    script = """
import os, ssl
names = [ca["subject"][-1][0][1] for ca in ssl.create_default_context().get_ca_certs()]
print("Company" in names, len(names) > 50, "PRIVATE" in open(os.environ["REQUESTS_CA_BUNDLE"]).read())
"""
    assert anyone.run("--ca-bundle", bundle, "--", "python3", "-c", script).stdout == "True True False\n"
    bundle.write_text("no certificate")
    assert "not a file of PEM certificates" in anyone.run("--ca-bundle", bundle, "--", "id", code=2).stderr


def test_the_call_that_async_io_waits_with_is_allowed(anyone):
    """Podman denies it by default. The kernel itself answers a context that does not exist with EINVAL."""
    number = {"x86_64": 333, "aarch64": 292}[platform.machine()]
    script = (
        f"import ctypes as c; c.CDLL(None, use_errno=True).syscall({number}, *[c.c_long()] * 6); print(c.get_errno())"
    )
    assert int(anyone.run("--", "python3", "-c", script).stdout) == errno.EINVAL


def test_podmans_other_denials_stay(users):
    user = users("podman")
    number = {"x86_64": 323, "aarch64": 282}[platform.machine()]
    script = f"import ctypes; print(ctypes.CDLL(None).syscall({number}, 1))"
    assert user.run("--", "python3", "-c", script).stdout == "-1\n", "userfaultfd was allowed"


def test_gpus_are_claimed_only_where_there_are_some(anyone):
    """Podman's --gpus and Apptainer's --nv both succeed with none."""
    ran = anyone.run("--gpus", "all", "--", "sh", "-c", "echo started", code=0 if HAS_GPU else 4)
    assert ("started" in ran.stdout) == HAS_GPU
    said = anyone.run("--", "id").stderr
    assert ("Running with no GPU" in said) != HAS_GPU
    assert not re.search("could not select device driver|unresolvable CDI", ran.stderr + said)


def test_sigterm_ends_the_job(anyone):
    mark = uuid.uuid4().hex
    script = WAIT.format(mark=mark)
    with anyone.popen(
        anyone.program, "run", f"--engine={anyone.engine}", anyone.image, "--", "python3", "-c", script
    ) as job:
        assert job.stdout.readline() == f"{mark}\n"
        # An engine's client starts passing signals on only after the job has started.
        while not select.select([job.stdout], [], [], 0.2)[0]:
            job.send_signal(signal.SIGUSR1)
        job.terminate()
        job.communicate()
    assert job.returncode in (128 + signal.SIGTERM, -signal.SIGTERM)
    assert not processes_with(mark)


def test_validation_runs_inside_and_names_what_is_missing(anyone):
    report = anyone.envforge("validate", anyone.image, "--quick", "--json", code=1).json
    checks = checks_of(report)
    assert [checks[id]["status"] for id in ("launch.shm", "launch.caches")] == ["pass", "pass"]
    assert checks["torch.import"]["status"] == "fail"
    assert report["subject"]["id"].startswith("sha256:")
    assert ("Apptainer" in report["summary"]) == (anyone.engine == "apptainer")
    assert "failed its last validation" in anyone.run("--", "id").stderr


def test_a_typo_in_the_users_config_is_not_held_against_the_image(users, tmp_path):
    user = users("docker")
    (config := tmp_path / "ds.json").write_text('{"zero_optimization": {"overlap_com": true}}')
    only = ["--only=launch.shm", "--only=config.keys"]
    report = user.envforge("validate", user.image, *only, "--deepspeed-config", config, "--json", code=1).json
    assert failures_of(report) == {"config.keys": "deepspeed-config-invalid"}
    assert "passed some of the checks" in user.run("--", "id").stderr


def test_an_interrupted_validation_leaves_nothing(anyone):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    arguments = [f"--engine={anyone.engine}", anyone.image, "--only", "user"]
    scratch = anyone.new_folder()
    environment = {"ENVFORGE_CHECK": f"sleep {mark}", "TMPDIR": str(scratch)}
    with anyone.popen(anyone.program, "validate", *arguments, env=environment) as validation:
        while not processes_with(f"sleep\0{mark}"):
            assert validation.poll() is None, validation.communicate()
        validation.send_signal(signal.SIGINT)
        validation.communicate()
    assert validation.returncode == 130
    assert not processes_with(mark)
    assert not any(scratch.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        "ordinary docker",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("podman", "ordinary podman")),
    ],
)
def test_the_shm_size_is_the_last_that_passed(users, name):
    user = users(name)
    validate = ["validate", user.image, "--only", "launch.shm", "--shm-size"]
    user.envforge(*validate, "1500m", "--env", "NCCL_DEBUG=s3cret")
    ran = user.run("--", "python3", "-c", SHM_MB)
    assert ran.stdout == "1500\n"
    assert "passed some of the checks, but with --env NCCL_DEBUG" in ran.stderr
    assert not any("s3cret" in file.read_text() for file in user.folder.glob(".local/state/envforge/*/*.json"))
    assert user.run("--shm-size", "3g", "--", "python3", "-c", SHM_MB).stdout == "3072\n"
    user.envforge(*validate, "64m", code=1)
    assert user.run("--", "python3", "-c", SHM_MB).stdout == "1500\n"


def test_an_image_that_was_validated_on_gpus_does_not_fall_back_to_the_cpu(users):
    user = users("podman")
    user.envforge("validate", user.image, "--only", "launch.shm")
    # As a machine whose driver has since broken would have recorded it.
    for file in (records := list(user.folder.glob(".local/state/envforge/launches/*.json"))):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"gpus": True}))
    try:
        assert ("--gpus none" in user.run("--", "id", code=0 if HAS_GPU else 4).stderr) != HAS_GPU
        user.run("--gpus", "none", "--", "id")
    finally:
        for file in records:
            file.unlink()
