#!/usr/bin/env bash
# Usage: scripts/gpu_rehearsal.sh IMAGE [PYTEST ARGUMENTS]
# Executes this clone's GPU and NCCL checks in an image that envforge built for Ampere or later, over a stand-in for two
# cards, and prints the probe's line coverage. It needs an engine and a package index, but no GPU, and proves nothing of one.
set -euo pipefail
# shellcheck source=scripts/machine.sh
. "$(dirname "$0")/machine.sh"
cd "$REPO"

[ $# -ge 1 ] || { echo "usage: $0 IMAGE [PYTEST ARGUMENTS]" >&2 && exit 2; }
engine_answers || [ -n "${DOCKER_HOST:-}" ] || export DOCKER_HOST=$PRIVATE_HOST
engine_answers || fail "no Docker engine answers. scripts/engine.sh start starts one."
docker image inspect "$1" >/dev/null || fail "$1 is not in the engine."

# By names of its own: a build takes no image id, and two rehearsals may run at once.
name=localhost/envforge-rehearsal:$$
trap 'docker rmi "$name" "$name-base" >/dev/null 2>&1 || true' EXIT
docker tag "$1" "$name-base"
say "Adding the stand-in, transformers and Lightning to $1"
docker buildx build --quiet --builder "$(docker context show)" --network=host --file tests/gpu/Dockerfile \
    ${SSL_CERT_FILE:+"--secret=id=ca,src=$SSL_CERT_FILE"} \
    --build-arg "IMAGE=$name-base" --tag "$name" . >/dev/null
shift
docker run --rm --init --network=none --hostname=localhost --shm-size=8g --env NVIDIA_VISIBLE_DEVICES=void "$name" python rehearse.py "$@"
