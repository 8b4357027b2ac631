"""Trains and then evaluates through a framework's own Trainer, with DeepSpeed underneath."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

from ..check import Backend, Check, Failed, OnRanks, Rank
from ..lazy import torch
from ..protocol.plan import Plan
from ..tools import check_folder
from . import training
from .training import LR, MICRO_BATCH, make_batch, make_model, start_deepspeed, zero_config

STEPS = 12


def transformers(plan: Plan, rank: Rank) -> str:
    start_deepspeed(plan, rank)
    import transformers

    class Regression(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layers = make_model()

        def forward(self, inputs: Any, labels: Any) -> dict[str, Any]:
            logits = self.layers(inputs)
            return {"loss": torch.nn.functional.mse_loss(logits, labels), "logits": logits}

    examples = [{"inputs": inputs, "labels": labels} for inputs, labels in zip(*_examples(rank))]
    arguments = transformers.TrainingArguments(
        output_dir=str(check_folder()),
        deepspeed={
            "train_micro_batch_size_per_gpu": "auto",
            "train_batch_size": "auto",
            "gradient_accumulation_steps": "auto",
            "zero_optimization": zero_config(2),
        },
        per_device_train_batch_size=MICRO_BATCH,
        per_device_eval_batch_size=MICRO_BATCH,
        learning_rate=LR,
        max_steps=STEPS,
        optim="adamw_torch",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        # Otherwise, with no GPU, each rank takes itself for the only one.
        **({"use_cpu": True, "ddp_backend": "gloo"} if rank.backend == "gloo" else {}),
    )
    trainer = transformers.Trainer(model=Regression(), args=arguments, train_dataset=examples, eval_dataset=examples)
    trainer.train()
    return _judge(
        rank, f"transformers {transformers.__version__}", trainer.model_wrapped, trainer.evaluate()["eval_loss"]
    )


def lightning(plan: Plan, rank: Rank) -> str:
    start_deepspeed(plan, rank)
    pl = importlib.import_module("lightning.pytorch" if "lightning" in plan.facts.versions else "pytorch_lightning")

    class Regression(pl.LightningModule):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.layers = make_model()

        def training_step(self, batch: Any, index: int) -> Any:
            return torch.nn.functional.mse_loss(self.layers(batch[0]), batch[1])

        def validation_step(self, batch: Any, index: int) -> None:
            self.log("loss", self.training_step(batch, index), sync_dist=True)

        def configure_optimizers(self) -> Any:
            # Schedulers read this, and in 1.6 it sends a CPU tensor to NCCL.
            print(f"{self.trainer.estimated_stepping_batches} steps")
            return torch.optim.AdamW(self.parameters(), lr=LR)

    class OnTheCpu(pl.strategies.DeepSpeedStrategy):  # type: ignore[name-defined,misc]
        """Lightning turns away any device but a GPU, although DeepSpeed runs on the CPU. The ranks are joined."""

        def setup_environment(self) -> None:
            self.set_world_ranks()
            self.parallel_devices = [torch.device("cpu", index) for index in range(rank.count)]

    strategy = OnTheCpu if rank.backend == "gloo" else pl.strategies.DeepSpeedStrategy
    config = {"train_micro_batch_size_per_gpu": MICRO_BATCH, "zero_optimization": zero_config(2)}
    trainer = pl.Trainer(
        strategy=strategy(config=config, process_group_backend=rank.backend),
        accelerator="cpu" if rank.backend == "gloo" else "gpu",
        devices=rank.count,
        max_steps=STEPS,
        max_epochs=STEPS,
        limit_val_batches=1.0,
        default_root_dir=str(check_folder()),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*_examples(rank)), batch_size=MICRO_BATCH)
    trainer.fit(Regression(), loader, loader)
    return _judge(rank, f"Lightning {pl.__version__}", trainer.strategy.model, float(trainer.callback_metrics["loss"]))


def _examples(rank: Rank) -> tuple[Any, Any]:
    return make_batch(0, MICRO_BATCH * rank.count * 2)


def _judge(rank: Rank, framework: str, engine: Any, loss: float) -> str:
    import deepspeed

    if not isinstance(engine, deepspeed.DeepSpeedEngine):
        raise Failed(f"{framework} trained without DeepSpeed")
    inputs, labels = _examples(rank)
    untrained = torch.nn.functional.mse_loss(make_model()(inputs), labels).item()
    if not (math.isfinite(loss) and loss < untrained):
        raise Failed(f"{framework} took the evaluation loss from {untrained:.3f} to {loss:.3f}", "wrong-results")
    return f"{rank.group}: {framework} trained and evaluated under ZeRO 2, from loss {untrained:.2f} to {loss:.2f}"


def _without_transformers(plan: Plan) -> str | None:
    if "transformers" not in plan.facts.versions:
        return "transformers is not installed"
    return (
        None
        if "accelerate" in plan.facts.versions
        else "transformers' Trainer needs accelerate, which is not installed"
    )


def _without_lightning(plan: Plan) -> str | None:
    return None if {"lightning", "pytorch-lightning"} & set(plan.facts.versions) else "lightning is not installed"


def _through(trainer: Callable[[Plan, Rank], str], backend: Backend, absence: Callable[[Plan], str | None]) -> Check:
    needs = (training.OVER_GLOO if backend == "gloo" else training.OVER_NCCL,)
    ranks = OnRanks(trainer, backend, span="node")
    return Check(f"{backend}.{trainer.__name__}", ranks, "training-fails", needs=needs, slow=True, skip_reason=absence)


GLOO_TRANSFORMERS = _through(transformers, "gloo", _without_transformers)
GLOO_LIGHTNING = _through(lightning, "gloo", _without_lightning)
NCCL_TRANSFORMERS = _through(transformers, "nccl", _without_transformers)
NCCL_LIGHTNING = _through(lightning, "nccl", _without_lightning)
