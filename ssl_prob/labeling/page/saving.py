"""Bring labels.csv and state.json up to date with the journal, a moment after each answer."""

import threading

from ssl_prob.features.cells import Names
from ssl_prob.labeling import folder as files
from ssl_prob.labeling.intake import take_corrections
from ssl_prob.labeling.journal import JOURNAL
from ssl_prob.labeling.page.session import Session
from ssl_prob.labeling.sheets import labels_bytes, read_labels
from ssl_prob.runtime.files import write_atomically

PAUSE = 1.0  # seconds between two writes


class Saver:
    def __init__(self, session: Session) -> None:
        self._session, self._ids = session, Names(session.data.rows.index)
        self._turn, self._closed = threading.Lock(), threading.Event()
        self._saved = session.ledger
        self._written = session.ledger.labels, labels_bytes(session.ledger, self._ids)
        self.problem = ""
        self.refusals: list[str] = []  # of edits to labels.csv

    def run(self) -> None:
        while not self._closed.wait(PAUSE):
            self.save()

    def save(self) -> bool:
        """Whether all is written. If not, the journal still holds every answer."""
        with self._turn:
            try:
                if self._session.ledger is not self._saved:
                    self._write()
                self.problem = ""
            except (OSError, ValueError) as error:
                self.problem = f"Your answers are safe in {JOURNAL}, but the other files cannot be written: {error}"
            return not self.problem

    def close(self) -> None:
        self._closed.set()
        saved = self.save()
        with self._session.lock:
            if saved and self._session.ledger is self._saved:
                (self._session.folder / JOURNAL).unlink(missing_ok=True)

    def _write(self) -> None:
        path = self._session.folder / files.LABELS
        if path.exists() and (found := path.read_bytes()) != self._written[1]:
            self._take_edits(found)
        ledger = self._session.ledger
        write_atomically(path, content := labels_bytes(ledger, self._ids))
        self._written = ledger.labels, content
        files.write_ledger(self._session.folder, ledger)
        self._saved = ledger

    def _take_edits(self, found: bytes) -> None:
        session, path = self._session, self._session.folder / files.LABELS
        write_atomically(kept := files.archived(path, found), found)
        entries = read_labels(path, session.data)
        with session.lock:
            ledger, problems, _ = take_corrections(session.ledger, self._written[0], entries, session.data)
            session.replace_ledger(ledger)
            session.serve(session.queue)
        self.refusals = [f"{problem} That edit was left out; your version is kept as {kept}." for problem in problems]
