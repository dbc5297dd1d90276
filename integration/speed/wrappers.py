"""Measures of one command that a sandbox wraps."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from speed.bench import BACKENDS, LARGE, NEEDLE, REPOSITORY, SMALL, Bench, write_sources
from speed.figures import Figure, Race

PLAIN = "plain bubblewrap"
BARE = "no sandbox"
BUILD = ["bash", "-c", "rm -rf target && cargo test --offline"]
UNWRAPPED: dict[str, list[str]] = {BARE: []}


def ours(bench: Bench) -> dict[str, list[str]]:
    return {backend: bench.jail(backend) for backend in BACKENDS}


def peers(bench: Bench, project: Path) -> dict[str, list[str]]:
    """Each with a writable project, no network and what git needs, and otherwise as it comes."""
    here, settings = str(project), bench.home / "srt.json"
    files = {"allowWrite": [here], "denyRead": [], "denyWrite": []}
    settings.write_text(json.dumps({"filesystem": files, "network": {"allowedDomains": [], "deniedDomains": []}}))
    config = str(bench.home / ".gitconfig")
    needed = [it for it in ["/usr", "/lib", "/lib64", "/bin", "/etc", "/dev/urandom", config] if Path(it).exists()]
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", here, here]
    commands = {
        PLAIN: ["bwrap", "--unshare-all", *mounts],
        "sandlock": ["sandlock", "run", *(word for it in needed for word in ["-r", it]), "-w", "/dev/null", "-w", here],
        "nono": ["nono", "run", "--silent", "--block-net", "--allow", here, "--read-file", config],
        "Codex CLI": ["codex", "sandbox", "--permission-profile", ":workspace"],
        "sandbox-runtime": ["srt", "--settings", str(settings)],
    }
    return {name: [path, *words[1:], "--"] for name, words in commands.items() if (path := shutil.which(words[0]))}


def race(bench: Bench, measure: str, wrappers: Mapping[str, list[str]], command: Sequence[str], project: Path) -> Race:
    contenders = {name: partial(bench.time, [*words, *command], project) for name, words in wrappers.items()}
    return Race(measure, bench.seconds).run(contenders, may_fail=set(wrappers) - {BARE, PLAIN, *BACKENDS})


def start(bench: Bench) -> Iterator[Figure]:
    project = bench.source_tree(SMALL * bench.scale)
    starts = race(bench, "start", peers(bench, project) | ours(bench), ["true"], project)
    fastest = min(starts.median(rival) for rival in [PLAIN, "sandlock"] if rival in starts.times)
    return starts.figures(PLAIN, {"landlock": fastest / starts.median(PLAIN), "bubblewrap": 2.3})


def large_start(bench: Bench) -> Iterator[Figure]:
    """What a large repository adds to the start in a small one."""
    small, large = bench.source_tree(SMALL), bench.source_tree(LARGE * bench.scale)
    contenders = {"git status": partial(bench.time, ["git", "status"], large)}
    for backend, jail in ours(bench).items():
        contenders[backend] = partial(bench.time, [*jail, "true"], large)
        contenders[f"{backend}, small"] = partial(bench.time, [*jail, "true"], small)
    starts = Race("large-start", bench.seconds).run(contenders)
    yield starts.figure("git status", "git status")
    for backend in BACKENDS:
        yield starts.figure(backend, "git status", 1, less=starts.median(f"{backend}, small"))


def crate(bench: Bench) -> Path:
    """A crate with real dependencies."""
    crates = "serde_json regex-lite" + ("" if bench.scale == 1 else " regex clap url toml rayon jiff tempfile")

    def copy(project: Path) -> None:
        shutil.copytree(REPOSITORY / "integration/projects/cargo", project, dirs_exist_ok=True)
        bench.shell(f"cargo add --quiet {crates}", project)
        (project / ".gitignore").write_text("/target\n")
        bench.shell("cargo fetch --quiet", project)

    bench.env |= {"CARGO_HOME": str(Path.home() / ".cargo"), "RUSTUP_HOME": str(Path.home() / ".rustup")}
    bench.env |= {name: value for name, value in os.environ.items() if name in ["CARGO_HOME", "RUSTUP_HOME"]}
    return bench.project(f"crate-{bench.scale}", copy)


def build(bench: Bench) -> Iterator[Figure]:
    builds = race(bench, "build", UNWRAPPED | ours(bench), BUILD, crate(bench))
    return builds.figures(BARE, dict.fromkeys(BACKENDS, 1.05))


def beside_dotenv(bench: Bench, measure: str, command: list[str], project: Path, limit: float) -> Iterator[Figure]:
    with bench.dotenv_in(project):
        runs = race(bench, measure, UNWRAPPED | ours(bench), command, project)
    return runs.figures(BARE, dict.fromkeys(BACKENDS, limit))


def dotenv_build(bench: Bench) -> Iterator[Figure]:
    return beside_dotenv(bench, "dotenv-build", BUILD, crate(bench), 1.07)


def dotenv_grep(bench: Bench) -> Iterator[Figure]:
    grep = ["grep", "-r", "--exclude-dir=.git", NEEDLE, "."]
    return beside_dotenv(bench, "dotenv-grep", grep, bench.source_tree(LARGE * bench.scale), 3)


def dotenv_status(bench: Bench) -> Iterator[Figure]:
    return beside_dotenv(bench, "dotenv-status", ["git", "status"], bench.source_tree(LARGE * bench.scale), 2)


def churn(bench: Bench) -> Iterator[Figure]:
    files = 8000 * bench.scale
    project = bench.project(f"churn-{files}", lambda project: write_sources(project / "seed", files))
    script = """rm -rf work && cp -r seed work && cd work && git init -q && git add -A && git commit -qm copy &&
        grep -rl --exclude-dir=.git needle . && cd .. && rm -rf work"""
    churns = race(bench, "churn", UNWRAPPED | peers(bench, project) | ours(bench), ["bash", "-c", script], project)
    return churns.figures(BARE, {"landlock": 2.2, "bubblewrap": 1.5})
