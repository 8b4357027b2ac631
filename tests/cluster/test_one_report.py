"""From the nodes' output to one report, on simulated results."""

import itertools
import math
import tarfile

import pytest
from click.testing import CliRunner
from registry_support import running_registry
from simulation import IMAGE, Simulation, description
from support import checks_of, docker_cli

from envforge.api import CheckOptions, InputError, list_images, read_validation
from envforge.cli import cli
from envforge.probe.protocol import pairing


@pytest.fixture(scope="module")
def job():
    return description()


def read(simulation):
    report = read_validation(IMAGE, simulation.lines())
    return report, {check.id: check for check in report.checks}


def test_512_nodes_with_five_faults_take_no_more_rows_than_two(envforge, job, tmp_path):
    cluster = Simulation(job, 512)
    cluster.set_links(300, 21)
    cluster.facts(17)["driver"] = "570.86.15"
    cluster.facts(44)["gpus"] = cluster.facts(44)["gpus"][:7]
    for rank in range(100, 300):
        cluster.result(rank, "launch.shm").update(status="fail", cause="shm-too-small", detail=f"{rank} MB free")
    cluster.result(511, "ops.load").update(status="fail", detail="killed by SIGILL", log="line\n" * 3000)
    (tmp_path / "log").write_text("".join(cluster.lines()))
    ran = envforge("validate", IMAGE, "--from-log=log", "--json", "--report=report.md", code=1)
    print(ran.stderr)
    checks = checks_of(ran.json)
    assert list(checks) == list(read(Simulation(job, 2))[1])
    assert len(ran.stderr.splitlines()) < 100
    assert len((tmp_path / "report.md").read_text()) < 6000
    named = {id: check["nodes"] for id, check in checks.items() if check["nodes"]}
    assert named.pop("launch.shm") == [f"gpu{rank}" for rank in range(100, 300)]
    assert named == {
        "nccl.pairs": ["gpu300"],
        "cluster.driver": ["gpu017"],
        "cluster.gpus": ["gpu044"],
        "ops.load": ["gpu511"],
    }
    assert all(name in ran.stderr for name in ("gpu300", "gpu017", "gpu044", "gpu511", "and 194 more"))
    assert ran.json["nodes"][300]["busbw"]["nccl"] == 21


def test_a_healthy_cluster_says_what_ran(job):
    report, _ = read(Simulation(job, 4))
    assert report.level == "gpu"
    assert "32 x h100, driver 580.65.06, 32 NCCL rank(s), 4 nodes, over IB." in report.summary


def test_a_job_that_asked_for_gpus_and_got_none_fails():
    cluster = Simulation(description(CheckOptions(only=("cluster",))), 2)
    for rank in range(2):
        cluster.facts(rank).update(gpus=[], driver=None)
    report, checks = read(cluster)
    assert (report.level, checks["cluster.gpus"].cause) == ("failed", "gpu-not-visible")


def test_a_check_that_one_node_skipped_is_no_pass(job):
    cluster = Simulation(job, 4)
    cluster.result(2, "gpu.fused-optimizers").update(status="skip", detail="no op is prebuilt")
    report, checks = read(cluster)
    assert (report.level, checks["gpu.fused-optimizers"].detail) == ("cpu", "on gpu002: no op is prebuilt")


@pytest.mark.parametrize("size", [*range(2, 20), 511, 512, 513])
def test_pairs_are_mutual_and_new_in_log_n_rounds(size):
    rounds = range(pairing.rounds(size))
    assert len(rounds) <= math.ceil(math.log2(size)) + 1
    for node in range(size):
        met = {round_: other for round_ in rounds if (other := pairing.partner(node, size, round_)) is not None}
        assert all(pairing.partner(other, size, round_) == node != other for round_, other in met.items())
        assert len(set(met.values())) == len(met) >= min(2, size - 1)


@pytest.mark.parametrize(("busbw", "cause"), [(40, "node-slow"), (None, "node-unreachable")])
def test_a_bad_node_is_named_and_never_its_partners(job, busbw, cause):
    for size, victim in [(count, rank) for count in (3, 4, 5) for rank in range(count)]:
        cluster = Simulation(job, size)
        cluster.set_links(victim, busbw)
        check = read(cluster)[1]["nccl.pairs"]
        assert (check.cause, check.nodes) == (cause, (f"gpu{victim:03}",))


def test_a_node_under_the_floor_fails(job):
    cluster = Simulation(job | {"plan": job["plan"] | {"min_busbw": 150}}, 4)
    cluster.set_links(1, 140)
    check = read(cluster)[1]["nccl.pairs"]
    assert (check.status, check.cause, check.nodes) == ("fail", "bandwidth-too-low", ("gpu001",))


TRAINING, READY = {"started": "nccl.training"}, {"stage": "ready"}


@pytest.mark.parametrize(
    ("stops", "cause", "named"),
    [
        ([([2], None, {}), ([0, 1, 3], {"stage": "reached"}, {})], "node-never-started", [2]),
        ([([0], None, {}), ([1, 2, 3], READY, {})], "node-never-started", [0]),
        ([([1], READY, {}), ([0, 2, 3], {"stage": "reached"}, {})], "node-unreachable", [1]),
        ([([0], {"stage": "reached"}, {}), ([1, 2, 3], READY, {})], "node-unreachable", [0]),
        ([([1, 3], TRAINING, {}), ([0, 2], TRAINING, {"lost": [1, 3]})], "node-lost", [1, 3]),
        ([([0], TRAINING, {}), ([1, 2, 3], TRAINING, {"lost": [0]})], "node-lost", [0]),
        ([([3], TRAINING, {"lost": [0]}), ([0, 1, 2], TRAINING, {"lost": [3]})], "node-unreachable", [3]),
        ([([0], TRAINING, {"lost": [1, 2, 3]}), ([1, 2, 3], TRAINING, {})], "node-unreachable", [0]),
        ([([0, 1, 2, 3], TRAINING, {})], "node-lost", [0, 1, 2, 3]),
    ],
)
def test_the_node_at_fault_is_named_and_not_those_that_waited(job, stops, cause, named):
    cluster = Simulation(job, 4)
    for ranks, at, ending in stops:
        cluster.stop(ranks, at, **ending)
    report, checks = read(cluster)
    assert (checks["cluster.nodes"].cause, checks["cluster.nodes"].nodes) == (cause, tuple(f"gpu{n:03}" for n in named))
    assert (report.level, checks["nccl.training"].status) == ("failed", "skip")


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("no python is on PATH", "python-missing"),
        ("ModuleNotFoundError: No module named 'torch'", "torch-missing"),
        ("mktemp: failed to create directory: No space left on device", "disk-full"),
        ("Killed  srun sh -c 'echo \"no python is on PATH\"'", "node-never-started"),
    ],
)
def test_a_node_that_stops_by_itself_gives_its_own_cause(job, said, cause):
    (cluster := Simulation(job, 2)).stop([0], {"stage": "reached"})
    cluster.stop([1], None)
    assert read_validation(IMAGE, [*cluster.lines(), f"1: {said}"]).checks[-1].cause == cause


@pytest.mark.parametrize(
    ("said", "what"),
    [
        ([], "died, hung or was cut off as it started"),
        (["1: Traceback (most recent call last):\n", "1: OSError: libcudnn.so.9\n"], "could not import torch"),
    ],
)
def test_torch_is_blamed_only_where_a_node_raised_an_error(job, said, what):
    (cluster := Simulation(job, 2)).stop([0], {"stage": "reached"})
    cluster.stop([1], cluster.events[1][0])
    assert f"gpu001: {what}" in read_validation(IMAGE, [*cluster.lines(), *said]).checks[-1].detail


def test_a_job_that_never_ends_still_fails_on_its_cards(job):
    (cluster := Simulation(job, 2)).stop([0, 1], TRAINING)
    report, _ = read(cluster)
    assert (report.level, [card.family for card in report.hardware.gpus]) == ("failed", ["h100"] * 16)


def test_a_report_from_a_log_bears_the_jobs_date_and_never_a_future_one(job):
    cluster = Simulation(job, 2)
    cluster.events[0][0]["at"] = 1_700_000_000
    assert read(cluster)[0].created == "2023-11-14T22:13:20+00:00"
    cluster.events[0][0]["at"] = 4_102_444_800
    assert read(cluster)[0].created < "2100"


def test_a_log_is_read_only_with_the_config_that_its_job_had(job, tmp_path):
    (tmp_path / "bad.json").write_text('{"train_batch_size": 7}')
    (tmp_path / "good.json").write_text('{"train_batch_size": 16}')
    bad, good = (CheckOptions(deepspeed_config=tmp_path / name) for name in ("bad.json", "good.json"))
    lines = Simulation(description(bad), 2).lines()
    assert {check.id: check.status for check in read_validation(IMAGE, lines, bad).checks}["config.batch"] == "fail"
    for output, options in ((lines, None), (lines, good), (Simulation(job, 2).lines(), good)):
        with pytest.raises(InputError, match="DeepSpeed config"):
            read_validation(IMAGE, output, options)


def test_comparing_the_nodes_alone_still_looks_at_their_cards():
    _, checks = read(Simulation(description(CheckOptions(only=("cluster.gpus",))), 2))
    assert "gpu.driver" in checks


def test_no_line_of_a_result_can_go_missing_unnoticed(job):
    cluster = Simulation(job, 2)
    cluster.result(1, "ops.load").update(status="fail", log="x" * 2000)
    lines = cluster.lines()
    own = [n for n, line in enumerate(lines) if line.startswith("  1: ") and ("xxxx" in line or '"finished"' in line)]
    assert len(own) == 4
    for number in own:
        assert read_validation(IMAGE, lines[:number] + lines[number + 1 :]).level == "failed"


def test_output_that_is_not_of_one_job_on_this_image_is_refused(job):
    lines = Simulation(job, 2).lines()
    older = Simulation(job | {"envforge": "0.0.1"}, 2).lines()
    cases = {
        "no output from a validation job": ["hello\n"],
        "more than one run": itertools.chain(lines, lines),
        "0.0.1 wrote": older,
        "different checks": Simulation(job | {"checks_digest": "0"}, 2).lines(),
    }
    for message, output in cases.items():
        with pytest.raises(InputError, match=message):
            read_validation(IMAGE, output)
    with pytest.raises(InputError, match="not other"):
        read_validation("other", lines)


@pytest.mark.online
def test_only_a_whole_job_on_the_digest_is_attached(job, tmp_path):
    tarfile.open(tmp_path / "empty.tar", "w").close()
    with running_registry(tmp_path) as host:
        docker_cli("import", tmp_path / "empty.tar", tag := f"{host}/train:1")
        digest = docker_cli("push", tag).partition("digest: ")[2].split()[0]
        docker_cli("rmi", tag)
        job = job | {"image": f"{host}/train@{digest}"}

        def attach(cluster):
            command = ["validate", tag, "--from-log=-", "--attach"]
            return CliRunner().invoke(cli, command, input="".join(cluster.lines())).exception

        assert "does not show that it ran" in str(attach(Simulation(job | {"image": tag}, 2)))
        assert "full report" in str(attach(Simulation(job | {"plan": job["plan"] | {"quick": True}}, 2)))
        assert "proves nothing" in str(attach(Simulation(job | {"alterations": ["--env PATH"]}, 2)))
        (stillborn := Simulation(job, 2)).stop([0, 1], READY)
        assert "no check ran" in str(attach(stillborn))
        (cut := Simulation(job, 2)).events[1].remove({"result": cut.result(1, "ops.load")})
        assert "the log lacks some output of gpu001" in str(attach(cut))
        for options, id, cause in [
            ({"commands": ("tset",)}, "user.1", None),
            ({"timeout": 1}, "ops.load", "check-timeout"),
        ]:
            mistaken = Simulation(description(CheckOptions(**options)) | {"image": job["image"]}, 2)
            mistaken.result(0, id).update(status="fail", cause=cause)
            assert "may have caused this failure" in str(attach(mistaken))
        assert list_images(f"{host}/train")[0].reports == ()
        assert attach(Simulation(job, 2)) is None
        assert str(list_images(f"{host}/train")[0].standings()[0]) == "16 x h100"
        (broken := Simulation(job, 2)).result(0, "ops.load").update(status="fail")
        assert attach(broken) is None
        assert str(list_images(f"{host}/train")[0].standings()[0]) == "h100 failed"
