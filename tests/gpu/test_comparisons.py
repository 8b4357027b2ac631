"""Each comparison on the CPU, with torch's own kernels and no stand-in under it: it passes, and it can fail."""

import sys

import pytest
import torch

from envforge.probe import checks, comparing
from envforge.probe.check import Check, Failed, OnRanks, Rank
from envforge.probe.checks import collectives, frameworks, kernels, ops, optimizers, training

CPU = torch.device("cpu")
PRECISIONS = ["fp32", "fp16", "bf16"]


@pytest.fixture
def apart(probe, monkeypatch):
    """Runs a function as a check. Autograd and DeepSpeed would start CUDA here, and no later fork could then use it."""

    def run(function, needs=()):
        with monkeypatch.context() as patch:
            patch.setattr(
                checks, "DECLARED", [*checks.DECLARED, Check("test.it", function, "unrecognised-failure", needs=needs)]
            )
            result = probe("test.it")["test.it"]
        assert "Traceback" not in (result.log or "")
        return result

    return run


@pytest.mark.parametrize("kernel", kernels.LIBRARY_KERNELS, ids=lambda kernel: kernel.name)
def test_a_library_kernel(apart, kernel):
    def wrong_backward(*inputs):
        inputs[-1].register_hook(lambda gradient: gradient * 1.1)
        return kernel.function(*inputs)

    def one_nan(*inputs):
        output = kernel.function(*inputs).clone()
        output[(0,) * output.dim()] = torch.nan
        return output

    def compare(plan):
        for precision in PRECISIONS:
            for wrong, part in ((wrong_backward, "backward"), (one_nan, "forward")):
                with pytest.raises(Failed, match=f"{kernel.name} {part} in {precision}"):
                    kernels.compare(kernel, CPU, precision, wrong)
            # With room to spare, for a GPU's other order of summing.
            kernels.TOLERANCE[precision] /= 3
            kernels.compare(kernel, CPU, precision)
        return ""

    assert apart(compare).status == "pass"


def test_a_copy(monkeypatch):
    kernels.copy_between(CPU, CPU)
    monkeypatch.setattr(
        torch.Tensor, "copy_", lambda target, source: target.add_(source).index_fill_(0, torch.tensor(9), 2)
    )
    with pytest.raises(Failed, match="arrived changed"):
        kernels.copy_between(CPU, CPU)


def test_compiled_code(apart, monkeypatch):
    """Through a backend that needs no compiler. test_faults.py has a wrong result of the usual one."""
    compile_ = torch.compile

    def compare(plan):
        kernels.compare_compiled(CPU, "bf16")
        return ""

    monkeypatch.setattr(torch, "compile", lambda function: compile_(function, backend="aot_eager"))
    assert apart(compare).status == "pass"
    monkeypatch.setattr(torch, "compile", lambda function: compile_(lambda a, b: function(a, b * 1.2), backend="eager"))
    assert apart(compare).cause == "wrong-results"
    monkeypatch.setattr(torch, "compile", lambda function: function)
    assert "compiled nothing" in apart(compare).detail


@pytest.mark.parametrize("optimizer", optimizers.CPU_OPTIMIZERS, ids=lambda optimizer: optimizer.op)
def test_an_optimizer(apart, optimizer):
    def last_chunk_off(weights, gradients):
        expected = optimizer.reference(weights, gradients)
        expected[3 * optimizers.CHUNK :] += optimizers.LR / 2
        return expected

    def compare(plan):
        ops.cuda_deepspeed()
        optimizers.compare(optimizer, CPU, "fp32")
        with pytest.raises(Failed, match="after 3 steps in fp32"):
            optimizers.compare(optimizer._replace(reference=last_chunk_off), CPU, "fp32")
        return ""

    assert apart(compare, needs=(ops.IMPORT,)).status == "pass"


@pytest.fixture
def in_half_precision(monkeypatch):
    monkeypatch.setattr(collectives, "half_precisions", lambda device: ["fp16", "bf16"])


def test_half_precision_reductions(probe, in_half_precision):
    assert probe("gloo.collectives")["gloo.collectives"].detail.endswith("also in fp16 and bf16")


@pytest.mark.parametrize(
    ("idle", "dtype", "named"),
    [
        ("all_reduce", torch.float32, "all_reduce delivered wrong values in fp32"),
        ("broadcast", torch.float32, "broadcast"),
        ("all_gather", torch.float32, "all_gather"),
        ("all_to_all_single", torch.float32, "all_to_all"),
        ("recv", torch.float32, "send_recv"),
        ("all_reduce", torch.float16, "all_reduce delivered wrong values in fp16"),
        ("reduce_scatter", torch.bfloat16, "reduce_scatter delivered wrong values in bf16"),
    ],
)
def test_a_collective_that_delivers_nothing(probe, monkeypatch, in_half_precision, idle, dtype, named):
    real = getattr(torch.distributed, idle)

    def into_a_copy(received, *arguments, **options):
        copy = [tensor.clone() for tensor in received] if isinstance(received, list) else received.clone()
        return real(copy if copy[0].dtype == dtype else received, *arguments, **options)

    monkeypatch.setattr(torch.distributed, idle, into_a_copy)
    assert named in probe("gloo.collectives")["gloo.collectives"].detail


def test_a_barrier_that_does_not_wait(probe, monkeypatch):
    monkeypatch.setattr(torch.distributed, "barrier", lambda: None)
    assert "barrier delivered wrong values" in probe("gloo.collectives")["gloo.collectives"].detail


def test_only_gloo_may_lack_a_collective(probe, monkeypatch):
    def absent(*arguments):
        raise RuntimeError("this backend does not support alltoall")

    monkeypatch.setattr(torch.distributed, "all_to_all_single", absent)
    results = probe("gloo.collectives", "nccl.collectives")
    assert results["gloo.collectives"].detail.endswith("this gloo has no all_to_all")
    assert results["nccl.collectives"].status == "fail"


@pytest.mark.parametrize("count", [2, 16, 17, 1000])
def test_a_half_precision_sum_is_exact_over_any_number_of_ranks(count):
    run = collectives._Round(Rank("gloo", CPU, 0, count, 1, False, None), "bf16")
    in_bf16 = sum(run.message(sender) for sender in run.everyone)
    assert torch.equal(in_bf16.float(), run.total())
    assert in_bf16.min() > 0


def test_zero_in_half_precision(apart, monkeypatch):
    """On a gloo as old ones were, and with gradients summed in fp32 as on many ranks."""
    monkeypatch.delattr(torch.distributed, "all_gather_into_tensor")
    monkeypatch.delattr(torch.distributed, "reduce_scatter_tensor")
    monkeypatch.setattr(training, "MOST_RANKS_SUMMING_IN_HALF", 1)

    def compare(plan, rank):
        deepspeed = training.start_deepspeed(plan, rank)
        # DeepSpeed would ask for a CPU that has it in hardware.
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
        total, halves = torch.zeros(1), torch.ones(2)
        torch.distributed.reduce_scatter_tensor(total, halves)
        torch.distributed.all_gather_into_tensor(halves, total)
        assert halves.tolist() == [2, 2]
        right = training._plain_torch_losses(rank)
        # As if the gradients had not been divided by the number of ranks.
        training.EPS, usual = training.EPS / rank.count, training.EPS
        wrong, training.EPS = training._plain_torch_losses(rank), usual
        for precision in PRECISIONS:
            training.compare(deepspeed, training.Setup(2, False, precision), rank, right)
            with pytest.raises(Failed, match=f"under ZeRO 2 in {precision} gave losses"):
                training.compare(deepspeed, training.Setup(2, False, precision), rank, wrong)
        return ""

    assert apart(OnRanks(compare, "gloo"), needs=(ops.IMPORT,)).status == "pass"


def test_a_framework_must_learn_and_with_deepspeed(apart):
    def judge(plan):
        engine = object.__new__(ops.cuda_deepspeed().DeepSpeedEngine)
        rank = Rank("gloo", CPU, 0, 2, 1, False, None)
        assert frameworks._judge(rank, "it", engine, 0.1).endswith("to 0.10")
        for used, loss, said in (
            (None, 0.1, "without DeepSpeed"),
            (engine, 99, "to 99"),
            (engine, torch.nan, "to nan"),
        ):
            with pytest.raises(Failed, match=said):
                frameworks._judge(rank, "it", used, loss)
        return ""

    assert apart(judge).status == "pass"


def test_bf16_is_tried_from_ampere_on(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert (comparing.half_precisions(torch.device("cuda")), comparing.half_precisions(CPU)) == (["fp16"], [])


def test_torch_compile_is_skipped_where_it_cannot_work(probe, machine, monkeypatch):
    def reason():
        result = probe("gpu.compile")["gpu.compile"]
        return result.status, result.detail

    machine(sm=61)
    assert reason() == ("skip", "Triton needs a Volta card or a newer one")
    monkeypatch.setattr(torch._dynamo, "is_dynamo_supported", lambda: False)
    assert reason()[1].endswith("has no torch.compile for this Python")
    monkeypatch.setitem(sys.modules, "triton", None)
    assert reason() == ("skip", "Triton is not installed")
