"""The server of `ssl-prob label`, with no second process. A refit runs only when the test says so."""

import contextlib
import logging
import threading
from unittest import mock

from werkzeug.serving import make_server

from ssl_prob.app import opening
from ssl_prob.app.options import Options
from ssl_prob.app.page import serve


class Inline:
    """A worker in this process. `meanwhile` happens after it has taken its question, and before it replies."""

    step = ""

    def __init__(self, prepare, work):
        self.work, self.meanwhile = work, lambda: None

    def __call__(self, *arguments):
        result = self.work(lambda step: None, *arguments)
        self.meanwhile()
        return result

    def close(self):
        pass


class Page:
    def __init__(self, parts, truth):
        self.parts, self.truth, self.client = parts, truth, parts.app.test_client()

    def get(self, path, **query):
        return self.client.get(f"/secret/{path}", query_string=query)

    def post(self, path, row, **body):
        return self.client.post(f"/secret/{path}", json={"id": row["id"], "was": row["said"], **body})

    def change(self, path, **body):
        """Of the classes."""
        return self.client.post(f"/secret/{path}", json=body)

    def ids(self, path, **query):
        return [row["id"] for row in self.get(path, n=10_000, **query).json["rows"]]

    @property
    def keys(self):
        return {each["name"]: each["key"] for each in self.state["classes"]}

    @property
    def state(self):
        return self.get("state").json

    def answer(self, n=1):
        rows = []
        for _ in range(n):
            rows.append(row := self.state["row"])
            assert self.post("answer", row, names=self.truth[row["id"]].split(";")).status_code == 200
        return [row["id"] for row in rows]

    def refit(self, meanwhile=0):
        self.parts.updater._worker.meanwhile = lambda: self.answer(meanwhile)
        self.parts.updater.refit()
        assert not self.state["problems"]
        return self.parts.updater.last.advice

    @contextlib.contextmanager
    def listening(self):
        """Gives the address for a browser."""
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self.parts.app, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.port}/secret/"
        finally:
            server.shutdown()
            server.server_close()


@contextlib.contextmanager
def opened(job, killed=False, model="gaussian", by="", **options):
    """A job's page. If it is left `killed`, nothing is written on the way out."""
    job.table.to_csv(job.path, index=False)
    asked = opening.Job(job.path, job.out, Options("pet", "tag", **options), model, by=by)
    with mock.patch.object(serve, "Worker", Inline), serve.assembled(asked, "secret", lambda step: None, None) as parts:
        yield Page(parts, job.truth)
        if killed:
            parts.saver.save = parts.updater.close = lambda: None
