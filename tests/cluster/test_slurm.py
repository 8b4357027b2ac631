"""A real Slurm of two nodes, with Apptainer."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import slurm_lab
from lab import eventually, processes_beside, rank_of
from outcomes import AWKWARD, ranks_in, show, verdict
from support import run_envforge
from uv import find_uv_bin

pytestmark = pytest.mark.long
ON = ("--on=slurm", "--nodes=2", "--gpus-per-node=1")


@pytest.fixture(scope="module")
def cluster(new_lab, debian, conda_tools):
    debian(**slurm_lab.PACKAGES)
    conda_tools("apptainer")
    with new_lab() as lab:
        slurm_lab.start(lab)
        yield lab


@pytest.fixture
def lab(cluster):
    """Whatever a test does, the job must be gone from the queue and from the nodes."""
    before = {name: len([*processes_beside(cluster.hosts[name])]) for name in ("n1", "n2")}
    yield cluster
    cluster.run("ip", "link", "set", "n2", "up")
    eventually(lambda: not cluster.run("squeue", "--noheader"), "an empty queue")
    slurm_lab.wait_until_idle(cluster)
    eventually(lambda: all(len([*processes_beside(cluster.hosts[n])]) <= before[n] for n in before), "quiet nodes")


@pytest.fixture(scope="module")
def sif(cluster, image):
    cluster.run("apptainer", "pull", "train.sif", f"docker://{image}")
    return cluster.folder / "train.sif"


def test_a_whole_validation_is_attached_to_the_digest_that_ran(lab, image, cwd):
    flags = ("--on=slurm", "--nodes=2", "--gpus-per-node=0", "--partition=main", "--attach", "--plain-http", "--json")
    with lab.envforge("validate", image, *flags, cwd=cwd) as job:
        report = job.ends(0).json
    checks = show(report, "gloo.pairs", "gloo.collectives", "gloo.training", "cluster.image", "cluster.nodes")
    assert {checks[id]["status"] for id in ("toolchain.fused-adam", "gloo.training", "cluster.nodes")} == {"pass"}
    assert (report["level"], [node["name"] for node in report["nodes"]]) == ("cpu", ["n1", "n2"])
    assert not list(cwd.iterdir())
    with lab.envforge("verify", image, "--gpu=a100", "--accept=cpu", "--plain-http", "--json", cwd=cwd) as job:
        verified = job.ends(0).json
    assert verified["reference"].endswith(report["subject"]["digest"])
    assert verified["evidence"][0]["hardware"]["nodes"] == 2


def test_a_folder_is_validated_and_trains_with_no_container(lab, cwd, tmp_path):
    cache = [f"--cache-dir={os.environ.get('FOLDER_CACHE') or tmp_path}/envforge/install"]
    run_envforge("install", env := tmp_path / "env", "--gpu=a100", "--ops=none", "--no-validate", *cache, cwd=cwd)
    on = ("--on=slurm", "--nodes=2", "--gpus-per-node=0", "--json")
    with lab.envforge("validate", env, *on, "--only=gloo.collectives", "--only=packages", cwd=cwd) as job:
        report = job.ends(0).json
    checks = show(report, "gloo.collectives", "packages.lock", "cluster.image")
    assert {checks[id]["status"] for id in ("gloo.collectives", "packages.lock", "cluster.image")} == {"pass"}
    assert (report["subject"]["kind"], report["hardware"]["nodes"]) == ("environment", 2)

    shutil.copy(Path(__file__).with_name("train.py"), cwd)
    with lab.envforge("run", env, *on, f"--env=NOTE={AWKWARD}", "--", "python", "train.py", cwd=cwd) as job:
        submitted = job.ends(0).json
    eventually(lambda: not lab.run("squeue", "--noheader"), "the job")
    print(log := (cwd / submitted["follow"].split()[-1]).read_text())
    said = {"total": 3, "arguments": [], "uid": os.getuid(), "note": AWKWARD}
    assert ranks_in(log) == dict.fromkeys(range(2), said)


def test_a_job_that_asked_for_gpus_and_got_none_fails(lab, sif, cwd):
    with lab.envforge("validate", sif, *ON, "--only=gpu", "--json", cwd=cwd) as job:
        checks = show(job.ends(1).json, "gpu.count")
    assert verdict(checks["gpu.count"]) == ("fail", "gpu-not-visible", ["n1", "n2"])


def test_a_script_submitted_by_hand_is_read_back(lab, sif, cwd, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("raise SystemExit('the PYTHONPATH of the host leaked in')")
    own = (
        f"--env=NOTE={AWKWARD}",
        f'--check=[ $$ -gt 0 ] && printf %s "$NOTE" >{cwd}/$(cat /proc/sys/kernel/hostname)',
        "--only=user",
    )
    flags = (*ON, *own, "--only=gloo.collectives", f"--sbatch-option=--comment={AWKWARD}", "--dry-run")
    script = run_envforge("validate", sif, *flags).stdout
    id = lab.run("env", f"PYTHONPATH={tmp_path}", "sbatch", "--parsable", "--wait", input=script, cwd=cwd).strip()
    assert lab.run("squeue", "--noheader", "--states=all", f"--job={id}", "--format=%k") == f"{AWKWARD}\n"
    report = run_envforge("validate", sif, "--from-log", *cwd.glob("*.log"), "--json").json
    assert show(report, "gloo.collectives")["gloo.collectives"]["status"] == "pass"
    assert (cwd / "n1").read_text() == (cwd / "n2").read_text() == AWKWARD


def test_a_pending_job_shows_why_and_ctrl_c_cancels_it(lab, sif, cwd):
    with lab.envforge("validate", sif, *ON, "--partition=closed", "--report=report.json", cwd=cwd) as job:
        job.says("PENDING (PartitionDown)")
        job.interrupt()
        job.ends(130)
    assert not lab.run("squeue", "--noheader")
    assert not list(cwd.iterdir())


def test_ctrl_c_ends_a_running_job(lab, sif, cwd):
    with lab.envforge("validate", sif, *ON, "--only=user", "--check=sleep 6000", cwd=cwd) as job:
        rank_of("user.1", lab.hosts["n2"])
        job.interrupt()
        job.ends(130)
    assert not list(cwd.iterdir())


def test_a_refusal_is_exit_4_in_slurms_words(lab, sif, cwd):
    with lab.envforge("validate", sif, *ON, "--partition=absent", cwd=cwd) as job:
        assert "invalid partition specified: absent" in job.ends(4).stderr


def test_a_killed_rank_is_named_whatever_the_profile_tells_sbatch(lab, sif, cwd, monkeypatch):
    monkeypatch.setitem(lab.environment, "SBATCH_JOB_NAME", "mine")
    monkeypatch.setitem(lab.environment, "SBATCH_OUTPUT", "/dev/null")
    with lab.envforge("validate", sif, *ON, "--only=gloo.training", "--json", cwd=cwd) as job:
        os.kill(rank_of("gloo.training", lab.hosts["n2"]), signal.SIGKILL)
        checks = show(job.ends(1).json, "gloo.training")
    assert verdict(checks["gloo.training"]) == ("fail", "host-oom-kill", ["n2"])


def test_a_partition_is_named(lab, sif, cwd):
    with lab.envforge(
        "validate", sif, *ON, "--only=user", "--check=sleep 600", "--timeout=90", "--json", cwd=cwd
    ) as job:
        rank_of("user.1", lab.hosts["n2"])
        lab.run("ip", "link", "set", "n2", "down")
        checks = show(job.ends(1).json, "cluster.nodes")
    assert verdict(checks["cluster.nodes"]) == ("fail", "node-lost", ["n2"])


def test_the_death_of_the_node_that_runs_the_script_is_not_blamed_on_the_other(lab, sif, cwd):
    with lab.envforge("validate", sif, *ON, "--only=user", "--check=sleep 600", "--json", cwd=cwd) as job:
        rank_of("user.1", lab.hosts["n2"])
        on_n1 = (pid for pid, _ in processes_beside(lab.hosts["n1"]))
        os.kill(min(pid for pid in on_n1 if Path(f"/proc/{pid}/comm").read_text() == "srun\n"), signal.SIGKILL)
        checks = show(job.ends(1).json, "cluster.nodes")
    assert verdict(checks["cluster.nodes"]) == ("fail", "node-lost", ["n1"])


def test_a_node_where_the_container_does_not_start_is_named(lab, sif, cwd, tmp_path):
    prolog = tmp_path / "prolog"
    prolog.write_text('#!/bin/sh\n[ "$SLURMD_NODENAME" != n2 ] || echo export APPTAINER_BIND=/only/on/n1\n')
    prolog.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(lab.environment, "SLURM_TASK_PROLOG", str(prolog))
        with lab.envforge("validate", sif, *ON, "--quick", "--timeout=60", "--json", cwd=cwd) as job:
            checks = show(job.ends(1).json, "cluster.nodes")
    assert verdict(checks["cluster.nodes"]) == ("fail", "node-never-started", ["n2"])
    assert "/only/on/n1" in checks["cluster.nodes"]["log"]


@pytest.fixture(scope="module")
def accelerate(tmp_path_factory):
    """Beside the image's own torch."""
    folder = tmp_path_factory.mktemp("accelerate")
    install = [
        find_uv_bin(),
        "pip",
        "install",
        "--quiet",
        "--system-certs",
        "--python-version=3.12",
        "--target",
        folder,
    ]
    subprocess.run([*install, "huggingface-hub", "safetensors", "pyyaml"], check=True)
    subprocess.run([*install, "--no-deps", "accelerate"], check=True)
    script = folder / "bin/accelerate"
    script.write_text("#!/usr/bin/env python\n" + script.read_text().partition("\n")[2])
    return f"--env=PYTHONPATH={folder}", f"--env=PATH={folder}/bin:/opt/envforge/bin:/usr/bin:/bin"


@pytest.mark.parametrize("launcher", ["torchrun", "accelerate", "deepspeed"])
def test_training_runs_under_each_launcher(lab, sif, cwd, launcher, request):
    shutil.copy(Path(__file__).with_name("train.py"), cwd)
    flags = [f"--launcher={launcher}", f"--project={cwd}", f"--env=NOTE={AWKWARD}", "--json"]
    flags += request.getfixturevalue("accelerate") if launcher == "accelerate" else []
    command = ("python", "train.py", "--name", AWKWARD)
    with lab.envforge(
        "run", sif, "--on=slurm", "--nodes=2", "--gpus-per-node=2", *flags, "--", *command, cwd=cwd
    ) as job:
        submitted = job.ends(0).json
    eventually(lambda: not lab.run("squeue", "--noheader"), "the job")
    print(log := (cwd / submitted["follow"].split()[-1]).read_text())
    assert lab.run("squeue", "--noheader", "--states=all", f"--job={submitted['id']}", "--format=%T") == "COMPLETED\n"
    said = {"total": 10, "arguments": ["--name", AWKWARD], "uid": os.getuid(), "note": AWKWARD}
    assert ranks_in(log) == dict.fromkeys(range(4), said)


PREFLIGHT = ("--on=slurm", "--nodes=2", "--preflight", "--json")
TRAINING = ("--", "echo", "TRAINED")


def log_of(lab, cwd):
    eventually(lambda: not lab.run("squeue", "--noheader"), "the job")
    (log,) = cwd.glob("*.log")
    print(*(line for line in log.read_text().splitlines() if "@envforge" not in line), sep="\n")
    return log.read_text()


def test_training_follows_a_preflight_that_passes(lab, sif, cwd):
    with lab.envforge("run", sif, *PREFLIGHT, "--gpus-per-node=0", *TRAINING, cwd=cwd) as job:
        assert job.ends(0).json["preflight"] == "passed"
    assert log_of(lab, cwd).count("TRAINED\n") == 2


def test_a_preflight_names_the_node_with_a_sick_card(lab, sif, cwd, tmp_path, stand_in, monkeypatch):
    prolog = tmp_path / "prolog"
    prolog.write_text('#!/bin/sh\n[ "$SLURMD_NODENAME" != n2 ] || echo export APPTAINERENV_STAND_IN_ECC=2\n')
    prolog.chmod(0o755)
    monkeypatch.setitem(lab.environment, "SLURM_TASK_PROLOG", str(prolog))
    with lab.envforge("run", sif, *PREFLIGHT, "--gpus-per-node=1", *stand_in, *TRAINING, cwd=cwd) as job:
        answer = job.ends(1).json
    checks = show(answer["report"], "gpu.health", "launch.cpus")
    assert verdict(checks["gpu.health"]) == ("fail", "gpu-unhealthy", ["n2"])
    assert answer["exclude"] == ["n2"] and "TRAINED\n" not in log_of(lab, cwd)


@pytest.mark.parametrize(("more", "cpus"), [([], 4), (["--sbatch-option=--exclusive"], 8), (["--cpus-per-node=6"], 6)])
def test_a_task_gets_four_cpus_for_each_gpu_or_all_that_it_was_given(lab, sif, cwd, more, cpus):
    flags = (*ON, *more, "--env=SLURM_CPUS_ON_NODE")
    with lab.envforge("run", sif, *flags, "--", "printenv", "SLURM_CPUS_ON_NODE", cwd=cwd) as job:
        job.ends(0)
    assert log_of(lab, cwd).count(f": {cpus}\n") == 2


def test_a_preflight_names_the_node_whose_link_is_cut(lab, sif, cwd):
    flags = ("--gpus-per-node=0", "--preflight-timeout=40")
    with lab.envforge("run", sif, *PREFLIGHT, *flags, *TRAINING, cwd=cwd) as job:
        eventually(lambda: any("@envforge:1 " in log.read_text() for log in cwd.glob("*.log")), "n2's first line")
        lab.run("ip", "link", "set", "n2", "down")
        answer = job.ends(1).json
    show(answer["report"], "cluster.nodes")
    lab.run("ip", "link", "set", "n2", "up")
    assert answer["exclude"] == ["n2"] and "TRAINED\n" not in log_of(lab, cwd)


def test_an_excluded_node_gets_no_job(lab, sif, cwd):
    flags = ("--on=slurm", "--nodes=1", "--gpus-per-node=0", "--exclude=n1", "--only=launch.shm", "--json")
    with lab.envforge("validate", sif, *flags, cwd=cwd) as job:
        assert [node["name"] for node in job.ends(0).json["nodes"]] == ["n2"]


def test_the_nodes_plugin_over_a_real_libfabric_with_no_cuda(lab, sif, cwd, tmp_path, conda_tools):
    libraries = conda_tools("libfabric") / "lib"
    code = b"int ncclNetPlugin_v9; int fi_version(void); int start(void) { return fi_version(); }"
    compiler = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnccl-net-ofi.so"]
    subprocess.run([*compiler, f"-L{libraries}", "-l:libfabric.so.1"], input=code, check=True)
    flags = ("--on=slurm", "--nodes=1", "--gpus-per-node=0", "--only=cluster.plugin", "--json")
    for paths, cause, detail in (
        ([tmp_path], "net-plugin-broken", f"Name the file that is there: {tmp_path}/libnccl-net-ofi.so"),
        ([tmp_path / "libnccl-net-ofi.so"], "net-plugin-broken", "libfabric.so.1: cannot open"),
        ([tmp_path / "libnccl-net-ofi.so", libraries], "efa-misconfigured", "was built without CUDA"),
    ):
        with lab.envforge("validate", sif, *flags, *(f"--net-plugin={path}" for path in paths), cwd=cwd) as job:
            check = show(job.ends(1).json, "cluster.plugin")["cluster.plugin"]
        assert (check["cause"], detail in check["detail"]) == (cause, True)
