"""The page's addresses. All lie under the secret, and answer only to the page itself."""

import io
import mimetypes
import secrets
from pathlib import Path
from typing import Any

import flask
import pandas as pd
from flask import abort, request
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import HTTPException

from ssl_prob.app.page import views
from ssl_prob.app.page.address import HOST
from ssl_prob.app.page.refitting import Refitter
from ssl_prob.app.page.saving import Saver
from ssl_prob.app.page.session import Conflict, Session
from ssl_prob.app.page.views import Filter, Json
from ssl_prob.app.page.worker import Worker
from ssl_prob.app.predict import predictions_csv
from ssl_prob.app.report.outputs import shown_predictions
from ssl_prob.features.pretrained.images import open_image

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
LONGEST_SIDE = 1600  # of an image, in pixels
_WITHHELD = "This row was drawn at random to measure the model, so the guess stays hidden until you have answered."
_NO_MODEL = "There is no model yet. It takes labels of two classes, and a moment to fit."


def page_app(secret: str, session: Session, refitter: Refitter, saver: Saver, explain: Worker) -> flask.Flask:
    app = _guarded(secret)
    page, data = flask.Blueprint("page", __name__, "static", ""), session.data

    def known(id_: Any) -> str:
        return id_ if isinstance(id_, str) and id_ in data.rows else abort(404, f"No row has the id {id_!r}.")

    def guessable() -> str:
        id_ = known(request.args["id"])
        return abort(409, _WITHHELD) if session.pool.withheld[data.index.position[id_]] else id_

    def predictions() -> pd.DataFrame:
        table = refitter.outcome and shown_predictions(session.history, data, refitter.outcome)
        return abort(404, _NO_MODEL) if table is None else table

    @page.get("/")
    def index() -> flask.Response:
        return page.send_static_file("index.html")

    @page.get("/state")
    def state() -> Json:
        with session.lock:
            return views.labeling(session) | {
                "progress": refitter.advice and views.progress(refitter.advice),
                "fits": refitter.n_fits,
                "fitting": refitter.behind,
                "step": refitter.step,
                "problems": [*saver.problems, *refitter.problems, *saver.remarks],
            }

    @page.post("/answer")
    def answer() -> Json:
        body = _body()
        if not (body.get("skip") or isinstance(body["names"], list)):
            abort(400, "The names must be a list.")
        with session.lock:
            session.answer(known(body["id"]), _act(body), None if body.get("skip") else body["names"])
            return state()

    @page.post("/undo")
    def undo() -> Json:
        body = _body()
        with session.lock:
            session.undo(_act(body))
            return state()

    @page.post("/class")
    def new_class() -> Json:
        name = str(_body()["name"])
        with session.lock:
            return {"added": session.add_class(name)} | state()

    @page.get("/row")
    def row() -> Json:
        return views.row(session, known(request.args["id"]))

    @page.get("/image")
    def image() -> flask.Response:
        path = data.image(known(request.args["id"]), request.args["column"]) or abort(404, "That is no image.")
        return flask.Response(_as_jpeg(path), mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @page.get("/guess")
    def guess() -> list[Json]:
        id_ = guessable()
        return views.guess(predictions(), id_)

    @page.get("/answers")
    def answers() -> Json:
        return views.past_answers(session, _filter(), _start())

    @page.get("/doubts")
    def doubts() -> Json:
        return views.doubts(session, refitter.outcome.findings["doubtful"] if refitter.outcome else [])

    @page.get("/predictions")
    def predicted() -> Json:
        return views.predicted(session, predictions(), _filter(), _start())

    @page.get("/predictions.csv")
    def download() -> flask.Response:
        content = predictions_csv(views.filtered(session, predictions(), _filter()))
        return flask.Response(content, mimetype="text/csv", headers={"Content-Disposition": "attachment"})

    @page.get("/reasons")
    def reasons() -> Json:
        id_ = guessable()
        found = explain(id_, request.args["name"], [row for row in session.history.labels if row in data.rows])
        return views.reasons(session, id_, found)

    app.register_blueprint(page, url_prefix=f"/{secret}")
    return app


def _guarded(secret: str) -> flask.Flask:
    mimetypes.add_type("text/javascript", ".js")  # the registry of Windows may call it plain text
    app = flask.Flask(__name__, static_folder=None)
    # Another site may point its own name at 127.0.0.1. Any port will do, so that one can be forwarded.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**20)

    @app.before_request
    def admit() -> None:
        if request.headers.get("Origin") not in (None, f"http://{request.host}"):
            abort(403, "Only the page itself may ask this.")
        if not secrets.compare_digest(request.path.split("/")[1].encode(), secret.encode()):
            abort(403, "Open the whole address that ssl-prob label has printed. It is new at each start.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def refuse(error: Exception) -> flask.Response:
        if isinstance(error, HTTPException):
            return flask.Response(error.description, error.code, mimetype="text/plain")
        if isinstance(error, OSError):
            message = f"Not saved: {error.strerror}. Make room in the work folder, or mend it, and answer again."
            return flask.Response(message, 507, mimetype="text/plain")
        return flask.Response(str(error), 409 if isinstance(error, Conflict) else 400, mimetype="text/plain")

    for kind in (HTTPException, ValueError, OSError):
        app.register_error_handler(kind, refuse)
    return app


def _body() -> MultiDict[str, Any]:
    """A key that is missing from it ends the request with status 400."""
    body = request.get_json()
    return MultiDict(list(body.items())) if isinstance(body, dict) else abort(400, "Send a JSON object.")


def _act(body: MultiDict[str, Any]) -> int:
    act = body["was"].get("act") if isinstance(body["was"], dict) else None
    return act if isinstance(act, int) else abort(400, "Say how the row was.")


def _as_jpeg(path: Path) -> bytes:
    """As the encoder sees it. A browser could not show every format, and a file that is no image is refused."""
    image, content = open_image(path), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(content, "JPEG", quality=92, subsampling=0)
    return content.getvalue()


def _filter() -> Filter:
    return Filter(*(request.args.get(name, "") for name in Filter._fields))


def _start() -> int:
    return max(request.args.get("start", 0, int), 0)
