"""The real solver and index, and a mirror of GitHub on loopback."""

import re
import select
import shutil
import socket
import subprocess

import pytest
from project_support import PASSWORD, make_sdist, sha256
from support import DATA, serving

from envforge.api import Indexes, Lock, Request, lock, render
from envforge.lock.wheel_contents import read_wheel

FLASH = Request(gpu="a100", requirements=["flash-attn==2.8.3"])


@pytest.fixture
def locking(github, saved_lock):
    def locking(request=FLASH, **options):
        return lock(request, **{"previous": saved_lock, "indexes": github.indexes, **options})

    return locking


def package(locked, name="flash-attn"):
    return next(package for package in locked.pypi if package.name == name)


def warning(locked, name="flash-attn"):
    """Of a package that is to be compiled."""
    assert package(locked, name).build and not package(locked, name).wheel
    (text,) = (text for text in locked.warnings if text.startswith(name))
    return text


def test_the_wheel_is_locked_by_hash_and_the_mirror_is_nowhere(envforge, github, tmp_path):
    wheel = github.publish()
    shutil.copy(DATA / "schema1.lock", "envforge.lock")
    ran = envforge("lock", "--gpu=a100", "--with=flash-attn==2.8.3")
    locked = Lock.read(tmp_path / "envforge.lock")
    flash, files = package(locked), render(locked).files
    assert (flash.sha256, flash.build, flash.version) == ((sha256(wheel),), None, "2.8.3")
    assert flash.wheel.url == f"https://github.com/{wheel.relative_to(github.folder)}".replace("+", "%2B")
    assert (flash.wheel.archs, flash.wheel.cuda, flash.wheel.cxx11_abi) == (("8.0", "9.0"), "13", True)
    assert sha256(wheel) in files["packages/wheel-flash-attn.txt"] and "source-flash-attn" not in files["Dockerfile"]
    assert not re.search(f"{PASSWORD}|127.0.0.1|will be compiled", ran.stdout + ran.stderr + "".join(files.values()))


def test_the_architectures_are_those_that_cuobjdump_lists(github, nvcc):
    code = ("sm_80", "sm_90a", "sm_100f", "sm_120", "compute_89")
    listing = subprocess.check_output([nvcc.home / "bin/cuobjdump", "--list-elf", nvcc.library(code)], text=True)
    read = {arch.replace(".", "") for arch in read_wheel(github.publish(code=code)).archs}
    assert read == set(re.findall(r"sm_(\d+a?)", listing)) == {"80", "90a", "100", "120"}


@pytest.mark.parametrize(
    ("built", "wishes", "reason"),
    [
        ({"code": ("sm_90",)}, {}, "no GPU code for compute capability 8.0, only for 9.0"),
        ({"code": ("sm_90", "compute_80")}, {}, "no GPU code for compute capability 8.0"),
        ({"code": ("sm_100a",)}, {"gpu": "10.3"}, "no GPU code for compute capability 10.3"),
        ({"cxx11_abi": False}, {}, "it uses the pre-C++11 ABI, and this torch uses the C++11 ABI"),
        ({"cuda": 12}, {}, "it links CUDA 12"),
        ({}, {"base_image": "ubuntu:20.04"}, "it needs glibc 2.32"),
        ({"requires": ["einops<0.1"]}, {}, "it requires einops<0.1"),
    ],
)
def test_a_wheel_with_the_right_name_and_wrong_contents_is_not_taken(locking, github, built, wishes, reason):
    wheel = github.publish(**built)
    said = warning(locking(FLASH.replace(**wishes)))
    assert f"{wheel.name} is not taken" in said and reason in said


def test_an_old_release_is_found_by_its_cuda_tag_with_the_old_abi(locking, github):
    wheel = github.publish(version="2.6.3", label="cu123torch2.4cxx11abiFALSE", cxx11_abi=False, cuda=12)
    locked = locking(Request(gpu="a10", torch="2.4", requirements="flash-attn==2.6.3"))
    assert package(locked).sha256 == (sha256(wheel),)
    assert Lock.loads(locked.dumps(), "lock") == locked


def test_the_nearest_torch_with_a_wheel_is_named_and_its_flags_get_it(envforge, github, tmp_path):
    github.publish(label="cu12torch2.7cxx11abiTRUE", cuda=12)
    nearest = github.publish(label="cu12torch2.8cxx11abiTRUE", cuda=12)
    shutil.copy(DATA / "schema1.lock", "envforge.lock")
    (said,) = envforge("lock", "--gpu=a100", "--with=flash-attn==2.8.3", "--json").json["warnings"]
    assert re.search(r"will be compiled .* roughly \d+ hours .* There is no wheel", said)
    envforge("lock", *re.search("`(--torch .*?)`", said)[1].split())
    assert package(Lock.read(tmp_path / "envforge.lock")).sha256 == (sha256(nearest),)


@pytest.mark.long
def test_a_site_that_cannot_be_asked_is_not_said_to_have_no_wheel(locking, github):
    request = FLASH.replace(requirements=["flash-attn==2.8.3", "causal-conv1d"])
    github.publish().write_text("<html>Sign in</html>")
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url, reason in (
            (f"http://127.0.0.1:{closed.getsockname()[1]}", "could not be reached"),
            (github.address, "answered with HTTP 401"),
            (github.url, "not a readable wheel"),
            (f"http://127.0.0.1:{silent.getsockname()[1]}", "could not be reached"),
        ):
            said = warning(locking(request, indexes=Indexes(github_url=url)))
            assert reason in said and "--upgrade-package flash-attn" in said
            assert "no wheel" not in said and "127.0.0.1" not in said
        # One timeout serves both packages.
        silent.accept()[0].close()
        assert not select.select([silent], [], [], 0)[0]


@pytest.mark.long
def test_a_relock_asks_nothing_and_moves_nothing_until_an_upgrade(locking, github):
    compiled = locking()
    first = sha256(github.publish())
    more = FLASH.replace(requirements=["flash-attn", "six"])
    github.asked.clear()
    assert warning(locking(more, previous=compiled)) == warning(compiled)
    assert "--upgrade-package" in warning(locking(more, previous=compiled.model_copy(update={"warnings": ()})))
    assert not github.asked

    taken = locking(previous=compiled, upgrade=["flash-attn"])
    assert package(taken).sha256 == (first,) and not taken.warnings
    second = sha256(github.publish(code=("sm_80",)))
    github.asked.clear()
    assert package(locking(more.replace(gpu="h100"), previous=taken)) == package(taken)
    assert "no GPU code for compute capability 10.0" in warning(locking(more.replace(gpu="b200"), previous=taken))
    assert not github.asked
    assert package(locking(previous=taken, upgrade=["flash-attn"])).sha256 == (second,)


@pytest.mark.long
def test_the_users_hashes_decide(locking, github, write):
    (source,) = package(locking()).sha256
    wheel, request = sha256(github.publish()), Request(gpu="a100", requirement_file="r.txt")
    locked = locking()
    for listed, taken in (([source], source), ([source, "0" * 64], source), ([source, wheel], wheel)):
        write({"r.txt": " --hash=sha256:".join(["flash-attn==2.8.3", *listed])})
        locked = locking(request.replace(constrain=f"six>{len(listed)}.{int(taken == wheel)}"), previous=locked)
        assert package(locked).sha256 == (taken,)
        assert taken == wheel or "--hash" in warning(locked)


@pytest.mark.long
def test_the_users_own_source_is_never_replaced(locking, github, private):
    github.publish(version="1.0")
    (page := private.folder / "simple/flash-attn").mkdir(parents=True)
    source = make_sdist(page, "flash_attn")
    (page / "index.html").write_text(f'<a href="{source.name}#sha256={sha256(source)}">{source.name}</a>')
    index = f"{private.url.replace('//', f'//ci:{PASSWORD}@')}/simple"
    indexes = Indexes(extra_index_urls=(index,), github_url=github.url)
    assert "private index" in warning(locking(FLASH.replace(requirements="flash-attn"), indexes=indexes))
    with serving(page) as url:
        assert warning(locking(FLASH.replace(requirements=f"flash-attn @ {url}/{source.name}")))
    github.publish()
    edits = {"edits": [{"file": "setup.py", "old": "-O3", "new": "-O2"}]}
    assert "your `edits`" in warning(locking(FLASH.replace(packages={"flash-attn": edits})))
    assert not github.asked

    lacking = Indexes(extra_index_urls=(f"{index}/other",), github_url=github.url)
    assert package(locking(indexes=lacking)).wheel


@pytest.mark.long
def test_a_recipe_names_its_own_site_or_turns_the_wheel_off(locking, github):
    wheel = github.publish()
    with serving(wheel.parent) as url:
        pattern = "/flash_attn-{version}+cu{cuda}torch{torch}cxx11abi{abi}-{python}-{python}-linux_{machine}.whl"
        locked = locking(FLASH.replace(packages={"flash-attn": {"wheel-url": url + pattern}}))
        assert package(locked).wheel.url == f"{url}/{wheel.name}" and not github.asked
        fixed = {"flash-attn": {"wheel-url": f"{url}/{wheel.name}"}}
        assert "its name says python==3.12" in warning(locking(FLASH.replace(packages=fixed, python="3.13")))
        other = FLASH.replace(packages=fixed, requirements="flash-attn==2.8.2")
        assert "it holds flash-attn 2.8.3" in warning(locking(other))
    taken = locking(FLASH.replace(packages={"flash-attn": {"gb-per-job": 8}}))
    off = FLASH.replace(packages={"flash-attn": {"gb-per-job": 8, "wheel-url": False}})
    assert package(taken).wheel and warning(locking(off, previous=taken))


@pytest.mark.parametrize(
    "value",
    [
        "true",
        f'"http://ci:{PASSWORD}@127.0.0.1/a-1-py3-none-any.whl"',
        f'"http://127.0.0.1/a-1-py3-none-any.whl?token={PASSWORD}"',
        '"http://127.0.0.1/{gpu}/a-1-py3-none-any.whl"',
        '"http://127.0.0.1/a.whl"',
    ],
)
def test_a_bad_pattern_is_refused_by_its_line(envforge, write, value):
    write({"envforge.toml": f'gpu = "a100"\n[packages.own]\nwheel-url = {value}\n'})
    said = envforge("lock", code=2).stderr
    assert "envforge.toml:3" in said and PASSWORD not in said


@pytest.mark.long
def test_mamba_gets_the_requirements_of_its_own_release(locking):
    def locked(version):
        return locking(Request(gpu="a100", requirements=f"mamba-ssm=={version}"))

    old, middle, new = locked("1.1.4"), locked("2.2.2"), locked("2.3.2.post1")
    assert old.versions["causal-conv1d"] == "1.1.3.post1" and "buildtools" in old.versions
    assert "transformers" in middle.versions and not {"causal-conv1d", "tilelang"} & middle.versions.keys()
    assert new.versions["tilelang"] == "0.1.8"
    assert "cannot be compiled" in warning(middle, "mamba-ssm") and "will be compiled" in warning(new, "mamba-ssm")
