#!/usr/bin/env bash
# Usage: scripts/test.sh [--quick] [PYTEST ARGUMENTS]
# Lints, checks types and runs the tests. It sets up what they need, and stops an engine that it started.
# --quick leaves out the tests that need an engine, a registry or a package index.
set -euo pipefail
export ENVFORGE_ENGINE_STORE=${ENVFORGE_ENGINE_STORE:-containerd}
# shellcheck source=scripts/machine.sh
. "$(dirname "$0")/machine.sh"
cd "$REPO"

# Unpacked, not installed: the package would start a registry on every interface.
unpack_registry() (
    say "Unpacking Debian's docker-registry in $VENV/tools"
    cd "$VENV/tools"
    if [ "$(id -u)" = 0 ]; then apt-get update -qq; fi
    apt-get download -qq docker-registry || fail "docker-registry is needed on PATH."
    dpkg-deb --extract docker-registry_*.deb registry
    mv registry/usr/bin/docker-registry bin/
    rm -r registry docker-registry_*.deb
)

make_venv "$REPO/.venv-dev" --editable . --group dev
export PATH=$VENV/bin:$VENV/tools/bin:$PATH
[ -x "$VENV/tools/bin/cosign" ] || conda_install actionlint shellcheck "cosign>=3.0.4" oras jq
[ -x "$VENV/tools/bin/grype" ] || conda_install grype
command -v skopeo >/dev/null || conda_install skopeo
command -v gcc >/dev/null || conda_install gcc binutils

if [ "${1:-}" = --quick ]; then
    set -- -m "not online and not e2e" --dist worksteal "${@:2}"
else
    trap stop_engine_if_started EXIT
    command -v apptainer >/dev/null || conda_install apptainer
    command -v docker-registry >/dev/null || unpack_registry
    ensure_engine
    ensure_buildx
    ensure_base
    ensure_podman
fi

ruff check
ruff format --check
shellcheck --external-sources .ci/run scripts/*.sh envforge/templates/*/*.sh envforge/templates/features/envforge-ssh tests/gpu/stand_in/*.sh .github/*.sh
actionlint .github/workflows/*.yml
mypy
lint-imports --no-logo
# Under PYTHONDONTWRITEBYTECODE, each of the tests' commands would compile the package again.
python -m compileall -q envforge
# Most tests wait on a subprocess or a download. A file's tests share images, and so a worker.
pytest --numprocesses 3 --dist loadfile "$@"
