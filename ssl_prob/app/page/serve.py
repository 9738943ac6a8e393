"""Open a work folder, and serve its page until the user stops the command."""

import gc
import html
import logging
import os
import signal
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import flask
import waitress

from ssl_prob.app.opening import Job, opened
from ssl_prob.app.options import Progress
from ssl_prob.app.page.address import Address
from ssl_prob.app.page.app import page_app
from ssl_prob.app.page.reasons import Explainer
from ssl_prob.app.page.refitting import Refitting, Updater
from ssl_prob.app.page.saving import Saver
from ssl_prob.app.page.session import Session
from ssl_prob.app.page.worker import Worker
from ssl_prob.app.sheets.exchange import put_away

OPENER = "open_page_"  # how the name of the file begins that leads the browser to the page


class Parts(NamedTuple):
    """Of a page. None is running yet."""

    app: flask.Flask
    saver: Saver
    updater: Updater


@contextmanager
def assembled(job: Job, secret: str, progress: Progress, prepare: Callable[[], None]) -> Iterator[Parts]:
    """The work folder is held meanwhile. Each worker begins by calling `prepare`."""
    with opened(job, progress, on_page=True) as (log, work):
        notes = put_away(log, work.sheets, work.sheets)  # or an old sheet would undo a later correction
        work = work._replace(notes=[*work.notes, *notes], sheets={})
        session = Session(log, work.data, job.by)
        with (
            closing(Updater(session, work, Worker(prepare, Refitting(work)))) as updater,
            closing(Saver(session)) as saver,
            closing(Worker(partial(_off_the_accelerator, prepare), Explainer(work.job, work.data))) as explain,
        ):
            yield Parts(page_app(secret, work, session, updater, saver, explain), saver, updater)


def _off_the_accelerator(prepare: Callable[[], None]) -> None:
    """The worker that refits has it. A second process would find a GPU's memory taken, and a TPU closed."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    prepare()


def serve(parts: Parts, address: Address) -> None:
    """Until Ctrl-C."""
    _favour_requests()
    for loop in (parts.saver.run, parts.updater.run):
        threading.Thread(target=loop, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    waitress.create_server(parts.app, sockets=[address.socket], threads=8).run()


def _favour_requests() -> None:
    gc.freeze()  # looking over the table would hold up an answer
    sys.setswitchinterval(0.001)  # so would each turn of the thread that saves
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)


@contextmanager
def in_browser(url: str, folder: Path) -> Iterator[None]:
    """By way of a file that only this user can read, since anyone can list a command's arguments."""
    for old in folder.glob(f"{OPENER}*.html"):
        old.unlink()
    with tempfile.NamedTemporaryFile("w", prefix=OPENER, suffix=".html", dir=folder, delete=False) as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(url)}">')
    threading.Thread(target=webbrowser.open, args=(Path(file.name).as_uri(),), daemon=True).start()
    yield
    Path(file.name).unlink(missing_ok=True)
