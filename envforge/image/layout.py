"""Where an image keeps things, and the labels by which other code finds them."""

from envforge.recipe.places import LOCK

PREFIX = "/opt/envforge"
LOCK_PATH = f"{PREFIX}/{LOCK}"
ENTRY_POINT = f"{PREFIX}/share/envforge/enter.sh"
PROJECT_FOLDER = "/workspace/project"

LOCK_LABEL = "envforge.lock"
PROJECT_LABEL = "envforge.project"
TOOLCHAIN_LABEL = "envforge.toolchain"
# Names the folder in which the image keeps its compile caches, if a volume is mounted there.
CACHES_LABEL = "envforge.caches"
# In an image's SBOM, the property of a Python package that lies only inside another.
VENDORED = "envforge:vendored"
