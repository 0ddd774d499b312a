"""A stand-in for Dataflow's REST interface. It keeps the jobs that it is sent, and runs nothing by itself."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from google.cloud.dataflow_v1beta3 import JobState


class Service(ThreadingHTTPServer):
    """`on_submit(job)` gives the state that the job then has, or raises `PermissionError` to refuse it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://localhost:{self.server_port}"  # Beam speaks REST only to this name.
        self.jobs = []
        self.state = None
        self.requests = []
        self.refuses_to_answer = lambda path: False
        self.on_submit = lambda job: "JOB_STATE_DONE"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        job = self._body()
        try:
            self.server.state = self.server.on_submit(job)
        except PermissionError as error:
            return self._reply({"error": {"code": 403, "message": str(error)}}, 403)
        self.server.jobs.append(job)
        self._reply_with_job()

    def do_PUT(self):
        self.server.state = JobState(self._body()["requestedState"]).name
        self._reply_with_job()

    def do_GET(self):
        if self.server.refuses_to_answer(urlsplit(self.path).path):
            return self._reply({"error": {"code": 403, "message": "the token has expired"}}, 403)
        if urlsplit(self.path).path.endswith(("/messages", "/metrics")):
            return self._reply({})
        self._reply_with_job()

    def _body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def _reply_with_job(self):
        self._reply({"id": f"job-{len(self.server.jobs)}", "currentState": self.server.state})

    def _reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        self.server.requests.append(self.requestline)


@contextmanager
def dataflow_service():
    with Service() as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
