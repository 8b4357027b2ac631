"""The real image under Podman and Apptainer, through a registry."""

import pytest
from engine_support import user_of
from support import checks_of, failures_of

from envforge.api import Progress
from envforge.engine import Docker

pytestmark = pytest.mark.long

TRAIN = """
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam

torch.distributed.init_process_group("gloo")
weight = torch.nn.Parameter(torch.ones(4))
optimizer = DeepSpeedCPUAdam([weight], lr=0.1)
weight.square().sum().backward()
torch.distributed.all_reduce(weight.grad)
optimizer.step()
with open(f"rank{torch.distributed.get_rank()}", "w") as result:
    print(f"{weight.grad[0]:.1f} {weight[0]:.1f}", file=result)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def trains(user, image):
    (checkout := user.new_folder()).joinpath("train.py").write_text(TRAIN)
    torchrun = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", "train.py"]
    settings = ["--project", checkout, "--network=none", "--gpus=none", "--env=DS_ACCELERATOR=cpu"]
    ran = user.envforge("run", image, *settings, "--", *torchrun)
    assert "passed validation at level" in ran.stderr
    assert [(file.read_text(), file.stat().st_uid) for file in checkout.glob("rank*")] == [("4.0 0.9\n", user.uid)] * 2


def test_podman_builds_validates_and_runs():
    with user_of("podman") as user:
        user.envforge("base")
        built = user.envforge("build", "--gpu", "a100", "--ops", "none", "--network", "host", "--json").json
        assert not failures_of(built["report"])
        trains(user, built["image"])


def test_an_ordinary_user_builds_validates_and_runs_with_apptainer_alone(base_image, loopback_registry, shared_prefix):
    Docker().push(base_image, base := f"{loopback_registry}/base:12", Progress())
    with user_of("apptainer", shared_prefix) as user:
        user.environment |= {"APPTAINER_NO_HTTPS": "1", "DOCKER_HOST": "unix:///no-engine"}
        flags = ["--gpu=a100", "--ops=cpu_adam", "--with=six", f"--base-image={base}", "--tag=train.sif", "--json"]
        built = user.envforge("build", *flags)
        print(built.stderr)
        assert checks_of(built.json["report"])["packages.lock"]["status"] == "pass"
        trains(user, built.json["image"])


def test_podman_publishes_and_an_ordinary_user_of_apptainer_pulls_validates_and_runs(
    a100_image, loopback_registry, shared_prefix, envforge
):
    repo = f"{loopback_registry}/real"
    with user_of("podman") as user:
        published = user.envforge("publish", user.load(a100_image), "--to", repo, "--json").json
    with user_of("apptainer", shared_prefix) as user:
        need = ["--gpu", "a100", "--accept", "cpu"]
        reference = user.envforge("pull", "--from", repo, *need, "--json").json["reference"]
        assert reference == published["reference"]
        report = user.envforge("validate", reference, "--attach", "--json").json
        assert report["level"] == published["report"]["level"]
        assert "Apptainer" in envforge("verify", reference, *need, "--json").json["evidence"][-1]["summary"]
        trains(user, reference)
