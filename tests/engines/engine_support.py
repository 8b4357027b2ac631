"""Real engines with stores of their own, used as whoever runs the tests or as an ordinary user."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from support import ENVFORGE, REPO, Ran, docker_cli

NOBODY = 65534
# No limit is raised, no cgroup is asked of systemd, and no bridge or firewall rule is made.
# Rootless Podman 4 passes signals on only while tmp_dir is in its usual place under XDG_RUNTIME_DIR.
_CONTAINERS_CONF = """
[containers]
default_ulimits = []
netns = "host"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{folder}/run/libpod/tmp"
[network]
network_config_dir = "{folder}/networks"
"""
_STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{folder}/store"
rootless_storage_path = "{folder}/store"
runroot = "{folder}/run"
"""
# In a mount namespace of its own, so that this machine's users stay as they are.
_WITH_SUBORDINATE_IDS = 'mount --bind "$0" /etc/subuid && mount --bind "$0" /etc/subgid && exec "$@"'


@dataclass
class User:
    """Someone with an engine. `image` is the small image, by the name that engine knows."""

    engine: str
    folder: Path
    uid: int
    environment: dict
    become: list = field(default_factory=list)
    program: str = ENVFORGE[0]
    image: str = ""

    def popen(self, *command, env=None, **options):
        settings = {
            "env": self.environment | (env or {}),
            "cwd": self.folder,
            "stdin": subprocess.DEVNULL,
            "text": True,
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*self.become, *map(str, command)], **settings | pipes | options)

    def does(self, *command, code=0, input="", **options):
        with self.popen(*command, stdin=subprocess.PIPE, **options) as process:
            stdout, stderr = process.communicate(input)
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "envforge/cli/__init__.py" not in stderr, stderr
        return Ran(process.args, process.returncode, stdout, stderr)

    def envforge(self, verb, *arguments, **options):
        return self.does(self.program, verb, f"--engine={self.engine}", *arguments, **options)

    def run(self, *arguments, **options):
        return self.envforge("run", self.image, *arguments, **options)

    def new_folder(self, name="data"):
        path = Path(tempfile.mkdtemp(dir=self.folder))
        path.chmod(0o755)
        (path := path / name).mkdir()
        os.chown(path, self.uid, -1)
        return path

    def load(self, image):
        """Copies an image from Docker, and returns its name here."""
        if self.engine == "docker":
            return image
        archive = self.new_folder() / "image.tar"
        docker_cli("save", "--output", archive, image)
        archive.chmod(0o644)
        if self.engine == "podman":
            self.does("podman", "load", "--input", archive)
        else:
            image = str(archive.with_suffix(".sif"))
            self.does("apptainer", "pull", "--disable-cache", image, f"docker-archive:{archive}")
        archive.unlink()
        return image


def processes_with(mark):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [line] if mark in (line := file.read_text(errors="replace")) else []
        except OSError:
            continue
    return found


@contextlib.contextmanager
def open_folder():
    """pytest's own are closed to other users, and too long a path for Podman."""
    folder = Path(tempfile.mkdtemp(prefix="envforge-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def install_for_everyone(prefix):
    """The tests' own Python and Apptainer can lie under a home folder that no one else may enter."""
    subprocess.run([sys.executable, REPO / "scripts/conda_install.py", prefix, "python=3.12", "apptainer"], check=True)
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "pip", "install", "-q", "--system-certs", "--python", prefix / "bin/python", REPO], check=True)
    # That user cannot write bytecode there, and would compile every module at each command.
    subprocess.run([prefix / "bin/python", "-m", "compileall", "-q", "-j0", prefix / "lib/python3.12"], check=True)


@contextlib.contextmanager
def user_of(engine, prefix=None):
    """With a prefix from `install_for_everyone`, root becomes `nobody`. A missing engine is an error, never a skip."""
    with open_folder() as folder:
        (folder / "containers.conf").write_text(_CONTAINERS_CONF.format(folder=folder))
        (folder / "storage.conf").write_text(_STORAGE_CONF.format(folder=folder))
        (folder / "run").mkdir()
        endpoint = docker_cli("context", "inspect", "--format={{.Endpoints.docker.Host}}")
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("XDG_", "APPTAINER", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE"))
        }
        environment |= {
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "XDG_RUNTIME_DIR": str(folder / "run"),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "APPTAINER_HOME": str(folder),
            "APPTAINER_CACHEDIR": str(folder / "cache"),
            "DOCKER_HOST": endpoint,
            "ENVFORGE_CATALOG": str(folder / "catalog"),
        }
        user = User(engine, folder, os.getuid(), environment)
        if prefix:
            _as_nobody(user, prefix, Path(endpoint.removeprefix("unix://")))
        assert shutil.which(engine, path=environment["PATH"]), f"{engine} is needed: scripts/test.sh installs it"
        try:
            yield user
        finally:
            if engine == "podman":
                user.does("podman", "rm", "--all", "--force", "--time=0")
                user.does("podman", "rmi", "--all", "--force")
                # Stops the process that holds a rootless user's namespace.
                user.does("podman", "system", "migrate")


def _as_nobody(user, prefix, docker_socket):
    user.uid, user.program = NOBODY, str(prefix / "bin/envforge")
    user.environment["PATH"] = f"{prefix}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin"
    for path in (user.folder, user.folder / "run"):
        os.chown(path, NOBODY, NOBODY)
    groups = f"--groups={docker_socket.stat().st_gid}" if user.engine == "docker" else "--clear-groups"
    user.become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", groups]
    if user.engine == "podman":
        (ids := user.folder / "subordinate-ids").write_text("nobody:200000:65536\n")
        user.become = ["unshare", "--mount", "sh", "-c", _WITH_SUBORDINATE_IDS, str(ids), *user.become]
