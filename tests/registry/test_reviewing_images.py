"""`diff`, `sbom` and `audit` on local and published images."""

import pytest
from advisories import Advisory, make_database
from registry_support import attach_fixture
from support import DATA, docker_cli

from envforge.registry import publish

ADDED = "/opt/site-packages/by_hand-2.0.dist-info/METADATA"
VENDORED = "/opt/site-packages/setuptools/_vendor/by_hand-1.0.dist-info/METADATA"


@pytest.fixture(scope="module")
def pair(small_image, build_dockerfile, tmp_path_factory):
    """An image, and one with a package on top that no lock has."""
    old, context = small_image(more={VENDORED: ""}), tmp_path_factory.mktemp("context")
    (context / "METADATA").write_text("x" * 3_000_000)
    return old, build_dockerfile(f"FROM {old}\nENV A=b\nCOPY METADATA {ADDED}\n", context)


def test_two_local_images_differ_by_what_is_really_in_them(envforge, pair):
    printed = envforge("diff", *pair, "--json").json
    assert [(one["name"], one["kind"], one["because"]) for one in printed["packages"]] == [
        ("by-hand", "added", "what is not locked")
    ]
    pull = printed["pull"]
    assert (len(pull["layers"]), pull["of"], pull["bytes"] // 10**6, pull["sizes"]) == (1, 2, 3, "unpacked")
    assert printed["evidence"]["must_be_earned"]
    assert envforge("diff", DATA / "schema1.lock", pair[0], "--json").json["same"]


def test_a_layers_title_holds_no_login(envforge, pair, build_dockerfile, tmp_path):
    new = build_dockerfile(f"FROM {pair[0]}\nRUN echo https://me:s3cret@index.example/ >/index\n", tmp_path)
    (layer,) = envforge("diff", pair[0], new, "--json").json["pull"]["layers"]
    assert ("index.example" in layer["title"], "s3cret" in layer["title"]) == (True, False)


def test_published_images_are_compared_without_a_pull(envforge, copy_of, repo):
    old, new = copy_of("old"), copy_of("new")
    attach_fixture(old, "a100", "a100")
    printed = envforge("diff", old, new, "--json").json
    assert printed["evidence"] == {"must_be_earned": True, "old": ["a100"], "new": []}
    assert "has no lock" in printed["not_compared"][0]
    attach_fixture(new, "a100")
    assert envforge("diff", old, new, "--json").json["evidence"]["must_be_earned"] is False
    assert repo not in docker_cli("images", "--digests")


def test_an_image_is_the_same_as_its_published_self(envforge, small_image, repo, pair):
    published = publish(local := small_image(more={"/unique": repo}), repo).image
    printed = envforge("diff", local, published.name, "--json").json
    assert (printed["new"]["kind"], printed["same"], printed["packages"]) == ("published image", True, [])
    assert envforge("sbom", local).json["components"] == envforge("sbom", published.name).json["components"]
    pull = envforge("diff", pair[0], published.name, "--json").json["pull"]
    assert (pull["bytes"], pull["sizes"]) == (published.stored.manifest.layers[0].size, "compressed")
    assert "has no image missing" in envforge("diff", local, f"{repo}:missing", code=2).stderr


def test_a_system_package_is_found_by_its_source_and_its_release(envforge, pair, small_image, tmp_path):
    database = make_database(tmp_path, [Advisory("CVE-2000-1", "deb", "glibc", "high", "2.99-1")])
    printed = envforge("audit", pair[0], "--database", database, "--json").json
    assert ({one["package"] for one in printed["findings"]}, printed["gaps"]) == ({"deb:libc6", "deb:libc-bin"}, [])
    for unknown in ({"/var/lib/dpkg/status": ""}, {"/etc/os-release": "ID=debian\nVERSION_ID=99\n"}):
        ran = envforge(
            "audit", small_image(more=unknown), "--database", database, "--fail-on=critical", "--json", code=1
        )
        assert [gap["id"] for gap in ran.json["gaps"]] == ["unchecked-system"]


def test_the_lock_of_an_image_from_elsewhere_is_solved_only_when_asked(envforge, small_image, tmp_path):
    database = make_database(tmp_path, [Advisory("GHSA-six", "python", "six", "high", "1.17.0")])
    image = small_image(more={"/opt/site-packages/six-1.16.0.dist-info/METADATA": ""})
    untried, tried = (
        envforge("audit", image, "--database", database, "--json", *more) for more in ([], ["--try-fixes"])
    )
    assert [ran.json["findings"][0]["fit"]["status"] for ran in (untried, tried)] == ["not checked", "fits"]
    assert "pass --try-fixes" in untried.stderr
