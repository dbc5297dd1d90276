"""A forge and a package registry on loopback, over HTTPS and plain HTTP on one port. Also a proxy that leads to itself.

Usage: server.py FOLDER TOKEN. All but /open/ wants the token. Each request is appended to FOLDER/requests.
"""

import base64
import gzip
import json
import os
import socket
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

FOLDER, TOKEN = Path(sys.argv[1]), sys.argv[2]
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(FOLDER / "server.pem")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        if self.request.recv(1, socket.MSG_PEEK) == b"\x16":
            self.request = TLS.wrap_socket(self.request, server_side=True)
        super().setup()

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.setup()
        self.close_connection = False

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, body, status=200, headers=()):
        kind = [("Content-Type", "application/json")] if isinstance(body, dict) and not headers else []
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in [*kind, *headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def answer(self):
        body, login = self.body(), self.headers["Authorization"] or self.headers["X-Api-Key"] or ""
        if login.startswith("Basic "):
            login = base64.b64decode(login[6:]).decode()
        if b"__type" in body:
            return self.reply({"data": {}})
        with open(FOLDER / "requests", "a") as log:
            log.write(f"{self.command} {self.path} {login.replace(TOKEN, 'TOKEN')}\n")
        path, _, query = unquote(self.path).partition("?")
        file = FOLDER / "files" / path.lstrip("/")
        if TOKEN not in login and not path.startswith("/open/"):
            self.reply(b"who are you?\n", 401, [("WWW-Authenticate", 'Basic realm="test"')])
        elif path.endswith("/echo"):
            self.reply(str(self.headers).encode(), headers=[("X-Echo", self.headers["Authorization"]), ("Set-Cookie", "session=1")])
        elif path.endswith("/zipped"):
            self.reply(gzip.compress(str(self.headers).encode()), headers=[("Content-Encoding", "gzip")])
        elif path.endswith("/graphql"):
            self.reply({"data": graphql(json.loads(body))})
        elif "/info/lfs/" in path:
            self.lfs(path, body)
        elif path.startswith("/git/"):
            self.git(path, query, body)
        elif (file / "index.html").is_file():
            self.reply((file / "index.html").read_bytes(), headers=[("Content-Type", "text/html")])
        elif file.is_file():
            self.reply(file.read_bytes())
        else:
            self.reply(b"served\n", 404 if path.startswith("/packages/") else 200)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def git(self, path, query, body):
        variables = {
            "GIT_PROJECT_ROOT": str(FOLDER), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "dev", "PATH_INFO": path,
            "QUERY_STRING": query, "REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "", "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(body, int(headers.pop("Status", "200")[:3]), headers.items())

    def lfs(self, path, body):
        file = FOLDER / "lfs" / path.rsplit("/", 1)[1]
        if file.name == "batch":
            asked, base = json.loads(body), f"https://{self.headers['Host']}{path.rsplit('/', 1)[0]}"
            objects = [it | {"actions": {asked["operation"]: {"href": f"{base}/{it['oid']}"}}} for it in asked["objects"]]
            self.reply({"objects": objects}, headers=[("Content-Type", "application/vnd.git-lfs+json")])
        elif self.command == "PUT":
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(body)
            self.reply(b"")
        else:
            self.reply(file.read_bytes()) if file.is_file() else self.reply(b"", 404)

    def log_message(self, *_):
        pass


def graphql(request):
    variables = request["variables"]
    if "input" in variables:
        return {"createPullRequest": {"pullRequest": {"id": "P", "url": f"https://forge.test/{variables['input']['repositoryId']}/1"}}}
    if "headRefName" in variables:
        return {"repository": {"pullRequests": {"nodes": []}, "defaultBranchRef": {"name": "main"}}}
    owner, name = variables["owner"], variables["name"]
    about = {"owner": {"login": owner}, "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}}
    return {"repository": {"id": f"{owner}-{name}", "name": name, **about}}


class Server(ThreadingHTTPServer):
    # npm connects many times at once, and a connection past the queue is retried only after a second.
    request_queue_size = 128


server = Server(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
