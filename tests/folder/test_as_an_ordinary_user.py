"""The README's first command, as someone with no root, no engine and an empty home."""

import json
import os
import subprocess
import sys

import pytest
from engine_support import NOBODY, open_folder
from support import REPO, checks_of, docker_cli, names_in

pytestmark = pytest.mark.long
INVENTORY = """
import json, pathlib, sys
from importlib import metadata
from deepspeed.git_version_info import installed_ops
print(json.dumps([
    sorted((one.name, one.version) for one in metadata.distributions()),
    sorted(path.name for path in pathlib.Path(sys.prefix).glob("conda-meta/*.json")),
    sorted(name for name, built in installed_ops.items() if built),
]))
"""


@pytest.fixture(scope="module")
def clone():
    with open_folder() as folder:
        # The tests' own Python can lie under a home folder that no one else may enter.
        subprocess.run(
            [sys.executable, REPO / "scripts/conda_install.py", folder / "python", "python=3.12"], check=True
        )
        (clone := folder / "envforge").mkdir()
        (folder / "home").mkdir()
        copy = f"git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t {clone}"
        subprocess.run(f"{copy} && chown -R {NOBODY} {clone} {folder}/home", shell=True, cwd=REPO, check=True)
        # There is no other compiler to fall back on.
        (broken := folder / "broken").mkdir()
        for name in ("cc", "c++", "gcc", "g++", "ld", "make"):
            (broken / name).symlink_to("/bin/false")
        variables = {name: value for name, value in os.environ.items() if name.endswith(("_CERT_FILE", "PIP_CERT"))}
        variables |= {
            "HOME": f"{folder}/home",
            "PATH": f"{broken}:{folder}/python/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        command = [*nobody, "scripts/setup.sh", "--report=report.json"]
        ran = subprocess.run(command, cwd=clone, env=variables, capture_output=True, text=True)
        print(ran.stdout, ran.stderr)
        assert ran.returncode == 0 and "With no engine there can be no image" in ran.stderr
        yield clone


def test_setup_installs_and_validates_a_folder(clone):
    checks = checks_of(json.loads((clone / "report.json").read_text()))
    wanted = ("toolchain.fused-adam", "ops.archs", "gloo.training", "packages.lock", "packages.files")
    assert {checks[id]["status"] for id in wanted} == {"pass"}
    assert names_in(clone.parent / "home") == [".cache"]


def test_the_folder_and_the_image_have_the_same_packages_and_ops(clone, a100_image):
    in_folder = subprocess.check_output([clone / "env/bin/python", "-Bc", INVENTORY], text=True)
    in_image = docker_cli("run", "--rm", "--network=none", a100_image, "python", "-c", INVENTORY)
    packages, conda, ops = json.loads(in_folder.splitlines()[-1])
    assert [packages, conda, ops] == json.loads(in_image.splitlines()[-1])
    assert "fused_adam" in ops
