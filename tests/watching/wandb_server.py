"""As much of W&B's service as its client needs, on loopback. It keeps what it is sent."""

import gzip
import http.server
import json
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(data) if self.headers.get("Content-Encoding") == "gzip" else data

    def answer(self, value):
        data = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_PUT(self):
        self.server.files[self.path.removeprefix("/upload/")] = self.body()
        self.answer({})

    def do_POST(self):
        message = json.loads(self.body())
        self.server.authorizations.add(self.headers.get("Authorization"))
        if self.path.endswith("/file_stream"):
            lines = message.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.history.setdefault(self.path.split("/")[-2], []).extend(
                map(json.loads, lines)
            )
            if message.get("complete"):
                self.server.exit_codes.append(message.get("exitcode", 0))
            self.answer({"exitcode": None, "limits": {}})
        else:
            self.answer(
                {"data": self.server.resolve(message["query"], message.get("variables") or {})}
            )

    def log_message(self, *_):
        pass


class Service(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.history, self.files, self.authorizations = {}, {}, {}, set()
        self.exit_codes = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def resolve(self, query, given):
        if "upsertBucket" in query:
            name = given.get("name") or given["id"]
            run = self.runs.setdefault(name, {})
            run.update({key: value for key, value in given.items() if value is not None})
            project = {
                "id": "p",
                "name": run.get("project"),
                "entity": {"id": "e", "name": run.get("entity") or "me"},
            }
            bucket = {
                "id": name,
                "name": name,
                "displayName": run.get("displayName"),
                "config": run.get("config"),
                "project": project,
            }
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "createRunFiles" in query:
            files = [
                {"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in given["files"]
            ]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "historyTail" in query:
            return {"model": {"id": "p", "name": "p", "bucket": self.resumed(given["name"])}}
        viewer = {
            "id": "u",
            "entity": "me",
            "username": "me",
            "flags": "{}",
            "teams": {"edges": []},
        }
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def resumed(self, name):
        if name not in self.runs:
            return None
        lines = self.history.get(name, [])
        return {
            "id": name,
            "name": name,
            "config": self.runs[name].get("config", "{}"),
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": "{}",
            "historyTail": json.dumps([json.dumps(line) for line in lines[-1:]]),
            "eventsTail": "[]",
            "historyLineCount": len(lines),
            "eventsLineCount": 0,
            "logLineCount": 0,
        }
