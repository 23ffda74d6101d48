"""A chat endpoint on loopback that answers from a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def events(*chunks, done=True):
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n" * done
    return 200, {"content-type": "text/event-stream"}, body


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def says(text, finish="stop", tokens=(1000, 500), **more):
    usage = [{"choices": [], "usage": {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}}] if tokens else []
    return events(delta(content=text[:9], **more), delta(content=text[9:]), delta(finish), *usage)


def error(status, message, headers=None, **fields):
    body = json.dumps({"error": {"message": message, **fields}})
    return status, {"content-type": "application/json", "retry-after": "0", **(headers or {})}, body


class Server:
    """Each step is (status, headers, body), or a function that returns one. The last step repeats."""

    def __init__(self, *steps):
        self.steps, self.requests, self.keys = list(steps), [], []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                outer.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
                outer.keys.append(self.headers["authorization"])
                step = outer.steps.pop(0) if len(outer.steps) > 1 else outer.steps[0]
                status, headers, body = step() if callable(step) else step
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *args: None  # clients that tests kill
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *args):
        self._server.shutdown()
        self._server.server_close()
