"""A lock is chosen so that it installs and imports. With the real solvers and indexes."""

import json
import os
import subprocess

import pytest
import tomli
from project_support import PASSWORD

from envforge.api import ExternalError, Indexes, NoStackError, Request, lock, read_config, read_inputs, render, resolve
from envforge.lock.as_of import today
from envforge.values.versions import parts

POETRY = """\
[tool.poetry]
name = "demo"
version = "0.1"
[tool.poetry.dependencies]
deepspeed = "^0.13.1"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""


@pytest.fixture
def locked(write):
    def locked(lines, previous=None, **fields):
        write({"r.txt": "\n".join(lines.split())})
        return lock(Request(**{"gpu": "a100", "requirement_file": "r.txt"} | fields), previous=previous)

    return locked


def compiled(own):
    return [package.name for package in own.pypi if package.build]


def warning(own, words):
    (found,) = (text for text in own.warnings if words in text)
    return found


def python_of(own):
    return next(package.version for package in own.conda if package.name == "python")


@pytest.mark.online
def test_python_is_the_one_that_has_wheels_for_the_pins(locked):
    own = locked("torch==2.2.0 deepspeed==0.13.1 numpy==1.24.4")
    assert (own.stack.python, compiled(own)) == ("3.11", [])
    assert "numpy 1.24.4 (r.txt:3)" in own.reasons["python"]


@pytest.mark.long
def test_so_it_is_for_a_requirement_of_a_requirement_and_a_bad_release_is_avoided(locked):
    own = locked("transformers>=4.29,<4.31")
    assert (own.stack.python, own.versions["transformers"], compiled(own)) == ("3.11", "4.29.2", [])
    assert "tokenizers 0.13.3" in own.reasons["python"]


@pytest.mark.online
def test_a_conflict_is_not_blamed_on_what_only_the_default_python_minds(locked):
    lines = "torch==2.3.1 contourpy==1.1.1 numpy==1.24.4 deepspeed==0.14.5"
    with pytest.raises(NoStackError, match=r"(?s)r.txt:1: torch==2.3.1\n.*r.txt:5: torchvision==0.15.1") as raised:
        locked(f"{lines} torchvision==0.15.1")
    assert "contourpy" not in str(raised.value)
    assert locked(lines).stack.python == "3.11"


@pytest.mark.long
def test_where_no_python_works_the_error_is_not_that_ours_has_no_wheel(locked):
    with pytest.raises(NoStackError, match=r"(?s)Python 3\.(8|9|10)\).*tokenizers==0.15.2"):
        locked("torch==2.3.1 transformers==4.44.2 tokenizers==0.15.2 dm-launchpad==0.5.2;os_name=='posix'")


@pytest.mark.long
def test_a_conflict_on_one_python_alone_moves_python(private):
    private.publish("picky", requires=['six<1; python_version >= "3.11"', "six>=1.16"])
    indexes = Indexes(extra_index_urls=(private.url.replace("//", f"//ci:{PASSWORD}@") + "/simple",))
    assert lock(Request(gpu="a100", torch="2.7", requirements="picky"), indexes=indexes).stack.python == "3.10"


@pytest.mark.online
def test_wheels_are_for_the_glibc_of_the_base(locked, saved_lock):
    assert compiled(locked("llguidance==1.8.0", saved_lock)) == []
    unknown = locked("llguidance==1.8.0", saved_lock, base_image="registry.example.com/base")
    assert "newer glibc than 2.28" in warning(unknown, "llguidance 1.8.0 will be compiled")
    free = locked("llguidance<=1.8.0", saved_lock, base_image="registry.example.com/base")
    assert compiled(free) == [] and "no wheel" in free.reasons["llguidance"]


@pytest.mark.online
def test_a_source_build_is_never_silent(locked, saved_lock):
    own = locked("numpy==1.26.4 docopt==0.6.2 pyyaml==5.4.1", saved_lock, python="3.12")
    assert "it has wheels for Python 3.8, 3.9" in warning(own, "pyyaml 5.4.1 will be compiled")
    assert "docopt 0.6.2" in warning(own, "built from source")
    assert "cython<3" in json.loads(render(own).files["packages/source-pyyaml.json"])["tools"]


@pytest.mark.online
def test_an_old_source_package_gets_the_setuptools_that_it_needs(locked):
    own = locked("torch==2.3.1 openai-whisper==20231117")
    (whisper,) = (package for package in own.pypi if package.build)
    assert "tiktoken" in own.versions and "setuptools<82" in whisper.build.tools


@pytest.mark.long
def test_the_advice_for_a_setup_py_that_needs_torch_has_its_real_requirements(locked, saved_lock):
    with pytest.raises(ExternalError, match=r"(?s)sampler \(r.txt:1\).*No module named 'torch'") as raised:
        locked("spatial-correlation-sampler==0.4.0", saved_lock)
    assert len(str(raised.value).splitlines()) <= 4
    assert tomli.loads(raised.value.fix.partition("\n")[2])["packages"] == {
        "spatial-correlation-sampler": {"requires": ["torch>=1.1", "numpy"]}
    }


@pytest.mark.long
def test_a_source_package_with_kernels_is_compiled_against_the_images_torch(locked, saved_lock):
    own = locked("mmcv-full==1.6.2 docopt==0.6.2", saved_lock)
    assert {p.name for p in own.pypi if p.build and p.build.needs_torch} == {"mmcv-full"}
    assert warning(own, "mmcv-full 1.6.2 will be compiled against torch")


@pytest.mark.long
def test_a_source_package_that_fails_is_offered_releases_with_wheels(locked, saved_lock):
    with pytest.raises(ExternalError, match=r"av \(r.txt:1\)") as raised:
        locked("av==11.0.0", saved_lock, python="3.12")
    assert "av==12.0.0 for a wheel" in raised.value.fix


@pytest.mark.long
def test_a_free_package_whose_source_of_the_day_fails_takes_the_next_wheel(locked):
    own = locked("av", as_of="2023-05-23")
    assert "av 12.0.0" in warning(own, "came out after") and compiled(own) == []


def test_a_conflict_in_a_file_is_answered_with_the_line_to_change(envforge, write):
    write({"r.txt": "transformers==4.32.0\nninja==1.11.1\n"})
    said = envforge("resolve", "--gpu=a100", "-r", "r.txt", code=3).stderr
    assert "in place of ninja==1.11.1 (r.txt:2)" in said and "transformers" not in said


@pytest.mark.online
def test_releases_that_are_not_on_the_index_are_all_named_with_their_neighbours(envforge, write):
    write({"r.txt": "torch==2.6.0\nav==14.3.0\nno-such-package-at-all==1\n"})
    said = envforge("lock", "--gpu=a100", "-r", "r.txt", code=3).stderr
    assert "r.txt:2: av==14.3.0" in said and "r.txt:3" in said and "av==14.2.0 or av==14.4.0" in said
    assert said.count("error:") == 1 and "the-image" not in said and "torch" not in said


@pytest.mark.long
def test_a_patch_of_python_is_locked_or_said_to_be_missing(saved_lock):
    exact = lock(saved_lock.request.replace(python="3.12.4"), previous=saved_lock)
    assert (exact.stack.python, python_of(exact)) == ("3.12", "3.12.4")
    missing = lock(saved_lock.request.replace(python="3.12.77"), previous=saved_lock)
    assert python_of(missing) in warning(missing, "no Python 3.12.77")


@pytest.mark.online
def test_our_own_limit_on_numpy_holds_back_what_needs_numpy_2(locked):
    own = locked("deepspeed==0.13.5 datasets==2.21.0")
    assert own.versions["numpy"] == "1.26.4" and parts(own.versions["pyarrow"]) < (26,)
    assert "numpy 1.26.4" in own.reasons["pyarrow"]


@pytest.mark.online
def test_a_wheel_from_before_numpy_2_holds_numpy_back_unless_the_user_insists(locked, saved_lock):
    assert locked("opencv-python-headless==4.8.1.78", saved_lock).versions["numpy"] == "1.26.4"
    own = locked("opencv-python-headless==4.8.1.78 numpy>=2", saved_lock)
    assert "opencv-python-headless 4.8.1.78" in warning(own, "NumPy 2")


@pytest.mark.long
def test_a_system_library_comes_and_goes_with_the_wheel_that_loads_it(locked, saved_lock):
    own = locked("opencv-python", saved_lock)
    assert {"libgl", "libglib"} <= {package.name for package in own.conda if package.group == "user"}
    assert locked("opencv-python-headless", own).conda == saved_lock.conda


@pytest.mark.online
def test_old_pins_get_a_date_that_makes_what_is_free_as_old(locked):
    lines = "torch==2.1.2 transformers==4.37.2 accelerate==0.21.0 peft timm"
    undated = locked(lines)
    day = warning(undated, "--as-of").split()[-1]
    dated = locked(lines, undated, as_of=day)
    assert (day, dated.versions["peft"], dated.stack.deepspeed) == ("2024-03-29", "0.10.0", "0.14.0")
    assert f'as-of = "{day}"' in dated.dumps()


@pytest.mark.online
def test_a_torch_that_our_rules_hold_back_holds_transformers_back(locked):
    own = locked("deepspeed==0.13.5 transformers")
    assert (own.stack.torch, parts(own.versions["transformers"])[:2]) == ("2.3.1", (5, 0))


@pytest.mark.online
def test_wheels_that_were_built_for_both_numpys_give_no_warning(locked, saved_lock):
    assert not [text for text in locked("pandas==2.2.2 numpy>=2", saved_lock).warnings if "NumPy" in text]


@pytest.mark.parametrize(
    ("files", "committed", "day"),
    [
        ({"requirements.txt": "peft"}, "2024-02-03", "2024-02-03"),
        ({"requirements.txt": "peft\ntransformers==4.37.2"}, "2025-02-03", "2024-03-29"),
        ({"requirements.txt": "peft\neinops==0.8.0"}, "2024-02-03", "2024-04-28"),
        (
            {"setup.py": "import setuptools\nsetuptools.setup(install_requires=['transformers<4.38'])"},
            None,
            "2024-03-29",
        ),
        ({"pyproject.toml": POETRY}, None, "2024-05-05"),
        ({"requirements.txt": "peft"}, None, None),
        ({"requirements.txt": "peft"}, today(), None),
    ],
)
@pytest.mark.online
def test_init_proposes_the_day_from_the_pins_and_the_history(envforge, write, tmp_path, files, committed, day):
    write(files)
    if committed:
        commit_all(committed)
        write({"README.md": "A later change that is not to the code."})
        commit_all(today())
    said = envforge("init", "--gpu=a100").stdout
    assert read_config(tmp_path / "envforge.toml").as_of == day
    assert (f"as of {day}" in said) == bool(day)


@pytest.mark.long
def test_a_branch_is_taken_as_it_was_on_the_day_and_a_tag_stays(write, tmp_path, saved_lock):
    for version, day in (("1", "2026-12-01"), ("2", "2026-12-20")):
        write({"pyproject.toml": f"[project]\nname = 'own'\nversion = '{version}'"})
        commit_all(day)
    for command in ("tag v2", "branch next"):
        subprocess.run(["git", *command.split()], check=True)
    for revision, version in (("", "1"), ("@next", "1"), ("@v2", "2")):
        request = Request(gpu="a100", requirements=f"own @ git+file://{tmp_path}{revision}", as_of="2026-12-10")
        assert lock(request).versions["own"] == version
    too_early = lock(request.replace(requirements=f"own @ git+file://{tmp_path}", as_of="2026-11-30"))
    assert too_early.versions["own"] == "2"
    assert "own is taken at its newest commit, not as of 2026-11-30: it has no commit that old" in too_early.warnings


@pytest.mark.online
def test_a_rule_is_not_blamed_for_a_conflict_between_pins_that_it_allows(locked):
    with pytest.raises(NoStackError, match="tokenizers") as raised:
        locked("transformers==4.44.2 tokenizers==0.15.2", python="3.11")
    assert "--allow" not in raised.value.fix


@pytest.mark.online
def test_a_conflict_over_many_releases_reads_as_sentences(envforge):
    said = envforge("lock", "--gpu=a100", "--python=3.12", "--with=numpy<1.20", "--with=pandas>=2.2", code=3).stderr
    assert "some releases of pandas depend on numpy" in said and "all of:" not in said


def commit_all(day):
    environment = os.environ | {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"}
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m change"):
        subprocess.run(["git", *command.split()], env=environment, check=True, capture_output=True)


def test_an_index_with_no_dates_gets_no_proposal_and_refuses_a_date(envforge, write, private):
    private.publish("pip")
    write({"requirements.txt": "transformers==4.37.2"})
    index = f"--index-url={private.url.replace('//', f'//ci:{PASSWORD}@')}/simple"
    assert "No `as-of` date is proposed" in envforge("init", "--gpu=a100", index).stderr
    assert "gives no upload dates" in envforge("lock", "--as-of=2024-03-01", index, code=2).stderr


@pytest.mark.long
def test_pins_and_gpus_that_are_later_than_the_date_move_only_what_they_must(locked):
    own = locked("transformers==4.46.3 einops", gpu="b200", as_of="2024-03-01")
    assert (own.stack.torch, own.versions["einops"]) == ("2.8.0", "0.7.0")
    assert parts(own.versions["huggingface-hub"]) < (0, 27)
    assert "huggingface-hub" in warning(own, "came out after 2024-03-01")


@pytest.mark.long
def test_a_private_index_with_no_dates_works_beside_a_date(private):
    private.publish("own", requires=["einops"])
    indexes = Indexes(extra_index_urls=(private.url.replace("//", f"//ci:{PASSWORD}@") + "/simple",))
    versions = lock(Request(gpu="a100", requirements="own", as_of="2024-03-01"), indexes=indexes).versions
    assert (versions["own"], versions["einops"]) == ("1.0", "0.7.0")


@pytest.mark.parametrize(
    ("day", "torch", "deepspeed"),
    [("2023-06-01", "2.0.1", "0.9.2"), ("2025-12-01", "2.9.1", "0.18.2"), ("2001-01-01", "1.13.0", "0.6.0")],
)
def test_the_stack_is_the_one_of_the_day(day, torch, deepspeed):
    stack = resolve(Request(gpu="a100", as_of=day)).stack
    assert (stack.torch, stack.deepspeed) == (torch, deepspeed)


def test_a_date_is_read_bare_or_refused_by_name(envforge, write):
    write({"envforge.toml": 'gpu = "a100"\nas-of = 2024-03-01\n'})
    assert envforge("resolve", "--json").json["stack"]["torch"] == "2.2.1"
    assert "--as-of: '03/01/2024' is not a date" in envforge("resolve", "--as-of=03/01/2024", code=2).stderr


@pytest.mark.long
def test_another_tools_versions_are_kept_where_the_gpus_allow():
    def locked(gpu, *preferred, previous=None):
        inputs = read_inputs(Request(gpu=gpu, requirements=["einops", "torchvision"]))
        return lock(inputs.with_declared(preferred=("torch==2.5.1+cu124", *preferred)), previous=previous)

    kept = locked("a100", "einops==0.7.0")
    assert (kept.stack.torch, kept.versions["einops"]) == ("2.5.1", "0.7.0")
    assert locked("a100", "einops==0.8.0", previous=kept).versions == kept.versions | {"einops": "0.8.0"}
    moved = locked("b200", "einops==0.7.0")
    assert moved.versions["einops"] == "0.7.0" and warning(moved, f"torch 2.5.1 to {moved.stack.torch}")
