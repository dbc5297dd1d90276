#!/bin/sh
# What the jail runs for `pnpm`. `src/broker/profiles/pnpm.rs` sets the variables in lines above this text.
# shellcheck disable=SC2154,SC2317
export npm_config_store_dir="$jails_store" pnpm_config_store_dir="$jails_store"

uses_store() {
  for word; do
    case $word in
      run | exec | --) return 1 ;;
      add | install | i | install-test | it | ci | update | up | upgrade | remove | rm | uninstall | un | link | ln | \
        unlink | prune | dedupe | import | fetch | rebuild | rb | approve-builds | patch* | deploy | dlx | create | store)
        return 0 ;;
    esac
  done
  return 1
}
uses_store "$@" || exec "$pnpm" "$@"
[ -z "$seed_job" ] || "$autohand" "$seed_command" "$seed_job"

# The record of each `node_modules` at or above the current folder, or a folder among the arguments.
records() {
  for word in . "$@"; do
    folder=$(cd -- "${word#--*=}" 2> /dev/null && pwd) || continue
    while [ -n "$folder" ]; do
      [ ! -w "$folder/node_modules/.modules.yaml" ] || echo "$folder/node_modules/.modules.yaml"
      folder=${folder%/*}
    done
  done
}

# Some versions write YAML, and some JSON.
store_of() {
  sed -n "s|^ *\"*storeDir\"*: *[\"']*\\(.*\\)/v[0-9]*[\"',]*\$|\\1|p" "$1"
}

# Replaces the store $1 with $2 in each record that is named on stdin.
swap() {
  [ "$1" = "$2" ] || while IFS= read -r record; do
    [ "$(store_of "$record")" = "$1" ] || continue
    old=$1 new=$2 awk '/storeDir/ && (at = index($0, ENVIRON["old"])) {
      $0 = substr($0, 1, at - 1) ENVIRON["new"] substr($0, at + length(ENVIRON["old"]))
    } { print }' "$record" > "$record.$$" && mv "$record.$$" "$record"
  done
}

former=$(records "$@" | while IFS= read -r record; do store_of "$record"; done | grep -vxF -m 1 -e "$jails_store")
hosts_store=${former:-$hosts_store}
trap 'records "$@" | swap "$jails_store" "$hosts_store"' EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
records "$@" | swap "$hosts_store" "$jails_store"
"$pnpm" "$@"
