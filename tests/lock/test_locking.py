"""With the real solvers, against the real indexes."""

import hashlib
import shutil
import zipfile

import pytest
from support import DATA, serving

from envforge.api import Indexes, Lock, NoStackError, Request, lock, render, resolve
from envforge.lock.conda import lock_toolchain

pytestmark = pytest.mark.online


@pytest.fixture
def project(envforge, tmp_path):
    return shutil.copy(DATA / "schema1.lock", tmp_path / "envforge.lock")


def test_a_cuda_12_lock_has_nvcc_from_conda_hashes_and_no_urls(envforge, tmp_path):
    printed = envforge("lock", "--gpu", "v100", "--torch", "2.10", "--json").json
    locked = Lock.read(tmp_path / "envforge.lock")
    conda = {package.name: package.version for package in locked.conda}
    assert printed["packages"]["torch"] == "2.10.0"
    assert printed["packages"]["nvidia-nccl-cu12"] == printed["stack"]["nccl"]
    assert conda["cuda-nvcc-tools"].startswith("12.8.")
    assert "nccl" not in conda
    assert "://" not in locked.dumps()
    assert [path.name for path in tmp_path.iterdir()] == ["envforge.lock"]


def test_cuda_13_0_gets_a_cuobjdump_although_its_toolkit_has_none():
    assert lock(Request(gpu="a100", torch="2.14", cuda="13.0")).versions["nvidia-cuda-cuobjdump"].startswith("13.")


@pytest.mark.long
def test_conda_forge_has_a_toolchain_for_every_cuda(catalog):
    for cuda in sorted({build.cuda for build in catalog.torch}):
        stack = resolve(Request(gpu="a100", cuda=cuda)).stack
        versions = {p.name: p.version for p in lock_toolchain(stack, catalog.tools.glibc, Indexes(), keep=())}
        assert versions["gxx"].startswith(f"{stack.gcc}."), cuda


def test_only_what_is_asked_for_moves(envforge, project):
    assert envforge("lock", "--gpu", "a100", "--with", "six", "--json").json["changes"] == []
    (change,) = envforge("lock", "--upgrade-package", "six", "--json").json["changes"]
    assert (change["name"], change["old"]) == ("six", "1.16.0")
    assert "not in the lock" in envforge("lock", "--upgrade-package", "sixx", code=2).stderr


@pytest.mark.parametrize("change", [{"driver": "590"}, {"gpu": ("a100", "a10")}, {"torch": ">=2.5"}])
def test_a_request_that_the_locked_stack_still_fits_moves_nothing(saved_lock, change):
    assert lock(saved_lock.request.replace(**change), previous=saved_lock).pins == saved_lock.pins


def test_a_new_requirement_joins_the_users_layers_and_moves_nothing(saved_lock):
    new = lock(saved_lock.request.replace(requirements=["six==1.16.0", "einops", "tabulate"]), previous=saved_lock)
    assert next(package.group for package in new.pypi if package.name == "tabulate") == "user"
    assert saved_lock.pins.items() < new.pins.items()


def test_a_requirement_added_later_leaves_the_earlier_layer_as_it_was(saved_lock):
    added = lock(saved_lock.request.replace(requirements=["six==1.16.0", "tabulate"]), previous=saved_lock)
    before, after = render(saved_lock).files, render(added).files
    assert after["packages/user.txt"] == before["packages/user.txt"]
    assert after["packages/user-1.txt"].startswith("tabulate==")
    assert after["Dockerfile"].index("packages/user.txt") < after["Dockerfile"].index("packages/user-1.txt")
    assert "packages/user-1.txt" not in render(lock(added.request)).files


def test_a_large_wheel_has_a_layer_before_the_small_ones_and_keeps_it(saved_lock):
    def layers(locked):
        return {package.name: package.layer for package in locked.pypi if package.group == "user"}

    first = lock(saved_lock.request.replace(requirements=["pyarrow", "six==1.16.0", "tabulate"]))
    assert layers(first) == {"pyarrow": 0, "six": 1, "tabulate": 1}
    bumped = lock(first.request.replace(requirements=["pyarrow", "six==1.17.0", "tabulate"]), previous=first)
    assert layers(bumped) == layers(first)


def test_requirements_that_cannot_be_met_are_no_stack(saved_lock):
    with pytest.raises(NoStackError, match="six"):
        lock(saved_lock.request.replace(requirements="six>=999"), previous=saved_lock)


def test_an_index_that_fails_leaves_the_old_lock(envforge, project, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with serving(tmp_path) as closed:
        pass
    index = closed.replace("//", "//user:hunter2@")
    ran = envforge("lock", "--gpu", "a100", "--with", "attrs", "--index-url", index, "--json", code=4)
    assert "--index-url" in ran.json["error"]["fix"]
    assert "hunter2" not in ran.stdout + ran.stderr
    assert project.read_text() == (DATA / "schema1.lock").read_text()


@pytest.mark.parametrize("link", ["{name}#sha256={digest}", "{name}"], ids=["with a hash", "with none"])
def test_a_variant_that_only_pytorch_publishes_is_locked_from_its_index(tmp_path, link):
    page = tmp_path / "cu126/torch"
    page.mkdir(parents=True)
    wheel = page / "torch-2.10.0+cu126-cp312-cp312-manylinux_2_28_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        metadata = (
            "Metadata-Version: 2.1\nName: torch\nVersion: 2.10.0+cu126\nRequires-Dist: nvidia-nccl-cu12==2.27.5\n"
        )
        archive.writestr("torch-2.10.0+cu126.dist-info/METADATA", metadata)
        archive.writestr("torch-2.10.0+cu126.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        archive.writestr("torch-2.10.0+cu126.dist-info/RECORD", "")
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    (page / "index.html").write_text(f'<a href="{link.format(name=wheel.name, digest=digest)}">{wheel.name}</a>')
    with serving(tmp_path) as url:
        locked = lock(Request(gpu="a100", torch="2.10", cuda="12.6"), indexes=Indexes(torch_index_url=url))
    files = render(locked).files
    assert files["packages/torch.txt"].split() == ["torch==2.10.0+cu126", "\\", f"--hash=sha256:{digest}"]
    assert "/tmp/packages/torch.txt cu126\n" in files["Dockerfile"]
    assert locked.versions["nvidia-nccl-cu12"] == "2.27.5"
    assert url not in "".join(files.values())
