#!/usr/bin/env bash
# Builds and tests real projects in the jail: offline, with no settings, on each backend.
#
# Usage: integration/projects.sh AUTOHAND [PROJECT...]
#
# Each project gets a throwaway home. Its dependencies are fetched there on the host, then the jail
# must pass its tests and leave that home as it was. The default projects are cargo, npm, python,
# go, maven and self; the others are pnpm, yarn, bun, uv, conda, bundler, gradle, ccache and
# chromium. BACKENDS overrides "bubblewrap landlock".
#
# Go's dependency is a module that this script publishes to a folder. Maven's and Gradle's come from
# Debian's repository (junit4, libsurefire-java, libmaven-compiler-plugin-java and
# libmaven-resources-plugin-java). Neither source can be reached from the jail.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
autohand=$(realpath "${1:?usage: $0 AUTOHAND [PROJECT...]}")
shift
(($#)) || set -- cargo npm python go maven self

# Not under /tmp, which the jail replaces.
work=$(mktemp -d -p "$HOME" autohand-projects.XXXXXX)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
export RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup}
real_cargo_home=${CARGO_HOME:-$HOME/.cargo}
unset CARGO_HOME XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME GOPATH GOMODCACHE

# Each function runs on the host in an empty project folder, and sets `check` to the jail's script.
check=
flags=()

sample() {
  cp -r "$here/projects/$1/." .
}

prepare_cargo() {
  sample cargo
  cargo fetch
  check='cargo test'
}

prepare_npm() {
  sample npm
  npm install
  check='rm -rf node_modules && npm ci && npm test'
}

prepare_pnpm() {
  sample npm
  pnpm install
  check='pnpm install && rm -rf node_modules && pnpm install && pnpm test'
}

prepare_yarn() {
  sample npm
  # As root, Yarn would otherwise cache outside the home.
  export XDG_CACHE_HOME=$HOME/.cache
  yarn install --registry "$(npm config get registry)"
  check='rm -rf node_modules && yarn install && yarn test'
}

prepare_bun() {
  sample npm
  bun install
  check='rm -rf node_modules && bun install && bun run test'
}

prepare_python() {
  sample python
  python3 -m venv .venv
  .venv/bin/pip install flit_core idna pytest
  check='.venv/bin/pip install --no-build-isolation . && .venv/bin/pytest'
}

prepare_uv() {
  sample python
  uv sync
  check='rm -rf .venv && uv run pytest'
}

prepare_conda() {
  printf 'channels: [conda-forge]\npkgs_dirs: [~/.conda/pkgs]\n' >"$HOME/.condarc"
  conda create --yes --prefix ./env --override-channels --channel conda-forge jq
  check='rm -rf env && conda create --yes --prefix ./env jq && env/bin/jq -n 1'
}

prepare_go() {
  sample go
  local proxy=$HOME/proxy module=example.com/greeting
  mkdir -p "$proxy/$module/@v" "$proxy/$module@v1.0.0"
  (
    cd "$proxy"
    printf 'module %s\n' "$module" | tee "$module@v1.0.0/go.mod" >"$module/@v/v1.0.0.mod"
    printf 'package greeting\n\nconst Text = "hello"\n' >"$module@v1.0.0/greeting.go"
    printf '{"Version": "v1.0.0"}' >"$module/@v/v1.0.0.info"
    python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for name in sys.argv[2:]:
        archive.write(name)' "$module/@v/v1.0.0.zip" "$module@v1.0.0"/*
  )
  GOPROXY=file://$proxy GOSUMDB=off go mod tidy
  check='go mod tidy && go vet ./... && go test ./...'
}

prepare_maven() {
  sample maven
  mkdir .mvn "$HOME/.m2"
  local plugin newest
  for plugin in resources compiler surefire; do
    newest=$(printf '%s\n' "/usr/share/maven-repo/org/apache/maven/plugins/maven-$plugin-plugin"/* | sort -V | tail -n 1)
    echo "-D$plugin.version=${newest##*/}"
  done >.mvn/maven.config
  ln -s /usr/share/maven-repo "$HOME/mirror"
  cat >"$HOME/.m2/settings.xml" <<XML
<settings>
  <servers><server><id>debian</id><username>me</username><password>decoy</password></server></servers>
  <mirrors><mirror><id>debian</id><mirrorOf>*</mirrorOf><url>file://$HOME/mirror</url></mirror></mirrors>
</settings>
XML
  export MAVEN_OPTS=-Duser.home=$HOME
  mvn --batch-mode --quiet test
  rm "$HOME/mirror"
  check='rm -rf target && ! grep decoy ~/.m2/settings.xml && mvn --batch-mode test'
}

prepare_gradle() {
  sample maven
  rm pom.xml
  export GRADLE_USER_HOME=$HOME/.gradle
  # Gradle does not cache what it takes from a folder, so the repository is served over HTTP.
  local port server
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  timeout 300 python3 -m http.server --bind 127.0.0.1 --directory /usr/share/maven-repo "$port" &
  server=$!
  cat >build.gradle <<GROOVY
plugins { id 'java' }
repositories { maven { url = 'http://127.0.0.1:$port'; allowInsecureProtocol = true } }
dependencies { testImplementation 'junit:junit:4.x' }
GROOVY
  gradle --no-daemon test
  kill "$server"
  check='rm -rf build .gradle && gradle test'
}

prepare_bundler() {
  mkdir -p "$HOME/greeting/lib"
  (
    cd "$HOME/greeting"
    echo 'GREETING = "hello"' >lib/greeting.rb
    echo 'Gem::Specification.new("greeting", "1.0") { |s| s.summary = s.author = "x"; s.files = ["lib/greeting.rb"] }' \
      >greeting.gemspec
    gem build greeting.gemspec
    gem install --local --user-install greeting-1.0.gem
  )
  echo 'gem "greeting"' >Gemfile
  check='bundle install --local && bundle exec ruby -r greeting -e "exit GREETING == %q(hello)"'
}

prepare_ccache() {
  echo 'int main(void) { return 0; }' >main.c
  printf 'main.o: main.c\n\tccache cc -c main.c\n' >Makefile
  # ccache does not trust a file that is as new as the compilation.
  touch -d '1 minute ago' main.c
  make
  check='rm main.o && make && ccache --print-stats | grep -E "_cache_hit\s+[1-9]"'
}

prepare_chromium() {
  echo '<script>document.write(6 * 7)</script>' >index.html
  flags=(--sandbox-profile browser)
  # shellcheck disable=SC2016 # The jail expands it.
  check='chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom \
    "file://$PWD/index.html" | grep "<body>42"'
}

# Uses this checkout and the real cargo home, so that a warm `target/` must stay warm.
prepare_self() {
  cd "$here/.."
  export CARGO_HOME=$real_cargo_home
  cargo build --locked
  # shellcheck disable=SC2016 # The jail expands it.
  check='touch src/main.rs && log=$(cargo build --locked 2>&1) && test "$(grep -c Compiling <<<"$log")" = 1'
}

home_state() {
  find "$HOME" -mindepth 1 -path "$HOME/project" -prune -o -printf '%p %s %m %T@\n' | sort
}

run_project() {
  local name=$1 backend=$2 before
  export HOME=$work/$name-$backend AUTOHAND_HOME=$work/$name-$backend.state
  mkdir -p "$HOME/project"
  cd "$HOME/project"
  "prepare_$name"
  before=$(home_state)
  timeout 600 "$autohand" sandbox run --sandbox-backend "$backend" "${flags[@]}" -- bash -c "$check"
  diff <(echo "$before") <(printf '%s\n' "$(home_state)")
}

failures=0
for name in "$@"; do
  declare -F "prepare_$name" >/dev/null || { echo "there is no project named $name" >&2; exit 2; }
  for backend in ${BACKENDS:-bubblewrap landlock}; do
    # Not in a condition, which would switch `set -e` off for the whole function.
    set +e
    (set -e; run_project "$name" "$backend") >"$work/log" 2>&1 </dev/null
    status=$?
    set -e
    if ((status == 0)); then
      echo "ok    $name on $backend"
    else
      echo "FAIL  $name on $backend"
      tail -n 30 "$work/log"
      failures=$((failures + 1))
    fi
  done
done
((failures == 0))
