"""A small training job, written as people write theirs. A launcher starts it, and each rank notes how far it came."""

from __future__ import annotations

import importlib.util
import os
import pickle
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .checks import training
from .lazy import dist, torch

LINE, LINES, BATCH = "naïve café, 学习 → 🙂 number {:03}", 64, 8
SECONDS_FOR_A_BATCH = 60
# As if it lay in the working folder.
_SCRIPT = """\
import os, sys
sys.path = [os.getcwd(), *sys.path, {probe!r}]
from {module} import Job, main
if __name__ == "__main__":
    main({folder!r}, {job!r})
"""


class Job(NamedTuple):
    on_gpus: bool
    with_deepspeed: bool
    compiles: bool


class Step(NamedTuple):
    doing: str
    cause: str
    """Of a failure here whose output shows none."""


@dataclass
class Progress:
    """Of one rank."""

    file: Path
    steps: list[Step] = field(default_factory=list)
    finished: bool = False
    error: str = ""
    traceback: str = ""
    when: float = 0

    def begin(self, doing: str, cause: str) -> None:
        self.steps.append(Step(doing, cause))
        self.save()

    def save(self) -> None:
        self.when = time.monotonic()
        self.file.with_suffix(".new").write_bytes(pickle.dumps(self))
        self.file.with_suffix(".new").replace(self.file)


def write_script(folder: Path, job: Job) -> Path:
    probe = str(Path(__file__).parents[__name__.count(".")])
    (folder / "beside_the_script.py").touch()
    (folder / "train.py").write_text(_SCRIPT.format(probe=probe, module=__name__, folder=str(folder), job=job))
    return folder / "train.py"


def progress(folder: Path) -> list[Progress]:
    return [pickle.loads(file.read_bytes()) for file in sorted(folder.glob("*.progress"))]


def main(folder: str, job: Job) -> None:
    own = Progress(Path(folder, f"{os.environ.get('RANK', '0')}.progress"))
    try:
        _work(Path(folder), job, own)
        own.finished = True
    except Exception as error:
        own.error, own.traceback = f"{type(error).__name__}: {error}", traceback.format_exc()
        raise
    finally:
        own.save()


def _work(folder: Path, job: Job, own: Progress) -> None:
    own.begin("importing a module beside the script", cause="script-folder-hidden")
    importlib.import_module("beside_the_script")

    own.begin("importing torch", cause="import-fails")
    importlib.import_module("torch")

    own.begin("joining the ranks", cause="rendezvous-fails")
    device = _join(folder, job)
    rank, model = dist.get_rank(), training.make_model().to(device)

    own.begin("writing text", cause="locale-not-utf8")
    (corpus := folder / f"données-{rank}.txt").write_text("\n".join(map(LINE.format, range(LINES))))
    print(LINE.format(rank))

    own.begin("loading data in workers", cause="dataloader-fails")
    collate = torch.utils.data.default_collate
    loader = torch.utils.data.DataLoader(
        _Lines(corpus),
        BATCH,
        num_workers=2,
        pin_memory=job.on_gpus,
        timeout=SECONDS_FOR_A_BATCH,
        # Until Python 3.14 workers are forked, and scripts rely on passing them what cannot be pickled.
        collate_fn=(lambda examples: collate(examples)) if sys.version_info < (3, 14) else collate,
    )
    batches = [(inputs.to(device), labels.to(device)) for inputs, labels in loader]

    if job.compiles and rank == 0:
        own.begin("running torch.compile", cause="torch-compile-fails")
        inputs, labels = batches[0]
        compiled = torch.compile(_loss)(model(inputs), labels)
        compiled.backward()
        torch.testing.assert_close(compiled, _loss(model(inputs), labels), rtol=1e-3, atol=1e-3)

    if job.with_deepspeed:
        _under_deepspeed(folder, job, batches, own)
    if importlib.util.find_spec("torch.distributed.checkpoint"):
        own.begin("resuming a torch.distributed.checkpoint", cause="checkpoint-fails")
        _distributed_checkpoint(folder / "distributed", model)
    dist.barrier()
    dist.destroy_process_group()


def _join(folder: Path, job: Job) -> torch.device:
    # Accelerate tells a lone process nothing.
    meeting = "env://" if "MASTER_PORT" in os.environ and "RANK" in os.environ else f"file://{folder}/alone"
    for name, alone in (("RANK", "0"), ("LOCAL_RANK", "0"), ("WORLD_SIZE", "1")):
        os.environ.setdefault(name, alone)
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if job.on_gpus else torch.device("cpu")
    if job.on_gpus:
        torch.cuda.set_device(device)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("nccl" if job.on_gpus else "gloo", meeting, rank=rank, world_size=size)
    dist.all_reduce(torch.zeros(1, device=device))
    return device


class _Lines:
    """Each worker reads the file for itself."""

    def __init__(self, corpus: Path) -> None:
        self.corpus = corpus

    def __len__(self) -> int:
        return LINES

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        line = self.corpus.read_text().splitlines()[index]
        inputs = torch.tensor([ord(letter) % 16 / 16 for letter in line[-training.FEATURES :]])
        return inputs, inputs.sum(0, keepdim=True)


def _loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return (outputs - labels).square().mean()


def _under_deepspeed(folder: Path, job: Job, batches: list[Any], own: Progress) -> None:
    own.begin("training under DeepSpeed", cause="training-fails")
    deepspeed = training.import_deepspeed("nccl" if job.on_gpus else "gloo")
    config = {
        "train_micro_batch_size_per_gpu": BATCH,
        "zero_optimization": training.zero_config(2),
        # Compiling an op has a check of its own.
        "optimizer": {"type": "AdamW", "params": {"lr": training.LR, "torch_adam": True}},
    }
    engine, resumed = (
        deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
        for model in (training.make_model(), training.make_model())
    )
    inputs, labels = batches[0]
    untrained = _loss(engine(inputs), labels).item()
    for batch in batches:
        engine.backward(_loss(engine(batch[0]), batch[1]))
        engine.step()
    if not _loss(engine(inputs), labels).item() < untrained:
        raise ArithmeticError("the loss did not fall")

    own.begin("resuming its checkpoint", cause="checkpoint-fails")
    engine.save_checkpoint(str(folder / "deepspeed"))
    resumed.load_checkpoint(str(folder / "deepspeed"))
    torch.testing.assert_close(resumed(inputs), engine(inputs))


def _distributed_checkpoint(folder: Path, model: torch.nn.Module) -> None:
    checkpoint = importlib.import_module("torch.distributed.checkpoint")
    saved = model.state_dict()
    loaded = {name: torch.zeros_like(tensor) for name, tensor in saved.items()}
    # Before torch 2.2 they had longer names.
    save, load = (
        getattr(checkpoint, name, None) or getattr(checkpoint, f"{name}_state_dict") for name in ("save", "load")
    )
    save(saved, storage_writer=checkpoint.FileSystemWriter(folder))
    load(loaded, storage_reader=checkpoint.FileSystemReader(folder))
    torch.testing.assert_close(loaded, saved)
