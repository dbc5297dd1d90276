"""A download from a server on this machine, with and without the allowlist's proxy."""

import ssl
import threading
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

from speed.bench import BACKENDS, SMALL, Bench
from speed.figures import Figure, Race, target

MEGABYTE = bytes(10**6)


class Zeros(BaseHTTPRequestHandler):
    """The path is the number of megabytes."""

    def do_GET(self) -> None:
        megabytes = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", str(megabytes * len(MEGABYTE)))
        self.end_headers()
        for _ in range(megabytes):
            self.wfile.write(MEGABYTE)

    def log_message(self, format: str, *args: object) -> None:
        pass


def download(bench: Bench) -> Iterator[Figure]:
    project, megabytes = bench.source_tree(SMALL), 500 * bench.scale
    bench.shell("openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout tls.key -out tls.crt", bench.home)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(bench.home / "tls.crt", bench.home / "tls.key")
    with HTTPServer(("127.0.0.1", 0), Zeros) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        curl = ["curl", "--fail", "--silent", "--insecure", "-o", "/dev/null", f"https://{address}/{megabytes}"]
        contenders = {"direct": partial(bench.time, curl, project)}
        for backend in BACKENDS:
            contenders[backend] = partial(bench.time, [*bench.jail(backend, "--allow-domain", address), *curl], project)
        race = Race("download", bench.seconds).run(contenders)
        server.shutdown()
    for who in race.times:
        amount, speed = f"{megabytes / race.median(who):.0f} MB/s", race.median("direct") / race.median(who)
        goal = "" if who == "direct" else target("at least 0.8", speed >= 0.8)
        yield Figure(race.measure, who, len(race.counted(who)), amount, speed, goal)
