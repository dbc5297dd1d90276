#!/usr/bin/env bash
# Boots Debian's 6.1 (Landlock ABI 2) and 6.12 (ABI 6) kernels in qemu, with Yama on. Each runs
# `sandbox check`, the platform's unit tests, the promise tests, and the tests of grants and of limits
# in a cgroup: on both backends, as root and as an ordinary user.
#
# Usage: integration/kernels.sh [ARGUMENT...]
#
# The arguments go to the promise tests: `network:: processes::` runs two modules.
#
#   KERNELS     default "6.1 6.12"
#   ACCOUNTS    default "root user"
#   TIME_LIMIT  for each guest, default 90m
#   BWRAP       a bwrap to use instead of Debian's newest
#   CACHE       for the guest's disk, the kernels and the logs, default target/kernels.
#               Remove it to get newer packages.
#   AUTOHAND, SANDBOX_TESTS, GRANTS_TESTS, PLATFORM_TESTS
#               prebuilt binaries. Those that are not given are built.
#
# It needs an x86-64 Debian 12 with its security updates in apt's sources, and these packages:
# qemu-system-x86 busybox-static mmdebstrap fakeroot e2fsprogs kmod jq. It needs no KVM and installs
# nothing. A guest has no network device, and its changes to the disk are thrown away.
set -euo pipefail

repository=$(dirname "$(dirname "$(realpath "$0")")")
cache=$(realpath -m "${CACHE:-$repository/target/kernels}")
PATH=$PATH:/usr/sbin

declare -A package=([6.1]=linux-image-cloud-amd64 [6.12]=linux-image-6.12-cloud-amd64)
declare -A landlock_abi=([6.1]=2 [6.12]=6)

die() {
  echo "$0: $*" >&2
  exit 1
}

# Prints the path of the one executable that this cargo command builds for the target $1.
build() {
  cargo "${@:2}" --locked --manifest-path "$repository/Cargo.toml" --message-format json-render-diagnostics |
    jq -ers --arg name "$1" 'map(select(.executable and .target.name == $name))[0].executable'
}

make_root_disk() {
  mmdebstrap --variant=essential \
    --include=attr,bubblewrap,curl,e2fsprogs,git,iproute2,kmod,mount,netbase,openssh-client,passwd,procps,python3,strace \
    bookworm "$work/root.tar"
  mkdir "$work/root"
  # One fakeroot for both steps keeps the files root's, whoever runs this.
  (cd "$work" && fakeroot sh -c 'tar -xf root.tar -C root && mke2fs -q -t ext4 -d root root.img 4G')
  mv "$work/root.img" "$cache/"
}

unpack_kernel() {
  local folder=$work/$1 versioned
  versioned=$(apt-cache depends "${package[$1]}" | awk '$1 == "Depends:" { print $2; exit }')
  mkdir "$folder"
  (cd "$folder" && apt-get download -q "$versioned" && dpkg-deb --extract ./*.deb . && rm ./*.deb)
  # The guest loads modules on demand, as any Debian does. The supervisor relies on tcp_diag.
  depmod --basedir "$folder" "${versioned#linux-image-}"
  make_initramfs "$folder" "${versioned#linux-image-}"
  mv "$folder" "$cache/"
}

# It holds the disk driver, and hands over to guest.sh.
make_initramfs() {
  local folder=$1/initramfs module
  mkdir -p "$folder"/{dev,root}
  cp "$(command -v busybox)" "$folder/"
  {
    echo '#!/busybox sh'
    modprobe --dirname "$1" --set-version "$2" --show-depends --all virtio_pci virtio_blk |
      awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
      while read -r module; do
        cp "$module" "$folder/"
        echo "/busybox insmod /${module##*/}"
      done
    echo '/busybox mount -t devtmpfs dev /dev'
    echo '/busybox mount -t ext4 /dev/vda /root'
    echo '/busybox mount -t ext4 -o ro /dev/vdb /root/opt'
    echo '/busybox mount --move /dev /root/dev'
    echo 'exec /busybox switch_root /root /opt/guest.sh'
  } > "$folder/init"
  chmod +x "$folder/init"
  (cd "$folder" && find . | busybox cpio -o -H newc) > "$folder.cpio"
}

# The guest mounts this on /opt.
make_payload_disk() {
  local kernel=$1 folder=$work/payload
  shift
  rm -rf "$folder" "$folder.img"
  mkdir -p "$folder/bin"
  install "$repository/integration/kernels/guest.sh" "$folder/"
  install "$AUTOHAND" "$folder/bin/autohand"
  install "$SANDBOX_TESTS" "$folder/bin/sandbox-tests"
  install "$GRANTS_TESTS" "$folder/bin/grants-tests"
  install "$PLATFORM_TESTS" "$folder/bin/platform-tests"
  [[ -z ${BWRAP-} ]] || install "$BWRAP" "$folder/bin/bwrap"
  # The unit tests compare with the snapshots beside their sources.
  cp -r "$repository/platform" "$cache/$kernel/lib/modules" "$folder/"
  local expected_abi=${landlock_abi[$kernel]} accounts=${ACCOUNTS:-root user} arguments=("$@")
  declare -p expected_abi accounts arguments > "$folder/settings"
  chmod -R a+rX "$folder"
  mke2fs -q -t ext4 -d "$folder" "$folder.img" 2G > /dev/null
}

# The first serial port is the kernel's console, and the second carries the results.
boot() {
  # At fixed addresses, qemu translates a program once and not on every start.
  local speed='norandmaps mitigations=off init_on_alloc=0'
  timeout --foreground --verbose "${TIME_LIMIT:-90m}" qemu-system-x86_64 \
    -accel tcg -smp 1 -m 2G -nodefaults -nic none -display none -no-reboot -snapshot \
    -drive "if=virtio,format=raw,file=$cache/root.img" -drive "if=virtio,format=raw,file=$work/payload.img" \
    -kernel "$cache/$1"/boot/vmlinuz-* -initrd "$cache/$1/initramfs.cpio" -append "console=ttyS0 panic=-1 $speed" \
    -serial "file:$cache/$1.console.log" -serial stdio \
    < /dev/null | tee "$cache/$1.log"
}

read -ra kernels <<< "${KERNELS:-6.1 6.12}"
((${#kernels[@]})) || die "KERNELS names no kernel"
for kernel in "${kernels[@]}"; do
  [[ -v package[$kernel] ]] || die "there is no kernel $kernel: choose from ${!package[*]}"
done
for program in qemu-system-x86_64 busybox mmdebstrap fakeroot mke2fs depmod jq; do
  command -v "$program" > /dev/null || die "$program is missing: the top of this script lists the packages"
done

AUTOHAND=${AUTOHAND:-$(build autohand build --release)}
SANDBOX_TESTS=${SANDBOX_TESTS:-$(build sandbox test --no-run --test sandbox)}
GRANTS_TESTS=${GRANTS_TESTS:-$(build grants test --no-run --test grants)}
PLATFORM_TESTS=${PLATFORM_TESTS:-$(build autohand_sandbox test --no-run --package autohand-sandbox --lib)}

mkdir -p "$cache"
work=$(mktemp -d -p "$cache")
trap 'rm -rf "$work"' EXIT
[[ -e $cache/root.img ]] || make_root_disk

status=0
for kernel in "${kernels[@]}"; do
  [[ -e $cache/$kernel ]] || unpack_kernel "$kernel"
  make_payload_disk "$kernel" "$@"
  # qemu exits with 0 after a kernel panic too, so only the guest's own last word counts.
  if boot "$kernel" && [[ $(tail -n 1 "$cache/$kernel.log") == "everything passed" ]]; then
    echo "Linux $kernel: ok"
  else
    echo "Linux $kernel: FAILED, see $cache/$kernel.log and $cache/$kernel.console.log"
    status=1
  fi
done
exit "$status"
