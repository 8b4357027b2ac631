"""Old stacks, built on a base that brings nvcc 11.8, and the failures that two of the catalog's rules exist for."""

import subprocess
from pathlib import Path

import pytest
from support import checks_of, failures_of, run_envforge

pytestmark = pytest.mark.long
HERE = Path(__file__).parent
TAG = "envforge-test:cuda11"


@pytest.fixture(scope="module")
def build(build_dockerfile, base_image, tmp_path_factory):
    context = HERE / "cuda11_base"
    base = build_dockerfile((context / "Dockerfile").read_text(), context, f"--build-arg=BASE={base_image}")
    images = []

    def build(torch, requirements="", *flags, code=0):
        flags = [*flags, *(f"--with={text}" for text in requirements.split()), f"--base-image={base}", f"--tag={TAG}"]
        folder = tmp_path_factory.mktemp("cuda11")
        built = run_envforge("build", "--gpu=a100", f"--torch={torch}", "--json", *flags, code=code, cwd=folder).json
        images.append(built["id"])
        return built

    yield build
    subprocess.run(["docker", "rmi", TAG, *images], capture_output=True)


def evaluate_while_training(built, code):
    done = run_envforge(
        "run", built["id"], f"--mount={HERE}:/job", "--", "python", "/job/evaluate_while_training.py", code=code
    )
    return done.stdout + done.stderr


def test_torch_1_13_builds_and_validates(build):
    built = build("1.13.1")
    assert (built["stack"]["cuda"], built["report"]["level"]) == ("11.7", "cpu")
    assert "sm_80" in checks_of(built["report"])["toolchain.fused-adam"]["detail"]


def test_the_releases_that_the_rules_keep_out_fail(build):
    allowed = ("--allow=transformers-4.30-zero-evaluation", "--allow=lightning-1.6-cpu-tensor")
    built = build("2.0.1", "transformers==4.30.2 accelerate==0.21.0 pytorch-lightning==1.6.4", *allowed, code=1)
    assert failures_of(built["report"])["gloo.lightning"] == "framework-known-bad"
    assert "ZeRO inference only makes sense with ZeRO Stage 3" in evaluate_while_training(built, code=1)


def test_the_next_releases_pass_on_torch_2_0(build):
    built = build("2.0.1", "transformers==4.31.0 accelerate==0.21.0 pytorch-lightning==1.6.5")
    checks = checks_of(built["report"])
    for name in ("toolchain.fused-adam", "gloo.transformers", "gloo.lightning"):
        assert checks[name]["status"] == "pass"
    assert "4.31.0 trained and evaluated" in evaluate_while_training(built, code=0)
