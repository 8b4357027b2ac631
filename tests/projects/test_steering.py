"""The user's requirements choose the stack: offline where a line says enough, and otherwise through the real index."""

import pytest
from project_support import PASSWORD

from envforge.api import Indexes, NoStackError, Request, lock, resolve
from envforge.values.versions import parts

RELEASES = "https://example.com/flash_attn-2.7.4.post1"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("torch==2.5.1+cu124\ntorchvision==0.20.1+cu124", ("3.12", "2.5.1", "12.4")),
        ("torch==2.5.1\ntorchvision==0.20.1+cu121", ("3.12", "2.5.1", "12.1")),
        ("--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.5.1", ("3.12", "2.5.1", "11.8")),
        ("torch==2.7.1; sys_platform == 'linux'\ntorch==2.2.2; sys_platform == 'darwin'", ("3.12", "2.7.1", "12.6")),
        (
            "https://download.pytorch.org/whl/cu121/torch-2.3.0%2Bcu121-cp311-cp311-linux_x86_64.whl",
            ("3.11", "2.3.0", "12.1"),
        ),
        ("torch==2.8.0; python_version >= '3.11'\ntorch==2.4.1; python_version < '3.11'", ("3.12", "2.8.0", "12.8")),
        ("torch===2.5.1", ("3.12", "2.5.1", "12.4")),
        ("torchaudio==2.7.1", ("3.12", "2.7.1", "12.6")),
        (f"{RELEASES}+cu12torch2.6cxx11abiFALSE-cp311-cp311-linux_x86_64.whl", ("3.11", "2.6.0", "12.4")),
        (f"{RELEASES}%2Bcu12torch2.6cxx11abiTRUE-cp310-cp310-linux_x86_64.whl", ("3.10", "2.6.0", "12.6")),
        ("https://example.com/torch_scatter-2.1.2%2Bpt25cu124-cp311-cp311-linux_x86_64.whl", ("3.11", "2.5.1", "12.4")),
    ],
)
def test_a_line_decides_the_stack_offline(write, lines, expected):
    write({"r.txt": lines})
    resolution = resolve(Request(gpu="a100", requirement_file="r.txt"))
    assert (resolution.stack.python, resolution.stack.torch, resolution.stack.cuda) == expected
    assert "r.txt:" in resolution.reasons["torch"]


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        (["--gpu=b200"], "torch==2.5.1+cu124"),
        (["--gpu=a100", "--driver=550"], "torch==2.13.0+cu130"),
        (["--gpu=a100"], "torch==2.5.1+cpu"),
        (["--gpu=a100"], f"{RELEASES}+cu12torch2.8cxx11abiFALSE-cp311-cp311-linux_x86_64.whl"),
        (["--gpu=t4"], "flash-attn==2.8.3"),
    ],
)
def test_a_conflict_names_the_line(envforge, write, flags, line):
    write({"r.txt": "".join(f"package{number}==1.0\n" for number in range(300)) + line})
    ran = envforge("resolve", *flags, "-r", "r.txt", code=3)
    assert "r.txt:301" in ran.stderr
    assert "package1" not in ran.stderr


@pytest.mark.online
def test_a_transitive_pin_decides_torch_and_is_named():
    locked = lock(Request(gpu="a100", requirements=["torch", "vllm==0.27.1"]))
    assert (locked.stack.torch, locked.stack.cuda) == ("2.13.0", "13.0")
    assert locked.reasons["torch"].startswith("vllm 0.27.1 needs torch==2.13.0")


@pytest.mark.online
def test_a_transitive_pin_that_the_driver_cannot_run_names_the_line(write):
    write({"r.txt": "torch\nvllm==0.27.1"})
    with pytest.raises(NoStackError, match=r"--driver 550 .*vllm 0\.27\.1, r\.txt:2"):
        lock(Request(gpu="a100", driver="550", requirement_file="r.txt"))


@pytest.mark.long
def test_a_transitive_range_moves_the_stack_and_not_the_package(private):
    private.publish("trainer", "1.0", ["torch"])
    private.publish("trainer", "2.0", ["torch>=2.3,<2.10", "deepspeed<0.20"])
    indexes = Indexes(extra_index_urls=(private.url.replace("//", f"//ci:{PASSWORD}@") + "/simple",))
    locked = lock(Request(gpu="a100", requirements="trainer==2.0"), indexes=indexes)
    assert parts(locked.stack.torch) < (2, 10) and locked.stack.deepspeed.startswith("0.19.")
    assert "trainer 2.0 needs" in locked.reasons["torch"] and "trainer 2.0 needs" in locked.reasons["deepspeed"]
    assert lock(Request(gpu="a100", requirements="trainer"), indexes=indexes).versions["trainer"] == "2.0"


@pytest.mark.online
def test_companions_follow_torch(envforge):
    wanted = ("--with=torchaudio>=2.4", "--with=torchvision", "--with=torchcodec")
    packages = envforge("lock", "--gpu=a100", "--torch=2.10", *wanted, "--json").json["packages"]
    assert [packages[name] for name in ("torchaudio", "torchvision", "torchcodec")] == ["2.10.0", "0.25.0", "0.10.0"]


@pytest.mark.online
def test_a_frozen_variant_that_pypi_has_is_locked_from_pypi(write):
    write({"r.txt": "torch==2.5.1+cu124\ntorchvision==0.20.1+cu124\nnvidia-nccl-cu12==2.21.5\n"})
    versions = lock(Request(gpu="a100", requirement_file="r.txt")).versions
    assert (versions["torch"], versions["torchvision"]) == ("2.5.1", "0.20.1")


@pytest.mark.online
def test_a_package_that_torch_itself_needs_does_not_move_it():
    assert lock(Request(gpu="v100", requirements=["triton", "sympy"])).stack == resolve(Request(gpu="v100")).stack
