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
FETCH_EACH = """
import sys
from eartune.errors import EartuneError
from eartune.recognizers.families import read_model_limits
from eartune.recognizers.model_files import fetch_model
for name in sys.argv[1:]:
    for fetch in (fetch_model, read_model_limits):
        try:
            fetch(name)
        except EartuneError as error:
            print(error)
"""
# The hub's status, error code and message for each of these models, and the fix to be named.
REFUSALS = {
    "lab/gated": (401, "GatedRepo", "Access to model lab/gated is restricted", "ask for access"),
    "lab/private": (401, "", "Invalid username or password", "if it is private, run `hf auth"),
    "lab/mistyped": (404, "RepoNotFound", "Repository not found", "Check the name"),
    "lab/expired": (401, "", "Invalid credentials in Authorization header", "set HF_TOKEN"),
    "lab/forbidden": (403, "", "Please enable access to gated repositories", "set HF_TOKEN"),
    "lab/disabled": (403, "", "Access to this resource is disabled", "Choose another model"),
    "lab/moved-on": (404, "RevisionNotFound", "Invalid rev id: main", "Set model.revision"),
    "lab/empty": (404, "EntryNotFound", "Entry not found", "It has no config.json"),
}


class Mirror(BaseHTTPRequestHandler):
    """As some do, it reports a commit for the model whose files it can't list."""

    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        if refusal := REFUSALS.get(path[1:].partition("/resolve/")[0]):
            return self.refuse(*refusal[:3])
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
        return None

    def refuse(self, status, code, message):
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Error-Message", f"{message}.")
        self.send_header("Content-Length", "0")
        self.end_headers()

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
    def run(program=FETCH, *arguments):
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{mirror.server_port}", "HF_HOME": str(tmp_path)}
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | hub
        done = subprocess.run(
            [sys.executable, "-c", program, *arguments],
            env=environment,
            capture_output=True,
            text=True,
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


def test_a_refusal_gives_the_hubs_reason_and_the_fix(fetch):
    lines = iter(fetch(FETCH_EACH, *REFUSALS, "no/such/folder").splitlines())
    for name, (status, _, message, fix) in REFUSALS.items():
        for line in (next(lines), next(lines)):
            assert name in line
            assert f"The hub answered {status} ({message})." in line
            assert fix in line
    assert "Check the name or the path" in next(lines)
