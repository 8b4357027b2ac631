"""`save` and `load`, with real engines and registries, and skopeo and oras as readers."""

import json
import random
import tarfile
from pathlib import Path

import pytest
import services
from registry_support import attach_fixture, discovered, fixture_report, locate, running_registry, tool
from support import docker_cli, engine_with_store, names_in

from envforge import api
from envforge.validate import CheckOptions
from envforge.validate.store import remember


@pytest.fixture
def far(tmp_path_factory):
    """A repository on the other side."""
    with running_registry(tmp_path_factory.mktemp("far")) as host:
        yield f"{host}/site/train"


@pytest.fixture(scope="module")
def file(originals, tmp_path_factory):
    return api.save(originals["old"].image.name, tmp_path_factory.mktemp("saved") / "image.tar").file


def test_the_digest_and_all_evidence_cross_and_verify_passes_there(envforge, copy_of, keys, far, tmp_path):
    reference = copy_of("old")
    attach_fixture(reference, "a100", "a100", signer=api.Signer(str(keys / "ours.key")))
    (tmp_path / "note.txt").write_text("another tool's")
    tool("oras", "attach", "--plain-http", "--artifact-type=text/x.note", reference, "note.txt")
    saved = envforge("save", reference, "--output=image.tar", "--json").json
    assert (
        "no report signed by" in envforge("load", "image.tar", "--to", far, "--key", keys / "theirs.pub", code=1).stderr
    )
    assert not api.list_images(far)
    for _ in range(2):
        loaded = envforge("load", "image.tar", "--to", far, "--key", keys / "ours.pub", "--json").json
    assert loaded["image"] == f"{far}@{reference.partition('@')[2]}"
    verified = envforge("verify", f"{far}:{saved['tag']}", "--gpu=a100", "--key", keys / "ours.pub", "--json").json
    assert (verified["reference"], verified["evidence"][0]["gpus"]) == (loaded["image"], 2)
    there, here = ({entry["digest"] for entry in discovered(name)} for name in (loaded["image"], reference))
    assert there == here and len(here) == 4


@pytest.mark.parametrize("service", [services.ghcr, services.ecr, services.gitlab, services.immutable_tags])
def test_it_loads_through_each_services_habits(file, proxy, service):
    proxy.intercept = service(proxy)
    for _ in range(2):
        loaded = api.load(file, to=proxy.repo)
    assert len(api.verify(loaded.name, api.Need(("a100",), accept_cpu=True)).reports) == 1


def test_a_failure_crosses_too_and_a_familys_tag_does_not(copy_of, repo, far, tmp_path):
    attach_fixture(reference := copy_of("old"), "a100")
    api.promote(reference, api.Need(("a100",)))
    attach_fixture(reference, "a100", failed=True)
    loaded = api.load(api.save(f"{repo}:a100", tmp_path / "image.tar").file, to=far)
    assert "a100" not in locate(loaded.name)[0].tags()
    with pytest.raises(api.EvidenceError, match="failed"):
        api.verify(loaded.name, api.Need(("a100",)))


def test_skopeo_and_oras_read_it(file, originals, tmp_path):
    image = originals["old"].image
    assert json.loads(tool("skopeo", "inspect", f"oci-archive:{file}:{image.tags[0]}"))["Digest"] == image.digest
    found = json.loads(tool("oras", "discover", "--oci-layout", "--format=json", f"{file}@{image.digest}"))
    kinds = {entry["artifactType"].rpartition(".")[2] for entry in found.get("referrers") or found["manifests"]}
    assert kinds == {"cyclonedx+json", "v1+toml", "v1+json"}


@pytest.mark.parametrize("store", ["containerd", pytest.param("classic", marks=pytest.mark.long)])
def test_an_engine_runs_what_was_loaded_and_can_save_it_again(envforge, file, originals, store, far, monkeypatch):
    image = originals["old"].image
    with engine_with_store(store) as host:
        monkeypatch.setenv("DOCKER_HOST", host)
        envforge("load", file, "--tag=train:1")
        image_id = docker_cli("inspect", "--format={{.Id}}", "train:1")
        assert image_id in image.ids
        assert docker_cli("run", "--rm", "--network=none", "train:1", "/bin/sh", "-c", "echo runs") == "runs"
        remember(fixture_report(image_id), CheckOptions())
        digest = envforge("save", "train:1", "--output=again.tar", "--json").json["digest"]
        assert (digest == image.digest) == (store == "containerd")
        envforge("load", "again.tar", "--to", far)
        docker_cli("rmi", "--force", image_id)
        envforge("pull", "--from", f"{far}@{digest}", "--gpu=a100", "--accept=cpu")
        assert docker_cli("run", "--rm", "--network=none", image_id, "/bin/sh", "-c", "echo runs") == "runs"


def test_an_image_that_fails_validation_is_not_saved(envforge, small_image):
    assert "failed validation" in envforge("save", small_image(passed=False), "--output=image.tar", code=1).stderr
    assert names_in(Path()) == []


def test_an_image_from_the_engine_is_signed_as_publish_would(envforge, small_image, keys, far):
    envforge("save", small_image(), "--output=image.tar", "--key", keys / "ours.key")
    reference = envforge("load", "image.tar", "--to", far, "--json").json["image"]
    envforge("verify", reference, "--gpu=a100", "--accept=cpu", "--key", keys / "ours.pub")


def test_a_cut_or_altered_file_is_refused_with_nothing_loaded(file, far, tmp_path):
    content, rng = file.read_bytes(), random.Random(1)
    with tarfile.open(file) as archive:
        members = archive.getmembers()
        index = archive.extractfile("index.json").read()
    entries = index[index.index(b'"manifests"') : index.index(b',"annotations":{"envforge.entries')]
    cuts = [content[:length] for length in (0, 100, len(content) - 1, *(one.offset for one in members))]
    places = [one.offset + 3 for one in members] + [one.offset_data + rng.randrange(one.size) for one in members[:-1]]
    places += [content.rindex(entries) + rng.randrange(len(entries)) for _ in range(20)]
    flipped = [content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :] for place in places]
    without_last = entries[: entries.rindex(b',{"mediaType"')] + b"]"
    for damaged in (*cuts, *flipped, content.replace(entries, without_last.ljust(len(entries)))):
        (tmp_path / "image.tar").write_bytes(damaged)
        with pytest.raises(api.InputError):
            api.load(tmp_path / "image.tar", to=far)
    assert not api.list_images(far)


def test_a_save_that_fails_leaves_the_earlier_file(envforge, repo, tmp_path):
    (tmp_path / "image.tar").write_text("earlier")
    envforge("save", f"{repo}:absent", "--output=image.tar", code=1)
    assert (names_in(Path()), (tmp_path / "image.tar").read_text()) == (["image.tar"], "earlier")
