import json

import pytest

from envforge.api import InputError
from envforge.probe.protocol.facts import Facts, Op
from envforge.validate.config_keys import load_table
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
    def run(content, name="ds.json", *, world_size=None, targets=("8.0",), version="0.20.3"):
        (tmp_path / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        ops = dict.fromkeys(("fused_adam", "cpu_adam"), Op(None, has_kernels=False))
        facts = Facts(versions={"deepspeed": version}, deepspeed_imports=True, ops=ops)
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


def holding(path, value):
    """A config with one key, at a dotted path."""
    for step in reversed(path.split(".")):
        value = {step: value}
    return {"train_batch_size": 8} | value


@pytest.mark.parametrize(
    ("path", "value", "meant"),
    [
        ("zero_optimization.overlap_com", True, "overlap_comm"),
        ("zero_optimization.reduce_bucket_sise", "auto", "reduce_bucket_size"),
        ("zero_optimization.offload_optimizer.devise", "cpu", "device"),
        ("zero_optimization.stgae", 3, "stage"),
        ("bf16.Enabled", True, "enabled"),
        ("bf61", {"enabled": True}, "bf16"),
        ("optimizer.tipe", "Adam", "type"),
        ("optimizer.params.weight_decy", 0.1, "weight_decay"),
        ("scheduler.params.warmup_num_step", 10, "warmup_num_steps"),
        ("activation_checkpointing.partition_activation", True, "partition_activations"),
        ("gradient_cliping", 1, "gradient_clipping"),
    ],
)
def test_a_misspelt_key_is_named_at_any_depth(judged, path, value, meant):
    keys = judged(holding(path, value))["keys"]
    assert (keys.status, keys.detail) == ("fail", f"DeepSpeed does not read {path}: did you mean {meant}?")


def test_a_misspelt_key_of_accelerates_and_of_the_file_that_it_names(judged, tmp_path):
    (tmp_path / "inner.json").write_text('{"fp16": {"enable": true}}')
    text = ACCELERATE.replace("zero_stage", "zero_stag") + "  deepspeed_config_file: inner.json\n"
    detail = judged(text, "accelerate.yaml")["keys"].detail
    assert "Accelerate does not read deepspeed_config.zero_stag" in detail
    assert "DeepSpeed does not read fp16.enable" in detail


@pytest.mark.parametrize(
    ("path", "value", "version", "status", "said"),
    [
        ("fp16.opt_level", "O2", "0.17.1", "fail", "refuses fp16.opt_level"),
        ("fp16.opt_level", "O2", "0.17.0", "pass", "your own code to read: fp16.opt_level"),
        ("fp16.opt_level", "auto", "0.17.1", "pass", "fp16.opt_level"),
        ("overlap_comm", True, "0.20.3", "warn", "it belongs in zero_optimization"),
        ("zero_optimization.overlap_com", True, "9.0.0", "warn", "did you mean"),
        ("comment", "for the big run", "0.20.3", "pass", "comment"),
        ("train_batch_sizes", [8, 16], "0.20.3", "pass", "train_batch_sizes"),
        ("data_efficiency.seed", 1, "0.20.3", "pass", "not looked into: data_efficiency"),
        ("zero_optimization.cpu_offload_params", True, "0.6.0", "pass", "no key is misspelt"),
    ],
)
def test_any_other_key_is_judged_as_that_release_treats_it(judged, path, value, version, status, said):
    keys = judged(holding(path, value), version=version)["keys"]
    assert keys.status == status
    assert said in keys.detail


def test_every_listed_section_is_a_key_of_the_one_above():
    keys = {(section.tool, path): section.keys for section in load_table().section for path in section.paths}
    for tool, path in keys:
        above, _, name = path.rpartition(".")
        assert not path or name in keys[tool, above]


def test_an_op_that_is_not_prebuilt_is_a_warning(judged):
    assert judged({"optimizer": {"type": "Lamb"}})["ops"].status == "warn"


@pytest.mark.parametrize(
    "content", ["", "[1]", '{"a": ', '{"zero_optimization": 3}', '{"name": "x"}', '{"bf16": {}, "bf16": {}}']
)
def test_a_file_that_is_no_config_is_named(judged, content):
    with pytest.raises(InputError, match=r"ds\.json"):
        judged(content)
