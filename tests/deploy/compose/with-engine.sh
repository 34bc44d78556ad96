#!/usr/bin/env bash
# Runs a command with DOCKER_HOST set to a private Podman, which has a stand-in under the name of each official image.
# It needs no Docker engine and no registry. The command's network reaches nothing, and its processes end with it.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
root=$(realpath "$here/../../..")
store=$(realpath -m "${COMPOSE_TEST_STORE:-$root/build/compose}")

for tool in podman runc iptables ip debootstrap docker-compose; do
  [ "$(id -u)" = 0 ] && command -v $tool > /dev/null || {
    echo "this needs root and $tool: see docs/compose.md" >&2
    exit 1
  }
done

if [ $$ != 1 ]; then
  mkdir -p "$store"
  if [ ! -f "$store/debian.tar" ]; then
    rm -rf "$store/debian"
    debootstrap --variant=minbase --include=python3,python3-pip,ca-certificates,redis-server,prometheus \
      bookworm "$store/debian" > "$store/debootstrap.log"
    tar -C "$store/debian" --exclude=./var/cache/apt --exclude=./usr/share/doc -cf "$store/debian.draft" .
    mv "$store/debian.draft" "$store/debian.tar"
    rm -rf "$store/debian"
  fi
  # In place of the package index: what the locks pin, what builds it, and one package for a user to ask for.
  extras="$(grep -o 'uv==[0-9.]*' "$root/services/reward/Dockerfile") hatchling setuptools wheel async-timeout tabulate"
  wanted=$(cat "$root"/services/*/requirements.lock; echo "$extras")
  if [ "$wanted" != "$(cat "$store/downloaded" 2> /dev/null)" ]; then
    download() { "$root/.venv/bin/python" -m pip download --quiet --dest "$store/packages" "$@"; }
    for lock in "$root"/services/*/requirements.lock; do
      download --no-deps --requirement <(sed '/^torch==/s/$/+cpu/' "$lock")
    done
    download $extras
    echo "$wanted" > "$store/downloaded"
  fi
  "$root/.venv/bin/python" - "$root/paceline/starter/config.yaml" <<'PYTHON'
import pathlib, sys
from paceline.config.reading import read_yaml
from paceline.model_files import fetch
fetch(read_yaml(pathlib.Path(sys.argv[1]))["model"], None)
PYTHON
  exec unshare --net --pid --mount-proc --kill-child "$0" "$@"
fi

mount -t tmpfs none /run
ip link set lo up
export CONTAINERS_CONF=/run/containers.conf CONTAINERS_STORAGE_CONF=/run/storage.conf
export DOCKER_HOST=unix:///run/podman.sock DOCKER_BUILDKIT=0
cat > $CONTAINERS_CONF <<CONF
[containers]
default_ulimits = ["nofile=16384:16384", "nproc=16384:16384"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
[network]
network_backend = "netavark"
network_config_dir = "/run/networks"
CONF
cat > $CONTAINERS_STORAGE_CONF <<CONF
[storage]
driver = "overlay"
graphroot = "$store/storage"
runroot = "/run/storage"
CONF
# What an interrupted run left in this store.
podman rm --all --force --time 0 > /dev/null
podman volume rm --all --force > /dev/null

podman image exists debian-root || podman import --quiet "$store/debian.tar" debian-root > /dev/null
for name in python redis prom/prometheus grafana/grafana; do
  official=$(grep -om1 "\b$name:v\?[0-9]*\.[^} ]*" "$root/docker-compose.yml")
  podman build --quiet --layers --network none --file "$here/stand-ins.Dockerfile" --target "${name#*/}" \
    --tag "$official" "$store/packages" > /dev/null
done

podman system service --time 0 $DOCKER_HOST 2> "$store/podman.log" &
until [ -S /run/podman.sock ]; do sleep 0.1; done
trap 'podman rm --all --force --time 0 > /dev/null' EXIT
"$@"
