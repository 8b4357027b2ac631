"""A private machine room: network, mount, process and cgroup namespaces that end together, and hosts inside them."""

import contextlib
import json
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

from support import ENVFORGE, Ran

HUB, REGISTRY = "10.77.0.1", "10.77.0.1:5000"
CGROUPS = Path("/sys/fs/cgroup")
# What the kubelet sets for the whole machine, unless it finds these values.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}

_ENTER = """
for group in "$@"; do echo $$ >"$group/cgroup.procs"; done
exec unshare --net --uts --ipc --mount --cgroup --pid --fork --mount-proc --kill-child \
    sh -c 'echo ready; while :; do sleep 3600; done'
"""
# Paths that the daemons write whatever they are told, and a cgroup tree in which they see only their own.
_FURNISH = f"""
mount --bind "$1" opt
for folder in /run /var/log /var/lib; do mount -t tmpfs lab $folder; done
printf '127.0.0.1 localhost\\n{HUB} hub\\n10.77.0.11 n1\\n10.77.0.12 n2\\n' >hosts
: >resolv.conf
for file in hosts resolv.conf; do mount --bind $file /etc/$file; done
for folder in vm kernel fs; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
mkdir /run/cgroup; mount -t tmpfs lab /run/cgroup
shift
for group in "$@"; do
    inside=/run/cgroup$(dirname "${{group#{CGROUPS}}}"); mkdir -p "$inside"; mount --bind "$group" "$inside"
done
umount --recursive {CGROUPS}; mount --move /run/cgroup {CGROUPS}
hostname hub
ip link set lo up; ip link add br0 type bridge; ip address add {HUB}/24 dev br0; ip link set br0 up
"""


def eventually(look, what, seconds=300):
    """The first thing that `look` finds. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def processes_beside(pid):
    """Those in the network namespace of a process that a test started."""
    own = Path(f"/proc/{pid}/ns/net").readlink()
    assert own != Path("/proc/self/ns/net").readlink()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (entry / "ns/net").readlink() == own:
                yield int(entry.name), (entry / "fd/1").readlink()


def rank_of(check, pid):
    """A rank of a running check, by the folder of its log."""
    return eventually(
        lambda: next((p for p, log in processes_beside(pid) if log.parent.name == check), None), check, 900
    )


def child_of(pid):
    return int(eventually(Path(f"/proc/{pid}/task/{pid}/children").read_text, "a child").split()[0])


def read_sysctls():
    return {name: path.read_text() for name in SYSCTLS if (path := Path("/proc/sys", name)).exists()}


class Lab:
    def __init__(self, folder, pid, groups, stack):
        self.folder, self.groups, self.stack = folder, groups, stack
        self.hosts, self.environment = {"hub": pid}, dict(os.environ)

    def inside(self, *command, on="hub", cwd=None):
        spaces = ("--net", "--uts", "--ipc", "--mount", "--pid", "--cgroup")
        return [
            "nsenter",
            f"--target={self.hosts[on]}",
            *spaces,
            "env",
            f"--chdir={cwd or self.folder}",
            *map(str, command),
        ]

    def run(self, *command, check=True, on="hub", cwd=None, **options):
        argv = self.inside(*command, on=on, cwd=cwd)
        done = subprocess.run(argv, capture_output=True, text=True, env=self.environment, **options)
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def daemon(self, name, *command, on="hub"):
        """It ends with the lab's first process. Returns its id."""
        joining = 'for group in $0; do echo $$ >"$group/cgroup.procs"; done; exec "$@"'
        argv = ["sh", "-c", joining, " ".join(map(str, self.groups)), *self.inside(*command, on=on)]
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environment)
        self.stack.callback(process.wait)
        return child_of(process.pid)

    def add_host(self, name, address):
        self.hosts[name] = self.daemon(name, "unshare", "--net", "--uts", "sh", "-c", "echo $$; exec sleep infinity")
        pid = eventually((self.folder / f"{name}.log").read_text, name).strip()
        self.run("ip", "link", "add", name, "up", "master", "br0", "type", "veth", "peer", "name", "eth0", "netns", pid)
        script = f"hostname {name}; ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up"
        self.run("sh", "-ec", script, on=name)

    @contextlib.contextmanager
    def envforge(self, *arguments, cwd):
        """Starts the command. Its progress is in `cwd`'s parent, so that `cwd` shows what it leaves."""
        argv, progress = self.inside(*ENVFORGE, *arguments, cwd=cwd), cwd.with_suffix(".progress")
        with progress.open("w") as log:
            process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=log, text=True, env=self.environment)
        running = Running(process, progress)
        with process:
            try:
                yield running
            finally:
                if process.poll() is None:
                    running.interrupt()
                print(progress.read_text())


class Running:
    def __init__(self, process, progress):
        self._process, self._progress = process, progress

    def says(self, text):
        eventually(lambda: text in self._progress.read_text() or self._process.poll() is not None, text, 900)
        assert text in self._progress.read_text()

    def interrupt(self):
        os.kill(child_of(self._process.pid), signal.SIGINT)

    def ends(self, code):
        said = self._process.communicate()[0]
        assert self._process.returncode == code, said
        return Ran((), code, said, self._progress.read_text())


@contextlib.contextmanager
def _own_cgroups():
    name = f"envforge-test-{uuid.uuid4().hex[:8]}"
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    groups = [
        Path(path, name) for _, path, kind, *_ in mounts if "cgroup" in kind and Path(path).is_relative_to(CGROUPS)
    ]
    try:
        for group in groups:
            group.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if (group.parent / setting).exists():
                    (group / setting).write_text((group.parent / setting).read_text())
        yield groups
    finally:
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                # A namespace's processes take a moment to end.
                eventually(lambda folder=folder: not Path(folder, "cgroup.procs").read_text(), "an empty cgroup")
                Path(folder).rmdir()


@contextlib.contextmanager
def private_lab(folder, opt, registry_data):
    """`opt` appears in it as ./opt, and the registry's images at REGISTRY."""
    before = read_sysctls()
    (folder / "opt").mkdir()
    with _own_cgroups() as groups, contextlib.ExitStack() as stack:
        holder = stack.enter_context(subprocess.Popen(["sh", "-ec", _ENTER, "sh", *groups], stdout=subprocess.PIPE))
        try:
            assert holder.stdout.readline() == b"ready\n"
            lab = Lab(folder, child_of(holder.pid), groups, stack)
            lab.run("sh", "-ec", _FURNISH, "sh", opt, *groups)
            for number, name in enumerate(before):
                (mask := folder / f"sysctl{number}").write_text(f"{SYSCTLS[name]}\n")
                lab.run("mount", "--bind", mask, f"/proc/sys/{name}")
            config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(registry_data)}}}
            (folder / "registry.yml").write_text(json.dumps(config | {"http": {"addr": REGISTRY}}))
            lab.daemon("registry", "docker-registry", "serve", "registry.yml")
            yield lab
        finally:
            holder.kill()
    assert read_sysctls() == before
