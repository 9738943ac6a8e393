"""Bring labels.csv up to date with the log a moment after each answer, and take in what was edited there."""

import threading

from ssl_prob.app.page.session import Session
from ssl_prob.app.sheets.exchange import take_edits, write_labels
from ssl_prob.app.workspace.folder import ARCHIVE, LABELS, is_as_written

PAUSE = 1.0  # seconds between two writes


class Saver:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._turn = threading.Lock()
        self._closed = threading.Event()
        self._saved = session.history
        self.problems: list[str] = []
        self.remarks: list[str] = []  # on the last edits of labels.csv

    def run(self) -> None:
        while not self._closed.wait(PAUSE):
            self.save()

    def save(self) -> None:
        session = self._session
        with self._turn:
            if session.history is self._saved:
                return
            try:
                if not is_as_written(session.log, LABELS):
                    self._take_edits()
                history = session.history
                self.problems = write_labels(session.log, history, session.data)
            except (OSError, ValueError) as error:
                self.problems = [f"Your answers are safe, but {LABELS} cannot be brought up to date: {error}"]
            if not self.problems:
                self._saved = history

    def close(self) -> None:
        self._closed.set()
        self.save()

    def _take_edits(self) -> None:
        session = self._session
        with session.lock:
            history, problems, notes = take_edits(session.log, session.history, session.data, accept=False)
            session.commit(history)
        self.remarks = [
            *(f"{problem} That edit was left out; your file is kept in {ARCHIVE}." for problem in problems),
            *notes,
        ]
