"""A Chat Completions server that makes the calls in a file, one a line, and then says "done".

It prints its address. Each line is {"name": TOOL, "arguments": {...}}.
"""

import json
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

calls: Iterator[str] = iter(Path(sys.argv[1]).read_text().splitlines())


def next_choice() -> dict[str, object]:
    line = next(calls, None)
    if line is None:
        return {"delta": {"content": "done"}, "finish_reason": "stop"}
    call = json.loads(line)
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    return {"delta": {"tool_calls": [{"index": 0, "function": function}]}, "finish_reason": "tool_calls"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [next_choice()]})}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
