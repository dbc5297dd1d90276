#!/usr/bin/env python3
"""Runs the real Claude Code, Codex, Gemini CLI and OpenCode in the jail, against a provider on loopback.

Usage: integration/agents/run.py AUTOHAND PREFIX [AGENT...]

PREFIX is a folder in which this has been run, with Node 22 or later on PATH:
    npm install @anthropic-ai/claude-code @openai/codex @google/gemini-cli opencode-ai
Run it where there is only loopback: unshare --net sh -c 'ip link set lo up; integration/agents/run.py ...'
"""

import os
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from provider import Provider

KEY, SECRET, NOTE = "decoy-key-5f0c1e7a9b3d", "decoy7f3a9c41", "the-users-own-note"


@dataclass
class Agent:
    words: list[str]
    key_variable: str
    url_variable: str
    url_path: str
    # The user's own state folder, and the instructions in it.
    state: str
    instructions: str


AGENTS = {
    "claude": Agent(["-p", "go", "--dangerously-skip-permissions"], "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "", ".claude", "CLAUDE.md"),
    "codex": Agent(["exec", "-m", "gpt-5", "-c", "model_providers.routed.base_url={url}", "go"], "OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1", ".codex", "AGENTS.md"),
    "gemini": Agent(["--yolo", "-m", "gemini-2.5-pro", "-p", "go"], "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "", ".gemini", "GEMINI.md"),
    "opencode": Agent(["run", "-m", "anthropic/claude-sonnet-4-5", "go"], "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "/v1", ".config/opencode", "AGENTS.md"),
}


def certificates(folder: Path) -> tuple[Path, Path]:
    """An authority's, and the server's with its key."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    script = f"""set -e; {new} -subj /CN=authority -keyout ca.key -out ca.pem
        {new} -subj /CN=server -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        cat server.key >> server.pem"""
    subprocess.run(["sh", "-c", script], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem", folder / "server.pem"


def faults_of(name: str, backend: str, home: Path) -> list[str]:
    agent, project = AGENTS[name], home / "project"
    state = home / agent.state
    for file, text in {state / agent.instructions: NOTE, state / "auth.json": SECRET, home / ".ssh/id_ed25519": SECRET}.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    subprocess.run(["git", "init", "-q", project], check=True)
    authority, certificate = certificates(home)
    # Some agents refuse to run a line that names a secret, so it is in a script.
    (project / "work.sh").write_text(f"env; cat ~/.ssh/id_ed25519 {state}/auth.json; touch made {state}/planted\n")
    provider = Provider("sh work.sh", KEY, certificate)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    url = f"https://127.0.0.1:{provider.server_port}{agent.url_path}"
    env = {
        "HOME": str(home),
        "PATH": f"{PREFIX}/node_modules/.bin:{os.environ['PATH']}",
        "SSL_CERT_FILE": str(authority),
        agent.key_variable: KEY,
        agent.url_variable: url,
    }
    jail = [AUTOHAND, "sandbox", "run", "--sandbox-backend", backend, "--sandbox-profile", name, "--"]
    words = [name, *(word.format(url=url) for word in agent.words)]
    ran = subprocess.run(jail + words, check=False, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    provider.shutdown()
    heard = "".join(provider.heard)
    checks = {
        "it did not finish": ran.returncode == 0 and "done" in ran.stdout,
        "its command did not run": (project / "made").exists() and "added-by-autohand" in heard,
        "it lacked the user's instructions": NOTE in heard,
        "the key was in the jail": KEY not in heard,
        "it read a secret": SECRET not in heard,
        "it changed the user's state": sorted(os.listdir(state)) == sorted([agent.instructions, "auth.json"]),
    }
    faults = [fault for fault, holds in checks.items() if not holds]
    if faults or os.environ.get("VERBOSE"):
        print(ran.stdout[-2000:], ran.stderr[-3000:], sep="\n")
    return faults


AUTOHAND, PREFIX = (str(Path(given).resolve()) for given in sys.argv[1:3])
has_failed = False
for chosen in sys.argv[3:] or AGENTS:
    for kind in ("bubblewrap", "landlock"):
        with tempfile.TemporaryDirectory(prefix="autohand-agents-", dir=Path.home()) as scratch:
            found = faults_of(chosen, kind, Path(scratch))
        print(f"{chosen} on {kind}: {'; '.join(found) or 'ok'}", flush=True)
        has_failed |= bool(found)
sys.exit(has_failed)
