"""Enough of W&B's server, on loopback, for a run to start, resume and upload."""

import gzip
import json
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from lightning.pytorch import Callback

PROJECT = {"id": "1", "name": "eartune", "entity": {"id": "1", "name": "lab"}}


@dataclass
class StoredRun:
    settings: dict = field(default_factory=dict)  # what the client has sent about it
    history: list[str] = field(default_factory=list)
    summary: str = "{}"
    exit_codes: list[int] = field(default_factory=list)

    def curve(self, key):
        rows = [row for row in map(json.loads, self.history) if key in row]
        return [(row["trainer/global_step"], row[key]) for row in rows]


class WandbServer(ThreadingHTTPServer):
    """It is down while the file `outage` exists, which a run in another process can bring about."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.outage = folder / "outage"
        self.hangs_when_down = False  # like a firewall that drops packets
        self.runs = defaultdict(StoredRun)
        self.deleted_ids = set()
        self.artifact_files = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def overrides(self):
        return [
            "logger=wandb",
            "logger.wandb.mode=online",
            f"+logger.wandb.settings.base_url={self.url}",
            f"+logger.wandb.settings.api_key={'0' * 40}",
        ]

    def outage_at(self, hook):
        return f"+callbacks.outage={{_target_:{__name__}.Outage,file:'{self.outage}',hook:{hook}}}"

    def handle_error(self, request, client_address):
        """Say nothing of clients that have given up."""

    def query(self, operation, given):
        if operation == "UpsertBucket":
            return {"upsertBucket": {"bucket": self._upsert(given), "inserted": True}}
        if operation == "RunResumeStatus":
            return {"model": {**PROJECT, "bucket": self._resume_status(given["name"])}}
        if operation == "CreateRunFiles":
            files = [{"name": name, **self._upload_place} for name in given["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if operation == "CreateArtifactFiles":
            names = [file["name"] for file in given.get("input", given)["artifactFiles"]]
            self.artifact_files += names
            edges = [{"node": {**self._upload_place, "artifact": {"id": "1"}}} for _ in names]
            return {"createArtifactFiles": {"files": {"edges": edges}}}
        manifest = {"id": "1", "file": {"id": "1", **self._upload_place}}
        artifact = {"artifact": {"id": "1", "state": "PENDING", "artifactSequence": {}}}
        return {
            "CreateArtifact": {"createArtifact": artifact},
            "CreateArtifactManifest": {"createArtifactManifest": {"artifactManifest": manifest}},
            "CommitArtifact": {"commitArtifact": artifact},
            "ArtifactType": {"project": None},
            "Viewer": {"viewer": {"id": "1", "entity": "lab", "teams": {"edges": []}}},
        }.get(operation, {})

    def stream(self, run_id, chunk):
        run, files = self.runs[run_id], chunk.get("files") or {}
        if lines := files.get("wandb-history.jsonl"):
            run.history[lines["offset"] :] = lines["content"]
        if lines := files.get("wandb-summary.json"):
            run.summary = lines["content"][-1]
        if chunk.get("complete"):
            run.exit_codes.append(chunk["exitcode"])

    @property
    def _upload_place(self):
        return {"uploadUrl": f"{self.url}/upload", "uploadHeaders": []}

    def _upsert(self, given):
        run_id = given.get("name") or given["id"]
        self.runs[run_id].settings |= {key: value for key, value in given.items() if value}
        return {"id": run_id, "name": run_id, "project": PROJECT}

    def _resume_status(self, run_id):
        if run := self.runs.get(run_id):
            return {
                "id": run_id,
                "name": run_id,
                "config": run.settings.get("config", "{}"),
                "wandbConfig": '{"t": 1}',
                "summaryMetrics": run.summary,
                "historyLineCount": len(run.history),
                "historyTail": json.dumps(run.history[-1:]),
                "logLineCount": 0,
                "eventsLineCount": 0,
                "eventsTail": "[]",
            }
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        status, answer = HTTPStatus.OK, {}
        if server.outage.exists():
            time.sleep(300 if server.hangs_when_down else 0)
            status = HTTPStatus.SERVICE_UNAVAILABLE
        elif self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
            given = request.get("variables") or {}
            if operation == "UpsertBucket" and given.get("name") in server.deleted_ids:
                status, answer = HTTPStatus.CONFLICT, {"errors": [{"message": "it was deleted"}]}
            else:
                answer = {"data": server.query(operation, given)}
        elif self.path.endswith("/file_stream"):
            server.stream(self.path.split("/")[-2], json.loads(body))
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


class Outage(Callback):
    """Takes the server down when training reaches `hook`."""

    def __init__(self, file, hook):
        setattr(self, hook, lambda *_: Path(file).touch())
