"""The start in repositories as people have them, and with large package caches."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from speed.agent import with_submodules
from speed.bench import BACKENDS, SMALL, Bench, write_sources
from speed.figures import Figure, Race, target

HOOKS = "pre-commit commit-msg pre-push post-merge post-checkout prepare-commit-msg pre-rebase post-commit"
PACKAGES = 3000


def with_files(bench: Bench, name: str, files: dict[str, str]) -> Path:
    def fill(project: Path) -> None:
        write_sources(project, SMALL)
        write_all(project, files)

    return bench.project(name, fill)


def write_all(top: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def with_husky(bench: Bench) -> Path:
    """As husky 9 leaves it: the hooks that git runs are ignored, and call the tracked ones."""
    generated = {f".husky/_/{hook}": '#!/usr/bin/env sh\n. "$(dirname "$0")/h"\n' for hook in HOOKS.split()}
    own = {".husky/pre-commit": "npm test\n", ".husky/_/.gitignore": "*\n", ".husky/_/h": 'sh -e "${0%/_/*}/${0##*/}"\n'}
    project = with_files(bench, "husky", generated | own)
    bench.shell("chmod +x .husky/_/*; git config core.hooksPath .husky/_", project)
    return project


def fill_caches(bench: Bench) -> dict[str, str]:
    """Caches of cargo, npm and Maven, each with thousands of packages. Returns the variables that name them."""
    top = bench.home / f"caches-{bench.scale}"
    for number in range(0 if top.exists() else PACKAGES * bench.scale):
        name, digest = f"lib{number}", hashlib.sha512(str(number).encode()).hexdigest()
        maven = f"m2/org/group{number // 10}/{name}/1.0"
        write_all(top, dict.fromkeys([
            f"{maven}/{name}-1.0.jar", f"{maven}/{name}-1.0.pom", f"{maven}/_remote.repositories",
            f"cargo/registry/cache/index/{name}-1.0.0.crate", f"cargo/registry/src/index/{name}-1.0.0/Cargo.toml",
            f"cargo/registry/index/index/.cache/li/{name[2:4]}/{name}",
            f"npm/_cacache/content-v2/sha512/{digest[:2]}/{digest[2:4]}/{digest[4:]}",
            f"npm/_cacache/index-v5/{digest[4:6]}/{digest[6:8]}/{digest[8:68]}",
        ], "x" * 2000))
    write_all(bench.home, {".m2/settings.xml": f"<settings><localRepository>{top}/m2</localRepository></settings>"})
    return {"CARGO_HOME": f"{top}/cargo", "npm_config_cache": f"{top}/npm"}


def ordinary_start(bench: Bench) -> Iterator[Figure]:
    fill_caches(bench)
    projects = {
        "plain": bench.source_tree(SMALL),
        "husky": with_husky(bench),
        ".env": with_files(bench, "dotenv", {".env": "KEY=decoy\n"}),
        "submodules": with_submodules(bench),
        "Maven": with_files(bench, "maven", {"pom.xml": "<project/>"}),
    }
    for backend in BACKENDS:
        contenders = {who: partial(bench.time, [*bench.jail(backend), "true"], it) for who, it in projects.items()}
        race = Race(f"ordinary-start, {backend}", bench.seconds / len(BACKENDS)).run(contenders)
        yield from race.figures("plain", dict.fromkeys(set(projects) - {"plain"}, 1.3))


def first_start(bench: Bench) -> Iterator[Figure]:
    """In a project that uses none of the packages. The figure has what was copied for it."""
    variables = [f"{name}={value}" for name, value in fill_caches(bench).items()]
    lock = json.dumps({"lockfileVersion": 3, "packages": {}})
    for tool, files in {
        "cargo": {"Cargo.toml": "", "Cargo.lock": "version = 4\n"},
        "npm": {"package.json": "{}", "package-lock.json": lock},
        "Maven": {"pom.xml": "<project/>"},
    }.items():
        project, stores = with_files(bench, f"first-{tool}", files), bench.home / ".autohand/projects"
        for network in ["off", "allowlist"]:
            shutil.rmtree(stores, ignore_errors=True)
            seconds = bench.time(["env", *variables, *bench.jail("auto", "--sandbox-network", network), "true"], project)
            copies = sum(it.stat().st_size == 2000 for it in stores.rglob("*") if it.is_file() and not it.is_symlink())
            amount = f"{seconds * 1000:.0f} ms, {copies} files copied"
            yield Figure(f"first-start, network {network}", tool, 1, amount, None, target("no copy", copies == 0))
