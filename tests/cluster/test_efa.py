"""--feature efa, in a real image. AWS's installer cannot be had here: one of its layout holds a real libfabric."""

import hashlib
import platform
import shutil
import subprocess
import tarfile

import pytest
from support import checks_of, docker_cli, run_envforge, serving

from envforge.lock import Lock

pytestmark = pytest.mark.long
IMAGE = "envforge-test:efa"
# Like AWS's, it needs libfabric and hwloc, and opens CUDA's runtime by its bare name.
PLUGIN = b"""int ncclNetPlugin_v12, fi_version(void), hwloc_get_api_version(void);
const char *runtime = "libcudart.so";
int start(void) { return fi_version() + hwloc_get_api_version(); }"""
FI_INFO = b"int fi_version(void); int main(void) { return !fi_version(); }"


def make_installer(tools, folder):
    libraries = tools / "lib"
    places = {"libfabric1-aws": "efa/lib", "libfabric-aws-bin": "efa/bin", "libnccl-ofi": "ofi-nccl/lib"}
    fabric, programs, plugin = (folder / name / "opt/amazon" / place for name, place in places.items())
    for place in (fabric, programs, plugin):
        place.mkdir(parents=True)
    shutil.copy(libraries / "libfabric.so.1", fabric)
    for code, flags in (
        (FI_INFO, ["-o", programs / "fi_info", "-Wl,--allow-shlib-undefined"]),
        (PLUGIN, ["-o", plugin / "libnccl-net.so", "-shared", "-fPIC", "-l:libhwloc.so.15"]),
    ):
        subprocess.run(["gcc", "-xc", "-", f"-L{libraries}", "-l:libfabric.so.1", *flags], input=code, check=True)
    with tarfile.open(folder / "installer.tar.gz", "w:gz") as archive:
        for name in places:
            (control := folder / name / "DEBIAN/control").parent.mkdir(mode=0o755)
            control.write_text(f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n")
            subprocess.run(["dpkg-deb", "-Zzstd", "--build", folder / name, deb := folder / f"{name}.deb"], check=True)
            archive.add(deb, f"aws-efa-installer/DEBS/UBUNTU2204/{platform.machine()}/{name}_1_amd64.deb")
    return hashlib.sha256((folder / "installer.tar.gz").read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def build(a100_image, conda_tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("efa")
    digest = make_installer(conda_tools("libfabric", "libhwloc"), folder)
    # Open MPI brings a second libfabric.
    run_envforge("lock", "--gpu=a100", "--feature=efa,mpi", cwd=folder)
    lock = Lock.read(folder / "envforge.lock")
    with serving(folder) as url:

        def build(sha256=digest, code=0):
            copy = lock.archive[0].model_copy(update={"url": f"{url}/installer.tar.gz", "sha256": sha256})
            lock.model_copy(update={"archive": (copy,)}).write(folder / "envforge.lock")
            flags = ("--locked", "--no-validate", "--network=host", f"--tag={IMAGE}")
            return run_envforge("build", *flags, cwd=folder, code=code)

        yield build
    docker_cli("rmi", IMAGE)


def test_the_plugin_loads_over_the_installers_libfabric(build):
    build()
    only = ("--only=feature", "--only=cluster.plugin", "--only=packages", "--user=4321")
    checks = checks_of(run_envforge("validate", IMAGE, *only, "--json", code=1).json)
    assert [checks[id]["status"] for id in ("feature.efa", "feature.mpi", "packages.lock")] == ["pass"] * 3
    # That is true of conda-forge's build, and shows that the image's own plugin is judged.
    assert checks["cluster.plugin"]["detail"].startswith("/opt/amazon/efa/lib/libfabric.so.1 was built without CUDA")


def test_another_file_than_the_locked_one_stops_the_build(build):
    assert "hash mismatch" in build("0" * 64, code=4).stderr
