"""Bad usage is told before any engine is asked: these run with none on PATH."""

import pytest
from support import DATA

APPTAINER = "--engine=apptainer"
REPO = "127.0.0.1:1/train"


@pytest.fixture
def refused(envforge, tmp_path):
    return lambda *arguments, code=2, **env: envforge(*arguments, code=code, env={"PATH": str(tmp_path), **env}).stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["build", APPTAINER, "--lock-file", DATA / "schema1.lock", "--tag=train:1"], "does not end in .sif"),
        (["build", APPTAINER, "--lock-file", DATA / "schema1.lock", "--cache-from=a/b"], "--cache-from needs Docker"),
        (["base", APPTAINER], "has no store of images"),
        (["publish", APPTAINER, "a.sif", "--to", REPO], "has no store of images"),
        (["pull", APPTAINER, "--from", REPO, "--gpu=a100", "--tag", "a:b"], "does not end in .sif"),
        (["validate", APPTAINER, "a.sif", "--user", "5"], "--user"),
        (["validate", APPTAINER, "a.sif", "--shm-size", "8g"], "shares this host's /dev/shm"),
        (["validate", "--engine=lxc", "a"], "'lxc' is not one of"),
    ],
)
def test_what_an_engine_cannot_do(refused, arguments, said):
    assert said in refused(*arguments)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([APPTAINER, "--shm-size", "2g"], "shares this host's /dev/shm"),
        ([APPTAINER, "--network", "bridge"], "`host` or `none`"),
        ([APPTAINER, "--env", "HOME=/x"], "APPTAINER_HOME"),
        (["--shm-size", "lots"], "is not a size"),
        (["--env", "A;B"], "not the name of a variable"),
        (["--env", "=1"], "not the name of a variable"),
        (["--workdir", "here"], "not an absolute path"),
        (["--mount", "missing:/data"], "no such file or folder"),
        (["--mount", ".:data"], "not an absolute path"),
        (["--mount", ".:/"], "not an absolute path below /"),
        (["--mount", ".:/a:rx"], "is not SRC"),
        (["--mount", ""], "is not SRC"),
        (["--mount", ".:/workspace/project/", "--project", "."], "two folders are mounted"),
        (["--project", "missing"], "does not exist"),
        (["--json"], "needs --dry-run"),
    ],
)
def test_bad_settings(refused, flags, said):
    assert said in refused("run", "image", *flags, "--", "id")


def test_a_commands_own_flag_goes_after_two_dashes(refused):
    assert "put the command after --" in refused("run", "image", "python", "train.py", "--epochs=1")


@pytest.mark.parametrize("engine", ["docker", "podman", "apptainer"])
def test_the_variable_chooses_the_engine_and_a_missing_one_is_named(refused, engine):
    assert f"no `{engine}` on PATH" in refused("run", "image", "--", "id", code=4, ENVFORGE_ENGINE=engine)
