"""The command, as a function call or a process, and a scripted service for it to talk to."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import uvicorn

from app.hosting.application import create_app
from harness.processes import wait_until
from optbench.client import connection

LAUNCHER = (
    "import sys; from optbench.cli import main; from optbench.client import connection; "
    "connection.DEFAULT_URL = sys.argv.pop(1); sys.exit(main())"
)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def row(self, start):
        """The words of the one line of stdout that begins so."""
        [line] = [line for line in self.out.splitlines() if line.strip().startswith(start)]
        return line.split()


class Running(subprocess.Popen):
    """`optbench ARGUMENTS`, with this process's stand-in for the default URL."""

    def __init__(self, *arguments, **how):
        command = [sys.executable, "-c", LAUNCHER, connection.DEFAULT_URL, *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        super().__init__(command, **pipes | how, text=True, start_new_session=True)

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)

    def outcome(self):
        out, err = self.stdout.read(), self.stderr.read()
        return Outcome(self.wait(), out, err)


def read_until(stream, wanted):
    seen = ""
    while wanted not in seen:
        line = stream.readline()
        assert line, f"{wanted!r} never came, after:\n{seen}"
        seen += line
    return seen


class Listening:
    """A `Scripted` service on a real port, which it keeps across restarts."""

    def __init__(self, scripted):
        self._app = create_app(scripted.service)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.start()

    def start(self):
        # No lifespan, so no janitor: it would take scripted jobs for a dead worker's.
        config = uvicorn.Config(
            self._app, lifespan="off", log_config=None, ws="none", timeout_graceful_shutdown=0.01
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket.dup()],))
        self._thread.start()
        wait_until(lambda: self._server.started, pause=0.005)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    @contextmanager
    def down(self):
        """Meanwhile, `hang_up()` waits for a client and drops it."""
        self.stop()
        try:
            yield self._hang_up
        finally:
            self.start()

    def _hang_up(self):
        self._socket.settimeout(60)
        self._socket.accept()[0].close()

    def close(self):
        self.stop()
        self._socket.close()


@contextmanager
def stand_in(answer):
    """The URL of a server that replies `answer(request)`: a status and a body, or None to drop."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := answer(self):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(reply[1])

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def play_study(api, study_id, score):
    """Finish each of a study's jobs with the keywords that `score(spec)` gives."""
    while queued := api.get("/jobs", study=study_id, status="queued")["jobs"]:
        for job in reversed(queued):
            api.finish(job["id"], **score(job["spec"]))
