"""Every check passes on a healthy machine, through the real command. The slowest tests, named to start first."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import yaml

from envforge.probe.checks import DECLARED
from envforge.probe.checks.launchers import PACKAGE_OF

ENVFORGE = [sys.executable, "-m", "envforge"]
ON_THE_CPU = ("packages", "launch", "torch", "libraries", "toolchain", "deepspeed", "ops", "gloo", "config", "user")
# tests/e2e starts a job on the CPU under the other two launchers.
OF_A_JOB = ("job.certificates", "job.imports", "job.accelerate")
ON_GPUS = ("gpu", "nccl")
ON_A_CLUSTER = ("gloo.pairs", "nccl.pairs", "nccl.transport", "cluster.efa")


def envforge(*arguments, code=0, **options):
    done = subprocess.run([*ENVFORGE, *arguments], capture_output=True, text=True, **options)
    print(done.stderr)
    assert done.returncode == code, done.stdout
    return done.stdout


def report_of(*arguments, only=(), **options):
    report = json.loads(envforge(*arguments, *(f"--only={name}" for name in only), "--json", **options))
    return report, {check["id"]: check for check in report["checks"]}


def not_passed(checks, *groups):
    return {id: check["status"] for id, check in checks.items() if id.startswith(groups) and check["status"] != "pass"}


def test_the_cpu_validation_with_no_stand_in(tmp_path):
    bare = {name: value.replace("/stand-in:", "") for name, value in os.environ.items() if name != "LD_PRELOAD"}
    del bare["STAND_IN_NAME"]
    (tmp_path / "ds.json").write_text('{"zero_optimization": {"stage": 2}}')
    flags = (f"--gpu=sm{os.environ['STAND_IN_SM']}", f"--deepspeed-config={tmp_path}/ds.json", "--check=true")
    report, checks = report_of("doctor", *flags, only=ON_THE_CPU + OF_A_JOB + ON_GPUS, env=bare)
    assert {check["status"] for id, check in checks.items() if id.startswith(ON_GPUS)} == {"skip"}
    assert set(not_passed(checks, *ON_THE_CPU, "job")) <= {
        "packages.lock",
        "packages.extensions",
        "launch.memlock",
        "config.batch",
        "job.entry-point",
        "job.imports",
    }
    assert (report["level"], report["hardware"]["gpus"]) == ("cpu", [])


def test_two_cards_pass_every_check_and_are_no_evidence():
    report, checks = report_of("doctor", "--timeout=200", only=ON_GPUS)
    assert {check.id for check in DECLARED if check.id.startswith(ON_GPUS)} - set(checks) <= set(ON_A_CLUSTER)
    # The stand-in has no kernel driver, and host memory is slower than a card's.
    assert not_passed(checks, *ON_GPUS) == {"gpu.device-files": "skip", "gpu.bandwidth": "warn"}
    assert (report["level"], report["hardware"]["nccl_ranks"]) == ("cpu", 2)
    assert "unproved: gpu.device-files did not run" in report["summary"]
    for id, shown in {
        "gpu.driver": "driver 999.99.99",
        "gpu.health": "ECC, SRAM, row remaps, recovery action, throttling, PCIe width, NVLinks, fabric state on any",
        "gpu.kernels": "convolution, attention are right on every card, forward and backward, in fp32, fp16, bf16",
        "gpu.fused-optimizers": "fused_adam (fp32, fp16, bf16), fused_lamb (fp32, fp16), fused_lion (fp32, fp16, bf16)",
        "gpu.peer-to-peer": "all 2 ordered pairs",
        "gpu.bandwidth": "copies between cards",
        "nccl.collectives": "all_to_all, send_recv, barrier; the reductions also in fp16 and bf16",
        "nccl.training": "with and without offload",
    }.items():
        assert shown in checks[id]["detail"]
    assert checks["nccl.training"]["detail"].endswith("in fp32, fp16 with loss scaling, bf16")


def test_an_ordinary_job_runs_on_two_cards_under_each_launcher():
    _, checks = report_of("doctor", "--timeout=200", only=("job.torchrun", "job.deepspeed", "job.accelerate"))
    assert not_passed(checks, "job") == {"job.entry-point": "skip"}
    assert {checks[f"job.{name}"]["detail"].partition(":")[0] for name in PACKAGE_OF} == {"2 rank(s) on GPUs"}
    assert "torch.compile" in checks["job.torchrun"]["detail"]


def on_nodes(count, *flags, code=0, **more):
    """Each node runs what a pod would, and has one card of the stand-in's."""
    on = ("--on=kubernetes", f"--nodes={count}", "--gpus-per-node=1", "--dry-run")
    _, config, job = yaml.safe_load_all(envforge("validate", "image", *on, *flags))
    shell, option, script, *arguments = job["spec"]["template"]["spec"]["containers"][0]["command"]
    command = [shell, option, script.partition("\n")[2].replace("$$", "$"), *arguments]
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "STAND_IN_CARDS": "1"}
    nodes = []
    for rank in range(count):
        variables = {
            **os.environ,
            **place,
            **more,
            "NODE_RANK": str(rank),
            "NODE_NAME": f"n{rank}",
            "NCCL_HOSTID": f"n{rank}",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        nodes.append(subprocess.Popen(command, env=variables, **pipes))
        with nodes[-1].stdin:
            nodes[-1].stdin.write(config["data"]["stdin"])
    with ThreadPoolExecutor(count) as readers:
        log = "".join(readers.map(lambda node: node.stdout.read(), nodes))
    print(*(line for line in log.splitlines() if "@envforge" not in line), sep="\n")
    return report_of("validate", "image", "--from-log=-", input=log, code=code)


def test_two_nodes_of_one_card():
    over_nccl = ("nccl.collectives", "nccl.training", "nccl.bandwidth")
    report, checks = on_nodes(2, *(f"--only={id}" for id in (*ON_A_CLUSTER, *over_nccl, "cluster")))
    assert not_passed(checks, "gloo", "cluster", *ON_GPUS) == {"cluster.efa": "skip"}
    assert {checks[id]["detail"].partition(":")[0] for id in over_nccl} == {"2 nccl ranks on 2 nodes"}
    assert (report["hardware"]["transport"], report["hardware"]["nccl_ranks"]) == ("Socket", 2)
    assert all(node["busbw"]["nccl"] > 0 for node in report["nodes"])


def test_one_card_takes_two_ranks_and_counts_as_one(machine):
    machine(cards=1)
    only = ("nccl.collectives", "nccl.training", "nccl.bandwidth", "gpu.peer-to-peer")
    report, checks = report_of("doctor", "--timeout=200", only=only)
    assert not_passed(checks, *ON_GPUS) == {"nccl.bandwidth": "skip", "gpu.peer-to-peer": "skip"}
    assert {checks[id]["detail"].partition(":")[0] for id in only[:2]} == {"2 nccl ranks sharing one card"}
    assert (report["hardware"]["nccl_ranks"], len(report["hardware"]["gpus"])) == (1, 1)
    assert "2 NCCL ranks sharing one card" in report["summary"]


def test_a_secret_is_masked_where_the_checks_run():
    """Also those that no --env names, as a Kubernetes Secret's are."""
    secrets = {"HF_TOKEN": "hf_Zq7xW3kPv9Lm2RtB5nYc8HdF", "DATABASE_PASSWORD": "only letters"}
    _, checks = report_of(
        "doctor", "--check=env; false", "--env=OTHER=Kp4Xw9Zr2Tb7Qm", only=["user"], code=1, env=os.environ | secrets
    )
    assert all(f"{name}=***\n" in checks["user.1"]["log"] for name in (*secrets, "OTHER"))
    assert "STAND_IN_NAME=NVIDIA" in checks["user.1"]["log"]


def test_a_node_that_fails_and_then_dies_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, after_import\n"
        "if os.environ['NODE_RANK'] == '1':\n"
        "    after_import.plant('torch.distributed', 'broadcast = None')\n"
    )
    # The command's grandparent is the node's supervisor.
    die = '[ "$NODE_NAME" = n0 ] || kill -KILL $(cut -d " " -f 4 /proc/$PPID/stat)'
    flags = ("--only=nccl.collectives", "--only=user", f"--check={die}", "--timeout=30")
    _, checks = on_nodes(2, *flags, code=1, PYTHONPATH=f"{tmp_path}:{os.environ['PYTHONPATH']}")
    assert (checks["nccl.collectives"]["status"], checks["nccl.collectives"]["nodes"]) == ("fail", ["n1"])
    assert (checks["cluster.nodes"]["cause"], checks["cluster.nodes"]["nodes"]) == ("node-lost", ["n1"])
