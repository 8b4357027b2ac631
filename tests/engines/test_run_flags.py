"""A shell, ports, files of variables and the engine's own flags."""

import os
import subprocess
import uuid
from pathlib import Path

import pytest
from support import ENVFORGE

from envforge.api import InputError
from envforge.run.ports import published_port


def test_with_no_command_it_opens_a_shell(anyone):
    assert anyone.run(input="echo $((6 * 7)); exit 3", code=3).stdout == "42\n"


def test_a_file_of_variables_stays_out_of_the_command_line(anyone):
    text = '\ufeff# A note\r\nexport TOKEN="s3cret $x"\r\n\r\nYOURS\r\nWON=file\r\nDOCKER_HOST=tcp://127.0.0.1:1\r\n'
    (file := anyone.new_folder() / ".env").write_bytes(text.encode())
    flags = ("--env-file", file, "-e", "WON=flag", "--", "sh", "-c", 'echo "$TOKEN,$YOURS,$WON,$DOCKER_HOST"')
    assert anyone.run(*flags, env={"YOURS": "mine"}).stdout == "s3cret $x,mine,flag,tcp://127.0.0.1:1\n"
    secrets = ("TOKEN", "DOCKER_PASSWORD", "DOCKER_PAT", "CONTAINER_SAS_URL", "APPTAINER_DOCKER_PASSWORD")
    file.write_text("".join(f"{name}=s3cret\n" for name in secrets))
    shown = anyone.run("--dry-run", *flags)
    assert "s3cret" not in shown.stdout + shown.stderr


def test_a_bad_line_is_named_and_not_quoted(envforge, tmp_path):
    (tmp_path / ".env").write_text("A=1\n\nTOKEN s3cret\n")
    assert envforge("run", "image", "--env-file=.env", code=2).stderr == "error: .env:3: not NAME=VALUE\n"


@pytest.mark.parametrize("name", ["ordinary docker", "ordinary podman"])
def test_the_name_and_the_engines_own_flags_reach_it(users, name):
    user, container = users(name), f"job-{uuid.uuid4().hex[:8]}"
    user.run(f"--name={container}", "--engine-option=--rm=false", "--engine-option=--label=note=a b", "--", "id")
    label = user.does(user.engine, "inspect", "--format={{.Config.Labels.note}}", container).stdout
    user.does(user.engine, "rm", container)
    assert label == "a b\n"
    assert "does nothing on the network host" in user.run("-p", "8888", "--network=host", code=2).stderr


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ("8888", "127.0.0.1:8888:8888"),
        ("9000:8888/udp", "127.0.0.1:9000:8888/udp"),
        ("0.0.0.0:80:8888", "0.0.0.0:80:8888"),
        ("[::1]:8888", "[::1]:8888:8888"),
    ],
)
def test_a_port_is_on_loopback_unless_an_address_is_given(text, published):
    assert published_port(text) == published


@pytest.mark.parametrize("text", ["", "0", "70000", ":80:80", "1:2:3", "example.com:80:80", "80 --privileged"])
def test_a_bad_port_is_refused(text):
    with pytest.raises(InputError, match="--publish"):
        published_port(text)


@pytest.mark.parametrize("flag", ["--publish=80", "--name=job", "--engine-option=--ipc=host", "--env-file=.env"])
def test_a_cluster_job_refuses_them(envforge, tmp_path, flag):
    (tmp_path / ".env").write_text("HOME=/a\n")
    on = ("--on=slurm", "--nodes=1", "--gpus-per-node=1", "--dry-run")
    assert flag.partition("=")[0] in envforge("run", "a.sif", *on, flag, "--", "python", "a.py", code=2).stderr


def test_bash_completes_commands_and_flags():
    script = """eval "$(_ENVFORGE_COMPLETE=bash_source envforge)"
    for line in "envforge au" "envforge run --env-f"; do
        COMP_WORDS=($line) COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
        _envforge_completion envforge; echo "${COMPREPLY[@]}"
    done"""
    path = os.environ | {"PATH": f"{Path(ENVFORGE[0]).parent}:{os.environ['PATH']}"}
    assert subprocess.run(["bash", "-c", script], env=path, capture_output=True, text=True).stdout.split() == [
        "audit",
        "--env-file",
    ]
