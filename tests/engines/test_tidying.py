"""`images` and `clean`, on engines of their own: cleaning the usual one would cost other tests their cache."""

import os
import re
import time

import pytest
from support import REPO, docker_cli, engine_with_store

from envforge.api import render
from envforge.recipe.cache import being_made
from envforge.workflows.cleaning import is_own_step

LABELS = "LABEL envforge.lock=/lock org.opencontainers.image.version=a-stack"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("CACHE", "STATE"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(tmp_path / name))
    return tmp_path


@pytest.fixture(params=["containerd", pytest.param("classic", marks=pytest.mark.long)])
def build(request, base_image, monkeypatch, tmp_path):
    def run(tag, text, parent=base_image):
        command = ["buildx", "build", "--network=none", "--provenance=false", "--file=-", "--tag=new", context]
        docker_cli(*command, input=f"FROM {parent}\n{text}\n")
        # As envforge does. The containerd store keeps the image that `tag` replaces, and not one that a build does.
        docker_cli("tag", "new", tag)
        docker_cli("rmi", "new")
        return docker_cli("image", "inspect", "--format={{.Id}}", tag)

    (context := tmp_path / "context").mkdir()
    with engine_with_store(request.param, base_image) as host:
        monkeypatch.setenv("DOCKER_HOST", host)
        yield run


def ours(mark):
    return f"RUN : python -BS /tmp/build/repeatable.py ; yes {mark} | head -c 5000000 >/file\n{LABELS}"


def test_only_what_envforge_made_and_nothing_needs_is_removed(envforge, build):
    superseded, used, current = (build("train", ours(mark)) for mark in ("first", "second", "third"))
    derived = build("theirs", "RUN touch /theirs", parent="train")
    foreign, _ = build("theirs", "RUN : sh /tmp/build/online.sh; touch /foreign"), build("theirs", "RUN touch /latest")
    docker_cli("create", "--network=none", "--name=job", "--volume=envforge-caches:/caches", used, "true")

    def present():
        return {*docker_cli("images", "--quiet", "--no-trunc").split()}

    listed = {image["id"]: image for image in envforge("images", "--json").json["images"]}
    assert {id: (image["tags"], image["in_use"], image["derived"]) for id, image in listed.items()} == {
        superseded: ([], False, False),
        used: ([], True, False),
        current: (["train:latest"], False, False),
        derived: ([], False, True),
    }
    before, shown = present(), envforge("clean", "--dry-run", "--json").json
    assert (present(), shown["items"][0]["size"] // 10**6, shown["items"][0]["removed"]) == (before, 5, False)
    assert all(item["removed"] for item in envforge("clean", "--json").json["items"])
    assert (before - present(), docker_cli("volume", "ls", "--quiet")) == ({superseded}, "envforge-caches")
    cache = docker_cli("buildx", "du", "--verbose")
    assert ("yes first" in cache, "touch /foreign" in cache) == (False, True)

    for name in (foreign, derived):
        assert "did not make" in envforge("clean", used, name, code=2).stderr
    envforge("clean", used)
    docker_cli("rm", "job")
    envforge("clean")
    assert (before - present(), docker_cli("volume", "ls", "--quiet")) == ({superseded, used}, "")


def test_every_step_of_the_dockerfiles_is_known_as_envforges(saved_lock):
    added = saved_lock.model_copy(update={"request": saved_lock.request.replace(apt="less", feature="ssh")})
    texts = [render(added).files["Dockerfile"], *(path.read_text() for path in REPO.glob("dockerfiles/*/Dockerfile"))]
    steps = {step for text in texts for step in re.findall(r"(?m)^(?:RUN|COPY) .*", text.replace("\\\n", ""))}
    assert len(steps) > 15
    assert [step for step in steps if not is_own_step(step)] == []


@pytest.mark.long
def test_podman_keeps_the_containers_of_a_named_image(users):
    user = users("ordinary podman")
    text = f"FROM {user.image}\nRUN python3 -c \"open('/file', 'w').write('x' * 5000000)\"\n{LABELS}\n"
    (context := user.new_folder()).joinpath("Dockerfile").write_text(text)
    user.does("podman", "build", "--format=docker", "--tag=named", context)
    user.does("podman", "run", "--detach", "--name=job", "--entrypoint=", "named", "sleep", "100")
    assert "a running container" in user.envforge("clean", "named", code=2).stderr
    user.does("podman", "stop", "--time=0", "job")
    user.envforge("clean", "named", code=4)
    user.does("podman", "rm", "job")
    (item,) = user.envforge("clean", "named", "--json").json["items"]
    assert (item["removed"], item["size"] > 5_000_000) == (True, True)


def test_with_no_engine_old_logs_and_the_cache_still_go(envforge, home):
    logs, cache = home / "STATE/envforge/log", home / "CACHE/envforge/install"
    files = [logs / "build-1.log", logs / "build-2.log", logs / "notes.txt", cache / "wheels/one"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("text")
    for file in files[0], files[2]:
        os.utime(file, (long_ago := time.time() - 8 * 86400, long_ago))
    no_engine = os.environ | {"PATH": ""}
    with being_made():
        assert "is running" in envforge("clean", env=no_engine, code=4).stderr
    assert "no container engine" in envforge("clean", "--keep-caches", env=no_engine).stdout
    assert [file.exists() for file in files] == [False, True, True, True]
    envforge("clean", env=no_engine)
    assert [file.exists() for file in files] == [False, True, True, False]
