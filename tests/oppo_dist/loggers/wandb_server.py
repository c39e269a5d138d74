"""A stand-in for W&B's server on loopback, with the few requests that its real client makes for a run's history."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer:
    def __init__(self):
        self.histories = {}  # The lines of each run's history, by its id.
        self.received = bytearray()  # Every request's path and body.
        self.deleted = set()
        self.before_history = lambda: None
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
                stand_in.received += self.path.encode() + body
                status, answer = stand_in._answer(self.path, body)
                data = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_PUT = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {"WANDB_MODE": "online", "WANDB_BASE_URL": self.url, "WANDB_API_KEY": "0" * 40}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def history(self, run_id):
        """Every (step, name, value), as `table_history` gives them."""
        rows = map(json.loads, self.histories[run_id])
        return sorted((row["_step"], key, repr(float(row[key]))) for row in rows for key in row if key[0] != "_")

    def _answer(self, path, body):
        if path == "/graphql":
            request = json.loads(body)
            return self._query(request["query"], request.get("variables") or {})
        if path.endswith("/file_stream"):
            run_id = path.split("/")[-2]
            if run_id in self.deleted:
                return 404, {"error": "run not found"}
            if chunk := (json.loads(body).get("files") or {}).get("wandb-history.jsonl"):
                self.before_history()
                self.histories[run_id][chunk["offset"] :] = chunk["content"]
        return 200, {}

    def _query(self, query, variables):
        run_id = variables.get("name")
        if "upsertBucket" in query:
            if run_id in self.deleted:
                message = f"run {run_id} was previously created and deleted; try a new run id"
                return 409, {"errors": [{"message": message, "path": ["upsertBucket"]}], "data": {"upsertBucket": None}}
            if run_id is not None:
                self.histories.setdefault(run_id, [])
            return 200, {"data": {"upsertBucket": {"bucket": self._run(run_id or variables["id"]), "inserted": True}}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in variables["files"]]
            return 200, {"data": {"createRunFiles": {"runID": "run", "uploadHeaders": [], "files": files}}}
        if "historyTail" in query:
            exists = run_id in self.histories and run_id not in self.deleted
            return 200, {"data": {"model": {"bucket": self._run(run_id) if exists else None}}}
        if "run(name:" in query:
            return 200, {"data": {"project": {"run": None if run_id in self.deleted else self._run(run_id)}}}
        viewer = {"id": "tests", "entity": "tests", "username": "tests", "flags": "{}", "teams": {"edges": []}}
        viewer |= {"name": "tests", "email": None, "admin": False, "deletedAt": None, "apiKeys": {"edges": []}}
        return 200, {"data": {"viewer": viewer, "serverInfo": {"features": []}}}

    def _run(self, run_id):
        lines = self.histories.get(run_id, [])
        return {
            "id": run_id,
            "name": run_id,
            "project": {"id": "project", "name": "oppo-dist", "entity": {"id": "tests", "name": "tests"}},
            "config": "{}",
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": lines[-1] if lines else "{}",
            "historyLineCount": len(lines),
            "historyTail": json.dumps(lines[-1:]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }
