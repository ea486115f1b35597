"""Serves a stored model over HTTP, from several processes that each have several threads.

    python examples/serve.py MODEL.compiled [--port 8000] [--workers 2]

POST an .npz file of the inputs, and get one of the outputs. It needs a system that can fork.
"""

import argparse
import io
import multiprocessing
import signal
import sys
import zipfile
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

import onnx_norm.backend


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            feeds = dict(np.lib.npyio.NpzFile(io.BytesIO(body)))
            outputs = self.server.model.run(feeds)
        except (onnx_norm.InputError, ValueError, zipfile.BadZipFile) as error:
            self.answer(HTTPStatus.BAD_REQUEST, f"{error}\n".encode())
            return
        names = self.server.model.output_names
        np.savez(archive := io.BytesIO(), **dict(zip(names, outputs, strict=True)))
        self.answer(HTTPStatus.OK, archive.getvalue())

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()

    server = ThreadingHTTPServer(("127.0.0.1", given.port), Handler)
    try:
        # Concurrent requests fill the cores, so each call takes one.
        server.model = onnx_norm.backend.load(given.model, threads=1)
    except onnx_norm.InputError as error:
        sys.exit(f"error: {error}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Daemons end with their parent's exit.
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=server.serve_forever, daemon=True) for _ in range(given.workers)]
    for worker in workers:
        worker.start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
