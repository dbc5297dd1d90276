"""A model provider on loopback, in the formats of Anthropic, OpenAI's Responses and Gemini.

It has the agent run one shell command, and then says "done".
"""

import json
import ssl
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# Each agent's tool for commands, and the argument that has the line.
SHELLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "shell_command": "command", "run_shell_command": "command"}
RESULTS = ("tool_result", "function_call_output", "functionResponse")


class Provider(ThreadingHTTPServer):
    def __init__(self, command: str, key: str, certificate: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.command, self.key = command, key
        # The bodies of the requests that had the key.
        self.heard: list[str] = []


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if not any(self.server.key in value for value in self.headers.values()):
            self.send_error(401)
            return
        self.server.heard.append(body)
        has_run = any(f'"{name}"' in body for name in RESULTS)
        tool = None if has_run else next((name for name in SHELLS if f'"name":"{name}"' in body), None)
        arguments = {SHELLS[tool]: self.server.command} if tool else {}
        if tool in ("Bash", "bash"):
            arguments["description"] = "Look around"
        write = anthropic if "/messages" in self.path else responses if "/responses" in self.path else gemini
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in write(tool, arguments):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def anthropic(tool: str | None, arguments: Json) -> Iterator[Json]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    block: Json = {"type": "tool_use", "id": "toolu_1", "name": tool, "input": {}} if tool else {"type": "text", "text": ""}
    delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)} if tool else {"type": "text_delta", "text": "done"}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if tool else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def responses(tool: str | None, arguments: Json) -> Iterator[Json]:
    call = {"type": "function_call", "id": "f", "call_id": "c", "name": tool, "arguments": json.dumps(arguments)}
    text = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.done", "output_index": 0, "item": call if tool else text}
    yield {"type": "response.completed", "response": {"id": "r"}}


def gemini(tool: str | None, arguments: Json) -> Iterator[Json]:
    part: Json = {"functionCall": {"name": tool, "args": arguments}} if tool else {"text": "done"}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
