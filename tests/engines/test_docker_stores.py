"""Docker's two image stores, each on a real engine, with small images."""

import os
import shutil
import uuid
from pathlib import Path

import pytest
from registry_support import fixture_report, locate
from support import DATA, docker_cli, engine_with_store

from envforge.api import ExternalError, Need, Progress, publish, pull
from envforge.engine import BuildJob, Docker
from envforge.image.repeatability import local_name, with_base_digest
from envforge.validate import CheckOptions, store

CPU_WILL_DO = Need(("a100",), accept_cpu=True)
# With a fixed date on what it writes, as repeatable.py gives every step of a real build.
DOCKERFILE = """
FROM {base} AS base
FROM base AS small
RUN echo {text} >/made && touch -d @0 /made
LABEL envforge.gpus=a100
"""
# The real client, under a snap's confinement. A build ends at once, naming its context.
SNAP = """#!/bin/sh
case "$*" in
*no-new-privileges*) echo "exec /bin/sh: operation not permitted" >&2; exit 1 ;;
"buildx build"*) for context; do :; done; echo "ERROR: $context"; exit 1 ;;
esac
exec {real} "$@"
"""


@pytest.fixture(scope="module")
def engines(base_image):
    with engine_with_store("containerd", base_image) as new, engine_with_store("classic", base_image) as old:
        yield {"containerd": new, "classic": old}


@pytest.fixture
def use(engines, monkeypatch):
    def use(name):
        monkeypatch.setenv("DOCKER_HOST", engines[name])
        return Docker()

    return use


@pytest.fixture
def repo(loopback_registry):
    return f"{loopback_registry}/{uuid.uuid4().hex[:8]}"


@pytest.fixture
def build(base_image, tmp_path):
    """Returns the id, and the outcome of the one step."""

    def build(docker, text, **options):
        (context := tmp_path / uuid.uuid4().hex).mkdir()
        (context / "Dockerfile").write_text(DOCKERFILE.format(base=base_image, text=text))
        log, job = docker.build_log(), BuildJob(context, tmp_path / "id", "none", **options)
        with docker.build(job) as process:
            steps = [step for step in map(log.feed, process.stdout) if step and "echo" in step.title]
            assert process.wait() == 0, log.failure.output
        docker.name_built(image := docker.built_id(job), f"small:{text.split()[0]}")
        store.note_build(image)
        store.remember(store.recall(image) or fixture_report(image), CheckOptions())
        return image, steps[-1].outcome

    return build


@pytest.mark.parametrize("name", ["containerd", "classic"])
def test_an_unchanged_build_keeps_its_id_and_leaves_no_untagged_image(use, build, name):
    docker = use(name)
    first, _ = build(docker, "same")
    assert build(docker, "same") == (first, "cached")
    assert docker.inspect("small:same")["Id"] == first
    assert not docker_cli("images", "--quiet", "--filter=dangling=true")


def test_a_cold_build_has_the_same_digest_and_the_last_one_built_is_the_newest(use, build, repo):
    docker = use("containerd")
    first, _ = build(docker, "first")
    assert (published := publish(first, repo)).image.digest == first
    second = publish(build(docker, "second")[0], repo)
    newest = pull(repo, CPU_WILL_DO).image
    assert (newest.digest, newest.created.isoformat()) == (second.image.digest, store.last_built(second.image.digest))

    # Validating and publishing it again changes nothing. Building it again, as after a revert, makes it the newest.
    store.remember(fixture_report(first, created="2100-01-01T00:00:00+00:00"), CheckOptions())
    publish(first, repo)
    assert pull(repo, CPU_WILL_DO).image.digest == second.image.digest
    again, outcome = build(docker, "first", no_cache=True)
    assert outcome != "cached" and publish(again, repo).image.name == published.image.name
    assert pull(repo, CPU_WILL_DO).image.digest == first


@pytest.mark.long
def test_layers_are_zstd_only_when_asked_and_an_old_engine_is_told(use, build, repo, envforge):
    def types(image):
        return {layer.media_type for layer in locate(publish(image, repo).image.name)[1].stored.manifest.layers}

    docker = use("containerd")
    zstd, _ = build(docker, "packed", compression="zstd")
    assert types(zstd) == {"application/vnd.oci.image.layer.v1.tar+zstd"}
    assert envforge("publish", zstd, "--to", repo, "--compression=zstd", "--json").json["reference"].endswith(zstd)
    assert docker_cli("run", "--rm", "--network=none", zstd, "cat", "/made") == "packed"
    gzip, _ = build(docker, "packed")
    assert types(gzip) == {"application/vnd.oci.image.layer.v1.tar+gzip"}
    assert (
        "Build it with --compression zstd"
        in envforge("publish", gzip, "--to", repo, "--compression=zstd", code=2).stderr
    )

    use("classic")
    assert pull(f"{repo}@{gzip}", CPU_WILL_DO)
    if docker_cli("version", "--format={{.Server.Version}}").startswith("20."):
        with pytest.raises(ExternalError, match="zstd, which Docker 20"):
            pull(f"{repo}@{zstd}", CPU_WILL_DO)
    else:
        assert pull(f"{repo}@{zstd}", CPU_WILL_DO)


def test_an_engine_with_no_cache_gets_the_same_digest_from_a_registrys(use, build, repo):
    docker = use("containerd")
    random = "shared $(cat /proc/sys/kernel/random/uuid)"
    first, _ = build(docker, random, cache_to=f"{repo}:cache")
    docker_cli("rmi", "small:shared")
    docker_cli("builder", "prune", "--all", "--force")
    again, _ = build(docker, random, cache_from=[f"{repo}:cache"])
    assert again == first


@pytest.mark.parametrize("flag", ["--compression=zstd", "--cache-to=localhost/cache"])
def test_the_classic_store_refuses_what_it_cannot_do(use, envforge, flag):
    use("classic")
    assert "containerd image store" in envforge("build", "--gpu=a100", flag, code=2).stderr


@pytest.mark.parametrize(("name", "gigabytes"), [("containerd", 21), ("classic", 14)])
def test_the_disk_that_a_build_needs_goes_by_the_store(use, envforge, base_image, saved_lock, name, gigabytes):
    use(name)
    # A base decides what the engine's disk looks like from inside.
    df = "printf '#!/bin/sh\\necho none 9 9 5000000\\n' >/usr/bin/df"
    docker_cli("buildx", "build", "--network=none", "--tag=full", "-", input=f"FROM {base_image}\nRUN {df}")
    request = saved_lock.request.replace(base_image="full")
    saved_lock.model_copy(update={"base_image": "full", "request": request}).write(Path("envforge.lock"))
    assert f"has 5.1 GB free, and this build needs {gigabytes} GB" in envforge("build", code=4).stderr


@pytest.mark.parametrize("name", ["containerd", "classic"])
def test_a_base_from_a_registry_is_recorded_by_digest(use, build, repo, saved_lock, name):
    docker, base = use(name), f"{repo}:12"
    docker.push(build(docker, "base")[0], base, Progress())
    docker_cli("pull", base)
    pinned = with_base_digest(saved_lock.model_copy(update={"base_image": base}), docker)
    assert pinned.base_image == f"{base}@{locate(base)[1].digest}"
    assert with_base_digest(pinned, docker) == pinned
    assert local_name(pinned.base_image, docker) == base
    docker.tag(build(docker, "moved")[0], base)
    assert local_name(pinned.base_image, docker) == pinned.base_image


def test_a_snap_gets_files_and_flags_that_its_confinement_allows(use, envforge, tmp_path, monkeypatch):
    use("containerd")
    (client := tmp_path / "snap/bin/docker").parent.mkdir(parents=True)
    client.write_text(SNAP.format(real=shutil.which("docker")))
    client.chmod(0o755)
    monkeypatch.setenv("DOCKER_CONFIG", os.environ.get("DOCKER_CONFIG", str(Path.home() / ".docker")))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{client.parent}:{os.environ['PATH']}")
    said = envforge("build", "--lock-file", DATA / "schema1.lock", "--min-free-gb=0", code=4).stderr
    assert f"{tmp_path}/snap/docker/common/envforge-" in said
