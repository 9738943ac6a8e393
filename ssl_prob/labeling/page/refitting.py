"""Refit whenever there are new answers, and hand the session its next batch."""

import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from ssl_prob.labeling import meanwhile
from ssl_prob.labeling.advise import Job, Opened, reported, worked_out
from ssl_prob.labeling.answers import Advice
from ssl_prob.labeling.consult import Progress
from ssl_prob.labeling.ledger import Ledger
from ssl_prob.labeling.page.saving import Saver
from ssl_prob.labeling.page.session import Session
from ssl_prob.labeling.page.worker import Worker
from ssl_prob.labeling.question import question_of

# A batch spreads its drawn rows through it. If each answer brought a new batch, only first rows would be seen.
LEAST_USED = 9
SMALLEST, MOST_EXTRA = 20, 200  # rows of a batch; the extra ones are for a slow refit


class Outcome(NamedTuple):
    advice: Advice
    predictions: pd.DataFrame | None
    record: meanwhile.Record
    encoder: str  # which the folder may remember, now that it has worked


@dataclass(frozen=True)
class Adviser:
    """In the worker: a round of `advise`, with no sheets."""

    job: Job
    work: Opened

    def __call__(self, progress: Progress, ledger: Ledger, n: int) -> Outcome:
        work, folder = self.work._replace(ledger=replace(ledger, encoder=self.work.ledger.encoder)), self.job.folder
        question = question_of(self.job.model, n, work.data, work.ledger)
        outcome, predictions = worked_out(question, work.data, folder, progress)
        advice = reported(folder, work, question, outcome, with_sheets=False)
        by_id = None if predictions is None else predictions.set_axis(work.data.rows.index)
        return Outcome(advice, by_id, outcome["record"], work.ledger.encoder)


class Refitter:
    def __init__(self, session: Session, saver: Saver, worker: Worker, n: int) -> None:
        self._session, self._saver, self._worker = session, saver, worker
        self._least = max(n, SMALLEST)
        self._fitted_to: tuple[object, ...] = ()
        self._batch_at = -LEAST_USED  # in lines of the journal, as the pace is
        self._pace, self._closed = 0, False
        self.outcome: Outcome | None = None
        self.n_fits, self.problem = 0, ""

    @property
    def behind(self) -> bool:
        return self._fitted_to != _news(self._session.ledger)

    @property
    def step(self) -> str:
        return self._worker.step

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
            ledger, n = session.ledger, self._batch_size()
        try:
            outcome, problem = self._worker(replace(ledger, seen={}), n), ""
        except ValueError as error:
            outcome, problem = self.outcome, f"The model could not be fitted, so rows are drawn at random. {error}"
            if problem != self.problem and not self._closed:
                print(problem, file=sys.stderr)
        else:
            if n and not self._closed:
                self._take_batch(outcome, ledger)
        with session.lock:
            self.outcome, self.problem, self._fitted_to = outcome, problem, _news(ledger)
            self._pace, self.n_fits = session.ledger.journaled - ledger.journaled, self.n_fits + 1

    def close(self) -> None:
        with self._session.lock:
            self._closed = True
            self._session.lock.notify_all()
        self._worker.close()

    def _batch_size(self) -> int:
        """Enough rows to last until the batch after it is ready; or none, if the present one will do."""
        used, left = self._session.ledger.journaled - self._batch_at, len(self._session.queue)
        due = used + self._pace >= LEAST_USED or left < LEAST_USED + 2 * self._pace
        return (self._least + min(3 * self._pace, MOST_EXTRA)) * due

    def _take_batch(self, outcome: Outcome, asked_with: Ledger) -> None:
        session = self._session
        with session.lock:
            session.take_draws(outcome.record, len(asked_with.uniform))
            session.replace_ledger(replace(session.ledger, encoder=outcome.encoder))
        if self._saver.save():  # a draw counts only if its probability is on disk before its answer
            with session.lock:
                session.serve(outcome.advice["batch"]["ids"])
                self._batch_at = session.ledger.journaled


def _news(ledger: Ledger) -> tuple[object, ...]:
    return ledger.answers, ledger.skipped, ledger.classes, ledger.journaled
