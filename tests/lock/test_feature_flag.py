"""--feature, as far as no engine is needed. tests/cluster builds and runs both."""

import os
import subprocess
import sys

import pytest

from envforge import api
from envforge.catalog.features import load_features
from envforge.diagnose import load_causes
from envforge.support.templates import TEMPLATES


def test_an_unknown_feature_is_refused_with_the_list(envforge):
    assert "The features are ssh, mpi, efa." in envforge("resolve", "--gpu=a100", "--feature=shh", code=2).stderr


def test_each_feature_names_a_cause_that_exists():
    assert {feature.cause for feature in load_features().values()} <= set(load_causes())


def test_mpi_brings_the_programs_of_ssh_and_dropping_it_takes_them_away(saved_lock, tmp_path):
    request = saved_lock.request.replace(feature=("mpi",))
    api.render(saved_lock.model_copy(update={"request": request})).write(tmp_path)
    programs = sorted(tmp_path.glob("rootfs/opt/envforge/bin/*"))
    assert [(path.name, path.stat().st_mode & 0o777) for path in programs] == [("envforge-ssh", 0o755), ("pdsh", 0o755)]
    api.render(saved_lock).write(tmp_path)
    assert not any(path.exists() for path in programs)


@pytest.mark.parametrize(("flags", "code"), [(["-S"], 3), ([], 0)])
def test_pdsh_numbers_its_hosts_and_labels_their_lines(tmp_path, flags, code):
    # It runs the command here, as sshd would there.
    (ssh := tmp_path / "ssh").write_text('#!/bin/sh\nshift 3; exec sh -c "$1"\n')
    ssh.chmod(0o755)
    command = [
        sys.executable,
        TEMPLATES / "features/pdsh",
        *flags,
        "-f",
        "1",
        "-w",
        "a,b",
        "echo %h --rank=%n 5%%;",
        "exit $((%n * 3))",
    ]
    done = subprocess.run(command, env={"PATH": f"{tmp_path}:{os.defpath}"}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, "a: a --rank=0 5%\nb: b --rank=1 5%\n")


def test_the_efa_installer_is_built_from_the_lock_and_not_the_catalog(saved_lock):
    archive = load_features()["efa"].archive.model_copy(update={"version": "1.0", "sha256": "a" * 64})
    lock = saved_lock.model_copy(update={"request": saved_lock.request.replace(feature=("efa",))})
    with pytest.raises(api.InputError, match="lacks aws-efa-installer"):
        api.render(lock)
    lock = api.Lock.loads(lock.model_copy(update={"archive": (archive,)}).dumps(), "a lock")
    assert f"install-efa.sh {archive.url} {'a' * 64}\n" in api.render(lock).files["Dockerfile"]


def test_a_folder_cannot_have_efa(envforge):
    assert "--net-plugin" in envforge("install", "env", "--gpu=a100", "--feature=efa", code=2).stderr
