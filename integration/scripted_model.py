"""A Chat Completions server that follows a script, and then says "done".

As a program it prints its address, and makes the calls in a file, one for each reply.
Each line is {"name": TOOL, "arguments": {...}}.
"""

import json
import sys
from collections.abc import Generator, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import takewhile
from pathlib import Path

Call = tuple[str, Mapping[str, object]]
# Yields each reply's calls, and is sent their results.
Script = Generator[Sequence[Call], list[str], None]


def server_for(script: Script) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        has_started = False

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            # A request without tools asks for a summary.
            calls = self.next_calls(request["messages"]) if request.get("tools") else []
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps({'choices': [choice_of(calls)]})}\n\ndata: [DONE]\n\n".encode())

        def next_calls(self, messages: list[dict[str, str]]) -> Sequence[Call]:
            results = [it["content"] for it in takewhile(lambda it: it["role"] == "tool", reversed(messages))]
            has_started, Handler.has_started = Handler.has_started, True
            try:
                return script.send(results[::-1]) if has_started else next(script)
            except StopIteration:
                return []

        def log_message(self, format: str, *args: object) -> None:
            pass

    return HTTPServer(("127.0.0.1", 0), Handler)


def choice_of(calls: Sequence[Call]) -> dict[str, object]:
    if not calls:
        return {"delta": {"content": "done"}, "finish_reason": "stop"}
    functions = ({"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls)
    tool_calls = [{"index": index, "function": function} for index, function in enumerate(functions)]
    return {"delta": {"tool_calls": tool_calls}, "finish_reason": "tool_calls"}


def script_in(file: Path) -> Script:
    for call in map(json.loads, file.read_text().splitlines()):
        yield [(call["name"], call["arguments"])]


if __name__ == "__main__":
    server = server_for(script_in(Path(sys.argv[1])))
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
