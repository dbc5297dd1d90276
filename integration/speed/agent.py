"""Measures of a whole task. The model is scripted, and times what happens between two requests."""

import json
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from scripted_model import Call, Script, server_for

from speed.bench import BACKENDS, LARGE, NEEDLE, SMALL, Bench, Failed
from speed.figures import Figure, Race

# So many share one reply that the request to the model hardly counts.
COMMANDS_A_REPLY = 100


class Task:
    """`autohand TASK`, in a mode that asks nothing."""

    def __init__(self, bench: Bench, backend: str, project: Path, *flags: str) -> None:
        self.bench, self.project = bench, project
        self.flags = ["--sandbox-backend", backend, "--bypass-permissions", "--max-iterations", "100000", *flags]
        self.pid = 0
        # When the jail was ready, and the checkpoint began.
        self.started = 0.0

    def run(self, script: Script) -> None:
        config = self.bench.home / "config.json"
        with server_for(script) as model:
            threading.Thread(target=model.serve_forever, args=[0.01], daemon=True).start()
            provider = {"baseUrl": f"http://127.0.0.1:{model.server_port}", "apiKey": "none"}
            config.write_text(json.dumps({"provider": "openrouter", "openrouter": provider}))
            command = [self.bench.autohand, "--json", "--config", str(config), *self.flags, "work"]
            with subprocess.Popen(
                command, cwd=self.project, env=self.bench.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
            ) as task:
                self.pid = task.pid
                next((line for line in task.stdout or [] if json.loads(line)["type"] == "start"), None)
                self.started = time.perf_counter()
                # Not in this process, whose one lock the model needs.
                last = subprocess.run(["tail", "-n1"], stdin=task.stdout, capture_output=True, check=True).stdout
            model.shutdown()
        if task.returncode != 0:
            raise Failed(f"the task ended with status {task.returncode}: {last.decode()}")


def expect(results: Sequence[str], texts: Sequence[str]) -> None:
    for result, text in zip(results, texts, strict=True):
        if text not in result:
            raise Failed(f"expected {text!r} in {result[:500]!r}")


def against(
    bench: Bench, measure: str, project: Path, calls: list[Call], text: str, bare: list[str]
) -> Iterator[Figure]:
    """One of `calls`, whose results must hold `text`, against the command `bare`."""
    baseline = Path(bare[0]).name
    # One after another from a small program, so that this one's cost of starting them does not count.
    loop = ["sh", "-ec", f"{shlex.join(bare)}\n" * len(calls)]

    def script(race: Race, backend: str) -> Script:
        for _ in race.rounds():
            start = time.perf_counter()
            results = yield calls
            race.note(backend, (time.perf_counter() - start) / len(calls))
            expect(results, [text] * len(calls))
            race.note(baseline, bench.time(loop, project) / len(calls))

    for backend in BACKENDS:
        race = Race(measure, bench.seconds / len(BACKENDS))
        Task(bench, backend, project).run(script(race, backend))
        yield from race.figures(baseline, {backend: 1.5})


def commands_in(bench: Bench, measure: str, project: Path) -> Iterator[Figure]:
    calls: list[Call] = [("run_command", {"command": "true"})] * COMMANDS_A_REPLY
    bash = [shutil.which("bash") or "bash", "-c", "true"]
    return against(bench, measure, project, calls, "[exit status 0]", bash)


def command(bench: Bench) -> Iterator[Figure]:
    return commands_in(bench, "command", bench.source_tree(SMALL * bench.scale))


def with_submodules(bench: Bench) -> Path:
    def add_submodules(project: Path) -> None:
        library = shlex.quote(str(bench.source_tree(SMALL)))
        add = f"git -c protocol.file.allow=always submodule -q add {library} vendor/$n"
        bench.shell(f"git init -q && for n in $(seq {50 * bench.scale}); do {add}; done", project)

    return bench.project(f"submodules-{bench.scale}", add_submodules)


def submodules_command(bench: Bench) -> Iterator[Figure]:
    return commands_in(bench, "submodules-command", with_submodules(bench))


def large_command(bench: Bench) -> Iterator[Figure]:
    return commands_in(bench, "large-command", bench.source_tree(LARGE * bench.scale))


def search(bench: Bench) -> Iterator[Figure]:
    project, query = bench.source_tree(LARGE * bench.scale), rf"{NEEDLE}_\w*7"
    ripgrep = ["rg", "--hidden", "--glob", "!.git", "--line-number", query, "."]
    with bench.dotenv_in(project):
        yield from against(bench, "search", project, [("search", {"query": query})], NEEDLE, ripgrep)


def timed_task(bench: Bench, project: Path, *flags: str) -> tuple[float, float]:
    """A task that appends to one file, with a model that answers at once.

    Returns the time from its `start` event until that is done, and from the last request until it has exited.
    """
    task, times = Task(bench, "auto", project, *flags), []

    def script() -> Script:
        results = yield [("run_command", {"command": "echo >> package0/module0/part0/file1.c"})]
        times.append(time.perf_counter())
        expect(results, ["[exit status 0]"])

    task.run(script())
    ended = time.perf_counter()
    return times[0] - task.started, ended - times[0]


def checkpoint(bench: Bench) -> Iterator[Figure]:
    small, project = bench.source_tree(SMALL), bench.source_tree(LARGE * bench.scale)
    race, ends = Race("checkpoint", bench.seconds), Race("task-end", bench.seconds)
    checkpoints = bench.home / ".autohand/checkpoints"

    def take(is_first: bool) -> float:
        if is_first:
            shutil.rmtree(checkpoints, ignore_errors=True)
        start, end = timed_task(bench, project)
        if not is_first:
            ends.note("large", end)
            ends.note("small", timed_task(bench, small)[1])
        return start

    status = partial(bench.time, ["git", "status"], project)
    race.run({"git status": status, "the first": partial(take, True), "a later one": partial(take, False)})
    yield from race.figures("git status", {"the first": 4, "a later one": 2})
    yield from ends.figures("small", {"large": 1.5})
    take(True)
    stored, contents = (sum(it.stat().st_size for it in top.rglob("*") if it.is_file()) for top in [checkpoints, project])
    yield Figure("checkpoint-size", "the first", 1, f"{stored / 1e6:.0f} MB", stored / contents)


def patch(bench: Bench) -> Iterator[Figure]:
    project, copy = bench.source_tree(LARGE * bench.scale), bench.home / "copy"
    race, copies = Race("patch", bench.seconds), bench.home / ".autohand-copies"

    def run() -> float:
        start = time.perf_counter()
        race.note("after the last reply", timed_task(bench, project, "--patch", "--output", "../task.patch")[1])
        seconds = time.perf_counter() - start
        while any(copies.iterdir()):
            time.sleep(0.1)
        return seconds

    def plain_copy() -> float:
        seconds = bench.time(["cp", "-a", str(project), str(copy)], project)
        shutil.rmtree(copy)
        return seconds

    return race.run({"cp -a": plain_copy, "the whole run": run}).figures("cp -a", {"the whole run": 1})
