"""Real builds. Those of the default stack find its layers in the cache."""

import json
import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from project_support import PASSWORD, make_sdist, make_wheel
from support import ENVFORGE, REPO, checks_of, docker_cli, run_envforge

pytestmark = pytest.mark.e2e


@pytest.fixture
def build(write, docker):
    """Builds for an A100 in the working directory."""
    images = []

    def build(*flags):
        tag = f"envforge-test:project-{len(images)}"
        images.append(tag)
        return run_envforge("build", "--gpu=a100", "--network=host", "--tag", tag, "--json", *flags).json

    yield build
    subprocess.run(["docker", "rmi", *images], capture_output=True)


def inside(image, script, *flags):
    return docker_cli("run", "--rm", "--network=none", "--user=4321", *flags, image, "bash", "-ec", script)


def layers_of(image):
    return json.loads(docker_cli("inspect", "--format={{json .RootFS.Layers}}", image))


@pytest.mark.long
def test_the_quick_start_ends_in_training(build, tmp_path):
    shutil.copytree(REPO / "examples/quickstart", tmp_path, dirs_exist_ok=True)
    trained = run_envforge("run", build("--project=.")["image"], "--network=none", "--", "deepspeed", "train.py")
    first, _, last = map(float, re.findall(r"(?m)^step \d+: loss (.*)", trained.stdout))
    assert last < first / 2


@pytest.mark.long
def test_the_example_goes_from_build_to_a_fine_tune_with_evaluation(build, tmp_path):
    shutil.copytree(REPO / "examples/finetune", tmp_path, dirs_exist_ok=True)
    built = build()
    assert built["report"]["level"] != "failed"
    assert checks_of(built["report"])["gloo.transformers"]["status"] == "pass"

    hub = [f"--env={name}" for name in os.environ if name.startswith("HF_HUB_")]
    if bundle := os.environ.get("SSL_CERT_FILE"):
        hub += [f"--mount={bundle}:/ca.pem:ro", "--env=SSL_CERT_FILE=/ca.pem"]
    torchrun = "torchrun --nproc-per-node=2 --master-addr=127.0.0.1 --local-addr=127.0.0.1 --no-python"
    (tmp_path / "hub").mkdir()
    flags = ["--gpus=none", "--mount=hub:/hub", "--env=HF_HOME=/hub"]
    download = ["hf", "download", "distilbert/distilgpt2", "config.json", "model.safetensors", "tokenizer.json"]
    run_envforge("run", built["image"], *flags, "--network=host", *hub, "--", *download)
    # With no network, so that the ranks listen on a loopback of their own.
    flags += ["--network=none", "--env=HF_HUB_OFFLINE=1", "--env=GLOO_SOCKET_IFNAME=lo"]
    trained = run_envforge("run", built["image"], *flags, "--", *torchrun.split(), "finetune", "--steps=6")
    (result,) = (json.loads(line) for line in trained.stdout.splitlines() if line.startswith('{"ranks"'))
    print(result)
    assert (result["ranks"], result["engine"]) == (2, "DeepSpeedEngine")
    assert result["eval_loss"][-1] < result["eval_loss"][0]


@pytest.mark.long
def test_everything_that_a_project_can_add(build, write, private, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", PASSWORD)
    private.publish("own_indexed")
    private.commit("own_git", 7)
    url = private.with_variable
    lines = [
        f"--extra-index-url {url}/simple",
        "own-indexed",
        f"own-git @ git+{url}/own_git.git",
        f"{url}/{make_wheel(private.folder, 'own_linked').name}",
        f"dist/{make_wheel(tmp_path / 'dist', 'own_local').name}",
        "-e .[lang]",
    ]
    setup = 'import setuptools; setuptools.setup(name="app", version="1", packages=["app"], '
    setup += 'extras_require={"lang": ["langdetect"]}, entry_points={"console_scripts": ["app=app:main"]})'
    code = (
        "def main():\n    import langdetect, own_git, own_indexed, own_linked, own_local\n    print({}, own_git.VALUE)"
    )
    write(
        {
            "requirements.txt": "\n".join(lines),
            "setup.py": setup,
            "app/__init__.py": code.format("'first'"),
            ".env": f"TOKEN={PASSWORD}",
            "own.j2": "RUN echo {{ stack.cuda }} > /opt/own",
            "envforge.toml": 'project = "."\napt = "tree"\nconda = "jq"\ntemplate = "own.j2"\nimage-env.OWN = "$a b"',
        }
    )
    run_envforge("lock", "--gpu=a100", "-r", "requirements.txt")
    first = build("--locked", "-r", "requirements.txt")
    assert checks_of(first["report"])["packages.lock"]["status"] == "pass"
    image = first["image"]
    script = 'app; tree --version | cut -c-4; jq -n 1+1; cat /opt/own; echo "$OWN"; env -i bash -lc \'echo "$OWN"\''
    assert inside(image, script).splitlines() == ["first 7", "tree", "2", first["stack"]["cuda"], "$a b", "$a b"]
    places = "/workspace /root /etc /tmp /run /opt/envforge/share/envforge /opt/envforge/lib/*/site-packages/own*"
    assert not inside(image, f"grep -rlF -D skip {PASSWORD} {places} || test $? = 1", "--user=0")
    assert PASSWORD not in docker_cli("history", "--no-trunc", image) + docker_cli("inspect", image)

    write({"app/__init__.py": code.format("'second'")})
    assert inside(image, "app", f"--volume={tmp_path / 'app'}:/workspace/project/app", "--user=0") == "second 7"
    second = build("--locked", "--no-validate", "-r", "requirements.txt")["image"]
    assert inside(second, "app") == "second 7"
    assert layers_of(second)[:-2] == layers_of(image)[:-2]


@pytest.mark.long
def test_packages_behind_signed_urls_are_installed_and_the_token_is_nowhere(
    build, write, signed, monkeypatch, tmp_path_factory
):
    state = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    files = [make_wheel(signed.folder, "own_wheel", "1.0+cu1"), make_sdist(signed.folder, "own_source")]
    for step in ("lock", "build"):
        # The first one has expired by the time of the build.
        signed.query = f"sv=2024-11-04&sig={PASSWORD}%2B{step}%3D"
        lines = (f"{path.name.partition('-')[0]} @ {signed.url}/{path.name}?{signed.query}" for path in files)
        write({"requirements.txt": "\n".join(lines)})
        if step == "lock":
            run_envforge("lock", "--gpu=a100", "--project=.")
    image = build("--locked", "--project=.", "--no-validate")["image"]
    assert inside(image, "python -c 'import own_source, own_wheel; print(own_wheel.VERSION)'") == "1.0+cu1"
    places = "/workspace /root /etc /tmp /run /opt/envforge/share/envforge /opt/envforge/lib/*/site-packages/own*"
    assert not inside(image, f"grep -rlF -D skip {PASSWORD} {places} || test $? = 1", "--user=0")
    (log,) = (path.read_text() for path in state.glob("envforge/log/build-*.log"))
    assert PASSWORD not in log + docker_cli("history", "--no-trunc", image) + docker_cli("inspect", image)


@pytest.mark.long
def test_torch_scatter_is_built_for_the_gpu_and_only_once(build, tmp_path, monkeypatch):
    built = build("--with=torch-scatter")
    assert "torch-scatter" in checks_of(built["report"])["packages.extensions"]["detail"]
    # A wider pattern also matches conda's python3.1 link. Given two files, cuobjdump prints a usage that names sm_80.
    library = "/opt/envforge/lib/python3.??/site-packages/torch_scatter/_scatter_cuda.so"
    code = inside(built["image"], f"cuobjdump -lelf {library}")
    print(code)
    assert "sm_80.cubin" in code
    more = build("--with=torch-scatter", "--with=six", "--no-validate")
    assert layers_of(more["image"])[:-2] == layers_of(built["image"])[:-1]
    # fsspec is in a layer of the stack, below the stage that compiles.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    build("--with=torch-scatter", "--with=fsspec==2025.3.0", "--no-validate")
    (log,) = (path.read_text() for path in tmp_path.glob("envforge/log/build-*.log"))
    assert "Taking the wheel that was compiled before" in log and "Compiling" not in log


@pytest.mark.long
def test_a_published_wheel_comes_through_the_mirror_and_nothing_compiles(build, github, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    github.publish()
    run_envforge("lock", "--gpu=a100", "--with=flash-attn==2.8.3")
    image = build("--locked", "--with=flash-attn==2.8.3", "--no-validate")["image"]
    checks = checks_of(run_envforge("validate", image, "--only=packages", "--json").json)
    assert checks["packages.lock"]["status"] == "pass"
    assert "flash-attn import, and any GPU code in them suits" in checks["packages.extensions"]["detail"]
    assert inside(image, "python -c 'import flash_attn; print(flash_attn.answer())'") == "42"
    places = "/root /etc /tmp /run /opt/envforge/share/envforge /opt/envforge/lib/*/site-packages/flash*"
    mirror = f"-e {PASSWORD} -e {github.address.partition('//')[2]}"
    assert not inside(image, f"grep -rlF -D skip {mirror} {places} || test $? = 1", "--user=0")
    (log,) = (path.read_text() for path in tmp_path.glob("envforge/log/build-*.log"))
    assert PASSWORD not in log + docker_cli("history", "--no-trunc", image) + docker_cli("inspect", image)

    # The makers can replace a release's file.
    github.publish(version="2.8.2")
    run_envforge("lock", "--gpu=a100", "--with=flash-attn==2.8.2")
    github.publish(version="2.8.2", code=("sm_80",))
    refused = run_envforge("build", "--locked", "--network=host", code=4)
    assert "other than the one in the lock" in refused.stderr


@pytest.mark.long
def test_causal_conv1d_is_compiled_for_the_gpu_alone_and_imports(build):
    built = build("--with=causal-conv1d==1.7.0")
    assert "causal-conv1d import" in checks_of(built["report"])["packages.extensions"]["detail"]
    inside(built["image"], "python -c 'from causal_conv1d import causal_conv1d_fn'")
    code = inside(built["image"], "cuobjdump -lelf /opt/envforge/lib/python3.??/site-packages/causal_conv1d_cuda*.so")
    assert set(re.findall(r"(sm_\d+)\.cubin", code)) == {"sm_80"}


@pytest.mark.long
def test_flash_attn_gets_as_far_as_its_first_cuda_object(write, docker, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    command = [*ENVFORGE, "build", "--gpu=a100", "--network=host", "--with=flash-attn==2.8.3"]
    log = ""
    with subprocess.Popen(command) as process:
        # ninja names a file when it has finished it, and says FAILED just after.
        while process.poll() is None and not (
            made := [line for line in log.splitlines() if "/73] " in line and "nvcc" in line]
        ):
            time.sleep(10)
            log = "".join(path.read_text() for path in tmp_path.glob("envforge/log/build-*.log"))
        time.sleep(5)
        process.send_signal(signal.SIGINT)
    log = "".join(path.read_text() for path in tmp_path.glob("envforge/log/build-*.log"))
    assert process.returncode == 130 and "FAILED:" not in log and "Guessing wheel URL" not in log
    print(made[0])
    assert "code=sm_80" in made[0] and "sm_90" not in made[0]
