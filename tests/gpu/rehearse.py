"""Runs the tests of this folder over the stand-in, then judges how much of the probe they executed."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import coverage

LEAST_COVERAGE = 95
PROBE = Path(__file__).parents[2] / "envforge/probe"
# No other test in CI reaches their GPU code, so a mistake on any line must show here.
EVERY_LINE = (
    *("checks/driver.py", "checks/health.py", "checks/targets.py", "checks/nccl_memory.py", "checks/kernels.py"),
    *("checks/optimizers.py", "checks/collectives.py", "checks/training.py", "checks/frameworks.py"),
    *("checks/bandwidth.py", "checks/measuring.py", "checks/fabric.py", "comparing.py", "runner/ranks.py"),
)


def stand_in_variables():
    """Two cards that the image has code for."""
    return {
        "STAND_IN_NAME": "NVIDIA A100-SXM4-80GB",
        "STAND_IN_SM": os.environ["TORCH_CUDA_ARCH_LIST"].split(";")[-1].replace(".", ""),
        # Tests fork after they have computed, and OpenMP's threads would be waited for in the child.
        "OMP_NUM_THREADS": "1",
        "LD_PRELOAD": "/stand-in/libcuda.so.1",
        "LD_LIBRARY_PATH": f"/stand-in:{os.environ['LD_LIBRARY_PATH']}",
        "PATH": f"/stand-in:{os.environ['PATH']}",
    }


def gaps():
    measured, sources = coverage.Coverage(), sorted(map(str, PROBE.rglob("*.py")))
    # A rank that is ended because another failed may leave half a file.
    warnings.filterwarnings("ignore", "Data file .* isn't a coverage data file")
    measured.combine()
    total = measured.report(sources, show_missing=True, skip_covered=True, precision=1)
    measured.json_report(sources, outfile="/tmp/coverage.json")
    if total < LEAST_COVERAGE:
        yield f"{total:.1f}% of the probe's lines ran, and {LEAST_COVERAGE}% must"
    files = json.loads(Path("/tmp/coverage.json").read_text())["files"]
    files = {str(Path(path).resolve().relative_to(PROBE)): file for path, file in files.items()}
    for name, file in files.items():
        for function, lines in file["functions"].items():
            if lines["missing_lines"] and not lines["executed_lines"]:
                yield f"{name}: {function} was never entered"
    for name in EVERY_LINE:
        if missing := files[name]["missing_lines"]:
            yield f"{name}: these lines never ran: {missing}"


def main():
    tests = [sys.executable, "-m", "coverage", "run", "-m", "pytest", "--numprocesses=2", "--maxschedchunk=1"]
    if subprocess.run([*tests, *sys.argv[1:]], env=os.environ | stand_in_variables()).returncode:
        sys.exit("The rehearsal failed.")
    if sys.argv[1:]:
        return
    if found := list(gaps()):
        sys.exit("\n".join([*found, "The rehearsal failed."]))
    print("Every function of the probe was entered. The rehearsal passed; it proves nothing of a real GPU.")


if __name__ == "__main__":
    main()
