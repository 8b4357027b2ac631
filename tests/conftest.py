import os
import subprocess
import uuid

import pytest
from hypothesis import HealthCheck, settings
from support import DATA, docker_cli, run_envforge, serving

from envforge.catalog import load_catalog
from envforge.engine import Docker
from envforge.image.base import LOCAL_BASE
from envforge.lock import Lock
from envforge.values.indexes import Indexes

# These run inside an image, through scripts/gpu_rehearsal.sh.
collect_ignore = ["gpu"]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

ONLINE_FIXTURES = {"docker", "docker_config", "registry", "loopback_registry", "nvcc"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if ONLINE_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.online)
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.e2e)


@pytest.fixture(scope="session")
def empty_github(tmp_path_factory):
    """For any lock that has flash-attn or its like, so that no test asks the real one."""
    with serving(tmp_path_factory.mktemp("github")) as url:
        yield Indexes(github_url=url)


@pytest.fixture(scope="session", autouse=True)
def _without_the_developers_settings(tmp_path_factory, empty_github):
    mirrors = ("ENVFORGE_INDEX_URL", "ENVFORGE_CONDA_CHANNEL", "ENVFORGE_CA_BUNDLE", "ENVFORGE_NETWORK")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("ENVFORGE_") and name not in mirrors]:
            patch.delenv(name)
        patch.setenv("ENVFORGE_CATALOG", str(tmp_path_factory.mktemp("overlay")))
        patch.setenv("ENVFORGE_GITHUB_URL", empty_github.github_url)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def envforge(tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return run_envforge


@pytest.fixture(scope="session")
def catalog():
    return load_catalog()


@pytest.fixture(scope="session")
def saved_lock():
    """For an A100, with one package of the user's."""
    return Lock.read(DATA / "schema1.lock")


@pytest.fixture(scope="session")
def docker():
    """With no engine this is an error, never a skip."""
    return Docker()


@pytest.fixture(scope="session")
def base_image(docker, catalog):
    name = LOCAL_BASE if docker.inspect(LOCAL_BASE) else catalog.tools.base_image
    docker.obtain(name, fix="scripts/test.sh sets this up.")
    return name


@pytest.fixture(scope="session")
def build_dockerfile(docker, tmp_path_factory):
    """Builds a Dockerfile's text with plain `docker build`, and removes the image after the tests."""
    tags = []

    def build(text, context=None, *flags):
        tags.append(f"envforge-test:{uuid.uuid4().hex[:12]}")
        secret = [f"--secret=id=ca,src={os.environ['SSL_CERT_FILE']}"] if os.environ.get("SSL_CERT_FILE") else []
        context = context or tmp_path_factory.mktemp("context")
        command = ["buildx", "build", "--network=host", "--file=-", "--tag", tags[-1], *secret, *flags, context]
        docker_cli(*command, input=text)
        return tags[-1]

    yield build
    subprocess.run(["docker", "rmi", *reversed(tags)], capture_output=True)


@pytest.fixture(scope="session")
def a100_build(docker, tmp_path_factory):
    """What `envforge build --gpu a100 --json` printed."""
    folder = tmp_path_factory.mktemp("a100")
    return run_envforge("build", "--gpu", "a100", "--tag", "envforge-test:a100", "--json", cwd=folder).json


@pytest.fixture(scope="session")
def a100_image(request):
    """A100_IMAGE names one that is already built."""
    return os.environ.get("A100_IMAGE") or request.getfixturevalue("a100_build")["image"]
