"""A throwaway account with projects in it, and commands that are timed there."""

import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BACKENDS = ["landlock", "bubblewrap"]
SMALL, LARGE = 100, 100_000
# One file in a thousand has it.
NEEDLE = "needle_in_a_haystack"


class Failed(Exception):
    pass


class Bench:
    def __init__(self, folder: Path, scale: int, seconds: float) -> None:
        self.scale, self.seconds = scale, seconds
        self.autohand = binary()
        self.home = folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / ".gitconfig").write_text("[user]\nname = Dev\nemail = dev@example.com\n[gc]\nauto = 0\n")
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}

    def project(self, name: str, fill: Callable[[Path], None]) -> Path:
        """A repository with one commit, made only if an earlier run has not left it."""
        project = self.home / name
        if not project.exists():
            draft = self.home / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill(draft)
            # With that threshold git writes packs and no loose objects, in time that is quadratic for each.
            add = "split -t '\\0' -l 20000 --filter 'git -c core.bigFileThreshold=1 update-index -z --add --stdin'"
            self.shell(f"git init -q && git ls-files -oz --exclude-standard | {add} && git commit -qm first", draft)
            # Git reads a file again for as long as it is no older than the index.
            self.shell("sleep 2 && git status && sync", draft)
            draft.rename(project)
        return project

    def source_tree(self, files: int) -> Path:
        return self.project(f"files-{files}", lambda project: write_sources(project, files))

    @contextmanager
    def dotenv_in(self, project: Path) -> Iterator[None]:
        """While this lasts, the project has a file to mask."""
        (project / ".env").write_text("".join(f"KEY_{number}=decoy\n" for number in range(10)))
        try:
            yield
        finally:
            (project / ".env").unlink()

    def shell(self, script: str, cwd: Path) -> float:
        return self.time(["bash", "-c", script], cwd)

    def time(self, command: Sequence[str], cwd: Path) -> float:
        """Seconds from its start until it has exited and closed its output."""
        start = time.perf_counter()
        ran = subprocess.run(command, cwd=cwd, env=self.env, input=b"", capture_output=True, check=False)
        seconds = time.perf_counter() - start
        if ran.returncode != 0:
            raise Failed(f"{command[0]} ended with status {ran.returncode}: {ran.stderr[-500:].decode()}")
        return seconds

    def jail(self, backend: str, *flags: str) -> list[str]:
        return [self.autohand, "sandbox", "run", "--sandbox-backend", backend, *flags, "--"]


def binary() -> str:
    if "AUTOHAND" in os.environ:
        return str(Path(os.environ["AUTOHAND"]).resolve())
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=REPOSITORY, check=True)
    return str(Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).resolve() / "release/autohand")


def write_sources(top: Path, files: int) -> None:
    """Files of 1 kB, 20 to a folder and three levels deep, with an ignored folder beside them."""
    seeded = random.Random(1)
    for number in range(files):
        folder = top / f"package{number // 5000}/module{number // 200 % 25}/part{number // 20 % 10}"
        if number % 20 == 0:
            folder.mkdir(parents=True)
        needle = f"{NEEDLE}_{number // 1000 % 10}\n" if number % 1000 == 0 else ""
        (folder / f"file{number}.c").write_text(seeded.randbytes(480).hex("\n", 30) + "\n" + needle)
    (top / ".gitignore").write_text("*.o\n*.log\n/build/\nnode_modules/\n.env\n")
    (top / "build").mkdir()
    (top / "build/notes.log").write_text("ignored\n")
