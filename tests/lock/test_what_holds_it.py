"""`resolve`, `lock` and `why` tell one story of a folder."""

import shutil
import zipfile

import pytest
from support import DATA, serving

from envforge.api import InputError, Lock
from envforge.inputs import Code, Declared


@pytest.fixture
def locked(envforge, tmp_path):
    return shutil.copy(DATA / "schema1.lock", tmp_path / "envforge.lock")


@pytest.fixture
def pins_torch(tmp_path):
    """The requirement of a wheel that needs an older torch than the newest."""
    with zipfile.ZipFile(wheel := tmp_path / "pins_torch-1-py3-none-any.whl", "w") as archive:
        metadata = "Metadata-Version: 2.1\nName: pins-torch\nVersion: 1\nRequires-Dist: torch==2.14.1\n"
        archive.writestr("pins_torch-1.dist-info/METADATA", metadata)
        archive.writestr("pins_torch-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("pins_torch-1.dist-info/RECORD", "")
    with serving(tmp_path) as url:
        yield f"--with=pins-torch @ {url}/{wheel.name}"


@pytest.mark.online
def test_a_package_holds_torch_and_once_it_is_dropped_the_lock_does(envforge, pins_torch):
    def torch(*command):
        printed = envforge(*command, "--gpu=a100", "--json").json
        return printed["stack"]["torch"], printed["reasons"]["torch"].partition(";")[0]

    assert "lock --dry-run" in envforge("resolve", "--gpu=a100", pins_torch).stderr
    version, reason = by_package = torch("lock", pins_torch)
    assert (version, reason.startswith("pins-torch 1"), reason.endswith("needs torch==2.14.1")) == (
        "2.14.1",
        True,
        True,
    )
    assert torch("resolve", pins_torch) == by_package == torch("resolve", pins_torch, "--with=six")
    assert torch("lock", pins_torch, "--with=six") == by_package
    version, reason = by_lock = torch("resolve")
    assert (version, reason.endswith("`envforge lock --upgrade-package torch` moves it")) == ("2.14.1", True)
    assert torch("lock") == by_lock == torch("resolve")
    assert f"would take {torch('lock', '--upgrade-package=torch')[0]}:" in reason


def test_an_old_locks_reason_is_not_repeated_once_it_is_false(envforge, saved_lock, tmp_path):
    text = saved_lock.dumps().replace('"2.16.0"', '"2.14.1"')
    (tmp_path / "envforge.lock").write_text(text)
    for command in ("resolve", "lock"):
        assert envforge(command, "--json").json["reasons"]["torch"].startswith("kept as it was locked")
    assert (tmp_path / "envforge.lock").read_text() == text


@pytest.mark.long
def test_the_advice_releases_all_that_hold_each_other(envforge, locked):
    reasons = envforge("lock", "-P", "deepspeed==0.18.0", "--json").json["reasons"]
    assert reasons["deepspeed"].startswith("kept as it was locked")
    advice = reasons["torch"].split("`")[1].split()[1:]
    assert (
        envforge(*advice, "--json").json["stack"]["torch"]
        == envforge("resolve", "--gpu=a100", "--lock-file=none", "--json").json["stack"]["torch"]
    )


def test_a_broken_lock_does_not_stop_resolve(envforge, tmp_path):
    (tmp_path / "envforge.lock").write_text("<<<<<<< HEAD\n")
    assert "the lock cannot be read" in envforge("resolve", "--gpu=a100").stderr


@pytest.mark.online
def test_an_upgrade_takes_a_version_for_one_run_and_a_dry_run_writes_nothing(envforge, locked):
    flags = ("lock", "--with=six", "--upgrade-package=six==1.15.0", "--json")
    dry = envforge(*flags, "--dry-run").json
    assert locked.read_text() == (DATA / "schema1.lock").read_text()
    assert dry == envforge(*flags).json
    assert [(one["name"], one["new"], one["kind"]) for one in dry["changes"]] == [("six", "1.15.0", "downgrade")]
    assert Lock.read(locked).request.requirements == ("six",)
    envforge("lock", "--locked")
    held = envforge("why", "Six", "--json").json
    assert (held["limits"], held["upgrade"]) == ([], held["newest"])
    assert "six==1.16.0" in envforge("lock", "--with=six==1.16.0", "--upgrade-package=six>1.16", code=3).stderr


@pytest.mark.parametrize("text", ["six=1.0", "six @ https://example.com/six.whl", "==1", "sixx==1", "sixx", "six[x]"])
def test_a_bad_upgrade_is_refused(envforge, locked, text):
    envforge("lock", f"--upgrade-package={text}", code=2)
    assert locked.read_text() == (DATA / "schema1.lock").read_text()


@pytest.mark.online
def test_an_upgrade_of_what_a_first_lock_lacks_is_named(envforge):
    assert "the lock has no sixx." in envforge("lock", "--gpu=a100", "-Psixx", "-Ptorch", "-Pcuda").stderr


def test_a_lock_that_was_written_meanwhile_is_not_lost(saved_lock, tmp_path):
    first, second = (saved_lock.with_warnings([text]) for text in ("first", "second"))
    for expected in (None, saved_lock):
        file = tmp_path / f"{bool(expected)}.lock"
        if expected:
            expected.write(file)
        for _ in range(2):
            first.replace_in(file, expected)
        with pytest.raises(InputError, match="was changed while"):
            second.replace_in(file, expected)
        assert Lock.read(file) == first


@pytest.mark.online
def test_why_gives_the_chain_and_the_limit(envforge, locked, tmp_path):
    (tmp_path / "requirements.txt").write_text("six\nrequests==2.25.1\n")
    envforge("lock", "--gpu=a100", "-r", "requirements.txt")
    chain = {"origin": "requests==2.25.1 (requirements.txt:2)", "packages": ["requests", "idna"]}
    held = envforge("why", "idna", "--json").json
    assert (held["chains"], held["limits"]) == ([chain], ["requests 2.25.1 needs idna<3,>=2.5"])
    assert held["version"] == held["upgrade"] != held["newest"]
    offline = envforge("why", "idna", "--offline", "--json")
    assert (offline.json["chains"], "is not known" in offline.stderr) == ([chain], True)


def test_why_of_an_old_lock_says_what_it_cannot_know(envforge, locked):
    assert "did not record it" in envforge("why", "sympy", "--offline").stdout
    assert "you ask for six==1.16.0" in envforge("why", "six", "--offline").stdout
    assert "Did you mean sympy" in envforge("why", "simpy", "--offline", code=2).stderr


def test_why_offline_runs_no_build_back_end(envforge, saved_lock, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
    )
    (tmp_path / "setup.py").touch()
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    changes = {
        "request": saved_lock.request.replace(project="."),
        "declared": Declared(code=Code(folder=".", name="a")),
    }
    (tmp_path / "envforge.lock").write_text(saved_lock.model_copy(update=changes).dumps())
    envforge("why", "six", "--offline")
    assert not (tmp_path / "ran").exists()


def test_a_lock_with_an_unknown_key_may_be_of_a_newer_envforge(envforge, locked):
    locked.write_text(locked.read_text() + "from_the_future = 1\n")
    assert "If a newer envforge wrote it, upgrade" in envforge("lock", code=2).stderr
