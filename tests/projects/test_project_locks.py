"""With the real solvers, the real indexes and a private one on loopback."""

import json
import shutil

import pytest
from project_support import PASSWORD, make_wheel, sha256
from support import DATA

from envforge.api import ExternalError, Lock, NoStackError, Request, lock, read_config, render

pytestmark = pytest.mark.online

SIX_WHEEL = "8abb2f1d86890a2dfb989f9a77cfcfd3e47c2a354b01111771326f8aa26e0254"
SIX_SDIST = "1e61c37477a1626458e36f7b1d82aa5c9b094fa4802892072e49de9c60c4c926"


@pytest.fixture
def lock_file(write, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", PASSWORD)
    return shutil.copy(DATA / "schema1.lock", tmp_path / "envforge.lock")


def package(locked, name):
    return next(package for package in locked.pypi if package.name == name)


def test_source_packages_lock_with_no_torch_here_and_carry_their_recipes(saved_lock, empty_github):
    request = Request(gpu=("a10", "h100"), requirements=["flash-attn==2.8.3", "torch-scatter"])
    locked = lock(request, previous=saved_lock, indexes=empty_github)
    files = render(locked).files
    flash, scatter = (json.loads(files[f"packages/source-{name}.json"]) for name in ("flash-attn", "torch-scatter"))
    assert flash["env"] == {"FLASH_ATTENTION_FORCE_BUILD": "TRUE", "FLASH_ATTN_CUDA_ARCHS": "80;90"}
    assert [edit["new"] for edit in flash["edits"]] == ["-std=c++20"]
    assert scatter["env"] == {"FORCE_CUDA": "1"} and "--hash=sha256:" in scatter["requirement"]
    assert "FROM stack AS source-torch-scatter\n" in files["Dockerfile"]
    assert Lock.loads(locked.dumps(), "lock") == locked
    assert not package(lock(request.replace(torch="2.10"), indexes=empty_github), "flash-attn").build.edits


def test_a_recipe_is_overridden_key_by_key(write, tmp_path, saved_lock, empty_github):
    config = 'gpu = "a100"\nwith = "flash-attn==2.8.3"\n[packages.flash_attn]\nedits = []\nenv.NVCC_THREADS = "2"\n'
    write({"envforge.toml": config})
    request = read_config(tmp_path / "envforge.toml")
    locked = lock(request, previous=saved_lock, indexes=empty_github)
    build = package(locked, "flash-attn").build
    assert (build.edits, build.env["NVCC_THREADS"], build.env["FLASH_ATTN_CUDA_ARCHS"]) == ((), "2", "80")
    reread = Lock.loads(locked.dumps(), "lock").request
    assert reread == request and reread.packages["flash-attn"].model_fields_set == {"edits", "env"}


def test_a_source_package_with_no_recipe_says_what_to_write(saved_lock):
    request = Request(gpu="a100", requirements="torch-spline-conv")
    with pytest.raises(ExternalError, match="cannot learn what torch-spline-conv requires") as raised:
        lock(request, previous=saved_lock)
    assert "[packages.torch-spline-conv]" in raised.value.fix
    told = lock(request.replace(packages={"torch-spline-conv": {"requires": []}}), previous=saved_lock)
    assert package(told, "torch-spline-conv").build.needs_torch


def test_editing_code_or_comments_leaves_the_lock_fresh(envforge, write, lock_file):
    project = '[project]\nname = "app"\nversion = "{}"\ndependencies = [{}]\n'
    write({"pyproject.toml": project.format(1, '"six"'), "app/__init__.py": ""})
    envforge("lock", "--gpu=a100", "--project=.")
    write({"pyproject.toml": "# why\n" + project.format(2, '"six"'), "app/__init__.py": "x = 1"})
    envforge("lock", "--locked")
    write({"pyproject.toml": project.format(2, '"six", "attrs"')})
    assert "adds attrs" in envforge("lock", "--locked", code=2).stderr


def test_hashes_choose_the_file_and_a_wrong_one_is_refused(envforge, write, lock_file):
    for digest, is_built in ((SIX_WHEEL, False), (SIX_SDIST, True)):
        write({"r.txt": f"six==1.16.0 --hash=sha256:{digest}"})
        envforge("lock", "--gpu=a100", "-r", "r.txt")
        six = package(Lock.read(lock_file), "six")
        assert (six.sha256, bool(six.build)) == ((digest,), is_built)
    write({"r.txt": f"six==1.16.0 --hash=sha256:{'0' * 64}"})
    assert "r.txt:1" in envforge("lock", code=4).stderr


@pytest.mark.long
def test_a_wheels_url_is_checked_against_its_hashes_and_platform(envforge, write, lock_file, private):
    wheel, foreign = make_wheel(private.folder, "own"), make_wheel(private.folder, "own", tag="py3-none-win_amd64")
    line = f"{private.with_variable}/{wheel.name} --hash=sha256:{'0' * 64}"
    write({"wrong.txt": line, "both.txt": f"{line} --hash=sha256:{sha256(wheel)}"})
    assert "wrong.txt:1" in envforge("lock", "--gpu=a100", "-r", "wrong.txt", code=4).stderr
    envforge("lock", "--gpu=a100", "-r", "both.txt")
    assert package(Lock.read(lock_file), "own").sha256 == (sha256(wheel),)
    assert "not for Linux" in envforge("lock", "--gpu=a100", f"--with={foreign}", code=3).stderr


def test_a_lock_means_the_same_from_any_folder(envforge, write, lock_file, tmp_path):
    wheel = make_wheel(tmp_path / "app/my wheels", "own")
    write({"app/envforge.toml": 'gpu = "a100"\nproject = "."', "app/requirements.txt": f"./my wheels/{wheel.name}"})
    shutil.move(lock_file, tmp_path / "app")
    envforge("lock", cwd=tmp_path / "app")
    envforge("lock", "--locked", "--config=app/envforge.toml", "--lock-file=app/envforge.lock")
    envforge("render", "--locked", "--lock-file=app/envforge.lock", "--output=out")
    assert (tmp_path / "out/project/requirements.txt").exists() and (tmp_path / "out/wheels/user" / wheel.name).exists()


@pytest.mark.long
def test_private_packages_lock_by_hash_or_commit_with_no_login(envforge, write, lock_file, private, tmp_path):
    indexed, linked = private.publish("own_indexed"), make_wheel(private.folder, "own_linked")
    local, first = make_wheel(tmp_path / "dist", "own_local"), private.commit("own_git", 1)
    url = private.with_variable
    lines = [f"--extra-index-url {url}/simple", "own-indexed", f"{url}/{linked.name}", f"dist/{local.name}"]
    write({"r.txt": "\n".join([*lines, f"own-git @ git+{url}/own_git.git@main"])})
    ran = envforge("lock", "--gpu=a100", "-r", "r.txt")
    locked = Lock.read(lock_file)
    assert [package(locked, f"own-{kind}").sha256 for kind in ("indexed", "linked", "local")] == [
        (sha256(wheel),) for wheel in (indexed, linked, local)
    ]
    assert package(locked, "own-git").url == f"git+{private.url}/own_git.git@{first}"
    assert PASSWORD not in ran.stdout + ran.stderr + "".join(render(locked).files.values())
    assert "/simple" not in locked.dumps() and str(tmp_path) not in locked.dumps()

    second = private.commit("own_git", 2)
    envforge("lock", "--with=attrs")
    assert package(Lock.read(lock_file), "own-git").url.endswith(first)
    envforge("lock", "--upgrade-package=own-git")
    assert package(Lock.read(lock_file), "own-git").url.endswith(second)


def test_an_index_that_refuses_the_login_is_named_and_the_lock_is_kept(
    envforge, write, lock_file, private, monkeypatch
):
    monkeypatch.setenv("TOKEN", "wrong-t0ken")
    private.publish("own")
    write({"r.txt": f"--extra-index-url {private.with_variable}/simple\nown"})
    ran = envforge("lock", "--gpu=a100", "-r", "r.txt", "--json", code=4)
    assert "401" in ran.stderr and private.url.partition("//")[2] in ran.stderr
    assert "wrong-t0ken" not in ran.stdout + ran.stderr
    assert lock_file.read_text() == (DATA / "schema1.lock").read_text()


@pytest.mark.long
def test_conda_extras_leave_the_toolchain_alone_and_replace_no_wheel(saved_lock):
    locked = lock(saved_lock.request.replace(conda="jq>=1.7"), previous=saved_lock)
    assert "jq" in {package.name for package in locked.conda if package.group == "user"}
    assert render(locked).files["packages/conda.txt"] == render(saved_lock).files["packages/conda.txt"]
    with pytest.raises(NoStackError, match=r"second copy .*numpy"):
        lock(saved_lock.request.replace(conda="numpy"), previous=saved_lock)
