#!/usr/bin/env bash
# The first process of a guest that ../kernels.sh boots. Do not run it anywhere else.
set -euo pipefail

if (($$ != 1)); then
  echo "$0 is a guest's init: run integration/kernels.sh" >&2
  exit 1
fi

export PATH=/opt/bin:/usr/sbin:/usr/bin LANG=C.UTF-8
declare expected_abi accounts arguments
# shellcheck source=/dev/null
source /opt/settings

set_up_system() {
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mkdir -p /dev/pts /dev/shm /lib/modules
  mount -t devpts -o gid=5,mode=620 devpts /dev/pts
  mount -t tmpfs tmpfs /dev/shm
  mount --bind /opt/modules /lib/modules
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin
  ln -s fd/1 /dev/stdout
  ln -s fd/2 /dev/stderr
  ip link set lo up
  echo "127.0.0.1 localhost" > /etc/hosts
  useradd --create-home user
  sysctl -q kernel.yama.ptrace_scope=1
  delegate_cgroup
}

# As systemd does for a login: a tree that is the user's, with the shell in a leaf of it.
delegate_cgroup() {
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir -p /sys/fs/cgroup/user/shell
  echo "+memory +pids" | tee /sys/fs/cgroup/{.,user}/cgroup.subtree_control > /dev/null
  chown -R user /sys/fs/cgroup/user
}

# Without these, a pass would say nothing about the paths that this kernel is booted for.
is_the_expected_system() {
  local abi yama
  # landlock_create_ruleset(NULL, 0, LANDLOCK_CREATE_RULESET_VERSION)
  abi=$(python3 -c 'import ctypes; print(ctypes.CDLL(None).syscall(444, None, None, 1))')
  yama=$(sysctl -n kernel.yama.ptrace_scope)
  echo "Linux $(uname -r), Landlock ABI $abi, Yama $yama, $(bwrap --version)"
  [[ $abi == "$expected_abi" && $yama == 1 ]]
}

as_account() {
  local home
  home=$(getent passwd "$account" | cut -d: -f6) || return
  # CI makes a backend that does not start a failure, and keeps the snapshots from being rewritten.
  setpriv --reuid "$account" --regid "$account" --init-groups \
    env -i -C "$home" HOME="$home" PATH="$PATH" LANG="$LANG" CI=1 \
    AUTOHAND_TEST_BINARY=/opt/bin/autohand INSTA_WORKSPACE_ROOT=/opt "$@"
}

# A test binary also exits with 0 when its filter matches nothing.
run_tests() {
  as_account "$@" 2>&1 | tee /run/tests.log && grep -q '^test result: ok\. [1-9]' /run/tests.log
}

has_cgroup() {
  as_account autohand sandbox check --json | grep -q '"limits":"cgroup"'
}

summary=()
step() {
  local name=$1 outcome=ok start=$SECONDS
  shift
  echo "== $name"
  "$@" || outcome=FAILED
  summary+=("$outcome: $name ($((SECONDS - start)) s)")
}

main() {
  set_up_system
  if ! is_the_expected_system; then
    echo "expected Landlock ABI $expected_abi and Yama 1"
    return
  fi
  for account in $accounts; do
    if [[ $account == user ]]; then cgroup=user/shell; else cgroup=.; fi
    echo "$BASHPID" > "/sys/fs/cgroup/$cgroup/cgroup.procs"
    step "a cgroup enforces limits as $account" has_cgroup
    for backend in bubblewrap landlock; do
      step "sandbox check on $backend as $account" as_account autohand sandbox check --sandbox-backend "$backend"
    done
    step "unit tests as $account" run_tests platform-tests --skip proxy::
    step "grants and limits as $account" run_tests grants-tests limits:: ports:: allowlist::a_listed allowlist::nothing_else
    step "promise tests as $account" run_tests sandbox-tests "${arguments[@]}"
  done
  printf '%s\n' "== summary" "${summary[@]}"
  [[ ${#summary[@]} == 0 || ${summary[*]} == *FAILED* ]] || echo "everything passed"
}

stty -F /dev/ttyS1 -opost 115200
# Through a pipe, so that no test has a terminal. When init exits, the kernel panics and qemu ends.
main < /dev/null 2>&1 | cat > /dev/ttyS1
