import uuid

import pytest
from support import DATA, REPO

from envforge.engine import BuildJob, connect_builder

DOCKERFILE = """
FROM {image} AS made
COPY copied /copied
FROM {image}
# A comment.
RUN --mount=type=cache,target=/cache \\
    --mount=source=mounted,target=/tmp/mounted cat /tmp/mounted >/first
RUN --mount=from=made,source=/copied,target=/tmp/copied cat /tmp/copied >/second
"""


@pytest.fixture
def user(users):
    return users("podman")


@pytest.fixture
def build(user, tmp_path, monkeypatch):
    """Returns the image's id, and the outcome of each step."""
    for name in ("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "XDG_RUNTIME_DIR", "HOME"):
        monkeypatch.setenv(name, user.environment[name])
    (context := tmp_path / "context").mkdir()
    (context / "Dockerfile").write_text(DOCKERFILE.format(image=user.image))

    def build(no_cache=False, secrets=None, **files):
        for name, text in files.items():
            (context / name).write_text(text)
        podman = connect_builder("podman")
        log = podman.build_log()
        job = BuildJob(context, tmp_path / "id", "none", secrets=secrets or {}, no_cache=no_cache)
        with podman.build(job) as process:
            outcomes = [step.outcome for step in map(log.feed, process.stdout) if step and step.outcome]
            assert process.wait() == 0, log.failure.output
        return (tmp_path / "id").read_text(), outcomes

    return build


@pytest.mark.long
def test_a_step_is_reused_only_while_what_it_mounts_is_the_same(user, build):
    for mounted, copied, cached in [("a", "1", False), ("b", "1", False), ("b", "2", False), ("b", "1", True)]:
        image, outcomes = build(mounted=mounted, copied=copied)
        assert user.envforge("run", image, "--", "cat", "/first", "/second").stdout == mounted + copied
        assert (outcomes == ["cached"] * 3) == cached


@pytest.mark.long
def test_the_compile_cache_outlives_no_cache_unless_it_is_told_too(user, build, tmp_path):
    count = "from compiling import *; print(1, end='', file=(kept := cache_entry('a')).open('a'), flush=True); "
    count += "Path('/count').write_text(kept.read_text())"
    mounts = f"--mount=type=cache,id={uuid.uuid4().hex},target=/var/cache/compiled,sharing=locked "
    mounts += "--mount=source=compiling.py,target=/compiling.py --mount=type=secret,id=afresh"
    files = {
        "Dockerfile": f'FROM {user.image}\nRUN {mounts} cd / && python3 -Bc "{count}"\n',
        "compiling.py": (REPO / "envforge/templates/build/compiling.py").read_text(),
    }
    (tmp_path / "afresh").write_text("1")
    for secrets, counted in [({}, "1"), ({}, "11"), ({"afresh": tmp_path / "afresh"}, "1")]:
        image, _ = build(no_cache=True, secrets=secrets, **files)
        assert user.envforge("run", image, "--", "cat", "/count").stdout == counted


def test_a_proxys_password_stays_out_of_the_image(user, build, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:s3cret@127.0.0.1:1")
    image, _ = build(no_cache=True, mounted="", copied="")
    details = user.does("podman", "image", "inspect", image).stdout
    assert "cat /tmp/mounted" in details
    assert "s3cret" not in details


def test_a_failed_build_names_its_step_and_what_it_said(user, build_dockerfile, base_image, saved_lock):
    apt = "/usr/local/bin/apt-get"
    script = "echo E: the mirror is on fire; exit 100"
    base = user.load(build_dockerfile(f"FROM {base_image}\nRUN echo '{script}' >{apt} && chmod +x {apt}"))
    request = saved_lock.request.replace(base_image=base)
    lock = user.new_folder() / (DATA / "schema1.lock").name
    saved_lock.model_copy(update={"base_image": base, "request": request}).write(lock)
    ran = user.envforge("build", "--lock-file", lock, "--min-free-gb", "0", "--tag", "never:made", code=4)
    assert "the build failed in `installers: bootstrap.sh`:\n  E: the mirror is on fire" in ran.stderr
    user.does("podman", "image", "exists", "never:made", code=1)
