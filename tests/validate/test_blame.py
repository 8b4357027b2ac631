"""A mistake in what the user passed fails the run, and is not held against the image."""

import pytest
from registry_support import fixture_report

from envforge.diagnose import load_causes
from envforge.engine import Container
from envforge.probe.checks import DECLARED
from envforge.validate import CheckOptions, LaunchOptions, store
from envforge.validate.blame import flags_given
from envforge.validate.launches import recall_launch, remember_launch
from envforge.validate.report import CheckResult, level_of

IMAGE = "sha256:blamed"


def record(failures, options=None, launch=None):
    """As `validate` does. Returns whether a pass is kept, and the level that `run` is told."""
    options, launch = CheckOptions(**options or {}), LaunchOptions(**launch or {})
    checks = [CheckResult(id="launch.shm", status="pass", detail="")]
    checks += [CheckResult(id=id, status="fail", cause=cause, detail="") for id, cause in failures.items()]
    report = fixture_report(IMAGE, checks=checks, level=level_of(checks))
    store.remember(report, options, launch)
    remember_launch("docker", report, Container(IMAGE), flags_given(options, launch))
    return bool(store.recall(IMAGE)), recall_launch("docker", IMAGE).level


@pytest.mark.parametrize(
    ("id", "cause", "options", "launch"),
    [
        ("probe", "python-missing", {"python": "/usr/bin/pyhton"}, {}),
        ("torch.import", "torch-missing", {"environment": {"PATH": "/bin"}}, {}),
        ("launch.network", "nccl-socket-interface", {"environment": {"NCCL_SOCKET_IFNAME": "eht0"}}, {}),
        ("gloo.training", "check-timeout", {"timeout": 1}, {}),
        ("ops.archs", "op-lacks-gpu-arch", {"gpus": ("v100",)}, {}),
        ("ops.cpu-baseline", "cpu-illegal-instruction", {"cpu": "x86-64-v2"}, {}),
        ("gpu.count", "gpu-missing", {"expect_gpus": 80}, {}),
        ("nccl.bandwidth", "bandwidth-too-low", {"min_busbw": 9000}, {}),
        ("launch.shm", "shm-too-small", {}, {"shm_size": "2m"}),
        ("launch.caches", "cache-not-writable", {}, {"read_only": True}),
        ("launch.caches", "cache-not-writable", {}, {"user": "12345"}),
    ],
)
def test_a_failure_counts_only_without_the_flag_that_can_cause_it(id, cause, options, launch):
    assert cause in load_causes()
    assert id in ("probe", *(check.id for check in DECLARED))
    record({})
    assert record({id: cause}, options, launch) == (True, "cpu")
    assert record({id: cause}) == (False, "failed")


@pytest.mark.parametrize("id", ["config.keys", "config.zero", "user.1"])
def test_the_users_config_and_commands_neither_fail_the_image_nor_hide_its_failure(id):
    record({})
    assert record({id: None}) == (id != "user.1", "cpu")
    assert record({id: None, "ops.load": None}) == (False, "failed")
    assert record({id: None}) == (False, "cpu")


def test_a_flag_excuses_only_what_it_can_cause():
    options = {"timeout": 1, "gpus": ("a100",), "environment": {"NCCL_DEBUG": "INFO"}}
    record({})
    assert record({"gpu.kernels": "op-lacks-gpu-arch"}, options, {"shm_size": "8g"}) == (False, "failed")
