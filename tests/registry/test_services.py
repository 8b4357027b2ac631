"""Publishing and pulling through the habits of hosted registries."""

import base64
import json

import pytest
import services
from registry_support import attach_fixture, fixture_report, locate
from support import docker_cli

from envforge.errors import EvidenceError, ExternalError
from envforge.registry import Need, Signer, Trust, list_images, oci, promote, publish, pull, verify
from envforge.registry.images import REPORT
from envforge.registry.store import Stored

A100, CPU_WILL_DO = Need(("a100",)), Need(("a100",), accept_cpu=True)


def whole_life(name, repo):
    image = publish(name, repo).image
    assert publish(name, repo).image.name == image.name
    assert verify(image.name, CPU_WILL_DO).image.digest == image.digest
    attach_fixture(image.reference, "a100", "a100")
    for _ in range(2):
        promote(repo, A100)
    assert verify(f"{repo}:a100", Need()).image.digest == image.digest
    docker_cli("rmi", "--force", min(image.ids - {image.digest}))
    assert pull(repo, A100).image.reference == image.reference
    assert [len(found.reports) for found in list_images(repo)] == [2]
    attach_fixture(image.reference, "a100", failed=True)
    with pytest.raises(EvidenceError, match="failed"):
        verify(image.reference, A100)


def manifests_fetched(proxy):
    return [line for line in proxy.seen if line.startswith("GET") and "/manifests/" in line]


@pytest.mark.parametrize("service", [services.ghcr, services.ecr, services.gitlab, services.immutable_tags])
def test_an_images_whole_life(small_image, proxy, service):
    proxy.intercept = service(proxy)
    whole_life(small_image(), proxy.repo)


def test_the_token_that_az_acr_login_leaves(small_image, proxy, docker_config):
    user = base64.b64encode(f"{services.AZURE_USER}:".encode()).decode()
    docker_config(auths={proxy.host: {"auth": user, "identitytoken": "refresh-me"}})
    proxy.intercept = services.azure(proxy, "refresh-me")
    whole_life(small_image(), proxy.repo)


def test_a_familys_tag_that_cannot_move_names_the_cure(copy_of, repo, proxy):
    old, new = (copy_of(age).replace(repo, proxy.repo) for age in ("old", "new"))
    for reference in (old, new):
        attach_fixture(reference, "a100")
    proxy.intercept = services.immutable_tags(proxy, status=412, excluded=())
    promote(old, A100)
    promote(old, A100)
    with pytest.raises(ExternalError, match="immutable") as refused:
        promote(new, A100)
    assert "Exclude this tag" in refused.value.fix


@pytest.mark.parametrize("service", [services.plain, services.referrers_api])
def test_a_role_that_may_only_pull(envforge, small_image, proxy, service):
    proxy.intercept = habit = service(proxy)
    image = publish(name := small_image(), proxy.repo).image
    attach_fixture(image.reference, "a100")
    proxy.intercept = services.together(services.pull_only, habit)
    assert verify(image.reference, A100).image.digest == pull(image.name, A100).image.digest == image.digest
    assert "name one image" in envforge("pull", "--from", proxy.repo, "--gpu=a100", code=4).stderr

    proxy.seen.clear()
    assert "403" in envforge("publish", name, "--to", proxy.repo, code=4).stderr
    assert "403" in envforge("validate", image.reference, "--attach", code=4).stderr
    assert not [line for line in proxy.seen if image.stored.manifest.layers[0].digest in line or "PATCH" in line]

    proxy.intercept = habit
    attach_fixture(image.reference, "a100", failed=True)
    proxy.intercept = services.together(services.pull_only, habit)
    with pytest.raises(EvidenceError, match="failed"):
        verify(image.reference, A100)


def test_an_image_that_a_policy_blocks_is_named_and_ends_no_listing(envforge, copy_of, proxy):
    old, new = (copy_of(age).partition("@")[2] for age in ("old", "new"))
    proxy.intercept = services.harbor_policy(proxy, lambda digest: digest == new)
    listed = envforge("images", "--from", proxy.repo, "--json")
    assert [image["reference"] for image in listed.json["images"]] == [f"{proxy.repo}@{old}"]
    assert "Left out" in listed.stderr and "not signed by cosign" in listed.stderr
    assert pull(proxy.repo, CPU_WILL_DO).image.digest == old


def test_a_signed_publish_gets_past_a_policy_that_wants_a_signature(small_image, proxy, keys):
    proxy.intercept = services.harbor_wanting_a_signature(proxy)
    published = publish(small_image(), proxy.repo, signer=Signer(str(keys / "ours.key")))
    assert len(verify(published.image.name, CPU_WILL_DO, trust=Trust(str(keys / "ours.pub"))).reports) == 1


def test_a_publish_that_a_policy_stops_is_finished_once_the_image_is_let_through(small_image, proxy):
    proxy.intercept = services.harbor_policy(proxy, lambda digest: True)
    with pytest.raises(ExternalError, match="not signed by cosign") as stopped:
        publish(name := small_image(), proxy.repo)
    assert f"pushed as {proxy.repo}:sha256-" in stopped.value.fix and "cosign sign" in stopped.value.fix
    proxy.intercept = services.plain(proxy)
    assert verify(publish(name, proxy.repo).image.name, CPU_WILL_DO)


@pytest.mark.long
@pytest.mark.parametrize("service", [services.plain, services.referrers_api])
def test_eight_images_cost_eight_of_docker_hubs_pulls(small_image, proxy, service):
    proxy.intercept = service(proxy)
    oldest, *_ = (publish(small_image(more={"/number": str(n)}), proxy.repo).image for n in range(8))
    attach_fixture(oldest.reference, "a100", "a100")
    promote(oldest.reference, A100)
    proxy.seen.clear()
    assert sorted(len(found.reports) for found in list_images(proxy.repo)) == [1] * 7 + [2]
    assert len(manifests_fetched(proxy)) == 8
    proxy.seen.clear()
    assert pull(proxy.repo, A100).image.digest == oldest.digest
    # The engine fetches the image's own once more.
    assert len(manifests_fetched(proxy)) <= 9


def test_a_forged_copy_of_the_manifest_is_not_believed(copy_of, repo):
    (repository, old), (_, new) = locate(copy_of("old")), locate(copy_of("new"))
    index = repository.manifest(tag := old.digest.replace(":", "-")).manifest
    forged = {"envforge.subject": base64.b64encode(new.stored.content).decode()}
    repository.put_manifest(Stored.of(index.model_copy(update={"annotations": forged})), tag)
    assert [found.min_driver for found in list_images(repo)] == ["580.65.06", "525.60.13"]


@pytest.mark.parametrize("is_indexed", [True, False])
def test_a_report_as_the_first_release_attached_it(copy_of, is_indexed):
    repository, image = locate(reference := copy_of("old", bare=True))
    report = fixture_report(min(image.ids - {image.digest}), "a100").model_dump()
    report["subject"]["digest"] = image.digest
    parts = []
    for kind, content in ((oci.EMPTY, b"{}"), (REPORT, json.dumps(report).encode())):
        repository.put_blob(content)
        parts.append(oci.Descriptor(media_type=kind, digest=oci.digest_of(content), size=len(content)))
    fields = {"artifact_type": REPORT, "config": parts[0], "layers": parts[1:], "subject": image.stored.descriptor}
    artifact, tag = Stored.of(oci.Manifest(media_type=oci.MANIFEST, **fields)), image.digest.replace(":", "-")
    repository.put_manifest(artifact, f"{tag}.{oci.hex_of(artifact.descriptor.digest)[:24]}")
    if is_indexed:
        entry = artifact.descriptor.model_copy(update={"artifact_type": REPORT})
        repository.put_manifest(Stored.of(oci.Manifest(media_type=oci.INDEX, manifests=[entry])), tag)
    assert [found.level for found in verify(reference, A100).reports] == ["gpu"]


def test_an_engines_own_error_is_not_blamed_on_the_login(small_image, proxy):
    full = services.error(400, "MANIFEST_INVALID", "the project's quota is used up")
    proxy.intercept = lambda request: full if request.command == "PUT" and services.manifest_name(request) else None
    # The containerd store passes on only the status.
    with pytest.raises(ExternalError, match=r"docker push failed.*(quota is used up|400 Bad Request)") as failed:
        publish(small_image(), proxy.repo)
    assert "login" not in failed.value.fix
