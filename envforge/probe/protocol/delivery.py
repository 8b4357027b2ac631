"""How the probe reaches its target, be that a container, a local Python or a cluster's node.

SCRIPT runs there in /bin/sh, and reads `delivery()` from stdin. The target needs no mount, no network and nothing of
envforge. The script exits with 0 when the checks have run, whether or not they passed.
"""

from __future__ import annotations

import base64
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# Its one argument names the interpreter, or is empty.
SCRIPT = """\
python=$(command -v "${1:-python}" || command -v "${1:-python3}") || { echo "no ${1:-python} is on PATH"; exit 127; }
exec "$python" -Buc "
import sys
if sys.version_info < (3, 8):
    sys.exit('the checks need Python 3.8 or later, and this is ' + sys.version.split()[0])
sys.path = [folder for folder in sys.path if folder]
import base64, io, pathlib, runpy, tempfile, zipfile
with tempfile.TemporaryDirectory(prefix='envforge-') as scratch:
    zipfile.ZipFile(io.BytesIO(base64.b64decode(input()))).extractall(scratch)
    pathlib.Path(scratch, 'job.json').write_text(input())
    runpy.run_path(scratch)
"
"""


def delivery(job: Mapping[str, Any]) -> str:
    """Two lines: the probe, zipped to fit a batch script or a ConfigMap, and the job, which holds the `plan`."""
    root, packed = Path(__file__).parents[1], io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", "from envforge_probe.runner.main import main; main()")
        for path in sorted(root.rglob("*.py")):
            archive.writestr(f"envforge_probe/{path.relative_to(root)}", path.read_bytes())
    return f"{base64.b64encode(packed.getvalue()).decode()}\n{json.dumps(job, default=str)}"
