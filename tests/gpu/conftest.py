import contextlib
import importlib
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import pytest
from after_import import plant

from envforge.probe.checks import driver
from envforge.probe.protocol.plan import Plan
from envforge.probe.runner import isolation
from envforge.probe.runner.supervisor import run_checks
from envforge.validate.session import explained_result
from envforge.validate.validation import load_variants

# Once, for all the processes that are forked from this one. None of these starts CUDA.
for slow_to_import in ("torch", "torch._dynamo", "torch._inductor.compile_fx"):
    importlib.import_module(slow_to_import)


@pytest.fixture
def probe():
    """Runs the named checks, and what they need, in forks that inherit whatever a test has patched."""

    def run(*only, **settings):
        plan = Plan(only=list(only), **{"timeout": 200, "variants": load_variants(), **settings})
        events = multiprocessing.SimpleQueue()

        def supervise():
            with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
                stack.callback(events.put, None)
                run_checks(plan, Path(scratch), events.put)

        supervisor = multiprocessing.get_context("fork").Process(target=supervise)
        supervisor.start()
        results = [explained_result(event.result) for event in iter(events.get, None) if event.result]
        supervisor.join()
        assert supervisor.exitcode == 0
        for result in results:
            print(result.id, result.status, result.detail, result.log or "")
        return {result.id: result for result in results}

    # pytest's own streams are not file descriptors 1 and 2, where a check's log is taken from.
    multiprocessing.util.register_after_fork(
        run, lambda _: vars(sys).update(stdout=sys.__stdout__, stderr=sys.__stderr__)
    )
    return run


@pytest.fixture
def planted(monkeypatch):
    """In each check's own process, the code runs at the end of that module."""

    def plant_in_checks(module, code):
        work = isolation.work
        monkeypatch.setattr(isolation, "work", lambda *arguments: (plant(module, code), work(*arguments)))

    return plant_in_checks


@pytest.fixture
def machine(monkeypatch):
    """Changes what the stand-in's libraries report: machine(cards=1)."""

    def change(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"STAND_IN_{name.upper()}", str(value))

    return change


@pytest.fixture
def dev(tmp_path, monkeypatch):
    """A /dev with a file for each of the two cards."""
    monkeypatch.setattr(driver, "DEV", folder := tmp_path / "dev")
    folder.mkdir()
    for name in ("nvidia0", "nvidia1"):
        (folder / name).symlink_to(os.devnull)
    return folder
