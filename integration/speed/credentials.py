"""A push through the host and an install through a route, each beside the same with no sandbox."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from speed.bench import BACKENDS, REPOSITORY, SMALL, Bench
from speed.figures import Figure, Race

TOKEN = "decoy0123456789abcdef"
CERTIFICATES = """mkdir -p server && cd server
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
$new -subj /CN=authority -keyout authority.key -out authority.pem
$new -subj /CN=server -keyout key.pem -out own.pem -CA authority.pem -CAkey authority.key \\
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
cat key.pem own.pem > server.pem"""


@contextmanager
def server(bench: Bench) -> Iterator[str]:
    """The tests' forge and registry. Yields its host and port."""
    bench.shell(CERTIFICATES, bench.home)
    command = ["python3", str(REPOSITORY / "tests/credentials/server.py"), str(bench.home / "server"), TOKEN]
    with subprocess.Popen(command, env=bench.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert process.stdout
            yield f"127.0.0.1:{process.stdout.readline().strip()}"
        finally:
            process.kill()


def push(bench: Bench) -> Iterator[Figure]:
    project, numbers = bench.source_tree(SMALL * bench.scale), count()
    with server(bench) as host:
        bench.shell(
            f"""rm -rf ~/server/git; git init -q --bare ~/server/git/app.git; git remote remove origin
            git remote add origin https://{host}/git/app.git; echo https://dev:{TOKEN}@{host} > ~/.git-credentials
            git config credential.helper store; git config http.sslCAInfo ~/server/authority.pem
            git push -q origin HEAD:refs/heads/main""",
            project,
        )

        def one_commit(wrapper: list[str]) -> float:
            bench.shell(f"echo {next(numbers)} > pushed.txt; git add pushed.txt; git commit -qm more", project)
            return bench.time([*wrapper, "git", "push", "-q", "origin", "HEAD:refs/heads/agent/a"], project)

        wrappers: dict[str, list[str]] = {"no sandbox": []}
        wrappers |= {it: bench.jail(it, "--allow-push", "agent/*") for it in BACKENDS}
        race = Race("push", bench.seconds).run({who: partial(one_commit, it) for who, it in wrappers.items()})
        bench.shell("git remote remove origin; git config --remove-section http; git config --remove-section credential", project)
    yield from race.figures("no sandbox", dict.fromkeys(BACKENDS, 1.5))


def install(bench: Bench) -> Iterator[Figure]:
    project, names = bench.source_tree(SMALL), [f"lib{number}" for number in range(50 * bench.scale)]
    with server(bench) as host:
        files = bench.home / "server/files/packages"
        (files / "package").mkdir(parents=True, exist_ok=True)
        for name in names:
            about = {"name": name, "version": "1.0.0", "dist": {"tarball": f"https://{host}/packages/{name}.tgz"}}
            (files / "package/package.json").write_text(json.dumps(about))
            (files / name).write_text(json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about}}))
            bench.shell(f"head -c 200000 /dev/urandom | base64 > package/index.js; tar czf {name}.tgz package", files)
        (bench.home / ".npmrc").write_text(f"registry=https://{host}/packages/\n//{host}/packages/:_authToken={TOKEN}\naudit=false\n")
        trusting = ["env", f"NODE_EXTRA_CA_CERTS={bench.home}/server/authority.pem"]

        def from_nothing(wrapper: list[str]) -> float:
            command = ["npm", "install", "--no-save", "--no-update-notifier", "--cache", "build/npm", "--prefix", "build", *names]
            seconds = bench.time([*trusting, *wrapper, *command], project)
            bench.shell("rm -r build/npm build/node_modules", project)
            return seconds

        wrappers: dict[str, list[str]] = {"no sandbox": []}
        wrappers |= {it: bench.jail(it, "--allow-domain", "@npm") for it in BACKENDS}
        race = Race("install", bench.seconds).run({who: partial(from_nothing, it) for who, it in wrappers.items()})
        (bench.home / ".npmrc").unlink()
    yield from race.figures("no sandbox", dict.fromkeys(BACKENDS, 1.2))
