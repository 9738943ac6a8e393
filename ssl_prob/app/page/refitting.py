"""Refit whenever there are new answers, and hand the session its next batch."""

import sys
import threading
from typing import Any, NamedTuple

from ssl_prob.app import memo
from ssl_prob.app.opening import Work
from ssl_prob.app.options import Progress
from ssl_prob.app.page.session import Session
from ssl_prob.app.page.worker import Worker
from ssl_prob.app.report.outputs import Outcome, advice_of, answers_digest, predictions_bytes, report_bytes
from ssl_prob.app.report.wording import Advice, counted
from ssl_prob.app.workspace.folder import MODEL, PREDICTIONS, REPORT, write_derived
from ssl_prob.loop.events import Asked, Id
from ssl_prob.loop.history import History, Revision

# A batch spreads its drawn rows through it. If each answer brought a new batch, only first rows would be seen.
LEAST_USED = 9
SMALLEST, MOST_EXTRA = 20, 200  # rows of a batch; the extra ones are for a slow refit


class Refit(NamedTuple):
    outcome: Outcome
    advice: Advice
    files: dict[str, bytes | None]
    batch: tuple[Asked, set[Id]] | None  # with the rows that were closed to it


class LastFit(NamedTuple):
    outcome: Outcome
    advice: Advice
    number: int  # by which the page tells one from the next
    revisions: list[Revision]  # of the classes that it knows


class Refitting:
    """In the worker: a round of `advise`, with no sheets."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._adviser: Any = None

    def __call__(self, progress: Progress, history: History, n: int) -> Refit:
        from ssl_prob.app.findings import Adviser  # only the worker imports JAX

        self._adviser = self._adviser or Adviser(self._work)
        outcome, model, after, proposal = self._adviser(progress, history, n, on_page=True)
        memo.remember(self._work, after, outcome)
        advice, files = _outputs(self._work, after, outcome)
        return Refit(outcome, advice, files | {MODEL: model}, proposal and (proposal.asked, proposal.closed))


class Updater:
    def __init__(self, session: Session, work: Work, worker: Worker) -> None:
        self._session = session
        self._work = work
        self._worker = worker
        self._closed = False
        self._tried: tuple[int, list[Revision]] | None = None  # what the last refit was of, even if it failed
        self._writing = threading.Lock()
        self._shown: History | None = None  # by the predictions and the report
        self._batch_at = -LEAST_USED  # in answers, as the pace is
        self._pace = 0
        history = session.history
        outcome = memo.recall(work, session.log, up_to_date=False)
        self._last = outcome and LastFit(outcome, advice_of(work, history, outcome), 1, history.revisions)
        self.n_fits = 0
        self.problems: list[str] = []

    @property
    def behind(self) -> bool:
        return self._tried != _basis(self._session.history)

    @property
    def last(self) -> LastFit | None:
        """None if its classes have been changed since, or all the labels that it learned from are gone."""
        last = self._last
        history = self._session.history
        if last is None or last.revisions != history.revisions or last.advice["numeric"] != history.type.numeric:
            return None
        return last if history.labels or not last.advice["figures_from"] else None

    def settled(self) -> LastFit | None:
        """The same, once no file is being replaced. The saved model is then this one."""
        with self._writing:
            return self.last

    def freshness(self, behind: bool) -> str:
        """What the figures on the page rest on."""
        last = self.last
        if last and not behind and (last.outcome.findings["answers"], last.revisions) == self._tried:
            return "The figures are up to date."
        basis = f"The figures are from when you had {counted(last.advice['figures_from'], 'label')}. " if last else ""
        if behind:
            return f"{basis}{self._worker.step or 'Starting the model'}…"
        return f"{basis}The last fit failed. It is tried again after your next answer."

    def run(self) -> None:
        while True:
            with self._session.lock:
                self._session.lock.wait_for(lambda: self._closed or self.behind)
            if self._closed:
                return
            self.refit()

    def refit(self) -> None:
        session = self._session
        with session.lock:
            history = session.history
            n = self._batch_size()
        try:
            problems = self._take(self._worker(history, n), history)
        except (ValueError, OSError) as error:
            problems = [f"The model could not be fitted, so rows are drawn at random. {error}"]
            if problems != self.problems and not self._closed:
                print(*problems, file=sys.stderr)
        with session.lock:
            self.problems = problems
            self._tried = _basis(history) if history.revisions == session.history.revisions else None
            self._pace = max(len(session.history.acted) - len(history.acted), 0)
            self.n_fits += 1

    def close(self) -> None:
        """Answers that came after the last fit go into the predictions and the report. A void fit's files go."""
        session = self._session
        with session.lock:
            self._closed = True
            session.lock.notify_all()
        self._worker.close()
        with self._writing:
            if self._last and session.history is not self._shown:
                files: dict[str, bytes | None] = dict.fromkeys([PREDICTIONS, REPORT, MODEL])
                if last := self.last:
                    _, files = _outputs(self._work, session.history, last.outcome)
                for warning in write_derived(session.log, files).values():
                    print(warning, file=sys.stderr)

    def _batch_size(self) -> int:
        """Enough rows to last until the batch after it is ready; or none, if the present one will do."""
        used = len(self._session.history.acted) - self._batch_at
        if used + self._pace < LEAST_USED and len(self._session.queue) >= LEAST_USED + 2 * self._pace:
            return 0
        return max(self._work.job.n, SMALLEST) + min(3 * self._pace, MOST_EXTRA)

    def _take(self, refit: Refit, fitted_to: History) -> list[str]:
        """Gives a warning for each file that could not be written."""
        session = self._session
        with session.lock:
            history = session.history
            if self._closed or (history.revisions, history.type) != (fitted_to.revisions, fitted_to.type):
                return []  # the next fit will know the new classes
            session.commit(history.after(history.setting({"encoder": self._work.job.options.encoder})))
            if refit.batch:
                session.take_batch(*refit.batch, since=len(fitted_to.events))
                self._batch_at = len(history.acted)
            shown = session.history if history is fitted_to else None
        with self._writing:
            if self._closed:
                return []
            warnings = write_derived(session.log, refit.files)
            self._shown = shown
            number = self._last.number + 1 if self._last else 1
            self._last = LastFit(refit.outcome, refit.advice, number, fitted_to.revisions)
        return list(warnings.values())


def _basis(history: History) -> tuple[int, list[Revision]]:
    return answers_digest(history), history.revisions


def _outputs(work: Work, history: History, outcome: Outcome) -> tuple[Advice, dict[str, bytes | None]]:
    advice = advice_of(work, history, outcome)
    return advice, {
        PREDICTIONS: predictions_bytes(history, work.data, outcome),
        REPORT: report_bytes(advice, history, work.data, outcome),
    }
