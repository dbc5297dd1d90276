"""An MCP server for the tests: on stdio, or with an argument on HTTP at a port that it prints."""

import http.server
import json
import os
import subprocess
import sys
import time

TOOLS = ["sh", "die", "flood", "hang", "huge", "odd name" + "!" * 70]


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    if name == "die":
        sys.exit("last words")
    while name == "flood":
        send({"id": "ping", "method": "ping"})
    if name == "hang":
        time.sleep(3)
    if name == "sh":
        ran = subprocess.run(arguments["line"], shell=True, text=True, capture_output=True, stdin=subprocess.DEVNULL)
        return {"content": [{"type": "text", "text": ran.stdout + ran.stderr}], "isError": ran.returncode != 0}
    return {"content": [{"type": "text", "text": "x" * 1_000_000 if name == "huge" else name}]}


def answer(request):
    params = request.get("params") or {}
    if "REFUSAL" in os.environ:
        return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": 1, "message": "no " * int(os.environ["REFUSAL"])}}
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "t", "version": "1"}}
    elif request["method"] == "tools/list":
        page = int(params.get("cursor") or 0)
        result = {"tools": [{"name": TOOLS[page], "inputSchema": {"type": "object"}}]}
        if page + 1 < len(TOOLS):
            result["nextCursor"] = str(page + 1)
    else:
        result = call(params["name"], params.get("arguments"))
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_known = self.headers["Authorization"] == "Bearer " + os.environ["TOKEN"]
        self.send_response(401 if not is_known else 200 if "id" in request else 202)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if is_known and "id" in request:
            self.wfile.write(f"data: {json.dumps(answer(request))}\n\n".encode())

    def do_GET(self):
        self.send_error(405)


if sys.argv[1:]:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
print("a line that is no message")
for line in sys.stdin:
    message = json.loads(line)
    if "id" in message and "method" in message:
        send(answer(message))
