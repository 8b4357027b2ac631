"""--feature ssh and mpi: a real image, and two containers that reach each other only over its sshd."""

import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
import yaml
from outcomes import AWKWARD, ranks_in
from support import REPO, checks_of, docker_cli, run_envforge

pytestmark = pytest.mark.long
IMAGE = "envforge-test:features"


@pytest.fixture(scope="module")
def featured(a100_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    run_envforge("build", "--gpu=a100", "--feature=mpi", "--no-validate", f"--tag={IMAGE}", cwd=folder)
    yield IMAGE
    docker_cli("rmi", IMAGE)


def make_key(image, folder):
    """As the operators mount theirs: ECDSA under the name id_rsa, which all can read."""
    folder.mkdir(mode=0o755)
    keygen = ("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", "/keys/id_rsa")
    docker_cli("run", "--rm", "--network=none", f"--volume={folder}:/keys", image, *keygen)
    (folder / "id_rsa").chmod(0o644)
    return f"--volume={folder}:/etc/job-keys:ro"


@pytest.fixture
def from_a(featured, tmp_path):
    """Starts node-b's sshd, and runs a command on node-a."""
    network, job = f"envforge-test-{uuid.uuid4().hex[:8]}", tmp_path / "job"
    job.mkdir(mode=0o755)
    shutil.copy(Path(__file__).with_name("train_with_deepspeed.py"), job / "train.py")
    (job / "hostfile").write_text("node-a slots=1\nnode-b slots=1\n")
    keys = make_key(featured, tmp_path / "keys")

    def on(name, user, own_keys=keys):
        place = (f"--name={network}-{name}", f"--network={network}", f"--hostname={name}", f"--network-alias={name}")
        files = (own_keys, f"--volume={job}:/job:ro", f"--volume={job}:/etc/mpi:ro", "--workdir=/job")
        return [
            "run",
            "--rm",
            *place,
            *files,
            f"--user={user}",
            "--shm-size=1g",
            f"--env=NOTE={name}: {AWKWARD}",
            featured,
        ]

    def run(*command, user="1000:1000", **options):
        docker_cli(*on("node-b", user)[:1], "--detach", *on("node-b", user)[1:], "envforge-ssh", "/etc/job-keys")
        done = subprocess.run(["docker", *on("node-a", user, **options), *command], capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return done

    docker_cli("network", "create", "--internal", "--opt=com.docker.network.bridge.inhibit_ipv4=true", network)
    yield run
    subprocess.run(["docker", "rm", "--force", f"{network}-node-a", f"{network}-node-b"], capture_output=True)
    docker_cli("network", "rm", network)


@pytest.mark.parametrize("user", ["0", "4321"])
def test_validation_checks_both_for_any_user(featured, user):
    checks = checks_of(
        run_envforge("validate", featured, "--only=feature", "--only=packages", f"--user={user}", "--json").json
    )
    assert [checks[id]["status"] for id in ("feature.ssh", "feature.mpi", "packages.lock")] == ["pass"] * 3


def test_the_image_holds_no_key(featured):
    search = "find / -xdev -name 'ssh_host_*' -o -name 'id_rsa*' -o -name 'id_e*' -o -name authorized_keys"
    assert not docker_cli("run", "--rm", "--network=none", featured, "sh", "-c", search)


def launcher_of(example):
    *_, job = yaml.safe_load_all((REPO / "examples/kubeflow" / example).read_text())
    own = job["spec"].get("trainer") or job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["containers"][0]
    return [*own["command"], *own["args"]]


def test_both_examples_start_mpirun_alike():
    assert launcher_of("mpijob.yaml") == launcher_of("trainjob.yaml")


@pytest.mark.parametrize(
    "command",
    [["envforge-ssh", "/etc/job-keys", "deepspeed", "--hostfile=hostfile", "train.py"], launcher_of("mpijob.yaml")],
    ids=["deepspeed", "mpirun"],
)
def test_a_launcher_trains_across_two_containers(from_a, command):
    done = from_a(*command)
    ranks = ranks_in(done.stdout)
    assert (done.returncode, ranks[0].pop("weights")) == (0, ranks[1].pop("weights"))
    assert [(said["host"], said["uid"], said["learned"]) for said in (ranks[0], ranks[1])] == [
        ("node-a", 1000, True),
        ("node-b", 1000, True),
    ]


@pytest.mark.parametrize("user", ["0:0", "1000:1000"])
def test_a_shell_has_its_own_nodes_variables_and_gives_its_exit_code(from_a, user):
    done = from_a(
        "envforge-ssh", "/etc/job-keys", "ssh", "node-b", 'echo "$NOTE $PWD"; command -v nvcc; exit 7', user=user
    )
    assert (done.returncode, done.stdout) == (7, f"node-b: {AWKWARD} /job\n/opt/cuda/bin/nvcc\n")


def test_another_jobs_key_is_refused(from_a, featured, tmp_path):
    unchecked = ("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null")
    other = make_key(featured, tmp_path / "other")
    done = from_a("envforge-ssh", "/etc/job-keys", "ssh", *unchecked, "node-b", "true", own_keys=other)
    assert (done.returncode, "Permission denied (publickey)" in done.stderr) == (255, True)
