"""Which files are read, what is left out of them, and what the user is told."""

import pytest

from envforge.api import InputError, Request, read_config, read_inputs

FROZEN = """\
six @ file:///opt/conda/conda-bld/six_1/work
idna @ file:///home/conda/feedstock_root/build_artifacts/idna_1663625384323/work
mkl-fft @ file:///croot/mkl_fft_1695058164594/work
einops @ file:///home/me/einops-0.7.0-py3-none-any.whl#sha256=00
apex @ file:///opt/pytorch/apex
pkg_resources==0.0.0
python-apt==2.4.0+ubuntu1
pywin32==306 ; sys_platform == "win32"
-e /home/me/other
-e git+ssh://git@example.com/me/demo.git@abc#egg=demo
-e git+git@github.com:me/tool.git@abc#egg=tool
git+https://github.com/microsoft/DeepSpeed.git@v0.14.5
torch==2.3.1
sklearn==0.0
flash-attn --no-build-isolation
python==3.10
"""
VARIANTS = "cpu = ['torch']\ncu124 = ['torch>=2']"
SETUP_PY = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension
BASE = ["six"]
extras = {"docs": ["sphinx"]}
extras["all"] = ["sphinx", "deepspeed"]
extras["gpu"] = ["deepspeed>=0.14"]
setup(name="demo", install_requires=BASE, extras_require=extras)
"""


def read(**fields):
    return read_inputs(Request(gpu="a100", project=".", **fields))


def test_pip_freeze_from_another_machine(write):
    write({"requirements.txt": FROZEN, "pyproject.toml": "[project]\nname = 'demo'", "demo.py": ""})
    inputs = read()
    assert inputs.requirements == [
        *("deepspeed==0.14.5", "einops==0.7.0", "flash-attn", "idna", 'pywin32==306; sys_platform == "win32"'),
        *("scikit-learn", "setuptools", "six", "tool @ git+https://github.com/me/tool.git@abc", "torch==2.3.1"),
    ]
    assert inputs.constraints == ["python==3.10.*"]
    told = "\n".join(inputs.warnings)
    assert told.count("versions were not in the file") == 1
    assert "one operating system: mkl-fft, pkg-resources, python-apt." in told
    assert "another machine: apex, other." in told
    assert "requirements.txt:10: left out, as it is this project" in told


def test_what_a_flag_or_the_metadata_asks_for_is_never_a_leftover(write):
    write({"pyproject.toml": "[project]\nname = 'a'\ndependencies = ['dbus-python']"})
    assert read(requirements="mkl-fft").requirements == ["dbus-python", "mkl-fft"]


def test_files_that_are_not_read_are_named_once(write):
    write({"requirements.txt": "-r requirements/base.txt", "requirements/base.txt": "six", "Pipfile": ""})
    write({"requirements-dev.txt": "", "env.yml": "dependencies: [numpy]", "demo/requirements.txt": ""})
    assert [text.partition(". ")[0] for text in read().warnings] == ["not read: Pipfile, env.yml, requirements-dev.txt"]
    with pytest.raises(InputError, match="Pipfile: this format is not read"):
        read(requirement_file="Pipfile")


def test_a_list_is_named_unless_the_build_may_read_it(write):
    ruff = "[tool.ruff]\nexclude = ['requirements.txt']"
    write({"pyproject.toml": f"[project]\nname = 'a'\ndependencies = ['six']\n{ruff}", "requirements.txt": "idna"})
    write({"train/requirements.txt": "deepspeed", "web/requirements.txt": "flask"})
    assert read().warnings[0].startswith("not read: requirements.txt, train/requirements.txt. ")


def test_a_long_list_one_folder_down_is_named_too(write):
    hashed = "six==1.17.0" + f" --hash=sha256:{'0' * 64}" * 5000
    write({"requirements.txt": "idna", "train/requirements.txt": f"{hashed}\ndeepspeed"})
    assert read().warnings[0].startswith("not read: train/requirements.txt. ")


def test_an_option_with_two_equals_signs_does_not_make_a_conda_list(write):
    write({"requirements.txt": "--find-links=http://127.0.0.1:1/wheels?sig=abc\nsix==1.16.0"})
    inputs = read()
    assert (inputs.requirements, inputs.declared.conda, len(inputs.indexes.find_links)) == (["six==1.16.0"], (), 1)


def test_a_folder_named_work_is_not_condas(write):
    write({"requirements.txt": "lib @ file:///home/me/work\nsix @ file:///tmp/build/80754af9/six/work"})
    assert read().requirements == ["six"]


def test_a_project_with_no_dependencies_says_so(write):
    write({"train.py": "", "src/requirements.txt": "six"})
    unread, empty = read().warnings
    assert unread.startswith("not read: src/requirements.txt.") and empty.startswith("no dependencies were found")


def test_a_list_that_nobody_asked_for_stops_nothing(write):
    write({"requirements.txt": "six", "data/requirements.txt": "x" * 5 * 1024**2})
    assert (read().requirements, read().warnings) == (["six"], ())


@pytest.mark.online
def test_a_setup_py_that_imports_torch_is_read_as_it_is_written(write):
    write({"setup.py": SETUP_PY})
    inputs = read(extra="gpu")
    assert (inputs.requirements, inputs.declared.code.name) == (["deepspeed>=0.14", "setuptools", "six"], "demo")
    write({"setup.py": SETUP_PY.replace("extras = ", "BASE.append('idna')\nextras = ")})
    with pytest.raises(InputError, match="No module named 'torch'"):
        read()


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({"setup.py": SETUP_PY}, {"extra": "gpu"}),
        ({"setup.py": SETUP_PY.replace('"gpu"] =', '"train"] = BASE +')}, {"extra": "train"}),
        (
            {"pyproject.toml": "[project]\nname = 'a'\n[project.optional-dependencies]\n" + VARIANTS},
            {"extra": "cu124"},
        ),
        (
            {"pixi.toml": "[dependencies]\nnumpy = '*'\n[feature.train.pypi-dependencies]\ndeepspeed = '*'"},
            {"requirement_file": "pixi.toml", "group": "train"},
        ),
        (
            {"requirements.txt": "six", ".python-version": "# was 3.8\n3.11"},
            {"requirement_file": "requirements.txt", "python": "3.11"},
        ),
        ({"setup.cfg": "[options.extras_require]\ntrain = peft\nlint = ruff"}, {"extra": "train"}),
        ({"pyproject.toml": "[tool.poetry.group.gpu.dependencies]\ndeepspeed = '*'"}, {"group": "gpu"}),
        ({"pyproject.toml": "[dependency-groups]\ntraining = ['peft']\ndev = ['ruff']"}, {"group": "training"}),
        (
            {"environment-cpu.yml": "dependencies: [numpy]", "environment-gpu.yml": "dependencies: [numpy]"},
            {"requirement_file": "environment-gpu.yml"},
        ),
        (
            {"requirements/base.txt": "six", "requirements/train.txt": "peft", "requirements/dev.txt": "ruff"},
            {"requirement_file": ["requirements/base.txt", "requirements/train.txt"]},
        ),
        ({"a/requirements.txt": "six", "b/requirements.txt": "deepspeed"}, {"requirement_file": "b/requirements.txt"}),
    ],
)
def test_init_chooses_what_training_needs(envforge, write, tmp_path, files, chosen):
    write(files)
    said = envforge("init", "--gpu=a100").stdout
    assert read_config(tmp_path / "envforge.toml") == Request(gpu="a100", project=".", **chosen)
    assert "Dependencies come from" in said and "will stop" not in said


def test_init_takes_the_package_one_folder_down_that_trains(envforge, write, tmp_path):
    write({"run.py": "", "train/setup.py": SETUP_PY, "serve/setup.py": "install_requires=['flask']"})
    assert "outside that folder is not in the image" in envforge("init", "--gpu=a100").stdout
    assert read_config(tmp_path / "envforge.toml") == Request(gpu="a100", project="train", extra="gpu")
    assert (tmp_path / "train/.dockerignore").exists()


def test_init_gives_the_warnings_of_lock(envforge, write):
    write({"requirements.txt": "conda==23.1.0\nsix", "Pipfile": ""})
    said = envforge("init", "--gpu=a100").stdout
    assert "one operating system: conda." in said and "not read: Pipfile." in said
