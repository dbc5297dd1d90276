"""From a task's start until its first request arrives, through each interface, and beside Codex CLI."""

import json
import os
import pty
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from speed.bench import LARGE, SMALL, Bench, Failed
from speed.figures import Figure, Race

Process = subprocess.Popen[bytes]


def until_request(server: socket.socket, start: Callable[[], Process]) -> float:
    began = time.perf_counter()
    with start() as process:
        try:
            while True:
                with server.accept()[0] as client:
                    if client.recv(4) == b"POST":
                        return time.perf_counter() - began
                    client.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        except TimeoutError as error:
            raise Failed("it sent no request") from error
        finally:
            process.terminate()


def first_request(bench: Bench) -> Iterator[Figure]:
    small, large, config = bench.source_tree(SMALL), bench.source_tree(LARGE * bench.scale), bench.home / "config.json"
    autohand = [bench.autohand, "--config", str(config)]

    def plain(words: list[str], project: Path) -> Process:
        quiet = subprocess.DEVNULL
        return subprocess.Popen(words, cwd=project, env=bench.env, stdin=quiet, stdout=quiet, stderr=quiet)

    def in_editor() -> Process:
        pipe = subprocess.PIPE
        words = [bench.autohand, "acp", *autohand[1:]]
        process = subprocess.Popen(words, env=bench.env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0)
        assert process.stdin and process.stdout
        params: dict[str, object] = {"protocolVersion": 1, "cwd": str(small), "prompt": [{"type": "text", "text": "work"}]}
        for method in ["initialize", "session/new", "session/prompt"]:
            process.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
            if method != "session/prompt":
                params |= json.loads(process.stdout.readline())["result"]
        return process

    def in_terminal() -> float:
        """The request is typed as soon as there is a prompt."""
        master, terminal = pty.openpty()

        def start() -> Process:
            env = bench.env | {"TERM": "xterm"}
            process = subprocess.Popen(autohand, cwd=small, env=env, stdin=terminal, stdout=terminal, stderr=terminal)
            while "›".encode() not in (shown := os.read(master, 65536)):
                os.write(master, b"\x1b[1;1R\x1b[?1c" if b"\x1b[6n" in shown or b"\x1b[c" in shown else b"")
            os.write(master, b"work\r")
            return process

        try:
            return until_request(server, start)
        finally:
            os.close(master)
            os.close(terminal)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/v1"
        config.write_text(json.dumps({"provider": "openrouter", "openrouter": {"baseUrl": url, "apiKey": "none"}}))
        starts: dict[str, Callable[[], Process]] = {
            "a task": partial(plain, [*autohand, "--yes", "work"], small),
            "in a large repository": partial(plain, [*autohand, "--yes", "work"], large),
            "an editor": in_editor,
        }
        if codex := shutil.which("codex"):
            settings = [f"model_providers.local={{name='local',base_url='{url}'}}", "model_provider=local"]
            settings += ["features={apps=false,plugins=false}", "analytics.enabled=false"]
            starts["Codex CLI"] = partial(plain, [codex, "exec", *(f"--config={it}" for it in settings), "work"], small)
        contenders = {who: partial(until_request, server, start) for who, start in starts.items()}
        race = Race("first-request", bench.seconds).run({**contenders, "the terminal": in_terminal}, may_fail={"Codex CLI"})
    if "Codex CLI" in race.times:
        yield from (race.figure(who, "Codex CLI", limit) for who, limit in [("Codex CLI", None), ("a task", 0.2)])
    yield from (race.figure(who, "a task", 1 if "large" in who else None) for who in race.times if who != "Codex CLI")
