"""The resident memory of all of a task's processes. Pages that they share count once for each."""

from collections.abc import Iterator
from pathlib import Path

from scripted_model import Call, Script

from speed.agent import Task, expect
from speed.bench import BACKENDS, NEEDLE, SMALL, Bench
from speed.figures import Figure, target

# Each with what its result holds.
CALLS: list[tuple[Call, str]] = [
    (("run_command", {"command": "ls -l package0/module0/part0"}), "file19.c"),
    (("read_file", {"path": "package0/module0/part0/file0.c"}), NEEDLE),
    (("write_file", {"path": "build/notes.log", "contents": "ignored\n"}), "(8 bytes)"),
    (("search", {"query": "needle"}), NEEDLE),
    (("list_tree", {}), "part4/"),
]
# The conversation itself grows until it is compacted.
FLAT_MEGABYTES = 5


def megabytes(pid: int, field: str) -> float:
    """Of this process and all below it."""
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    children = [int(child) for file in process.glob("task/*/children") for child in file.read_text().split()]
    return int(status.get(field, "0").split()[0]) * 1024 / 1e6 + sum(megabytes(child, field) for child in children)


def script(task: Task, backend: str, figures: list[Figure]) -> Script:
    def note(what: str, amount: float, limit: float) -> None:
        goal = target(f"{limit} MB", amount < limit)
        figures.append(Figure(f"memory, {what}", backend, 1, f"{amount:.1f} MB", None, goal))

    scale = task.bench.scale
    note("idle", megabytes(task.pid, "VmRSS"), 40)
    expect((yield [("run_command", {"command": f"yes | head -c {scale}GB"})]), ["bytes cut here"])
    note(f"peak with {scale} GB of output", megabytes(task.pid, "VmHWM"), 100)

    warm = 0.0
    for calls in range(0, 100 + 1000 * scale, len(CALLS)):
        if calls == 100:
            warm = megabytes(task.pid, "VmRSS")
        expect((yield [call for call, _ in CALLS]), [text for _, text in CALLS])
    note(f"growth over {1000 * scale:,} calls", megabytes(task.pid, "VmRSS") - warm, FLAT_MEGABYTES)


def memory(bench: Bench) -> Iterator[Figure]:
    for backend in BACKENDS:
        task, figures = Task(bench, backend, bench.source_tree(SMALL)), list[Figure]()
        task.run(script(task, backend, figures))
        yield from figures
