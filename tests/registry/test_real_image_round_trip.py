import json
import os
import re
from pathlib import Path

import pytest
from registry_support import discovered, tool
from support import docker_cli, engine_with_store

from envforge.api import Progress


@pytest.mark.long
def test_the_a100_image_through_publish_removal_pull_and_validate(envforge, a100_image, repo, keys, docker):
    before = docker.inspect(a100_image)
    published = envforge("publish", a100_image, "--to", repo, "--key", keys / "ours.key", "--json").json
    reference = published["reference"]
    docker_cli("rmi", "--force", before["Id"])
    assert not docker.inspect(before["Id"])

    wanted = ["--from", repo, "--gpu", "a100", "--key", keys / "ours.pub"]
    if published["report"]["level"] == "cpu":
        envforge("pull", *wanted, code=1)
        assert not docker.inspect(before["Id"])
    assert envforge("pull", *wanted, "--accept", "cpu", "--json").json["reference"] == reference
    # Other tests, and people, still want it under its names.
    for name in before["RepoTags"]:
        docker.tag(before["Id"], name)

    report = envforge("validate", reference, "--attach", "--key", keys / "ours.key", "--json").json
    assert (report["subject"]["id"], report["level"]) == (before["Id"], published["report"]["level"])
    evidence = envforge("verify", reference, *wanted[2:], "--accept", "cpu", "--json").json["evidence"]
    assert evidence[-1]["created"] == report["created"]
    sbom = next(entry for entry in discovered(reference) if "cyclonedx" in entry["artifactType"])
    tool("oras", "pull", "--plain-http", f"{repo}@{sbom['digest']}")
    assert f'"pkg:pypi/deepspeed@{report["versions"]["deepspeed"]}"' in Path("sbom.cdx.json").read_text()


@pytest.mark.long
def test_a_fresh_engine_takes_the_stack_and_ops_from_a_registry(envforge, a100_image, repo, docker, base_image):
    flags = ("--gpu=a100", "--no-validate", "--json")
    if docker.has_containerd_store:
        envforge("build", *flags, "--tag", a100_image, f"--cache-to={repo}:cache")
    else:
        docker.push(a100_image, f"{repo}:cache", Progress())
    with engine_with_store("containerd" if docker.has_containerd_store else "classic", base_image) as host:
        ran = envforge(
            "build", *flags, "--with=six", f"--cache-from={repo}:cache", env=os.environ | {"DOCKER_HOST": host}
        )
        layers = json.loads(docker_cli("--host", host, "inspect", "--format={{json .RootFS.Layers}}", ran.json["id"]))
    print(ran.stderr)
    assert layers[:-2] == docker.inspect(a100_image)["RootFS"]["Layers"][:-1]
    assert not re.search(r"[0-9]s +ops: build_deepspeed", ran.stderr)
