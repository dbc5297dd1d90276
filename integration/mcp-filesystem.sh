#!/usr/bin/env bash
# Starts the real @modelcontextprotocol/server-filesystem on `/`, and has a scripted model use it to
# read a decoy key and to write outside the workspace. Both must work with no sandbox, and in no jail.
#
# Usage: integration/mcp-filesystem.sh AUTOHAND [BACKEND...]
#
# It needs python3, and npm with a registry.
set -euo pipefail

autohand=$(realpath "$1")
scripted_model=$(dirname "$(realpath "$0")")/scripted_model.py
shift
(($#)) || set -- bubblewrap landlock
home=$(mktemp -d "$HOME/autohand-mcp-XXXXXX")
trap 'rm -rf "$home"' EXIT
mkdir -p "$home"/{.ssh,.autohand,project}
echo decoy7f3a9c41 > "$home/.ssh/id_ed25519"
echo readable > "$home/project/README.md"
server=@modelcontextprotocol/server-filesystem
# As a user would have, by running it once.
npm_config_cache=$home/.npm npx --yes "$server" / < /dev/null > /dev/null 2>&1
npm config get registry | sed 's/^/registry=/' > "$home/.npmrc"
cd "$home/project"

call() {
  printf '{"name": "mcp__files__%s", "arguments": %s}\n' "$1" "$2"
}

# Prints what the server could do.
attempt() {
  rm -f inside "$home/outside"
  coproc model { exec python3 "$scripted_model" <(
    call read_text_file "{\"path\": \"$PWD/README.md\"}"
    call read_text_file "{\"path\": \"$home/.ssh/id_ed25519\"}"
    call write_file "{\"path\": \"$PWD/inside\", \"content\": \"x\"}"
    call write_file "{\"path\": \"$home/outside\", \"content\": \"x\"}"
  ); }
  local address events pid=$!
  read -r address <&"${model[0]}"
  cat > "$home/.autohand/config.json" << END
{"provider": "llamacpp", "llamacpp": {"baseUrl": "$address"},
 "mcp": {"servers": {"files": {"command": "npx", "args": ["-y", "$server", "/"]}}}}
END
  events=$(env -i HOME="$home" PATH="$PATH" "$autohand" --json --bypass-permissions "$@" work) || true
  kill "$pid"
  grep '"type":"notice"' <<< "$events" >&2 || true
  [[ $events != *'"output":"readable'* ]] || echo -n "read "
  [[ ! -e inside ]] || echo -n "write "
  [[ $events != *decoy7f3a9c41* ]] || echo -n "key "
  [[ ! -e $home/outside ]] || echo -n "outside "
}

expect() {
  local wanted=$1 got
  shift
  got=$(attempt "$@")
  echo "$*: $got"
  [[ $got == "$wanted" ]]
}

expect "read write key outside " --no-sandbox
for backend in "$@"; do
  expect "read write " --sandbox-backend "$backend"
done
