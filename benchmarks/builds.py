"""Usage: builds.py [BASELINE.json]

Builds, rebuilds and pushes the default A100 image beside a hand-written one of the same versions, and prints ratios.
It takes about 50 minutes and 35 GB on two cores, and needs `docker-registry` on PATH and an otherwise idle machine.
With a file named, the baseline is built only once: its figures stay in the file, and its image in the engine.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timing import ENVFORGE, median_seconds

from envforge import api
from envforge.catalog import load_catalog
from envforge.engine import Docker
from envforge.image.base import on_local_base
from envforge.lock.pypi import stack_requirements

HERE = Path(__file__).resolve().parent
_NAMES = ("by-hand", f"base-{time.time_ns()}", "a100", "h100", "no-ops", "project")
BY_HAND, BASE, A100, H100, NO_OPS, PROJECT = IMAGES = [f"envforge-benchmark:{name}" for name in _NAMES]
PYPROJECT = '[project]\nname = "train"\nversion = "1"\ndependencies = ["transformers", "accelerate", "datasets"{}]\n'
missed: list[str] = []


def show(work: str, ours: float, theirs: float, unit: str, target: float | None) -> None:
    goal = f" (target {target})" if target else ""
    print(f"{work}: {ours:.2f} against {theirs:.2f} {unit}; ratio {ours / theirs:.4f}{goal}", flush=True)
    if target and ours / theirs > target:
        missed.append(work)


def once(*command: str) -> float:
    return median_seconds(command, 1)


def docker(*arguments: str) -> str:
    return subprocess.check_output(["docker", *arguments], text=True).strip()


def gigabytes(image: str) -> float:
    return int(docker("inspect", "--format={{.Size}}", image)) / 1e9


def busy_seconds() -> float:
    """Of all this machine's cores."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


class Registry:
    def __init__(self, address: str, storage: Path) -> None:
        self.address, self.storage = address, storage

    def push(self, image: str) -> float:
        docker("tag", image, name := f"{self.address}/image")
        before = busy_seconds()
        seconds = once("docker", "push", name)
        print(f"Pushing {image}: {seconds:.0f} s, and {busy_seconds() - before:.0f} s of CPU", flush=True)
        docker("rmi", name)
        return seconds

    def megabytes(self) -> float:
        return sum(path.stat().st_size for path in self.storage.rglob("data")) / 1e6


@contextlib.contextmanager
def empty_registry() -> Iterator[Registry]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yml")
        settings = {"version": 0.1, "storage": {"filesystem": {"rootdirectory": folder}}, "http": {"addr": address}}
        config.write_text(json.dumps(settings))
        serve = ["docker-registry", "serve", str(config)]
        with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                time.sleep(1)
                yield Registry(address, Path(folder))
            finally:
                server.terminate()


def measure_baseline() -> dict[str, float]:
    lock = on_local_base(api.lock(api.Request(gpu=("a100",))), Docker(), api.Progress())
    stack, catalog = lock.stack, load_catalog()
    deepspeed = next(release for release in catalog.deepspeed if release.version == stack.deepspeed)
    pins = [text for text in (*stack_requirements(stack), *deepspeed.requires) if not text.startswith("deepspeed")]
    arguments = {
        "BASE": lock.base_image,
        "PINS": " ".join(pins),
        "DEEPSPEED": stack.deepspeed,
        "OPS": " ".join(f"{catalog.op(name).variable}=1" for name in stack.ops),
    }
    flags = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    flags += [f"--secret=id=ca,src={bundle}"] if (bundle := os.environ.get("SSL_CERT_FILE")) else []
    flags += ["--no-cache", "--network=host", f"--tag={BY_HAND}", f"--file={HERE / 'by_hand.Dockerfile'}"]
    return {"cold": once("docker", "buildx", "build", *flags, str(HERE)), "size": gigabytes(BY_HAND)}


def make_unseen_base() -> None:
    """The default base under one more file, so that no layer or object of an earlier run can stand in for the work."""
    default = on_local_base(api.lock(api.Request(gpu=("a100",))), Docker(), api.Progress()).base_image
    dockerfile = f"FROM {default}\nRUN echo {BASE} > /benchmark"
    command = ["docker", "buildx", "build", "--quiet", "--network=none", f"--tag={BASE}", "-"]
    subprocess.run(command, input=dockerfile, text=True, check=True, stdout=subprocess.DEVNULL)


def build(tag: str, *flags: str, runs: int = 1) -> float:
    return median_seconds([ENVFORGE, "build", "--network=host", "--tag", tag, *flags], runs)


def shared_gigabytes(one: str, other: str) -> float:
    """Below the first layer that differs."""
    ids = [json.loads(docker("inspect", "--format={{json .RootFS.Layers}}", image)) for image in (one, other)]
    differing = len(ids[0]) - next(index for index, (a, b) in enumerate(zip(*ids, strict=True)) if a != b)
    sizes = [size for size in map(int, docker("history", "--human=false", "--format={{.Size}}", one).split()) if size]
    return sum(sizes[differing:]) / 1e9


def measure_stack(baseline: dict[str, float]) -> None:
    cold = once(ENVFORGE, "lock", "--gpu=a100") + build(A100, "--no-cache", "--no-validate")
    show("Cold build", cold, baseline["cold"], "s", 0.33)
    show("Image size", gigabytes(A100), baseline["size"], "GB", 1)
    show("A second GPU family", build(H100, "--gpu=h100", "--no-validate"), baseline["cold"], "s", 0.12)
    show("Bytes not shared", gigabytes(H100) - shared_gigabytes(H100, A100), gigabytes(H100), "GB", 0.03)


def first_push(image: str) -> float:
    with empty_registry() as registry:
        return registry.push(image)


def measure_first_push() -> None:
    # In turns: on a shared machine, one push differs from the same push an hour later by a fifth.
    rounds = [(first_push(A100), first_push(BY_HAND)) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    show("First push", ours, theirs, "s", 0.6)


def measure_changes(baseline: dict[str, float]) -> None:
    Path("pyproject.toml").write_text(PYPROJECT.format(""))
    Path("train.py").write_text("")
    once(ENVFORGE, "lock", "--gpu=a100", "--project=.")
    build(PROJECT)
    show("Nothing changed", build(PROJECT, runs=5), baseline["cold"], "s", 0.005)
    with empty_registry() as registry:
        registry.push(PROJECT)
        before = registry.megabytes()
        Path("pyproject.toml").write_text(PYPROJECT.format(', "tabulate"'))
        added = once(ENVFORGE, "lock") + build(PROJECT, "--no-validate")
        show("Add one requirement", added, baseline["cold"], "s", 0.02)
        registry.push(PROJECT)
        show("Bytes pushed after that", registry.megabytes() - before, before, "MB", 0.01)
    Path("train.py").write_text("STEPS = 2\n")
    show("Edit the code", build(PROJECT, "--no-validate"), baseline["cold"], "s", 0.02)


def measure_optimizers() -> None:
    build(NO_OPS, "--gpu=a100", "--ops=none", "--no-validate")
    run = ["run", "--rm", "--network=none", "--env=DS_ACCELERATOR=cuda", f"--volume={HERE}:/benchmarks:ro"]
    script = ["python", "/benchmarks/optimizer_steps.py"]
    # With nowhere to put a build, the step fails if anything compiles.
    ours = once("docker", *run, "--env=TORCH_EXTENSIONS_DIR=/benchmarks/none", A100, *script, "first")
    show("Start to the first offloaded step", ours, once("docker", *run, NO_OPS, *script, "first"), "s", None)
    with tempfile.TemporaryDirectory() as builds:
        run += [f"--volume={builds}:/builds", "--env=TORCH_EXTENSIONS_DIR=/builds", f"--user={os.getuid()}"]

        def steps(image: str, mode: str) -> Any:
            return json.loads(
                next(line for line in docker(*run, image, *script, mode).splitlines() if line[:2] == '{"')
            )

        # In turns: a step is bound by memory, and one process's figure differs from the next one's by a third.
        rounds = [(steps(A100, "prebuilt"), steps(NO_OPS, "stock")) for _ in range(5)]
    for name in rounds[0][0]:
        prebuilt, stock = (min(turn[side][name] for turn in rounds) for side in (0, 1))
        show(f"A step of {name}", prebuilt, stock, "ms", 1.1)


def main(kept: Path | None) -> int:
    with tempfile.TemporaryDirectory() as caches, tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        try:
            baseline = json.loads(kept.read_text()) if kept and kept.exists() else measure_baseline()
            if kept:
                kept.write_text(json.dumps(baseline))
            make_unseen_base()
            os.environ.update(XDG_CACHE_HOME=caches, XDG_STATE_HOME=caches, ENVFORGE_BASE_IMAGE=BASE)
            measure_stack(baseline)
            measure_first_push()
            measure_optimizers()
            measure_changes(baseline)
        finally:
            made = [image for image in IMAGES if image != BY_HAND or not kept]
            subprocess.run(["docker", "rmi", *made], capture_output=True)
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve() if sys.argv[1:] else None))
