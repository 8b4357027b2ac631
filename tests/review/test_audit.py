"""With the real grype, on databases of made-up advisories."""

import hashlib
import json
import os
import shutil
import tarfile
from datetime import datetime, timezone

import pytest
from advisories import Advisory, imported, make_database
from support import DATA, serving

from envforge.catalog.features import load_features

ADVISORIES = [
    Advisory("GHSA-six", "python", "six", "high", "1.17.0", aliases=("CVE-2000-1",)),
    Advisory("GHSA-old", "python", "six", "critical", "1.10.0"),
    Advisory("GHSA-torch", "python", "torch", "low", None),
    Advisory("CVE-2000-2", "cpe", "git-scm:git", "medium", "99.0.0"),
]


@pytest.fixture(scope="module")
def database_file(tmp_path_factory):
    return make_database(tmp_path_factory.mktemp("database"), ADVISORIES)


@pytest.fixture(scope="module")
def database(database_file):
    return imported(database_file, database_file.parent / "imported")


@pytest.fixture
def audit(envforge, tmp_path, database):
    shutil.copy(DATA / "schema1.lock", tmp_path / "envforge.lock")

    def run(*flags, database=database, **options):
        return envforge("audit", "--offline", f"--database={database}", *flags, **options)

    return run


def test_the_sbom_of_a_lock_has_every_package_and_is_always_the_same(envforge, saved_lock):
    printed = envforge("sbom", DATA / "schema1.lock")
    assert printed.stdout == envforge("sbom", DATA / "schema1.lock").stdout
    components = {one["purl"]: one for one in printed.json["components"]}
    assert len(components) == len(saved_lock.pins)
    (six,) = (package for package in saved_lock.pypi if package.name == "six")
    assert components["pkg:pypi/six@1.16.0"]["hashes"][0]["content"] == six.sha256[0]


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--fail-on=critical"], 0), (["--fail-on=HIGH"], 1)])
def test_findings_come_by_severity_and_fail_only_a_gate_that_they_reach(audit, flags, code):
    printed = audit(*flags, "--json", code=code).json
    assert [(one["severity"], one["package"], one["fixed_in"]) for one in printed["findings"]] == [
        ("high", "six", "1.17.0"),
        ("medium", "conda:git", "99.0.0"),
        ("low", "torch", None),
    ]
    assert (printed["failed"], printed["findings"][0]["fit"]["status"]) == (bool(code), "not checked")


@pytest.mark.parametrize(
    ("entry", "code", "said"),
    [
        ('id = "cve-2000-1"\npackage = "Six"', 0, "Ignored GHSA-six (high) in six: we never call it"),
        ('id = "GHSA-six"\npackage = "torch"', 1, "GHSA-six is ignored, and was not found"),
        ('id = "GHSA-six"\nuntil = 2020-01-01', 1, "was ignored until 2020-01-01, and counts again"),
    ],
)
def test_the_ignore_list(audit, tmp_path, entry, code, said):
    (tmp_path / "envforge.toml").write_text(f'[[audit.ignore]]\nreason = "we never call it"\n{entry}\n')
    assert said in audit("--fail-on=high", code=code).stdout


@pytest.mark.parametrize("pyproject", ["", '[tool.envforge]\ngpu = "a100"\nwith = "six==1.16.0"\n'])
def test_a_new_file_for_the_ignore_list_leaves_the_request_and_is_kept(envforge, audit, tmp_path, pyproject):
    (tmp_path / "pyproject.toml").write_text(pyproject)
    (tmp_path / "envforge.toml").write_text('[[audit.ignore]]\nid = "GHSA-six"\nreason = "we never call it"\n')
    envforge("lock", "--locked", *(["--gpu=a100"] if pyproject else []))
    assert "envforge.toml already holds a config" in envforge("init", "--gpu=a100", code=2).stderr


def test_what_an_installer_adds_is_not_called_checked(audit, saved_lock, tmp_path):
    before = audit("--fail-on=critical", "--json").json
    saved_lock.model_copy(update={"archive": (load_features()["efa"].archive,)}).write(tmp_path / "envforge.lock")
    after = audit("--fail-on=critical", "--json", code=1).json
    assert (after["checked"], [gap["id"] for gap in after["gaps"]]) == (before["checked"], ["unchecked-archive"])


def test_a_gate_can_leave_out_what_has_no_fix(audit, tmp_path):
    unfixed = make_database(tmp_path, [ADVISORIES[2]])
    audit("--fail-on=low", database=unfixed, code=1)
    assert "of the lock envforge.lock" in audit("--fail-on=low", "--only-fixable", database=unfixed).stdout


def test_nothing_is_ignored_without_a_reason_or_by_grypes_own_settings(audit, tmp_path):
    (tmp_path / ".grype.yaml").write_text("ignore:\n  - vulnerability: GHSA-six\n")
    audit("--fail-on=high", code=1, env=os.environ | {"GRYPE_ONLY_NOTFIXED": "true"})
    (tmp_path / "envforge.toml").write_text('gpu = "a100"\n[[audit.ignore]]\nid = "GHSA-six"\n')
    assert "envforge.toml:2: audit.ignore.reason: Field required" in audit(code=2).stderr


def test_could_not_check_is_never_clean(audit, tmp_path):
    assert "no `grype`" in audit(code=4, env=os.environ | {"PATH": ""}).stderr
    (broken := tmp_path / "broken.db").write_text("not a database")
    (empty := tmp_path / "nothing").mkdir()
    for unusable in (broken, empty):
        assert "could not check" in audit("--json", database=unusable, code=4).json["error"]["message"]


def test_an_old_database_with_one_feed_must_be_accepted_twice(audit, tmp_path):
    old = make_database(tmp_path / "old", [], days_old=30, feeds=["nvd"])
    assert "max allowed age" in audit(database=old, code=4).stderr
    assert "Could not check the pypi packages" in audit("--max-age=31", "--fail-on=high", database=old, code=1).stdout
    (tmp_path / "envforge.toml").write_text('[[audit.ignore]]\nid = "unchecked-pypi"\nreason = "scanned elsewhere"\n')
    audit("--max-age=31", "--fail-on=high", database=old)


def test_with_no_database_grype_downloads_one(envforge, audit, database_file, tmp_path):
    (site := tmp_path / "site/v6").mkdir(parents=True)
    with tarfile.open(archive := site / "database.tar.gz", "w:gz") as packed:
        packed.add(database_file, "vulnerability.db")
    listing = {
        "status": "active",
        "schemaVersion": "v6.1.4",
        "built": f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
    }
    listing |= {"path": archive.name, "checksum": f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"}
    with serving(site.parent) as url:
        variables = os.environ | {"GRYPE_DB_UPDATE_URL": url, "GRYPE_DB_CACHE_DIR": str(tmp_path / "cache")}
        # With nothing to fix, no index is asked.
        ignored = "".join(f'[[audit.ignore]]\nid = "{one.id}"\nreason = "a test"\n' for one in ADVISORIES)
        (tmp_path / "envforge.toml").write_text(ignored)
        assert "could not check" in envforge("audit", env=variables, code=4).stderr
        (site / "latest.json").write_text(json.dumps(listing))
        envforge("audit", "--offline", env=variables, code=4)
        assert "Ignored GHSA-six" in envforge("audit", env=variables).stdout
    assert "Ignored GHSA-six" in audit(database=archive).stdout


@pytest.mark.online
def test_a_fix_is_tried_against_the_index(envforge, tmp_path):
    shutil.copy(DATA / "schema1.lock", tmp_path / "envforge.lock")
    advisories = [ADVISORIES[0], Advisory("GHSA-nccl", "python", "nvidia-nccl-cu13", "low", "99.0")]
    advisories += [Advisory("CVE-2000-3", "cpe", "python:python", "negligible", "3.12.99")]
    six, nccl, python = envforge("audit", "--database", make_database(tmp_path, advisories), "--json").json["findings"]
    assert six["fit"] == {
        "status": "fits",
        "detail": "change six==1.16.0, then envforge lock --upgrade-package six==1.17.0",
    }
    assert nccl["fit"]["status"] == python["fit"]["status"] == "does not fit"
    assert (tmp_path / "envforge.lock").read_text() == (DATA / "schema1.lock").read_text()


@pytest.mark.online
def test_a_fix_is_not_blamed_for_a_package_that_the_index_lacks(envforge, saved_lock, database, tmp_path):
    request = saved_lock.request.replace(requirements=[*saved_lock.request.requirements, "only-in-our-own-index"])
    saved_lock.model_copy(update={"request": request}).write(tmp_path / "envforge.lock")
    fit = envforge("audit", "--database", database, "--json").json["findings"][0]["fit"]
    assert (fit["status"], "only-in-our-own-index" in fit["detail"]) == ("not checked", True)
