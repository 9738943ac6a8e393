"""The page's addresses. All lie under the secret, and answer only to the page itself."""

import io
import mimetypes
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flask
import pandas as pd
from flask import abort, request
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import HTTPException

from ssl_prob.app.export import export_bytes, usual_suffix
from ssl_prob.app.opening import Work
from ssl_prob.app.page import lists, views
from ssl_prob.app.page.address import HOST
from ssl_prob.app.page.lists import Filter
from ssl_prob.app.page.refitting import LastFit, Updater
from ssl_prob.app.page.saving import Saver
from ssl_prob.app.page.session import Conflict, Session, Unconfirmed
from ssl_prob.app.page.views import Json
from ssl_prob.app.page.worker import Worker
from ssl_prob.app.report.outputs import advice_of, answers_digest, report_bytes, shown_predictions
from ssl_prob.app.workspace.folder import MODEL
from ssl_prob.app.workspace.following import class_name
from ssl_prob.app.workspace.log import LISTS
from ssl_prob.features.cells import fold
from ssl_prob.features.pretrained.images import open_image

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# The report has its styles within it, and no script.
REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
LONGEST_SIDE = 1600  # of an image, in pixels
PAGE = 50  # rows of a list
FORMATS = {".csv": "CSV", ".xlsx": "Excel", ".parquet": "Parquet", ".jsonl": "JSON Lines", ".ris": "RIS"}
_WITHHELD = "This row was drawn at random as a test, so the guess stays hidden until you have answered."
_NEW_MODEL = "The model has just been fitted again, and the list has changed with it. Look at it, and ask once more."


def page_app(secret: str, work: Work, session: Session, updater: Updater, saver: Saver, explain: Worker) -> flask.Flask:
    app = _guarded(secret)
    page = flask.Blueprint("page", __name__, "static", "")
    formats = _formats(usual_suffix(work.job.path))

    def state() -> Json:
        last = updater.last
        behind = updater.behind
        return views.labeling(session) | {
            "progress": last and views.progress(last.advice, session.keys),
            "model": last.number if last else 0,
            "predicts": last is not None and last.outcome.predictions is not None,
            "unlike": bool(last and last.advice["new_rows"]),
            "formats": formats,
            "fits": updater.n_fits,
            "fitting": behind,
            "freshness": updater.freshness(behind),
            "problems": [*saver.problems, *updater.problems, *saver.remarks],
        }

    _add_acts(page, session, state)
    _add_rows(page, session)
    _add_results(page, work, session, updater, explain)
    app.register_blueprint(page, url_prefix=f"/{secret}")
    return app


def _add_acts(page: flask.Blueprint, session: Session, state: Callable[[], Json]) -> None:
    """Each replies with the state that it leaves."""

    @page.get("/state")
    def standing() -> Json:
        with session.lock:
            return state()

    @page.post("/answer")
    def answer() -> Json:
        body = _body()
        if not (body.get("skip") or isinstance(body["names"], list)):
            abort(400, "The names must be a list.")
        names = None if body.get("skip") else body["names"]
        with session.lock:
            session.answer(_known(session, body["id"]), _act(body), names, str(body.get("note", "")))
            return state()

    @page.post("/undo")
    def undo() -> Json:
        act = _act(_body())
        with session.lock:
            undone = views.act_in_words(session, act) if act == session.last_act() else None
            session.undo(act)
            return {"undone": undone} | state()

    @page.post("/classes")
    def add() -> Json:
        names = _body()["names"]
        if not isinstance(names, list):
            abort(400, "The names must be a list.")
        with session.lock:
            return {"added": [session.add_class(str(name)) for name in names]} | state()

    @page.post("/numeric")
    def numeric() -> Json:
        _body()
        with session.lock:
            session.use_numbers()
            return state()

    @page.post("/<any(rename, merge, split):verb>")
    def change(verb: str) -> Json:
        body = _body()
        old = str(body["old"])
        with session.lock:
            new = class_name(session.history, str(body["name"]), besides=old)
            if verb == "split":
                session.split(old, new)
            elif new != old:
                is_there = new in session.history.classes
                if is_there and verb == "rename":
                    abort(400, f"{new!r} is there already. To make one of the two, use Merge.")
                if not is_there and verb == "merge":
                    abort(409, f"{new!r} is not there any more.")
                session.rename(old, new)
            return state()

    @page.post("/describe")
    def describe() -> Json:
        body = _body()
        with session.lock:
            session.describe(str(body["old"]), str(body["text"]))
            return state()

    @page.post("/remove")
    def remove() -> Json:
        old = str(_body()["old"])
        with session.lock:
            session.remove_class(old)
            return state()


def _add_rows(page: flask.Blueprint, session: Session) -> None:
    """What needs no model."""

    @page.get("/")
    def index() -> flask.Response:
        return page.send_static_file("index.html")

    @page.get("/row")
    def row() -> Json:
        return views.row(session, _known(session, request.args["id"]))

    @page.get("/image")
    def image() -> flask.Response:
        path = session.data.image(_known(session, request.args["id"]), request.args["column"])
        content = _as_jpeg(path or abort(404, "That is no image."))
        return flask.Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @page.get("/answers")
    def answers() -> Json:
        ids = lists.answered(session, _filter())
        return {"total": len(ids), "rows": lists.previews(session, _first(ids))}

    @page.route("/places", methods=["GET", "POST"])
    def places() -> Json:
        """The browser cannot keep them, as the page's address is new at each start."""
        if request.method == "POST":
            found = _body()["places"]
            session.log.commit(records={LISTS: {fold(session.by): found if isinstance(found, dict) else {}}})
        return session.log.records[LISTS].get(fold(session.by), {})


def _add_results(page: flask.Blueprint, work: Work, session: Session, updater: Updater, explain: Worker) -> None:
    """Each reply is of one model. A request that names another than the last is refused."""
    data = session.data

    def asked_for(last: LastFit | None) -> LastFit | None:
        number = last.number if last else 0
        return last if request.args.get("model", number, int) == number else abort(409, _NEW_MODEL)

    def predictions(last: LastFit | None, final: bool = False) -> pd.DataFrame | None:
        unseen = None if final else session.hidden
        return shown_predictions(session.history, data, last.outcome, final, unseen) if last else None

    def why_none() -> str:
        if updater.behind and session.history.labels:
            return "There are no predictions yet: the model is being fitted."
        if updater.problems:
            return "There are no predictions, since the model could not be fitted."
        return f"There are no predictions yet. They take {session.history.type.needs}."

    def guessable() -> str:
        id_ = _known(session, request.args["id"])
        return abort(409, _WITHHELD) if session.hidden[data.index.position[id_]] else id_

    def doubted(last: LastFit | None) -> dict[str, str]:
        return lists.doubted(session, last.outcome.findings["doubtful"] if last else [])

    @page.get("/guess")
    def guess() -> list[Json]:
        id_ = guessable()
        table = predictions(updater.last)
        return abort(404, why_none()) if table is None else lists.guess(session, table, id_)

    @page.get("/doubts")
    def doubts() -> Json:
        last = updater.last
        why = doubted(last)
        return {
            "total": len(why),
            "rows": [each | {"why": why[each["id"]]} for each in lists.previews(session, _first(list(why)))],
            "model": last.number if last else 0,
            "checked": last is not None and last.outcome.predictions is not None,
            "outdated": last is not None and last.outcome.findings["answers"] != answers_digest(session.history),
        }

    @page.get("/predictions")
    def predicted() -> Json:
        last = updater.last
        table = predictions(last)
        wanted = _filter()
        ids = lists.predicted(session, table, wanted)
        return {
            "total": len(ids),
            "rows": lists.with_predictions(session, table, _first(ids), wanted.name),
            "model": last.number if last else 0,
            "withheld": int(session.hidden[data.index.at(ids)].sum()),
            "lack": why_none() if table is None else None,
        }

    @page.get("/reasons")
    def reasons() -> Json:
        id_ = guessable()
        last = asked_for(updater.settled()) or abort(404, why_none())
        if MODEL not in last.outcome.findings["files"]:
            abort(404, "This takes a saved model, and there is none yet. The warnings say why.")
        labeled = [row for row in session.history.labels if row in data.rows and row not in session.due]
        found = explain(id_, request.args["name"], labeled)
        return lists.reasons(session, id_, found) if updater.settled() is last else abort(409, _NEW_MODEL)

    @page.get("/export")
    def export() -> flask.Response:
        """`list` cuts it to the rows that that list has."""
        last = asked_for(updater.last)
        table = predictions(last, final=True)
        cuts: dict[str, Callable[[], list[str] | None]] = {
            "answers": lambda: lists.answered(session, _filter()),
            "doubts": lambda: list(doubted(last)),
            "predictions": lambda: lists.predicted(session, table, _filter()),
        }
        ids = cuts.get(request.args.get("list", ""), lambda: None)()
        suffix = request.args.get("suffix") or usual_suffix(work.job.path)
        content = export_bytes(work.job, data, session.history, table, suffix, ids)
        return flask.Response(content, mimetype="application/octet-stream")

    @page.get("/report")
    def report() -> flask.Response:
        last = updater.last or abort(404, "There is no report until the model has been fitted. Reload in a moment.")
        history = session.history
        content = report_bytes(advice_of(work, history, last.outcome), history, data, last.outcome)
        return flask.Response(content, mimetype="text/html", headers={"Content-Security-Policy": REPORT_POLICY})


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
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def refuse(error: Exception) -> flask.Response:
        if isinstance(error, HTTPException):
            return flask.Response(error.description, error.code, mimetype="text/plain")
        if isinstance(error, OSError):
            message = f"Not saved: {error.strerror}. Make room in the work folder, or mend it, and answer again."
            return flask.Response(message, 507, mimetype="text/plain")
        status = 409 if isinstance(error, Conflict) else 428 if isinstance(error, Unconfirmed) else 400
        return flask.Response(str(error), status, mimetype="text/plain")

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


def _first(ids: list[str]) -> list[str]:
    return ids[: max(request.args.get("n", PAGE, int), 0)]


def _known(session: Session, id_: Any) -> str:
    return id_ if isinstance(id_, str) and id_ in session.data.rows else abort(404, f"No row has the id {id_!r}.")


def _formats(own: str) -> list[tuple[str, str]]:
    """Suffixes with their names, the input's own first."""
    names = {own: own[1:].upper()} | FORMATS
    return [(suffix, f"{name} ({suffix})") for suffix, name in names.items()]
