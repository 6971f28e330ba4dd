#!/usr/bin/env bash
# Builds the cpu image on a Debian base made here, and trains in it as the image's own user.
# It asks no container registry and leaves nothing behind. Arguments go to `buildah build`.
set -euo pipefail
cd "$(dirname "$0")/.."

for program in buildah mmdebstrap; do
  command -v "$program" >/dev/null || { echo "Install $program: apt-get install $program" >&2; exit 1; }
done
[ "$(id -u)" = 0 ] || { echo "Run this as root." >&2; exit 1; }

scratch=$(mktemp --directory)
buildah() { command buildah --root "$scratch/images" --runroot "$scratch/state" "$@"; }
trap 'buildah rm --all >/dev/null; buildah rmi --all --force >/dev/null; rm -rf --one-file-system "$scratch"' EXIT
export BUILDAH_ISOLATION=${BUILDAH_ISOLATION:-chroot}

mmdebstrap --variant=minbase --include=ca-certificates,python3-dev,python3-venv bookworm \
  "$scratch/base.tar"
base=$(buildah from scratch)
buildah add --quiet "$base" "$scratch/base.tar" /
buildah commit --quiet --rm "$base" localhost/base

buildah build --pull-never --file docker/Dockerfile --target cpu --tag localhost/cavvy:cpu \
  --build-arg BASE_IMAGE=localhost/base --build-arg "TORCH_INDEX=${TORCH_INDEX:-}" "$@" .

container=$(buildah from --pull-never localhost/cavvy:cpu)
buildah run --env CAVVY_ARTIFACTS=/artifacts "$container" -- bash -euxc '
  [ "$(id --user --name)" = cavvy ]
  pip check
  cavvy train ppo CartPole-v1 --steps 4096 --seeds 2 --workers 1 --compile always --name first
  cavvy resume first --steps 6144
  cavvy evaluate run:first --workers 1
  python -c "
from cavvy import results
run = results.show(\"first\")
assert run.status == \"completed\" and run.provenance[\"compiled\"], run
assert [member.steps for member in run.members] == [6144, 6144], run
"
  ls /artifacts/runs/*/policies/*'
echo "The image builds, and trains as its own user."
