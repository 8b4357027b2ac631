"""Real builds that take too long for every change."""

import dataclasses
import hashlib
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from pypi_simple import PyPISimple
from support import checks_of, docker_cli, engine_with_store, run_envforge, serving

from envforge import api

pytestmark = pytest.mark.long
INDEXES = api.Indexes(ca_bundle=Path(os.environ["SSL_CERT_FILE"]) if "SSL_CERT_FILE" in os.environ else None)


@pytest.fixture
def tag(docker):
    yield "envforge-test:other"
    subprocess.run(["docker", "rmi", "envforge-test:other"], capture_output=True)


def test_a_v100_image_builds_and_validates_on_cuda_12(envforge, tag):
    built = envforge("build", "--gpu", "v100", "--tag", tag, "--json").json
    assert built["stack"]["nvcc"] == "conda"
    assert "sm_70" in checks_of(built["report"])["toolchain.fused-adam"]["detail"]


def test_every_op_that_all_promises_builds_and_loads(envforge, tag):
    built = envforge("build", "--gpu", "a100", "--ops", "all", "--tag", tag, "--json").json
    assert len(built["stack"]["ops"]) > 20
    assert checks_of(built["report"])["ops.archs"]["status"] == "pass"


def test_two_cold_builds_from_one_lock_have_one_digest(base_image, tmp_path):
    first, second = tmp_path / "first", tmp_path / "somewhere/else"
    (first / "app").mkdir(parents=True)
    (first / "app/__init__.py").write_text("STEPS = 1\n")
    (first / "pyproject.toml").write_text('[project]\nname = "app"\nversion = "1"\ndependencies = ["transformers"]\n')
    (first / "envforge.toml").write_text('gpu = "a100"\nproject = "."\nops = "fused_lion"\nconda = "jq"\n')
    run_envforge("lock", cwd=first)
    shutil.copytree(first, second, copy_function=shutil.copyfile)

    def digest_and_layers(folder, *flags, **options):
        with engine_with_store("containerd", base_image) as host:
            flags = ("--locked", "--no-validate", "--compression=zstd", "--json", *flags)
            built = run_envforge("build", *flags, cwd=folder, env=os.environ | {"DOCKER_HOST": host}, **options).json
            return built["id"], docker_cli(
                "--host", host, "inspect", "--format={{.RootFS.Layers}}", built["id"]
            ).split()

    assert digest_and_layers(first) == digest_and_layers(second, "--jobs=1", umask=0o077)


def test_a_package_that_is_not_the_locked_one_fails_the_build(saved_lock, tag):
    first, *rest = saved_lock.conda
    tampered = saved_lock.model_copy(update={"conda": (first.model_copy(update={"sha256": "0" * 64}), *rest)})
    with pytest.raises(api.ExternalError, match="hash mismatch"):
        api.build(tampered, tag=tag, options=api.BuildOptions(INDEXES))


def test_torch_is_built_from_a_mirror_of_pytorchs_index(catalog, tmp_path, tag):
    request = api.Request(gpu="a100", ops="none")
    stack = api.resolve(request).stack
    publish_as_variant(stack, tmp_path / stack.variant / "torch")
    elsewhere = tuple(build.model_copy(update={"index": "pytorch"}) for build in catalog.torch)
    with serving(tmp_path) as url:
        indexes = dataclasses.replace(INDEXES, torch_index_url=url)
        lock = api.lock(request, indexes=indexes, catalog=dataclasses.replace(catalog, torch=elsewhere))
        api.build(lock, tag=tag, validated=False, options=api.BuildOptions(indexes, network="host"))
    report = api.validate(tag, api.CheckOptions(quick=True))
    assert (report.level, report.versions["torch"]) == ("cpu", f"{stack.torch}+{stack.variant}")


def publish_as_variant(stack, page):
    """PyPI's real wheel, under the local version that PyTorch's index gives the same build."""
    page.mkdir(parents=True)
    plain, local = stack.torch, f"{stack.torch}+{stack.variant}"
    prefix = f"torch-{plain}-cp{stack.python.replace('.', '')}-"
    with PyPISimple() as pypi:
        packages = pypi.get_project_page("torch").packages
        package = next(p for p in packages if p.filename.startswith(prefix) and p.filename.endswith("x86_64.whl"))
        pypi.download_package(package, page / "original")
    wheel = page / package.filename.replace(plain, local)
    with zipfile.ZipFile(page / "original") as source, zipfile.ZipFile(wheel, "w") as target:
        for entry in source.infolist():
            content = source.read(entry)
            if entry.filename.endswith((".dist-info/METADATA", ".dist-info/RECORD")):
                content = content.replace(f"Version: {plain}".encode(), f"Version: {local}".encode())
                content = content.replace(f"torch-{plain}.".encode(), f"torch-{local}.".encode())
            entry.filename = entry.filename.replace(f"torch-{plain}.", f"torch-{local}.")
            target.writestr(entry, content, zipfile.ZIP_STORED)
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    (page / "index.html").write_text(f'<a href="{wheel.name}#sha256={digest}">{wheel.name}</a>')
