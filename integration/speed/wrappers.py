"""Measures of one command that a sandbox wraps."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from speed.bench import BACKENDS, LARGE, REPOSITORY, SMALL, Bench, write_sources
from speed.figures import Figure, medians, timed

PLAIN = "plain bubblewrap"
BARE = "no sandbox"


def ours(bench: Bench) -> dict[str, list[str]]:
    return {backend: bench.jail(backend) for backend in BACKENDS}


def peers(bench: Bench, project: Path) -> dict[str, list[str]]:
    """Each with a writable project and no network, and otherwise as it comes."""
    here, settings = str(project), bench.home / "srt.json"
    files = {"allowWrite": [here], "denyRead": [], "denyWrite": []}
    settings.write_text(json.dumps({"filesystem": files, "network": {"allowedDomains": [], "deniedDomains": []}}))
    system = [word for it in ["/usr", "/lib", "/lib64", "/bin", "/etc"] if Path(it).exists() for word in ["-r", it]]
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", here, here]
    commands = {
        PLAIN: ["bwrap", "--unshare-all", *mounts],
        "sandlock": ["sandlock", "run", *system, "-r", str(bench.home / ".gitconfig"), "-w", "/dev/null", "-w", here],
        "nono": ["nono", "run", "--silent", "--block-net", "--allow", here, "--read-file", str(bench.home / ".gitconfig")],
        "Codex CLI": ["codex", "sandbox", "--permission-profile", ":workspace"],
        "sandbox-runtime": ["srt", "--settings", str(settings)],
    }
    return {name: [path, *words[1:], "--"] for name, words in commands.items() if (path := shutil.which(words[0]))}


def race(
    bench: Bench, rounds: int, wrappers: Mapping[str, list[str]], command: Sequence[str], project: Path
) -> dict[str, float]:
    return medians(rounds, {name: partial(bench.time, [*it, *command], project) for name, it in wrappers.items()})


def start(bench: Bench) -> Iterator[Figure]:
    project = bench.source_tree(SMALL * bench.scale)
    times = race(bench, 100, peers(bench, project) | ours(bench), ["true"], project)
    limits = {"landlock": min(1, times.get("sandlock", 1) / times[PLAIN]), "bubblewrap": 2}
    for name, seconds in times.items():
        yield timed("start", name, seconds, times[PLAIN], limits.get(name))


def large_start(bench: Bench) -> Iterator[Figure]:
    small, large = bench.source_tree(SMALL), bench.source_tree(LARGE * bench.scale)
    contenders = {"git status": partial(bench.time, ["git", "status"], large)}
    for backend, jail in ours(bench).items():
        contenders[backend] = partial(bench.time, [*jail, "true"], large)
        contenders[f"{backend}, small"] = partial(bench.time, [*jail, "true"], small)
    times = medians(15 if bench.scale == 1 else 5, contenders)
    status = times["git status"]
    yield timed("large-start", "git status", status, status)
    for backend in BACKENDS:
        yield timed("large-start", f"{backend} adds", times[backend] - times[f"{backend}, small"], status, 1)


def build(bench: Bench) -> Iterator[Figure]:
    """Builds and tests real crates from clean: the sandbox's own, or at the usual size a tenth of that work."""

    def copy(project: Path) -> None:
        if bench.scale == 1:
            shutil.copytree(REPOSITORY / "integration/projects/cargo", project, dirs_exist_ok=True)
            bench.shell("cargo add --quiet serde_json url --no-default-features -F serde_json/std", project)
        else:
            bench.shell(f"git -C '{REPOSITORY}' archive HEAD | tar -x", project)
        (project / ".gitignore").write_text("/target\n")
        bench.shell("cargo fetch --quiet", project)

    bench.env |= {"CARGO_HOME": str(Path.home() / ".cargo"), "RUSTUP_HOME": str(Path.home() / ".rustup")}
    bench.env |= {name: value for name, value in os.environ.items() if name in ["CARGO_HOME", "RUSTUP_HOME"]}
    project = bench.project(f"crate-{bench.scale}", copy)
    package = "sample" if bench.scale == 1 else "autohand-sandbox"
    command = ["bash", "-c", f"rm -rf target && cargo test --offline --package {package}"]
    times = race(bench, 6 if bench.scale == 1 else 3, {BARE: []} | ours(bench), command, project)
    for name, seconds in times.items():
        yield timed("build", name, seconds, times[BARE], None if name == BARE else 1.05)


def churn(bench: Bench) -> Iterator[Figure]:
    files = 8000 * bench.scale
    project = bench.project(f"churn-{files}", lambda project: write_sources(project / "seed", files))
    script = """rm -rf work && cp -r seed work && cd work && git init -q && git add -A && git commit -qm copy &&
        grep -rl --exclude-dir=.git needle . && cd .. && rm -rf work"""
    wrappers = {BARE: []} | (peers(bench, project) if bench.scale == 1 else {}) | ours(bench)
    times = race(bench, 5 if bench.scale == 1 else 3, wrappers, ["bash", "-c", script], project)
    for name, seconds in times.items():
        yield timed("churn", name, seconds, times[BARE], {"landlock": 1.5, "bubblewrap": 1.1}.get(name))
