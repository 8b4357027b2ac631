import base64
import shutil
import socket

import pytest
from stand_in_index import StandInIndex, torch_wheel
from support import serving

from envforge.catalog import load_catalog
from envforge.catalog.loader import SHIPPED, read_rows
from envforge.catalog.refresh import update_catalog
from envforge.catalog.rows import DeepSpeedRelease, TorchBuild
from envforge.errors import ExternalError, InputError
from envforge.values.indexes import Indexes

# Far ahead, so that the shipped catalog never catches up with these tests.
TORCH, DEEPSPEED = "99.1.0", "99.2.0"


@pytest.fixture(autouse=True)
def overlay(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVFORGE_CATALOG", str(tmp_path / "overlay"))
    return tmp_path / "overlay"


@pytest.fixture
def index():
    """At first it lists only releases that the catalog has. Their files are empty, so reading one fails."""
    index = StandInIndex()
    index.add("torch-2.5.1-cp312-cp312-manylinux1_x86_64.whl")
    index.add("deepspeed-0.16.4.tar.gz")
    with serving(None, index.handler) as index.url:
        yield index


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "data")


def update(index, torch_index_url=None, **options):
    return update_catalog(Indexes(f"{index.url}/simple", torch_index_url), **options)


def delete_newest_torch(data):
    rows = read_rows(data / "torch.jsonl", TorchBuild)
    gone = [row for row in rows if row.version == rows[-1].version and row.index == "pypi"]
    (data / "torch.jsonl").write_text("".join(f"{row.model_dump_json()}\n" for row in rows if row not in gone))
    return gone


def test_the_command_learns_releases_that_resolve_then_chooses(envforge, index, overlay):
    index.add_torch(TORCH)
    index.add_deepspeed(DEEPSPEED)
    printed = envforge("catalog", "update", "--index-url", f"{index.url}/simple", "--json").json
    assert printed["folder"] == str(overlay)
    assert [row["version"] for row in printed["torch"] + printed["deepspeed"]] == [TORCH, DEEPSPEED]
    stack = envforge("resolve", "--gpu", "h100", "--torch", TORCH, "--json").json["stack"]
    assert (stack["torch"], stack["nccl"], stack["deepspeed"]) == (TORCH, "2.40.1", DEEPSPEED)


def test_a_torch_row_says_what_the_wheels_do(index):
    tags = ("cp39-cp39", "cp313-cp313", "cp310-cp310", "cp314-cp314t")
    index.add_torch(TORCH, tags, flags="sm_86 sm_90 sm_90a sm_100f sm_103a sm_120 compute_121")
    assert update(index).torch == (
        TorchBuild(
            version=TORCH,
            cuda="13.2",
            machine="x86_64",
            index="pypi",
            pythons=("3.9", "3.10", "3.13"),
            nccl="2.40.1",
            archs=("8.6", "9.0", "10.0", "12.0"),
            extension_archs=("8.0", "9.0"),
            source="wheel",
        ),
    )


def test_a_deepspeed_row_has_only_the_ops_of_a_cuda_build(index):
    index.add_deepspeed(DEEPSPEED)
    assert update(index).deepspeed == (
        DeepSpeedRelease(
            version=DEEPSPEED, requires=("ninja", "torch>=2.4"), ops=("cpu_adam", "fused_adam"), source="sdist"
        ),
    )


def test_a_small_part_of_one_wheel_is_fetched_once(index):
    first, _ = index.add_torch(TORCH, ("cp312-cp312", "cp313-cp313"))
    update(index)
    assert list(index.sent) == [first]
    assert 0 < index.sent[first] < len(index.files[first]) / 20
    index.sent.clear()
    assert (update(index).torch, index.sent) == ((), {})


def test_the_newest_torch_comes_back_after_it_is_deleted(index, data, overlay):
    gone = delete_newest_torch(data)
    for row in gone:
        tags = [f"{tag}-{tag}" for tag in (f"cp{python.replace('.', '')}" for python in row.pythons)]
        flags = " ".join(f"sm_{arch.replace('.', '')}" for arch in row.archs)
        inside = {"cuda": row.cuda, "nccl": row.nccl, "flags": flags, "accepts": row.extension_archs}
        index.add_torch(row.version, tags, f"manylinux_2_28_{row.machine}", day=row.released, **inside)
    assert set(update(index, into=data).torch) == set(gone) != set()
    assert (data / "torch.jsonl").read_bytes() == (SHIPPED / "torch.jsonl").read_bytes()
    assert not overlay.exists()


@pytest.mark.e2e
def test_the_newest_torch_comes_back_from_the_real_index(envforge, data):
    gone = delete_newest_torch(data)
    learnt = envforge("catalog", "update", "--into", data, "--json").json["torch"]
    assert {TorchBuild(**row) for row in learnt} >= set(gone) != set()
    assert set((data / "torch.jsonl").read_text().splitlines()) >= set(
        (SHIPPED / "torch.jsonl").read_text().splitlines()
    )


def test_files_that_no_image_could_use_are_not_opened(index, overlay):
    index.add(f"torch-{TORCH}-cp312-cp312-manylinux_2_28_x86_64.whl", yanked=True)
    for filename in (
        f"torch-{TORCH}rc1-cp312-cp312-manylinux_2_28_x86_64.whl",
        f"torch-{TORCH}+cpu-cp312-cp312-manylinux_2_28_x86_64.whl",
        f"torch-{TORCH}-cp312-cp312-win_amd64.whl",
        f"torch-{TORCH}-cp312-none-macosx_11_0_x86_64.whl",
        f"torch-{TORCH}-cp312-cp312-manylinux_2_28_s390x.whl",
        f"torch-{TORCH}.tar.gz",
        "torch-1.10.2-cp39-cp39-manylinux1_x86_64.whl",
        "torch-2.10.0-cp312-cp312-manylinux_2_28_aarch64.whl",
        f"deepspeed-{DEEPSPEED}rc1.tar.gz",
        f"deepspeed-{DEEPSPEED}-cp312-cp312-win_amd64.whl",
        "deepspeed-0.5.10.tar.gz",
    ):
        index.add(filename)
    assert update(index).warnings == ()
    assert not index.sent
    assert not overlay.exists()


def test_a_late_patch_of_an_older_series_is_learnt_beside_earlier_updates(index):
    index.add_torch(TORCH)
    update(index)
    index.add_torch("2.5.99", cuda="12.4")
    update(index)
    assert {"2.5.99", TORCH} <= {row.version for row in load_catalog().torch}


@pytest.mark.parametrize(
    ("inside", "reason"),
    [({"cuda": None}, "no CUDA version"), ({"nccl": None}, "no NCCL pin"), ({"accepts": ()}, "accepted architectures")],
)
def test_an_odd_wheel_is_named_and_the_rest_is_learnt(index, inside, reason):
    [odd] = index.add_torch(TORCH, **inside)
    index.add_torch("99.1.1")
    learnt = update(index)
    [warning] = learnt.warnings
    assert odd in warning and reason in warning
    assert [row.version for row in learnt.torch] == ["99.1.1"]


@pytest.mark.parametrize("requirements", ["", "-r other.txt"])
def test_an_sdist_without_usable_requirements_is_left_out(index, requirements):
    odd = index.add_deepspeed(DEEPSPEED, requirements=requirements)
    learnt = update(index)
    assert learnt.deepspeed == ()
    assert odd in learnt.warnings[0]


def test_a_cuda_major_that_this_release_cannot_use_is_pointed_out(index):
    index.add_torch(TORCH, cuda="99.0")
    assert "no toolkit for CUDA 99.0" in update(index).warnings[0]


def test_variants_come_from_a_mirror_of_pytorchs_index(index):
    index.add_torch(TORCH)
    [same_as_pypi] = index.add_torch(f"{TORCH}+cu132", folder="cu132")
    index.add_torch(f"{TORCH}+cu126", folder="cu126", cuda="12.6")
    index.add_torch(TORCH, folder="cu126", platform="manylinux2014_aarch64", cuda=None)
    # As S3 answers for a folder that is not there.
    index.statuses["/cu130/torch/"] = 403
    learnt = update(index, index.url)
    assert [(row.cuda, row.index) for row in learnt.torch] == [("13.2", "pypi"), ("12.6", "pytorch")]
    assert (learnt.warnings, index.sent[same_as_pypi]) == ((), 0)


def test_recheck_corrects_a_row_and_leaves_shipped_releases_alone(index):
    [wheel] = index.add_torch(TORCH)
    update(index)
    assert update(index, recheck=True).torch == ()
    index.files[wheel] = torch_wheel(TORCH, nccl="2.41.0")
    update(index, recheck=True)
    assert [row.nccl for row in load_catalog().torch if row.version == TORCH] == ["2.41.0"]


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda index, wheel, sdist: index.statuses.update({"/simple/deepspeed/": 503}), "503"),
        (lambda index, wheel, sdist: index.statuses.update({"/simple/torch/": 200}), "lists no torch"),
        (lambda index, wheel, sdist: index.statuses.update({wheel: 404}), "404"),
        (lambda index, wheel, sdist: index.pages.pop("/simple/deepspeed/"), "lists no deepspeed"),
        (lambda index, wheel, sdist: index.files.update({wheel: b"x" * 100}), "not a zip file"),
        (lambda index, wheel, sdist: index.files.update({sdist: b"x"}), "sha256 digest"),
        (lambda index, wheel, sdist: index.truncated.add(wheel), "IncompleteRead"),
        (lambda index, wheel, sdist: setattr(index, "ranges", False), "does not answer range requests"),
    ],
)
def test_nothing_is_written_when_the_index_fails(index, overlay, damage, says):
    damage(index, *index.add_torch(TORCH), index.add_deepspeed(DEEPSPEED))
    with pytest.raises(ExternalError, match=says):
        update(index)
    assert not overlay.exists()


def test_a_torch_mirror_with_no_variants_is_an_error(index):
    with pytest.raises(ExternalError, match="no CUDA build"):
        update(index, f"{index.url}/elsewhere")


def test_a_mirrors_password_is_sent(index):
    index.add_torch(TORCH)
    update_catalog(Indexes(f"{index.url.replace('//', '//me:secret@')}/simple"))
    assert index.authorizations == {f"Basic {base64.b64encode(b'me:secret').decode()}"}


def test_an_index_that_is_down_is_exit_4_and_its_password_is_not_shown(envforge):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{deaf.getsockname()[1]}/simple"
        ran = envforge("catalog", "update", "--index-url", url, "--json", code=4)
    assert "cannot read" in ran.json["error"]["message"]
    assert "secret" not in ran.stdout + ran.stderr


def test_into_refuses_a_folder_that_is_no_catalog(index, tmp_path):
    with pytest.raises(InputError, match="is not a catalog"):
        update(index, into=tmp_path)
