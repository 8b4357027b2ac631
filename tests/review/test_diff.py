"""Locks, with no index. tests/registry compares images."""

import os
import subprocess

import pytest
from support import DATA, ENVFORGE

from envforge.api import Contents, Lock, compare
from envforge.catalog.features import load_features
from envforge.lock.model import PythonPackage


def package(name, version, *needs, layer=1):
    digest = f"{name}{version}".encode().hex().ljust(64, "0")[:64]
    return PythonPackage(
        name=name, version=version, group="user", sha256=(digest,), needs=needs, layer=layer, size=10**7
    )


def with_packages(lock, asked, *packages):
    request = lock.request.replace(requirements=[*lock.request.requirements, *asked])
    return lock.model_copy(update={"request": request, "pypi": (*lock.pypi, *packages)})


def between(old, new):
    return compare(Contents("old", "lock", old), Contents("new", "lock", new))


@pytest.fixture
def diff(envforge, tmp_path):
    def run(old, new, *flags):
        old.write(tmp_path / "old.lock")
        new.write(tmp_path / "new.lock")
        return envforge("diff", "old.lock", "new.lock", *flags)

    return run


def test_each_change_names_the_requirement_that_moved_and_not_one_that_stayed(saved_lock):
    stays = package("stays", "1", "shared")
    old = with_packages(saved_lock, ["stays", "gone"], stays, package("shared", "2"), package("gone", "1"))
    added = (package("moves", "3", "middle"), package("middle", "1", "shared"), package("shared", "1.9"))
    new = with_packages(saved_lock, ["stays", "moves>=3"], stays, *added)
    assert [(one.name, one.kind, one.because) for one in between(old, new).packages] == [
        ("gone", "removed", "gone"),
        ("moves", "added", "moves>=3"),
        ("shared", "downgrade", "moves>=3"),
        ("middle", "added", "moves>=3"),
    ]


def test_another_address_of_an_installer_is_a_change(saved_lock):
    makers = load_features()["efa"].archive
    own = makers.model_copy(update={"url": "https://mirror.example/efa.tar.gz"})
    old, new = (saved_lock.model_copy(update={"archive": (archive,)}) for archive in (own, makers))
    assert [(one.name, one.kind) for one in between(old, new).packages] == [(makers.name, "other files")]


def test_a_constraint_is_the_cause_of_what_it_forces(saved_lock):
    old = with_packages(saved_lock, ["top"], package("top", "2", "low"), package("low", "2"))
    new = with_packages(saved_lock, ["top"], package("top", "1", "low"), package("low", "1"))
    new = new.model_copy(update={"request": new.request.replace(constrain="low<2")})
    assert {one.name: one.because for one in between(old, new).packages} == dict.fromkeys(
        ["top", "low"], "the constraint low<2"
    )


def test_an_edited_hash_is_a_change(saved_lock):
    first, *rest = saved_lock.conda
    edited = saved_lock.model_copy(update={"conda": (first.model_copy(update={"sha256": "0" * 64}), *rest)})
    assert [(one.name, one.kind) for one in between(saved_lock, edited).packages] == [
        (f"conda:{first.name}", "other files")
    ]


def test_an_older_stack_comes_first_and_the_way_back_raises_the_driver(saved_lock, diff):
    stack = saved_lock.stack.model_copy(update={"cuda": "12.8", "min_driver": "525.60.13"})
    older = saved_lock.model_copy(update={"stack": stack})
    assert diff(saved_lock, older).stdout.splitlines()[1].split()[:4] == ["cuda", "13.2", "12.8", "downgrade"]
    assert "The oldest driver rises from 525.60.13 to 580.65.06." in diff(older, saved_lock).stdout
    printed = diff(older, saved_lock, "--json").json
    assert (printed["driver"]["rose"], printed["evidence"]["must_be_earned"]) == (True, True)


def test_only_the_changed_layer_is_pulled_except_on_the_classic_store(saved_lock):
    old, new = (with_packages(saved_lock, ["a", "b"], package("a", v), package("b", "1", layer=2)) for v in "12")
    pull = between(old, new).pull
    assert ([layer.title for layer in pull.layers], pull.bytes, pull.bytes_on_classic_store) == (
        ["a"],
        10**7,
        2 * 10**7,
    )


def test_other_gpus_compile_the_ops_again(saved_lock):
    stack = saved_lock.stack.model_copy(update={"archs": ("9.0",), "gpus": ("h100",)})
    pull = between(saved_lock, saved_lock.model_copy(update={"stack": stack})).pull
    assert [(layer.title, layer.size) for layer in pull.layers] == [("deepspeed", None)]


def test_another_commit_of_the_same_version_is_a_change(saved_lock):
    def at(commit):
        url = f"git+https://example.com/a@{commit * 40}"
        own = PythonPackage(name="a", version="1", group="user", sha256=(), url=url, build={})
        return with_packages(saved_lock, ["a"], own)

    assert [(change.name, change.kind) for change in between(at("a"), at("b")).packages] == [("a", "other files")]


def test_many_packages_of_one_requirement_take_a_few_lines(saved_lock, diff):
    names = [f"part{number}" for number in range(150)]
    new = with_packages(saved_lock, ["big"], package("big", "1", *names), *(package(name, "1") for name in names))
    assert "146 added" in (short := diff(saved_lock, new).stdout)
    assert len(short.splitlines()) < 20
    assert diff(saved_lock, new, "--verbose").stdout.count(" added ") == 151


def test_the_users_text_stays_text_in_markdown(saved_lock, diff):
    new = with_packages(saved_lock, ['a[x]<2; os_name != "|<img>"'], package("a", "1"))
    assert (
        '| `a` |  | `1` | added | a\\[x\\]\\<2; os\\_name != "\\|\\<img>" |'
        in diff(saved_lock, new, "--markdown").stdout
    )


def test_a_lock_from_a_pipe_is_the_same_as_its_file():
    command = '"$0" diff <(cat "$1") "$1"'
    done = subprocess.run(["bash", "-c", command, *ENVFORGE, DATA / "schema1.lock"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "No differences.")


def test_a_missing_lock_is_named_with_no_engine(envforge):
    ran = envforge("diff", "old.lock", DATA / "schema1.lock", code=2, env=os.environ | {"PATH": ""})
    assert "old.lock: No such file" in ran.stderr


def test_what_a_package_needs_survives_the_file(saved_lock):
    lock = with_packages(saved_lock, ["a"], package("a", "1", "six", "torch"))
    assert 'needs = ["six", "torch"]\n' in lock.dumps()
    assert Lock.loads(lock.dumps(), "a lock") == lock
