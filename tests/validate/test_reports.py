from xml.etree import ElementTree

import pytest
from support import DATA

from envforge.api import Report
from envforge.probe.checks import DECLARED
from envforge.probe.protocol.facts import Facts
from envforge.probe.tools import code_for
from envforge.validate import versions
from envforge.validate.formats import as_json, as_junit, as_markdown
from envforge.validate.report import Card, CheckResult, Hardware, level_of, summarise
from envforge.validate.session import explained

SAVED = (DATA / "schema1-report.json").read_text()


def results(statuses):
    return [CheckResult(id=name, status=status, detail="") for name, status in statuses.items()]


PROVING = ("gpu.device-files", "gpu.kernels", "gpu.fused-optimizers", "nccl.training")
WHERE_SUPPORTED = ("gpu.count", "gpu.health", "gpu.compile", "nccl.collectives")
ON_A_GPU = dict.fromkeys(PROVING + WHERE_SUPPORTED, "pass")


@pytest.mark.parametrize(
    ("statuses", "level"),
    [
        (ON_A_GPU | {"launch.memlock": "warn", "gpu.bandwidth": "warn"}, "gpu"),
        (ON_A_GPU | {"user.1": "fail"}, "failed"),
        (ON_A_GPU | {"gpu.health": "fail"}, "failed"),
        *((ON_A_GPU | {id: "skip"}, "cpu") for id in PROVING),
        *((ON_A_GPU | {id: "skip"}, "gpu") for id in WHERE_SUPPORTED),
        *(({id: "pass" for id in ON_A_GPU if id != left_out}, "cpu") for left_out in ON_A_GPU),
    ],
)
def test_the_level_claims_only_what_ran(statuses, level):
    assert level_of(results(statuses)) == level


def test_the_level_is_judged_by_checks_that_exist():
    assert set(ON_A_GPU) <= {check.id for check in DECLARED}


@pytest.mark.parametrize(
    ("collectives", "said"),
    [
        ("pass", "2 NCCL ranks sharing one card, 1 node"),
        ("skip", "1 NCCL rank(s), 1 node. nccl.collectives was skipped"),
    ],
)
def test_one_card_is_said_to_prove_nothing_of_collectives(collectives, said):
    hardware = Hardware(gpus=(Card(name="H100", capability="9.0", family="h100"),), driver="580.1", nccl_ranks=1)
    summary = summarise(results(ON_A_GPU | {"nccl.collectives": collectives}), hardware, quick=False, partial=False)
    assert f"1 x h100, driver 580.1, {said}" in summary
    assert "collectives between GPUs are unproved" in summary


def test_a_schema_1_report_opens_whole():
    assert Report.model_validate_json(SAVED).model_dump_json(indent=2, exclude_unset=True) + "\n" == SAVED


def test_a_checks_output_stays_text_in_every_format():
    output = "\x1b[31m<b>a|b</b>\x00 ]]> https://me:secret@example.invalid/\n# [x](y)"
    check = explained("user.1", "fail", output, cause="user-check-failed", log=output)
    saved = Report.model_validate_json(SAVED)
    report = saved.model_copy(update={"checks": (check, *saved.checks)})

    suite = ElementTree.fromstring(as_junit(report))[0]
    assert suite.find("testcase/failure").get("message").startswith("<b>a|b</b> ]]>")
    assert len(suite.findall("testcase/skipped")) == sum(check.status == "skip" for check in saved.checks) > 0
    row = next(line for line in as_markdown(report).splitlines() if line.startswith("| user.1"))
    assert row.replace("\\|", "").count("|") == 6
    assert "<b>" not in row
    assert not any("secret" in write(report) for write in (as_json, as_junit, as_markdown))


@pytest.mark.parametrize(
    ("card", "available", "best"),
    [
        ("8.9", ["sm_80", "sm_86", "sm_90"], "sm_86"),
        ("8.0", ["sm_75", "sm_86"], None),
        ("10.3", ["sm_100a"], None),
        ("10.3", ["sm_100f"], "sm_100f"),
        ("12.0", ["sm_100", "compute_90"], None),
    ],
)
def test_binary_compatibility(card, available, best):
    assert code_for(card, available) == best


def facts(installed, **requires):
    return Facts(versions=installed, requires=requires, python="3.12.1", machine="x86_64")


@pytest.mark.parametrize(
    ("change", "status"), [({}, "pass"), ({"six": "1.17.0"}, "warn"), ({"torch": "2.15.0"}, "fail")]
)
def test_versions_are_held_to_the_lock(saved_lock, change, status):
    assert versions.against_lock(facts(saved_lock.versions | change), saved_lock).status == status


def test_requirements_are_judged_by_the_targets_python():
    wants = ["b>=2", "absent; python_version < '3.12'", "absent; extra == 'dev'"]
    assert versions.against_each_other(facts({"b": "2.0"}, a=wants), None).status == "pass"
    assert versions.against_each_other(facts({"b": "1.0"}, a=wants), None).detail == "a needs b>=2, which is 1.0"


def test_with_no_lock_only_a_conflict_that_training_meets_is_a_failure(saved_lock):
    def status(lock, **requires):
        return versions.against_each_other(facts({"a": "1"}, a=["absent"], **requires), lock).status

    assert (status(None), status(None, deepspeed=["a"]), status(saved_lock)) == ("warn", "fail", "fail")


def test_a_known_bad_combination_fails_with_its_fix():
    (check,) = versions.against_rules(facts({"deepspeed": "0.9.5", "torch": "2.0.1", "pydantic": "2.5.0"}), [], None)
    assert (check.status, check.cause) == ("fail", "pydantic-2-incompatible")
    assert "pydantic" in check.fix
