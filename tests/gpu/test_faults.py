"""The faults of faults.toml, as far as they show with no kernel running."""

from pathlib import Path

import pytest
import tomli

FAULTS = tomli.loads(Path(__file__).with_name("faults.toml").read_text())


@pytest.mark.parametrize("name", [name for name, fault in FAULTS.items() if "rebuild" not in fault])
def test_the_fault_is_caught_with_its_cause(name, probe, planted, monkeypatch, dev):
    fault = FAULTS[name]
    if "change" in fault:
        planted(fault["module"], fault["change"])
    for variable, value in fault.get("env", {}).items():
        monkeypatch.setenv(variable, value)
    results = probe(fault["only"], **({"timeout": 8} if "hangs" in fault else {}))
    assert {id: result.cause for id, result in results.items() if result.status == "fail"} == {
        fault["only"]: fault["cause"]
    }
    # A mistake in planting it would be a traceback, and not the check's own verdict.
    assert "Traceback" not in (results[fault["only"]].log or "")
