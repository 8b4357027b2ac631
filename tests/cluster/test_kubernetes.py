"""A real API server, and one kubelet: so every pod is on one machine, in a network namespace of its own."""

import json
import shlex
import shutil
from pathlib import Path

import kubernetes_lab
import pytest
from kubernetes_lab import NAMESPACE, kubectl
from lab import eventually
from outcomes import AWKWARD, ranks_in, show, verdict
from support import run_envforge

pytestmark = pytest.mark.long
WHERE = ("--on=kubernetes", f"--namespace={NAMESPACE}", "--toleration=gpus=yes:NoSchedule", "--claim=opt:/opt:ro")
ON = (*WHERE, "--nodes=2", "--gpus-per-node=1")
WAITING = ("--only=user", "--check=sleep 6000")


@pytest.fixture(scope="module")
def cluster(new_lab, debian, conda_tools, image):
    debian(containerd="containerd")
    tools = conda_tools(*kubernetes_lab.PACKAGES)
    with new_lab() as lab:
        kubernetes_lab.start(lab, tools, image)
        yield lab


@pytest.fixture
def lab(cluster):
    """Whatever a test does, nothing of the job may be left."""
    yield cluster
    assert not kubectl(cluster, "get", "jobs,services,configmaps", "--selector=envforge/job")
    eventually(lambda: not kubectl(cluster, "get", "pods"), "the pods to go")


def pod(lab, index):
    found = kubectl(lab, "get", "pods", f"--selector=batch.kubernetes.io/job-completion-index={index}", "-o=json")
    return json.loads(found)["items"][0]


def network_of(lab, pod):
    spaces = lab.run("ls", "/run/netns").split()
    return next(space for space in spaces if f" {pod['status']['podIP']}/" in lab.run("ip", "-n", space, "address"))


def test_the_checks_run_in_pods_with_all_that_passes_through(lab, image, cwd):
    flags = [
        *("--node-selector=kubernetes.io/hostname=hub", "--pull-secret=login", "--resource=rdma/hca=1"),
        *("--label=team=1e3", "--annotation=note=y", "--kube-context=lab", "--shm-size=1500m", "--read-only"),
        *(f"--env=NOTE={AWKWARD}", f'--check=[ "$NOTE" = {shlex.quote(AWKWARD)} ] && [ ${{#NOTE}} = {len(AWKWARD)} ]'),
        *("--only=user", "--only=launch", "--only=gloo"),
    ]
    with lab.envforge("validate", image, *ON, *flags, "--json", cwd=cwd) as job:
        report = job.ends(0).json
    ids = ("launch.shm", "launch.memlock", "gloo.pairs", "gloo.collectives", "gloo.training", "cluster.image", "user.1")
    checks = show(report, *ids, "cluster.nodes")
    assert {checks[id]["status"] for id in ids} == {"pass"}
    assert "1500 MB" in checks["launch.shm"]["detail"]
    assert (checks["cluster.nodes"]["cause"], report["hardware"]["nodes"]) == ("nodes-share-a-machine", 1)


def test_manifests_applied_by_hand_are_read_back(lab, image):
    manifests = run_envforge("validate", image, *ON, "--only=gloo.collectives", "--dry-run").stdout
    kubectl(lab, "apply", "--filename=-", input=manifests)
    kubectl(lab, "wait", "--for=condition=Complete", "--timeout=10m", "job", "--selector=envforge/job")
    log = kubectl(lab, "logs", "--prefix", "--tail=-1", "--ignore-errors", "--selector=envforge/job")
    kubectl(lab, "delete", "--filename=-", input=manifests)
    report = run_envforge("validate", image, "--from-log=-", "--json", input=log).json
    assert show(report, "gloo.collectives")["gloo.collectives"]["status"] == "pass"


def test_a_pending_job_shows_why_and_ctrl_c_removes_it(lab, image, cwd):
    with lab.envforge("validate", image, *ON, "--node-selector=pool=absent", cwd=cwd) as job:
        job.says("didn't match Pod's node affinity/selector")
        job.interrupt()
        job.ends(130)


def test_what_the_server_refuses_is_exit_4_and_leaves_nothing(lab, image, cwd):
    with lab.envforge("validate", image, *ON, "--resource=rdma/hca=many", cwd=cwd) as job:
        assert "quantities must match" in job.ends(4).stderr


def test_a_pod_that_finds_no_room_is_named(lab, image, cwd):
    with lab.envforge(
        "validate", image, *WHERE, "--nodes=2", "--gpus-per-node=8", "--timeout=60", "--json", cwd=cwd
    ) as job:
        check = show(job.ends(1).json, "cluster.nodes")["cluster.nodes"]
    assert (check["cause"], len(check["nodes"])) == ("node-never-started", 1)
    assert "Insufficient nvidia.com/gpu" in check["detail"]


def test_an_image_that_cannot_be_pulled_is_said_to_be(lab, image, cwd):
    with lab.envforge("validate", f"{image}-absent", *ON, "--timeout=20", "--json", cwd=cwd) as job:
        report = job.ends(1).json
    assert "image" in show(report, "cluster.nodes")["cluster.nodes"]["detail"].partition("never started")[2]
    assert not [check for check in report["checks"] if check["status"] == "pass"]


@pytest.mark.parametrize(("fault", "cause"), [("deleted", "node-lost"), ("partitioned", "node-unreachable")])
def test_a_pod_that_goes_is_named(lab, image, cwd, fault, cause):
    flags = (*WHERE, "--nodes=3", "--gpus-per-node=0", *WAITING, "--timeout=120", "--json")
    with lab.envforge("validate", image, *flags, cwd=cwd) as job:
        job.says("user.1")
        victim = pod(lab, 1)
        if fault == "deleted":
            kubectl(lab, "delete", "pod", victim["metadata"]["name"])
        else:
            lab.run("ip", "-n", network_of(lab, victim), "link", "set", "eth0", "down")
        checks = show(job.ends(1).json, "cluster.nodes")
    assert verdict(checks["cluster.nodes"]) == ("fail", cause, ["hub/1"])


def test_training_runs_as_the_user_asked_for(lab, image, cwd):
    shutil.copy(Path(__file__).with_name("train.py"), cwd)
    kubectl(lab, "create", "secret", "generic", "notes", f"--from-literal=NOTE={AWKWARD}")
    flags = (f"--project={cwd}", "--user=1234:1234", "--env-secret=notes", "--json")
    with lab.envforge("run", image, *ON, *flags, "--", "train.py", AWKWARD, cwd=cwd) as job:
        submitted = job.ends(0).json
    eventually(lambda: "Running" not in kubectl(lab, "get", "jobs"), "the job")
    print(log := kubectl(lab, "logs", "--tail=-1", "--selector=envforge/job"))
    followed = lab.run(*shlex.split(submitted["follow"]))
    lab.run(*shlex.split(submitted["cancel"]))
    said = {"total": 3, "arguments": [AWKWARD], "uid": 1234, "note": AWKWARD}
    assert (ranks_in(log), ranks_in(followed)) == ({0: said, 1: said}, {0: said})


PREFLIGHT = (*WHERE, "--preflight", "--json")


def test_training_follows_a_preflight_with_a_sites_class_account_and_file(lab, image, cwd):
    handler = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "own"}, "handler": "runc"}
    kubectl(lab, "create", "--filename=-", input=json.dumps(handler))
    kubectl(lab, "create", "serviceaccount", "trainer")
    # /run is the lab's own, so the file is on the node alone.
    lab.run("sh", "-c", "echo TRAINED >/run/note.txt")
    flags = ("--nodes=2", "--gpus-per-node=0", "--runtime-class=own", "--service-account=trainer", "--exclude=other")
    script = run_envforge("run", image, *WHERE, *flags, "--mount=/run/note.txt", "--dry-run", "--", "true").stdout
    assert "type: File" in script
    with lab.envforge(
        "run", image, *PREFLIGHT, *flags, "--mount=/run/note.txt", "--", "cat", "/run/note.txt", cwd=cwd
    ) as job:
        answer = job.ends(0).json
    kubectl(lab, "wait", "--for=condition=Complete", "--timeout=5m", "job", "--selector=envforge/job")
    log, spec = kubectl(lab, "logs", "--tail=-1", "--selector=envforge/job"), pod(lab, 0)["spec"]
    lab.run(*shlex.split(answer["cancel"]))
    assert (answer["preflight"], log.count("TRAINED\n")) == ("passed", 2)
    assert (spec["runtimeClassName"], spec["serviceAccountName"]) == ("own", "trainer")


def test_after_a_preflight_one_failure_still_ends_the_whole_job(lab, image, cwd):
    command = ("--", "sh", "-c", '[ "$RANK" = 1 ] || sleep 6000; exit 1')
    with lab.envforge("run", image, *PREFLIGHT, "--nodes=2", "--gpus-per-node=0", *command, cwd=cwd) as job:
        answer = job.ends(0).json
    kubectl(lab, "wait", "--for=condition=Failed", "--timeout=5m", "job", "--selector=envforge/job")
    lab.run(*shlex.split(answer["cancel"]))


@pytest.mark.parametrize(
    ("fault", "id", "cause"),
    [
        ("tc -n {} qdisc add dev eth0 root tbf rate 80mbit burst 64kb latency 100ms", "gloo.pairs", "node-slow"),
        ("ip -n {} link set eth0 down", "cluster.nodes", "node-unreachable"),
    ],
    ids=["slow", "cut"],
)
def test_a_preflight_names_a_slow_or_cut_off_pod(lab, image, cwd, fault, id, cause):
    flags = ("--nodes=3", "--gpus-per-node=0", "--preflight-timeout=60")
    with lab.envforge("run", image, *PREFLIGHT, *flags, "--", "sleep", "6000", cwd=cwd) as job:
        eventually(lambda: kubectl(lab, "get", "pods").count(" Running ") == 3, "the pods")
        lab.run(*fault.format(network_of(lab, pod(lab, 1))).split())
        answer = job.ends(1).json
    assert verdict(show(answer["report"], id)[id])[1:] == (cause, ["hub/1"])
    assert answer["exclude"] == ["hub"]


def test_an_excluded_node_gets_no_pod(lab, image, cwd):
    with lab.envforge("validate", image, *ON, "--exclude=hub", cwd=cwd) as job:
        job.says("didn't match Pod's node affinity/selector")
        job.interrupt()
        job.ends(130)
