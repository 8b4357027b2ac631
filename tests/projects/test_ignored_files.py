"""What git ignores, with the real git."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support import docker_cli

from envforge.api import render
from envforge.inputs import Code, Declared

FILES = {
    ".gitignore": "secrets.yaml\n/checkpoints/\n*.log\n!keep.log\n_version.py\n*.bin\ncache/\n\\#odd\n",
    "train.py": "",
    "secrets.yaml": "key: value\n",
    "checkpoints/1.pt": "x" * 1_500_000,
    "checkpoints/2.pt": "x" * 1_500_000,
    "app/__init__.py": "",
    "app/_version.py": "",
    "app/checkpoints/__init__.py": "",
    "app/cache": "a file, which `cache/` does not match",
    "app/.gitignore": "local.toml\n",
    "app/local.toml": "",
    "local.toml": "",
    "run.log": "",
    "keep.log": "",
    "vocab.bin": "tracked all the same",
    "#odd": "",
    "by [exclude].txt": "",
}
IGNORED = {"secrets.yaml", "checkpoints/1.pt", "checkpoints/2.pt", "app/local.toml", "run.log", "#odd"}
IGNORED |= {"by [exclude].txt"}


def git(*arguments):
    subprocess.run(["git", *arguments], check=True, capture_output=True)


@pytest.fixture
def repository(write):
    write({f"repo/{name}": text for name, text in FILES.items()})
    git("init", "repo")
    git("-C", "repo", "add", "--force", "vocab.bin")
    write({"repo/.git/info/exclude": "by*\n"})


@pytest.fixture
def warnings(saved_lock):
    def rendered(folder="repo"):
        locked = saved_lock.model_copy(update={"declared": Declared(code=Code(folder=folder))})
        return "\n".join(render(locked).write(Path("out")))

    return rendered


def copied(folder="out/project"):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


def test_ignored_files_are_still_copied_and_are_named_with_their_sizes(repository, warnings):
    said = warnings()
    assert copied() == set(FILES)
    assert "3.0 MB  checkpoints/ (2 files)" in said and "11 B  secrets.yaml" in said and "--dockerignore" in said
    assert "by [exclude].txt" in said
    assert not [name for name in ("train.py", "keep.log", "vocab.bin") if name in said]


def test_a_dockerignore_silences_only_what_it_names(repository, warnings, write):
    write({"repo/.dockerignore": "checkpoints\n!run.log\n!app\n"})
    said = warnings()
    assert "secrets.yaml" in said and "app/local.toml" in said
    assert "checkpoints" not in said and "run.log" not in said


def test_the_rules_of_a_repository_above_or_inside_or_of_an_archive_count(repository, warnings, write):
    write({"repo/app/debug.log": "", "repo/app/vendor/.gitignore": "own.key", "repo/app/vendor/own.key": ""})
    git("init", "repo/app/vendor")
    assert "debug.log" in warnings("repo/app") and "vendor/own.key" in warnings("repo/app")
    shutil.rmtree("repo/.git")
    assert "secrets.yaml" in warnings()


def test_a_home_that_ignores_everything_says_nothing_of_a_project_in_it(warnings, write):
    write({"home/.gitignore": "*", "home/app/train.py": ""})
    git("init", "home")
    assert not warnings("home/app")


def test_without_git_it_still_renders_and_says_what_it_could_not_check(repository, warnings, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "no `git`" in warnings()


def test_init_leaves_out_what_git_ignores_now_and_later_and_keeps_the_rest(
    envforge, repository, warnings, write, docker
):
    ran = envforge("init", "repo", "--gpu=a100", "--json")
    assert "checkpoints/ (2 files)" in ran.stderr and ran.json["dockerignore"] == "repo/.dockerignore"
    write({"repo/app/secrets.yaml": "", "repo/checkpoints/3.pt": ""})
    assert not warnings()
    assert copied() == set(FILES) - IGNORED | {".dockerignore", "envforge.toml"}
    docker_cli("buildx", "build", "--file=-", "--output=by-docker", "repo", input="FROM scratch\nCOPY . /")
    assert {name for name in copied("by-docker") if not name.startswith(".git/")} == copied()


def test_init_never_replaces_a_dockerignore_and_can_add_one_to_a_config(envforge, repository, write):
    write({"repo/envforge.toml": "# mine"})
    assert "--dockerignore" in envforge("init", "repo", code=2).stderr
    envforge("init", "repo", "--dockerignore")
    assert "secrets.yaml" in Path("repo/.dockerignore").read_text()
    assert Path("repo/envforge.toml").read_text() == "# mine"
    write({"repo/.dockerignore": "# mine"})
    assert "Kept your" in envforge("init", "repo", "--force", "--gpu=a100").stdout
    assert Path("repo/.dockerignore").read_text() == "# mine"
