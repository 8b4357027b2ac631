import json

import pytest

from envforge.api import InputError
from envforge.probe.protocol.facts import Facts
from envforge.validate.deepspeed_config import judge, read_deepspeed_config

AUTO = """{
    // As transformers wants it.
    "train_batch_size": "auto", "train_micro_batch_size_per_gpu": "auto",
    "bf16": {"enabled": "auto"}, "fp16": {"enabled": "auto"},
    "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
    "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "reduce_bucket_size": "auto"},
}"""
ACCELERATE = """distributed_type: DEEPSPEED
mixed_precision: bf16
num_processes: 8
deepspeed_config:
  zero_stage: 3
  offload_param_device: nvme
"""


@pytest.fixture
def judged(tmp_path):
    def run(content, name="ds.json", *, world_size=None, targets=("8.0",), ops=("fused_adam", "cpu_adam")):
        (tmp_path / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        facts = Facts(deepspeed_imports=True, ops=dict.fromkeys(ops))
        checks = judge(read_deepspeed_config(tmp_path / name, world_size), facts, targets, [])
        return {check.id.partition(".")[2]: check for check in checks}

    return run


@pytest.mark.parametrize("content", [AUTO, "\ufeff" + AUTO.replace("\n", "\r\n")])
def test_auto_is_left_to_the_framework(judged, content):
    checks = judged(content, targets=["7.0"])
    assert [check.status for check in checks.values()] == ["pass", "skip", "pass", "pass"]
    assert checks["ops"].detail.endswith("cpu_adam")


@pytest.mark.parametrize(("total", "world_size", "status"), [(64, 8, "pass"), (64, 4, "fail"), (60, None, "fail")])
def test_batch_arithmetic(judged, total, world_size, status):
    config = {"train_batch_size": total, "train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2}
    assert judged(config, world_size=world_size)["batch"].status == status


def test_accelerates_yaml_is_held_to_the_gpus_and_the_image(judged):
    checks = judged(ACCELERATE, "accelerate.yaml", targets=["7.0", "8.0"])
    assert (checks["precision"].cause, checks["ops"].cause) == ("bf16-unsupported-gpu", "libaio-missing")


def test_accelerate_can_point_at_a_deepspeed_file(judged, tmp_path):
    (tmp_path / "inner.json").write_text('{"train_batch_size": 12, "bf16": {"enabled": "auto"}}')
    checks = judged(ACCELERATE + "  deepspeed_config_file: inner.json\n", "accelerate.yaml", targets=["7.0"])
    assert checks["precision"].cause == "bf16-unsupported-gpu"
    assert checks["batch"].cause == "deepspeed-batch-size-mismatch"


def test_a_misspelt_section_is_a_failure(judged):
    assert "zero_optimization" in judged({"zero_optimisation": {"stage": 3}})["keys"].detail
    assert judged({"bf16": {}, "zero_allow_untested_optimizer": True, "fp8": {}})["keys"].status == "pass"


def test_an_op_that_is_not_prebuilt_is_a_warning(judged):
    assert judged({"optimizer": {"type": "Lamb"}})["ops"].status == "warn"


@pytest.mark.parametrize(
    "content", ["", "[1]", '{"a": ', '{"zero_optimization": 3}', '{"name": "x"}', '{"bf16": {}, "bf16": {}}']
)
def test_a_file_that_is_no_config_is_named(judged, content):
    with pytest.raises(InputError, match=r"ds\.json"):
        judged(content)
