"""An embeddings server. It prints its port. A vector counts two topics, in the order that the file `topics` has."""

import http.server
import json
import pathlib


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        if any("unembeddable" in text for text in texts):
            self.send_error(400)
            return
        topics = [line.split() for line in pathlib.Path("topics").read_text().splitlines()]
        with open("embedded", "a") as log:
            log.writelines(text.replace("\n", " ") + "\n" for text in texts)
        data = [
            {"index": index, "embedding": [0.01 + sum(word in text for word in topic) for topic in topics]}
            for index, text in enumerate(texts)
        ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data[::-1]}).encode())


server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
