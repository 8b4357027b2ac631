"""envforge/templates/build/repeatable.py, on a folder that stands for the image's root."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import REPO

from envforge.engine import FIXED_DATE

MAIN = "import sys, repeatable as r; sys.exit(r.main(r.Path(sys.argv[1]), ['sh', '-c', sys.argv[2]]))"


@pytest.fixture
def step(tmp_path):
    def step(script):
        variables = os.environ | {"PYTHONPATH": str(REPO / "envforge/templates/build")}
        return subprocess.run([sys.executable, "-Bc", MAIN, tmp_path, script], cwd=tmp_path, env=variables).returncode

    return step


def test_what_a_step_writes_gets_the_fixed_date_and_the_bases_files_are_left(step, tmp_path):
    for name in ("kept", "edited"):
        (tmp_path / name).write_text("base")
    kept = (tmp_path / "kept").stat().st_ctime_ns
    assert step("mkdir new; touch new/file; touch -d 2001-01-01 new/unpacked; ln -s none link; echo >>edited") == 0
    assert {path.lstat().st_mtime for path in tmp_path.rglob("*") if path.name != "kept"} == {FIXED_DATE}
    assert (tmp_path / "kept").stat().st_ctime_ns == kept


def test_bytecode_holds_no_date_and_a_broken_module_stops_nothing(step, tmp_path):
    site = "lib/python3.12/site-packages"
    assert step(f"mkdir -p {site}; echo 'print 1' >{site}/a.py; echo A=1 >{site}/b.py; echo B=1 >script.py") == 0
    compiled = Path(importlib.util.cache_from_source(tmp_path / site / "b.py"))
    assert [*tmp_path.rglob("*.pyc")] == [compiled]
    checked_hash = b"\x03\x00\x00\x00" + importlib.util.source_hash(b"A=1\n")
    assert (compiled.read_bytes()[4:16], compiled.stat().st_mtime) == (checked_hash, FIXED_DATE)


def test_a_failed_step_keeps_its_exit_code(step):
    assert step("exit 7") == 7
