"""Measures of a whole task. The model is scripted, and times what happens between two requests."""

import json
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from scripted_model import Call, Script, server_for

from speed.bench import BACKENDS, LARGE, NEEDLE, SMALL, Bench, Failed
from speed.figures import Figure, medians, timed

# So many share one reply that the request to the model hardly counts.
COMMANDS_A_REPLY = 100


class Task:
    """`autohand TASK`, in a mode that asks nothing."""

    def __init__(self, bench: Bench, backend: str, project: Path, mode: str = "unrestricted") -> None:
        self.bench, self.project = bench, project
        self.flags = ["--sandbox-backend", backend, "--permission-mode", mode, "--max-iterations", "100000"]
        self.pid = 0
        # When the jail was ready, and the checkpoint began.
        self.started = 0.0

    def run(self, script: Script) -> None:
        config = self.bench.home / "config.json"
        with server_for(script) as model:
            threading.Thread(target=model.serve_forever, args=[0.01], daemon=True).start()
            provider = {"baseUrl": f"http://127.0.0.1:{model.server_port}", "apiKey": "none"}
            config.write_text(json.dumps({"provider": "openai", "openai": provider}))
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


def expect(results: Sequence[str], count: int, text: str) -> None:
    if len(results) != count or not all(text in result for result in results):
        raise Failed(f"expected {count} results with {text!r}, and got {results[:3]}")


def against(task: Task, rounds: int, calls: list[Call], text: str, bare: Callable[[], float]) -> tuple[float, float]:
    """The medians for one of `calls` and for `bare`, which take turns."""
    turns = []

    def script() -> Script:
        for _ in range(rounds + 1):
            start = time.perf_counter()
            results = yield calls
            seconds = time.perf_counter() - start
            expect(results, len(calls), text)
            turns.append((seconds / len(calls), statistics.mean(bare() for _ in calls)))

    task.run(script())
    own, baseline = zip(*turns[1:], strict=True)
    return statistics.median(own), statistics.median(baseline)


def commands_in(bench: Bench, measure: str, project: Path, mode: str, count: int) -> Iterator[Figure]:
    calls: list[Call] = [("run_command", {"command": "true"})] * count
    bare = partial(bench.time, [shutil.which("bash") or "bash", "-c", "true"], project)
    for backend in BACKENDS:
        own, baseline = against(Task(bench, backend, project, mode), 9, calls, "[exit status 0]", bare)
        yield timed(measure, "bash -c", baseline, baseline)
        yield timed(measure, backend, own, baseline, 1.5)


def command(bench: Bench) -> Iterator[Figure]:
    return commands_in(bench, "command", bench.source_tree(SMALL * bench.scale), "unrestricted", COMMANDS_A_REPLY)


def large_command(bench: Bench) -> Iterator[Figure]:
    project = bench.source_tree(LARGE * bench.scale)
    return commands_in(bench, "large-command", project, "unrestricted", COMMANDS_A_REPLY // bench.scale)


def search(bench: Bench) -> Iterator[Figure]:
    project, query = bench.source_tree(LARGE * bench.scale), rf"{NEEDLE}_\w*7"
    ripgrep = partial(bench.time, ["rg", "--hidden", "--glob", "!.git", "--line-number", query, "."], project)
    for backend in BACKENDS:
        task = Task(bench, backend, project)
        own, baseline = against(task, 9 if bench.scale == 1 else 3, [("search", {"query": query})], NEEDLE, ripgrep)
        yield timed("search", "ripgrep", baseline, baseline)
        yield timed("search", backend, own, baseline, 1.5)


def checkpoint(bench: Bench) -> Iterator[Figure]:
    """The time from a task's `start` event to its first request."""
    project = bench.source_tree(LARGE * bench.scale)

    def take() -> float:
        task, asked = Task(bench, "auto", project), []

        def script() -> Script:
            asked.append(time.perf_counter())
            yield []

        task.run(script())
        return asked[0] - task.started

    shutil.rmtree(bench.home / ".autohand", ignore_errors=True)
    first = take()
    bench.shell("sync", project)
    times = medians(5, {"git status": partial(bench.time, ["git", "status"], project), "no changes": take})
    status = times["git status"]
    yield timed("checkpoint", "git status", status, status)
    yield timed("checkpoint", "no changes", times["no changes"], status, 2)
    yield timed("checkpoint", "the first", first, status)
