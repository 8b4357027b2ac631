"""Where an image keeps things, and the labels by which other code finds them."""

PREFIX = "/opt/envforge"
LOCK_PATH = f"{PREFIX}/share/envforge/envforge.lock"
CONSTRAINTS_PATH = f"{PREFIX}/share/envforge/constraints.txt"
ENTRY_POINT = f"{PREFIX}/share/envforge/enter.sh"
# Its digits name the folder of the compile caches.
CACHE_KEY_PATH = f"{PREFIX}/share/envforge/cache-key"
PROJECT_FOLDER = "/workspace/project"

PROJECT_LABEL = "envforge.project"
TOOLCHAIN_LABEL = "envforge.toolchain"
# Names the folder in which the image keeps its compile caches, if a volume is mounted there.
CACHES_LABEL = "envforge.caches"
