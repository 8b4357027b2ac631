"""Usage: validate.py IMAGE

Times validation beside what people run today, in containers of the same image. The targets: `--quick` within 5 times
`ds_report`, and the whole within 3.5 times one bare JIT build of fused_adam.
"""

from __future__ import annotations

import sys

from timing import ENVFORGE, median_seconds

JIT_BUILD = "from deepspeed.ops.op_builder import FusedAdamBuilder; FusedAdamBuilder().jit_load(verbose=False)"


def main(image: str) -> int:
    container = ["docker", "run", "--rm", "--network=none", "--env=DS_ACCELERATOR=cuda", image]
    validate = [ENVFORGE, "validate", image]
    missed = False
    for name, own, baseline_name, baseline, runs, target in (
        ("--quick", [*validate, "--quick"], "ds_report", [*container, "ds_report"], 3, 5),
        ("the whole", validate, "a JIT build", [*container, "python", "-c", JIT_BUILD], 1, 3.5),
    ):
        theirs, ours = median_seconds(baseline, runs), median_seconds(own, runs)
        print(f"{name}: {ours:.1f} s; {baseline_name}: {theirs:.1f} s; ratio {ours / theirs:.2f} (target {target})")
        missed |= ours / theirs > target
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
