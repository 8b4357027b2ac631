"""The tables and locks of uv and Poetry, and pylock.toml."""

import shutil

import pytest
from project_support import PASSWORD, make_wheel
from support import DATA

from envforge.api import InputError, Request, lock, read_inputs
from envforge.values.indexes import PYTORCH_INDEX

COMMIT = "c" * 40
UV_PROJECT = f"""\
[project]
name = "demo"
dependencies = ["einops", "torch", "trl[peft]>=0.9", "own", "numpy"]
optional-dependencies = {{ cpu = ["torch"], gpu = ["torch"] }}
[tool.uv]
constraint-dependencies = ["six<2"]
override-dependencies = ["idna==3"]
dev-dependencies = ["pytest"]
[tool.uv.sources]
trl = [
    {{ git = "https://example.com/trl", tag = "v1", marker = "sys_platform == 'linux'" }},
    {{ path = "../trl", marker = "sys_platform == 'darwin'" }},
]
torch = [{{ index = "cpu", extra = "cpu" }}, {{ index = "gpu", extra = "gpu" }}]
own = {{ index = "team" }}
unused = {{ workspace = true }}
[[tool.uv.index]]
name = "cpu"
url = "{PYTORCH_INDEX}/cpu"
explicit = true
[[tool.uv.index]]
name = "gpu"
url = "{PYTORCH_INDEX}/cu124"
explicit = true
[[tool.uv.index]]
name = "team"
url = "https://team.example/simple"
explicit = true
"""
UV_LOCK = f"""\
version = 1
requires-python = ">=3.10"
[[package]]
name = "demo"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "einops" }},
    {{ name = "trl" }},
    {{ name = "colorama", marker = "sys_platform == 'win32'" }},
    {{ name = "numpy", version = "1.26.4", marker = "python_full_version < '3.12'" }},
    {{ name = "numpy", version = "2.1.0", marker = "python_full_version >= '3.12'" }},
    {{ name = "torch", version = "2.6.0+cpu", marker = "extra != 'extra-4-demo-gpu'" }},
    {{ name = "torch", version = "2.5.1+cu124", marker = "extra == 'extra-4-demo-gpu'" }},
]
[[package]]
name = "trl"
version = "1.0"
source = {{ git = "https://example.com/trl?tag=v1#{COMMIT}" }}
""" + "".join(
    f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
    for name, version in (
        ("einops", "0.7.0"),
        ("colorama", "0.4.6"),
        ("numpy", "1.26.4"),
        ("numpy", "2.1.0"),
        ("torch", "2.6.0+cpu"),
        ("torch", "2.5.1+cu124"),
    )
)
POETRY = f"""\
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "~3.11"
torch = {{ version = "^2.4", source = "torch" }}
six = "^1.15 || ^3"
numpy = [{{ version = "1.26.4", python = "<3.12" }}, {{ version = "2.1", platform = "darwin" }}]
trl = {{ git = "https://example.com/trl.git", branch = "main", extras = ["peft"] }}
idna = {{ version = "!=3.1,>=3", optional = true }}
[tool.poetry.extras]
web = ["idna"]
[tool.poetry.group.train]
include-groups = ["base"]
dependencies = {{ deepspeed = "0.15.4" }}
[tool.poetry.group.base.dependencies]
own = {{ version = "*", source = "team" }}
[[tool.poetry.source]]
name = "torch"
url = "{PYTORCH_INDEX}/cu121"
priority = "explicit"
[[tool.poetry.source]]
name = "team"
url = "https://team.example/simple"
priority = "explicit"
"""
POETRY_LOCK = f"""\
[[package]]
name = "Six"
version = "1.16.0"
groups = ["main"]
[[package]]
name = "pytest"
version = "8.0.0"
groups = ["dev"]
[[package]]
name = "trl"
version = "1.0"
groups = ["main"]
source = {{ type = "git", url = "https://example.com/trl.git", reference = "main", resolved_reference = "{COMMIT}" }}
[metadata]
python-versions = "~3.11"
"""
PYLOCK = 'lock-version = "1.0"\ncreated-by = "test"\n' + "".join(
    f'[[packages]]\nname = "{name}"\nversion = "{version}"\nmarker = "{marker}"\n'
    f'sdist = {{ url = "https://files.example/{name}-{version}.tar.gz", hashes.sha256 = "0" }}\n'
    for name, version, marker in (
        ("six", "1.16.0", "python_version < '3.12'"),
        ("torch", "2.5.1", "os_name == 'posix'"),
        ("nvidia-nccl-cu12", "2.21.5", "os_name == 'posix'"),
        ("pytest", "8.0.0", "'dev' in dependency_groups"),
    )
)


def read(**fields):
    return read_inputs(Request(gpu="a100", **(fields or {"project": "."})))


def test_uv_s_sources_indexes_and_constraints(write, monkeypatch):
    monkeypatch.setenv("UV_INDEX_TEAM_USERNAME", "ci")
    monkeypatch.setenv("UV_INDEX_TEAM_PASSWORD", PASSWORD)
    write({"pyproject.toml": UV_PROJECT})
    inputs = read(project=".", extra="gpu", group="dev")
    trl = "trl[peft] @ git+https://example.com/trl@v1"
    assert inputs.requirements == ["einops", "numpy", "own", "pytest", "torch", trl]
    assert inputs.constraints == ["cuda==12.4", "six<2"]
    assert inputs.indexes.sources == {"own": f"https://ci:{PASSWORD}@team.example/simple"}
    assert inputs.indexes.extra_index_urls == ()
    assert inputs.indexes.for_build().extra_index_urls == (inputs.indexes.sources["own"],)
    assert len(inputs.warnings) == 1 and "override-dependencies" in inputs.warnings[0]
    assert read().constraints == ["six<2"]


def test_uv_s_lock_gives_the_versions_of_the_chosen_extra_and_the_commits(write):
    write({"pyproject.toml": UV_PROJECT, "uv.lock": UV_LOCK})
    inputs = read(project=".", extra="gpu")
    assert inputs.declared.preferred == (
        "colorama==0.4.6",
        "einops==0.7.0",
        'numpy==1.26.4; python_version < "3.12"',
        'numpy==2.1.0; python_version >= "3.12"',
        "torch==2.5.1+cu124",
    )
    assert f"trl[peft] @ git+https://example.com/trl@{COMMIT}" in inputs.requirements
    assert inputs.origins["einops==0.7.0"] == "uv.lock:19"
    assert "torch==2.6.0" in read().declared.preferred
    write({"pyproject.toml": UV_PROJECT.replace('"v1"', '"v2"')})
    assert "trl[peft] @ git+https://example.com/trl@v2" in read().requirements
    assert "another source for trl" in read().warnings[1]


@pytest.mark.parametrize(
    ("name", "text", "requirements"),
    [
        ("uv.lock", UV_LOCK, ["einops", "numpy", "torch", f"trl @ git+https://example.com/trl@{COMMIT}"]),
        ("poetry.lock", POETRY_LOCK, ["six", f"trl @ git+https://example.com/trl.git@{COMMIT}"]),
        ("pylock.toml", PYLOCK, ['six; python_version < "3.12"', "torch"]),
    ],
)
def test_a_lock_alone_is_the_requirements(write, name, text, requirements):
    write({name: text})
    assert read(requirement_file=name).requirements == read().requirements == requirements
    write({"requirements.txt": "attrs"})
    assert (read().requirements, bool(read().declared.preferred)) == (["attrs"], True)


def test_poetry_s_dependencies_extras_groups_and_sources(write):
    write({"pyproject.toml": POETRY, "poetry.lock": POETRY_LOCK})
    main = ['numpy==1.26.4; python_version < "3.12"', "six<4,>=1.15", "torch<3.0,>=2.4"]
    main += [f"trl[peft] @ git+https://example.com/trl.git@{COMMIT}"]
    assert read().requirements == main
    inputs = read(project=".", extra="web", group="train")
    assert inputs.requirements == sorted([*main, "deepspeed==0.15.4", "idna!=3.1,>=3", "own"])
    assert inputs.constraints == ["cuda==12.1", "python<3.12,>=3.11"]
    assert (inputs.origins["python<3.12,>=3.11"], inputs.origins["own"]) == ("pyproject.toml:4", "pyproject.toml:16")
    assert inputs.indexes.sources == {"own": "https://team.example/simple"}
    assert inputs.declared.preferred == ("pytest==8.0.0", "six==1.16.0")


@pytest.mark.online
def test_a_poetry_package_cites_its_python_line(write):
    lines = ["[tool.poetry]", "name = 'a'", "version = '1'", "[tool.poetry.dependencies]", "python = '^3.11'"]
    lines += ["six = '^1'", "[tool.poetry.dev-dependencies]", "idna = '*'", "[build-system]"]
    lines += ["requires = ['poetry-core']", "build-backend = 'poetry.core.masonry.api'"]
    write({"pyproject.toml": "\n".join(lines), "a.py": ""})
    inputs = read(project=".", group="dev")
    assert inputs.requirements == ["idna", "poetry-core", "six<2,>=1"]
    assert inputs.origins["python<4.0,>=3.11"] == "pyproject.toml:5"

    write({"pyproject.toml": "\n".join(lines).replace("name = 'a'", "name = 'Modèle'")})
    with pytest.raises(InputError, match="'Modèle', is not one that pip can install"):
        read(project=".")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"uv.lock": "version = 2"}, "uv.lock:1: version 2"),
        ({"uv.lock": "version = 1\n[[package]]\nname = 1"}, "uv.lock:3: package.0.name"),
        ({"pylock.toml": "packages = []"}, "pylock.toml: .*lock-version"),
        ({"pyproject.toml": UV_PROJECT.replace('index = "team"', 'index = "x"')}, "toml:15: no index is named 'x'"),
        ({"pyproject.toml": UV_PROJECT.replace('index = "team"', "workspace = true")}, "toml:15: own is a second"),
        ({"pyproject.toml": UV_PROJECT.replace("sys_platform ==", "x")}, "toml:10: the marker"),
    ],
)
def test_a_mistake_is_named_with_its_line(write, files, message):
    write(files)
    with pytest.raises(InputError, match=message):
        read()


@pytest.mark.online
def test_a_package_s_own_index_is_used_and_stays_out_of_the_lock(write, private, saved_lock, monkeypatch):
    monkeypatch.setenv("TOKEN", PASSWORD)
    private.publish("own", "3.0", requires=["six"])
    private.publish("six", "99")
    index = f"[[tool.uv.index]]\nname = 'a'\nurl = '{private.with_variable}/simple'\nexplicit = true"
    project = "[project]\nname = 'a'\ndependencies = ['own']\n[tool.uv.sources]\nown.index = 'a'\n"
    write({"pyproject.toml": project + index})
    locked = lock(Request(gpu="a100", project="."), previous=saved_lock)
    assert locked.versions["own"] == "3.0" and locked.versions["six"] != "99"
    assert PASSWORD not in locked.dumps() and "127.0.0.1" not in locked.dumps()


@pytest.mark.parametrize(
    "files",
    [
        {"uv.lock": UV_LOCK},
        {"uv.lock": "broken"},
        {"environment.yml": "dependencies:\n- pytorch=2.1.2\n- pip:\n  - -r requirements.txt"},
        {"pyproject.toml": "[tool.uv.sources]\neinops = { git = 'https://example.com/einops' }"},
    ],
)
def test_a_lock_of_the_first_edition_stays_fresh(envforge, write, tmp_path, files):
    saved = shutil.copy(DATA / "schema1-project.lock", tmp_path / "envforge.lock")
    write({"requirements.txt": "einops\n", **files})
    envforge("lock", "--locked")
    assert "lock --upgrade" in envforge("lock").stderr
    assert saved.read_bytes() == (DATA / "schema1-project.lock").read_bytes()
    write({"requirements.txt": "einops\nsix\n"})
    envforge("lock", "--locked", code=2)


def test_a_new_lock_is_stale_once_another_tool_s_appears(write, saved_lock):
    write({"requirements.txt": "einops"})
    inputs = read()
    locked = saved_lock.model_copy(update={"request": inputs.request, "declared": inputs.declared})
    assert locked.is_for(read())
    write({"uv.lock": UV_LOCK})
    assert not locked.is_for(read())


def test_what_a_lock_took_from_elsewhere_is_named(write):
    packages = {
        "own": 'registry = "https://team.example/simple"',
        "inner": f'git = "https://example.com/inner#{COMMIT}"',
    }
    tables = (
        f'[[package]]\nname = "{name}"\nversion = "1"\nsource = {{ {source} }}' for name, source in packages.items()
    )
    write(
        {
            "pyproject.toml": "[project]\nname = 'a'\ndependencies = ['own']",
            "uv.lock": "\n".join(["version = 1", *tables]),
        }
    )
    told = "\n".join(read_inputs(Request(gpu="a100", project=".")).warnings)
    assert "took own from another index" in told and "commit of inner is not kept" in told


def test_a_wheel_that_pylock_has_by_path_is_not_looked_for_on_the_index(write, tmp_path):
    wheel = make_wheel(tmp_path / "wheels", "utils")
    entry = f'wheels = [{{ path = "wheels/{wheel.name}", hashes = {{ sha256 = "00" }} }}]'
    write({"pylock.toml": f'lock-version = "1.0"\ncreated-by = "a"\n[[packages]]\nname = "utils"\n{entry}'})
    (line,) = read_inputs(Request(gpu="a100", requirement_file="pylock.toml")).requirements
    assert line.startswith(f"utils @ file:wheels/{wheel.name}")
