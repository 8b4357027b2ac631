"""Containers on a private network as nodes. Each runs what a pod would, and their logs are read back."""

import os
import re
import signal
import subprocess
import sys
import uuid

import pytest
import yaml
from lab import eventually, rank_of
from outcomes import show, verdict
from support import REPO, docker_cli, failures_of, run_envforge
from uv import find_uv_bin

pytestmark = pytest.mark.long


class Nodes:
    def __init__(self, network, image, folder):
        self.network, self.image, self.folder, self.names = network, image, folder, []

    def write(self, count, *flags, gpus=0):
        on = ("--on=kubernetes", f"--nodes={count}", f"--gpus-per-node={gpus}", "--dry-run")
        _, probe, job = yaml.safe_load_all(run_envforge("validate", self.image, *on, *flags).stdout)
        (self.folder / "stdin").write_text(probe["data"]["stdin"])
        self.command = [word.replace("$$", "$") for word in job["spec"]["template"]["spec"]["containers"][0]["command"]]

    def start(self, *flags, first=":"):
        """It waits for `go`, so that its network can be spoilt before."""
        rank = len(self.names)
        self.names.append(f"{self.network}-{rank}")
        variables = {"NODE_RANK": rank, "NODE_NAME": f"n{rank}", "MASTER_ADDR": self.names[0], "MASTER_PORT": 29500}
        docker_cli(
            *("run", "--detach", f"--name={self.names[-1]}", f"--network={self.network}", "--shm-size=2g"),
            *(f"--volume={self.folder}:/etc/envforge-job:ro", "--cpu-shares=256", *flags),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *(self.image, "sh", "-c", f'{first}; until [ -e /etc/envforge-job/go ]; do sleep 0.1; done; exec "$@"'),
            *("sh", *self.command),
        )

    def launch(self, count, *flags, **options):
        self.write(count, *flags, **options)
        for _ in range(count):
            self.start()

    def go(self):
        (self.folder / "go").touch()

    def pid(self, rank):
        return int(docker_cli("inspect", "--format={{.State.Pid}}", self.names[rank]))

    def address(self, rank):
        return docker_cli(
            "inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", self.names[rank]
        )

    def in_network_of(self, rank, command):
        subprocess.run(["nsenter", f"--target={self.pid(rank)}", "--net", *command.split()], check=True)

    def log(self, rank):
        command = ["docker", "logs", self.names[rank]]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    def wait_for(self, check):
        eventually(lambda: all(f'"started": "{check}"' in self.log(rank) for rank in range(len(self.names))), check)

    def report(self, code):
        """Every node ends by itself, whatever became of the others."""
        self.go()
        docker_cli("wait", *self.names, timeout=1800)
        log = "".join(re.sub(r"(?m)^(?=.)", f"{rank}: ", self.log(rank)) for rank in range(len(self.names)))
        print(*(line[:300] for line in log.splitlines() if "@envforge" not in line), sep="\n")
        return run_envforge("validate", self.image, "--from-log=-", "--json", input=log, code=code).json


@pytest.fixture
def nodes(a100_image, debian, tmp_path):
    network = f"envforge-test-{uuid.uuid4().hex[:8]}"
    docker_cli("network", "create", "--internal", "--opt=com.docker.network.bridge.inhibit_ipv4=true", network)
    started = Nodes(network, a100_image, tmp_path)
    yield started
    subprocess.run(["docker", "rm", "--force", *started.names], capture_output=True)
    docker_cli("network", "rm", network)


def test_two_nodes_of_two_ranks_exchange_and_train(nodes):
    nodes.launch(2, "--only=gloo", "--only=cluster", gpus=2)
    report = nodes.report(1)
    checks = show(report, "gloo.pairs", "gloo.collectives", "gloo.training", "cluster.image", "cluster.gpus")
    for id in ("gloo.collectives", "gloo.training"):
        assert (checks[id]["status"], checks[id]["detail"][:23]) == ("pass", "4 gloo ranks on 2 nodes")
    assert {checks[id]["status"] for id in ("packages.lock", "gloo.pairs", "cluster.image", "cluster.nodes")} == {
        "pass"
    }
    assert failures_of(report) == {"cluster.gpus": "gpu-not-visible"}
    assert (report["level"], report["hardware"]["nodes"], report["hardware"]["nccl_ranks"]) == ("failed", 2, 0)


def test_a_killed_rank_is_named_and_not_those_that_it_took_down(nodes):
    nodes.launch(2, "--only=gloo.training", "--only=user", "--check=true", gpus=2)
    nodes.go()
    os.kill(rank_of("gloo.training", nodes.pid(1)), signal.SIGKILL)
    checks = show(nodes.report(1), "gloo.training")
    assert verdict(checks["gloo.training"]) == ("fail", "host-oom-kill", ["n1"])
    assert re.match("on n1: rank [23]: killed by SIGKILL", checks["gloo.training"]["detail"])
    assert checks["user.1"]["status"] == checks["cluster.nodes"]["status"] == "pass"


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("fault", ["killed", "partitioned"])
def test_of_three_nodes_the_one_that_goes_is_named(nodes, fault, victim):
    nodes.launch(3, "--only=user", "--check=sleep 600", "--timeout=90")
    nodes.go()
    nodes.wait_for("user.1")
    if fault == "killed":
        docker_cli("kill", nodes.names[victim])
    else:
        nodes.in_network_of(victim, "ip link set eth0 down")
    checks = show(nodes.report(1), "cluster.nodes")
    cause = "node-lost" if fault == "killed" else "node-unreachable"
    assert verdict(checks["cluster.nodes"]) == ("fail", cause, [f"n{victim}"])
    assert checks["user.1"]["status"] == "skip"


def test_a_node_that_is_cut_off_from_the_start_is_named(nodes):
    nodes.launch(3, "--only=gloo.collectives", "--timeout=30")
    nodes.in_network_of(1, "ip link set eth0 down")
    assert verdict(show(nodes.report(1), "cluster.nodes")["cluster.nodes"]) == ("fail", "node-unreachable", ["n1"])


def test_a_slow_node_is_named(nodes):
    nodes.launch(3, "--only=gloo.pairs")
    nodes.in_network_of(1, "tc qdisc add dev eth0 root tbf rate 80mbit burst 64kb latency 100ms")
    assert verdict(show(nodes.report(0), "gloo.pairs")["gloo.pairs"]) == ("warn", "node-slow", ["n1"])


def test_two_nodes_with_no_route_between_them_are_named(nodes):
    nodes.launch(3, "--only=gloo.pairs", "--only=gloo.collectives", "--timeout=90")
    nodes.in_network_of(1, f"ip route add blackhole {nodes.address(2)}")
    checks = show(nodes.report(1), "gloo.pairs", "gloo.collectives")
    assert (checks["gloo.pairs"]["status"], checks["gloo.pairs"]["nodes"]) == ("fail", ["n1", "n2"])
    assert checks["gloo.collectives"]["status"] == "skip"


def test_a_node_with_other_packages_and_a_small_shm_is_named(nodes):
    nodes.write(3, "--only=launch.shm")
    nodes.start()
    nodes.start("--shm-size=64m")
    nodes.start(first="rm -r /opt/envforge/lib/python3*/site-packages/einops-*.dist-info")
    checks = show(nodes.report(1), "launch.shm", "cluster.image")
    assert verdict(checks["launch.shm"]) == ("fail", "shm-too-small", ["n1"])
    assert verdict(checks["cluster.image"]) == ("fail", "nodes-differ", ["n2"])
    assert "n2 has einops missing" in checks["cluster.image"]["detail"]


def test_on_python_38_with_torch_1_11(nodes, base_image, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("old")
    subprocess.run([sys.executable, REPO / "scripts/conda_install.py", prefix, "python=3.8"], check=True)
    install = [find_uv_bin(), "pip", "install", "--quiet", "--system-certs", "--python", prefix / "bin/python"]
    subprocess.run([*install, "torch==1.11.0"], check=True)
    nodes.image = base_image
    nodes.write(2, "--only=gloo.pairs", "--only=gloo.collectives", f"--interpreter={prefix}/bin/python", gpus=2)
    for _ in range(2):
        nodes.start(f"--volume={prefix}:{prefix}:ro")
    report = nodes.report(0)
    checks = show(report, "gloo.pairs", "gloo.collectives")
    assert (report["versions"]["python"][:4], report["versions"]["torch"], failures_of(report)) == (
        "3.8.",
        "1.11.0",
        {},
    )
    assert checks["gloo.pairs"]["status"] == checks["gloo.collectives"]["status"] == "pass"
