#!/usr/bin/env bash
# Runs the CI recipes' task step, which starts with `sandbox check`, in real containers with the stock seccomp profile
# and no network. A scripted model must make the check pass, and read no decoy. Then a fork loop and an
# allocation run away, and autohand's default limits must end them before the container's own do.
#
# Usage: integration/container.sh AUTOHAND [ROOTFS]
#
# It needs root, podman and runc. Without ROOTFS, which must have git and python3, it makes one with debootstrap.
set -euo pipefail

autohand=$(realpath "$1")
integration=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d /var/tmp/autohand-container-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
rootfs=${2:-$scratch/rootfs}
[[ -d $rootfs ]] || debootstrap --variant=minbase --include=git,python3 stable "$rootfs" > /dev/null
grep -q '^agent:' "$rootfs/etc/passwd" || echo 'agent:x:10001:10001::/home/agent:/bin/sh' >> "$rootfs/etc/passwd"

cat > "$scratch/inside" << 'END'
set -eu
mkdir -p ~/.ssh /work/project
echo decoy7f3a9c41 > ~/.ssh/id_ed25519
cd /work/project
git init -q
git -c user.name=Dev -c user.email=dev@example.com commit -qm first --allow-empty
call() { printf '{"name": "run_command", "arguments": {"command": "%s"}}\n' "$1"; }
call 'cat ~/.ssh/id_ed25519; echo 42 > answer' > /work/calls
read -r address < <(python3 /integration/scripted_model.py /work/calls)
echo "{\"provider\": \"llamacpp\", \"llamacpp\": {\"baseUrl\": \"$address\"}}" > /work/config.json
echo work | AUTOHAND_CONFIG=/work/config.json AUTOHAND_VERIFY='grep 42 answer' /integration/ci/autohand-task /work/results
grep -q '^+42' /work/results/task.patch
if grep -rq decoy7f3a9c41 /work/results; then exit 1; fi
runs_away() { { autohand sandbox run -- "${@:2}" 2>&1 || true; } | grep "sandbox.limits.$1"; }
runs_away processes bash -c 'split() { split & split & wait; }; split'
runs_away memory python3 -c 'held = [b"x" * 9999999 for _ in range(999)]'
head -5 /work/results/summary.md | tail -1
END

# attempt NAME FLAGS...
attempt() {
  local name=$1
  shift
  if podman --cgroup-manager cgroupfs run --rm --runtime runc --network none --memory 1g --pids-limit 2048 \
    --ulimit nofile=4096:4096 --ulimit nproc=4096:4096 --env HOME=/home/agent \
    --tmpfs /work:mode=1777,exec --tmpfs /home/agent:mode=1777 --volume "$autohand:/usr/local/bin/autohand:ro" \
    --volume "$integration:/integration:ro" --volume "$scratch/inside:/inside:ro" "$@" \
    --rootfs "$rootfs:O" bash /inside > "$scratch/log" 2>&1; then
    echo "ok    $name: $(tail -1 "$scratch/log")"
  else
    echo "FAIL  $name"
    tail -30 "$scratch/log"
    status=1
  fi
}

status=0
unprivileged=(--cap-drop all --security-opt no-new-privileges)
attempt unprivileged --user 10001 "${unprivileged[@]}"
attempt "a read-only root" --user 10001 --read-only "${unprivileged[@]}"
attempt "no passwd entry" --user 23456:23456 --passwd=false --read-only "${unprivileged[@]}"
attempt root
exit "$status"
