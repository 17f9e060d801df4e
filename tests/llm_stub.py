"""A chat-completions server on loopback, which misbehaves when a test tells it to."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import TOPICS

HANG = object()


@dataclass
class Reply:
    status: int
    body: str = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    body: dict
    headers: dict
    arrived: float

    @property
    def task(self):
        """The data of the question, or None for the request that only checks the server."""
        content = self.body["messages"][-1]["content"]
        return json.loads(content) if content.startswith("{") else None


def refusal(status, message="no", code=None, headers=None):
    return Reply(status, json.dumps({"error": {"message": message, "code": code}}), headers or {})


def right_answer(task):
    if task is None:
        return {"word": "ok", "numbers": [1]}
    if "labels" not in task:
        return {"name": f"about {task['clauses'][0]}", "summary": "They are alike."}
    return {
        label: [
            int(number)
            for number, text in task["clauses"].items()
            if any(word in text for word in TOPICS[label])
        ]
        for label in task["labels"]
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stub = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(body, headers, time.monotonic())
        stub.requests.append(request)
        reply = stub.to_everything or (request.task and stub.answer(request.task))
        if reply is HANG:
            stub.closing.wait()
            return
        if not isinstance(reply, Reply):
            answer = reply or right_answer(request.task)
            content = answer if isinstance(answer, str) else json.dumps(answer)
            reply = Reply(200, json.dumps({"choices": [{"message": {"content": content}}]}))
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {"Content-Type": "application/json", **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body.encode())

    def log_message(self, *_):
        pass


class Stub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--endpoint", self.url, "--llm", "stub"]
        self.requests = []
        self.closing = threading.Event()
        self.to_everything = None
        # Gives a Reply, HANG, the content of an answer, or None for the right answer.
        self.answer = lambda task: None

    @property
    def asked(self):
        return [request for request in self.requests if request.task]


@contextmanager
def running():
    with Stub() as stub:
        threading.Thread(target=stub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield stub
        finally:
            stub.closing.set()
            stub.shutdown()
