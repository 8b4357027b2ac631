"""Real installs, with no ops so that they are quick. They share one folder and one cache, and run in order."""

import json
import os
import shlex
import signal
import subprocess

import pytest
from project_support import PASSWORD, PrivateIndex, WithLogin, make_wheel
from support import ENVFORGE, checks_of, names_in, run_envforge, serving

pytestmark = pytest.mark.e2e
REQUEST = ("--gpu=a100", "--ops=none")
SITE = "lib/python3.12/site-packages"


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """With an empty home. Its gigabytes go when the tests end."""
    place = tmp_path_factory.mktemp("folders")
    (place / "home").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(place)
        patch.setenv("HOME", str(place / "home"))
        patch.setenv("XDG_CACHE_HOME", os.environ.get("FOLDER_CACHE") or str(place / "cache"))
        patch.delenv("XDG_STATE_HOME")
        patch.setenv("DOCKER_HOST", f"unix://{place}/no-engine")
        yield place
    subprocess.run(["rm", "-rf", place], check=True)


def install(*flags, folder="env", **options):
    return run_envforge("install", folder, *REQUEST, "--no-validate", "--json", *flags, **options)


@pytest.fixture(scope="module")
def env(place):
    assert install().json["folder"] == str(place / "env")
    return place / "env"


def says(*command, **variables):
    bare = {"PATH": os.defpath, **variables}
    return subprocess.check_output(list(map(str, command)), env=bare, text=True).strip()


def version_of(env, package):
    return says(env / "bin/python", "-c", f"from importlib import metadata; print(metadata.version({package!r}))")


def test_it_passes_the_checks_against_its_lock_and_leaves_the_home_empty(env, place):
    report = run_envforge("validate", "env", "--quick", "--json").json
    assert (report["subject"]["kind"], report["subject"]["name"], report["level"]) == ("environment", str(env), "cpu")
    checks = checks_of(report)
    wanted = ("packages.lock", "packages.files", "toolchain.nvcc", "libraries.resolve", "libraries.rdma")
    assert {checks[id]["status"] for id in wanted} == {"pass"}
    assert not names_in(place / "home")


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_activate_gives_a_shell_its_programs_and_deactivate_undoes_it(env, shell):
    script = f"""set -eu; before=$(env | sort); . {env}/activate; . {env}/activate
        command -v python ninja; command -v nvcc; echo "$CUDA_HOME"
        deactivate; [ "$(env | sort)" = "$before" ]"""
    lines = says(shell, "-c", script, CUDA_HOME="/a module's").splitlines()
    assert (lines[0], *lines[-2:]) == (f"{env}/bin/python", f"{env}/cuda/bin/nvcc", f"{env}/cuda")


def test_its_python_needs_no_activation_and_ignores_the_users_site(env, tmp_path):
    (shadow := tmp_path / ".local" / SITE).mkdir(parents=True)
    (shadow / "numpy.py").write_text("raise SystemExit('shadowed')")
    code = (
        "import ctypes, numpy, os, shutil; ctypes.CDLL('libaio.so.1'); ctypes.CDLL('libcurand.so.10');"
        "print(os.environ['CUDA_HOME'], *map(shutil.which, ('gcc', 'nvcc')))"
    )
    found = says(env / "bin/python", "-c", code, HOME=str(tmp_path), CUDA_HOME="/usr/local/cuda-11")
    assert found.split() == [f"{env}/cuda", f"{env}/bin/gcc", f"{env}/cuda/bin/nvcc"]


def test_a_running_python_keeps_to_the_environment_that_it_started_in(env):
    assert says(env / "bin/python", "-c", "import numpy; print(numpy.__file__)").startswith(str((env / SITE).resolve()))


def test_run_gives_the_commands_own_words_variables_and_exit_code(env, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "mine")
    code = "import json, os, sys\n"
    code += "print(json.dumps([*sys.argv[1:], os.getcwd(), *map(os.getenv, ['A', 'CUDA_HOME'])])); exit(7)"
    flags = ("--env", "A=$(a) 'b'", "--env=CUDA_HOME", f"--workdir={tmp_path}", f"--mount={tmp_path}")
    ran = run_envforge("run", "env", *flags, "--", "python", "-c", code, "two words", code=7)
    assert ran.json == ["two words", str(tmp_path), "$(a) 'b'", "mine"]
    for flag in ("--user=1", "--shm-size=8g", "--network=none", f"--mount={tmp_path}:/data"):
        assert "needs a container" in run_envforge("run", "env", flag, "--", "true", code=2).stderr


def test_a_slurm_job_needs_no_container_runtime(env):
    flags = ("--on=slurm", "--nodes=2", "--gpus-per-node=8", "--dry-run")
    for job in (run_envforge("validate", "env", *flags), run_envforge("run", "env", *flags, "--", "train.py")):
        task = job.stdout.partition("\nsrun ")[2].partition("<<'END'")[0]
        assert f"{env}/activate" in shlex.split(task)
        assert "apptainer" not in task and "--container" not in task


def test_the_same_request_changes_nothing(env):
    before = (env / "bin").resolve()
    assert "Nothing has changed" in install("--index-url=http://127.0.0.1:1/simple").stderr
    assert (env / "bin").resolve() == before


@pytest.mark.long
def test_a_changed_request_applies_only_the_change(env, place, tmp_path, monkeypatch):
    torch = (env / SITE / "torch/__init__.py").stat()
    (env / "my-notes.txt").write_text("kept")
    (env / "bin/my-script").write_text("mine")
    says(env / "bin/pip", "install", "--no-index", make_wheel(tmp_path, "by_hand"))
    (app := place / "app").mkdir()
    (app / "app.py").write_text("def main():\n    import own_git, own_indexed, own_local\n    print(own_git.VALUE)")
    (app / "pyproject.toml").write_text('[project]\nname = "app"\nversion = "1"\nscripts.app = "app:main"')
    monkeypatch.setenv("TOKEN", PASSWORD)
    with serving(tmp_path, WithLogin) as url:
        private = PrivateIndex(tmp_path, url)
        private.publish("own_indexed")
        private.commit("own_git", 7)
        lines = [f"--extra-index-url {private.with_variable}/simple", "own-indexed"]
        lines += [f"own-git @ git+{private.with_variable}/own_git.git", str(make_wheel(place / "dist", "own_local"))]
        (place / "more.txt").write_text("\n".join(lines))
        ran = install("-r", "more.txt", "--project=app", "--conda=jq", "--image-env=OWN=$a b")
    assert "lacks by-hand 1.0" in ran.stderr and "lacks your files bin/my-script." in ran.stderr
    assert "torch.txt" not in ran.stderr and "build_deepspeed" not in ran.stderr
    assert os.path.samestat(torch, (env / SITE / "torch/__init__.py").stat())
    assert (says(env / "bin/app"), says(env / "bin/jq", "-n", "1+1")) == ("7", "2")
    assert says("sh", "-c", f'. {env}/activate; echo "$OWN"') == "$a b"
    assert (env / "bin/deepspeed").read_text().startswith(f"#!{(env / 'bin').resolve()}/python")
    assert names_in(app) == ["app.py", "pyproject.toml"] and (env / "my-notes.txt").exists()
    places = [*env.glob(f"{SITE}/own*"), env / "share/envforge", *env.glob("conda-meta/"), env / ".envforge/logs"]
    assert subprocess.run(["grep", "-rlF", PASSWORD, *places]).returncode == 1
    checks = checks_of(run_envforge("validate", "env", "--quick", "--only=packages", "--json").json)
    assert (checks["packages.lock"]["status"], checks["packages.files"]["status"]) == ("pass", "pass")


def test_an_install_that_fails_leaves_the_folder_as_it_was(env, place):
    before = (env / "bin").resolve()
    run_envforge("lock", *REQUEST, "--with=six", "--lock-file=six.lock")
    lock = (place / "six.lock").read_text()
    six = lock.partition('name = "six"')[2].partition("sha256")[2].split('"')[1]
    (place / "six.lock").write_text(lock.replace(six, "0" * 64))
    assert "other than the one in the lock" in install("--with=six", "--lock-file=six.lock", code=4).stderr
    assert (env / "bin").resolve() == before and version_of(env, "torch")
    assert len([*env.glob(".envforge/env-*")]) <= 2


@pytest.mark.long
def test_one_that_fails_validation_does_too_and_is_not_made_twice(env, monkeypatch):
    before = (env / "bin").resolve()
    with monkeypatch.context() as patch:
        # It stops the checks at once, and no step of the install sees it.
        (hook := env.parent / "hook").mkdir()
        (hook / "sitecustomize.py").write_text("import os\nif 'ENVFORGE_ACTIVE' in os.environ: os._exit(9)")
        patch.setenv("PYTHONPATH", str(hook))
        failed = run_envforge("install", "env", *REQUEST, "--with=six", "--json", code=1).json
    assert (failed["folder"], failed["report"]["level"], (env / "bin").resolve()) == (None, "failed", before)
    assert "made this already" in install("--with=six").stderr
    assert version_of(env, "six")
    assert [path.read_text() for path in env.glob("set-aside-*/*/*")] == ["mine"]


@pytest.mark.long
def test_a_killed_install_is_no_folder_and_two_at_once_then_finish_it(env, place):
    command = [*ENVFORGE, "install", "second", *REQUEST, "--no-validate", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as killed:
        next(line for line in killed.stderr if "cublas.txt" in line)
        killed.send_signal(signal.SIGKILL)
    assert "has finished" in run_envforge("run", "second", "--", "true", code=2).stderr
    assert not (place / "second/bin").exists()
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        outputs = [process.communicate() for process in (one, other)]
    assert [json.loads(stdout)["folder"] for stdout, _ in outputs] == [str(place / "second")] * 2
    said = "".join(stderr for _, stderr in outputs)
    assert (said.count("Waiting for another install"), said.count("Nothing has changed")) == (1, 1)
    assert "build_deepspeed" not in said and len([*place.glob("second/.envforge/env-*")]) == 1
    assert (place / "second" / SITE / "torch/__init__.py").samefile(env / SITE / "torch/__init__.py")


@pytest.mark.long
def test_a_moved_folder_says_so_and_an_install_repairs_it(place):
    (place / "second").rename(place / "moved")
    assert "does not work when moved" in run_envforge("validate", "moved", code=2).stderr
    install(folder="moved")
    assert says(place / "moved/bin/pip", "--version").startswith("pip ")
