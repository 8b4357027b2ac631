import contextlib
import os
from pathlib import Path

import pytest
from engine_support import install_for_everyone, open_folder, user_of
from registry_support import running_registry

LONG = [pytest.param(name, marks=pytest.mark.long) for name in ("ordinary podman", "podman", "apptainer")]


@pytest.fixture(scope="session")
def python_image(build_dockerfile, base_image):
    text = Path(__file__).with_name("small.Dockerfile").read_text()
    return build_dockerfile(text, None, f"--build-arg=BASE={base_image}")


@pytest.fixture(scope="session")
def shared_prefix():
    """None unless root runs the tests: anyone else is an ordinary user already."""
    with open_folder() as prefix:
        if os.getuid() == 0:
            install_for_everyone(prefix)
        yield prefix if os.getuid() == 0 else None


@pytest.fixture(scope="session")
def users(request, python_image):
    """Gives `podman`, `ordinary podman` and so on, each set up once."""
    made = {}
    with contextlib.ExitStack() as stack:

        def user(name):
            if name not in made:
                prefix = request.getfixturevalue("shared_prefix") if name.startswith("ordinary") else None
                new = stack.enter_context(user_of(name.split()[-1], prefix))
                new.image = new.load(python_image)
                made[name] = new
            return made[name]

        yield user


@pytest.fixture(params=["ordinary docker", "ordinary apptainer", *LONG])
def anyone(request, users):
    return users(request.param)


@pytest.fixture(scope="session")
def loopback_registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as host:
        yield host
