"""Downloading a model, from a mirror of the hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

COMMIT, UNLISTED_COMMIT = "a" * 40, "b" * 40
FETCH = """
from eartune.recognizers.model_files import fetch_model
files = fetch_model("lab/model")
print(files.revision, *sorted(path.name for path in files.folder.iterdir()))
"""


class Mirror(BaseHTTPRequestHandler):
    """As some do, it reports a commit for the model whose files it can't list."""

    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        body = files.get(path.rpartition("/")[2]) if "/resolve/" in path else None
        if path.endswith(f"/tree/{COMMIT}"):
            listing = [
                {"type": "file", "path": name, "size": len(content), "oid": name}
                for name, content in files.items()
            ]
            body = json.dumps(listing)
        elif path.endswith("/revision/main"):
            body = json.dumps({"id": "lab/model", "sha": UNLISTED_COMMIT})
        content = (body or "").encode()
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files = {"config.json": "{}", "pytorch_model.bin": "pickled", "model.py": "code"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(mirror, tmp_path):
    def run():
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{mirror.server_port}", "HF_HOME": str(tmp_path)}
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | hub
        done = subprocess.run(
            [sys.executable, "-c", FETCH], env=environment, capture_output=True, text=True
        )
        return done.stdout.strip() or done.stderr

    return run


def test_only_the_safest_weights_are_fetched_and_then_need_no_hub(mirror, fetch):
    mirror.files["model.safetensors"] = "safe"
    assert fetch() == f"{COMMIT} config.json model.safetensors"
    mirror.files.clear()
    assert fetch() == f"{COMMIT} config.json model.safetensors"


def test_pickled_weights_are_fetched_if_there_are_no_others(fetch):
    assert fetch() == f"{COMMIT} config.json pytorch_model.bin"


def test_a_model_without_weights_is_refused(mirror, fetch):
    del mirror.files["pytorch_model.bin"]
    assert "has no PyTorch weights" in fetch()
