"""Finds the releases that the catalog lacks, reads them, and saves their rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pypi_simple import DistributionPackage

from envforge.catalog.loader import SHIPPED, load_catalog, overlay_dir
from envforge.catalog.refresh.deepspeed_sdists import read_release, sdists
from envforge.catalog.refresh.index import Index, Session, UnusableRelease, day_of
from envforge.catalog.refresh.ledger import Ledger, predates
from envforge.catalog.refresh.torch_wheels import WheelSet, read_build, wheel_sets
from envforge.catalog.rows import DeepSpeedRelease, TorchBuild, TorchIndex
from envforge.errors import ExternalError, InputError
from envforge.support.progress import Progress
from envforge.values.indexes import Indexes
from envforge.values.versions import parts

_TORCH, _DEEPSPEED = "torch.jsonl", "deepspeed.jsonl"


@dataclass(frozen=True)
class Update:
    folder: Path
    torch: tuple[TorchBuild, ...]
    """The rows that were added or corrected."""
    deepspeed: tuple[DeepSpeedRelease, ...]
    warnings: tuple[str, ...]


def update_catalog(
    indexes: Indexes,
    *,
    into: Path | None = None,
    all_variants: bool = False,
    recheck: bool = False,
    progress: Progress | None = None,
) -> Update:
    """Writes to the user's overlay, or to the whole catalog in `into`. If an index fails, nothing is written."""
    if into and not all((into / name).is_file() for name in (_TORCH, _DEEPSPEED)):
        raise InputError(
            f"{into} is not a catalog: it needs {_TORCH} and {_DEEPSPEED}",
            fix="Name a checkout's envforge/catalog/data. To move the overlay, set ENVFORGE_CATALOG instead.",
        )
    catalog, folder = load_catalog(), into or overlay_dir()
    torch = Ledger(folder / _TORCH, TorchBuild, None if into else SHIPPED / _TORCH, recheck)
    deepspeed = Ledger(folder / _DEEPSPEED, DeepSpeedRelease, None if into else SHIPPED / _DEEPSPEED, recheck)
    with Session(indexes.ca_bundle) as session:
        reader = _Reader(indexes, session, progress or Progress())
        reader.torch_from_pypi(torch)
        if all_variants or indexes.torch_index_url:
            cudas = {toolkit.version for toolkit in catalog.toolkits} | {
                row.cuda for row in torch.known + torch.changed
            }
            reader.torch_from_pytorch(torch, sorted(cudas, key=parts))
        reader.deepspeed(deepspeed)
    torch.save()
    deepspeed.save()
    unusable = [
        f"torch {row.version} ({row.machine}) will not be chosen: this envforge knows no toolkit for CUDA {row.cuda}"
        for row in torch.changed
        if not catalog.toolkit(row.cuda)
    ]
    return Update(folder, tuple(torch.changed), tuple(deepspeed.changed), (*reader.warnings, *unusable))


class _Reader:
    def __init__(self, indexes: Indexes, session: Session, progress: Progress) -> None:
        self._indexes, self._session, self._progress = indexes, session, progress
        self._pypi = Index(indexes.index_url, session)
        self.warnings: list[str] = []

    def torch_from_pypi(self, ledger: Ledger[TorchBuild]) -> None:
        # PyPI's file names do not say their CUDA, but it has only one for a release.
        settled = {(row.version, row.machine) for row in ledger.settled if row.index == "pypi"}
        for wheels in wheel_sets(self._on_pypi("torch")):
            if (wheels.version.base_version, wheels.machine) not in settled:
                self._torch(ledger, wheels, self._pypi, "pypi")

    def torch_from_pytorch(self, ledger: Ledger[TorchBuild], cudas: list[str]) -> None:
        # It also serves PyPI's variant, whose row stays PyPI's.
        settled = {row.key for row in ledger.settled} | {row.key for row in ledger.known if row.index == "pypi"}
        listed = False
        for cuda in cudas:
            variant = f"cu{cuda.replace('.', '')}"
            self._progress.working(f"Listing torch for {variant}")
            index = Index(self._indexes.torch_index(variant), self._session, is_bucket=True)
            for wheels in wheel_sets(index.files("torch"), variant):
                listed = True
                if (wheels.version.base_version, cuda, wheels.machine) not in settled:
                    self._torch(ledger, wheels, index, "pytorch")
        if not listed:
            raise ExternalError(
                "PyTorch's index lists no CUDA build of torch",
                fix="--torch-index-url must name the folder that holds cu126/, cu130/ and so on. Check its login too.",
            )

    def deepspeed(self, ledger: Ledger[DeepSpeedRelease]) -> None:
        settled = {row.version for row in ledger.settled}
        for version, file in sdists(self._on_pypi("deepspeed")).items():
            if version not in settled and not predates(version, ledger.known):
                with self._reading(file), self._pypi.sdist(file) as archive:
                    ledger.record(read_release(version, archive).model_copy(update={"released": day_of(file)}))

    def _torch(self, ledger: Ledger[TorchBuild], wheels: WheelSet, index: Index, name: TorchIndex) -> None:
        alike = [row for row in ledger.known if (row.index, row.machine) == (name, wheels.machine)]
        if not predates(wheels.version.base_version, alike):
            with self._reading(wheels.sample), index.wheel(wheels.sample) as archive:
                ledger.record(read_build(wheels, archive, name))

    def _on_pypi(self, project: str) -> list[DistributionPackage]:
        self._progress.working(f"Listing {project}")
        if files := self._pypi.files(project):
            return files
        raise ExternalError(
            f"the index lists no {project}",
            fix="--index-url must name a mirror's simple API, which usually ends in /simple.",
        )

    @contextlib.contextmanager
    def _reading(self, file: DistributionPackage) -> Iterator[None]:
        """One odd release must not keep all the others from being learnt."""
        self._progress.working("Reading", file.filename)
        try:
            yield
        except UnusableRelease as reason:
            self.warnings.append(f"{file.filename} is left out: {reason}")
