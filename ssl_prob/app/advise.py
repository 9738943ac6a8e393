"""One round of `ssl-prob advise`."""

from ssl_prob.app import memo
from ssl_prob.app.opening import Job, opened
from ssl_prob.app.options import Progress
from ssl_prob.app.report.outputs import advice_of, predictions_bytes, report_bytes
from ssl_prob.app.report.second_look import queries_of, reviewed
from ssl_prob.app.report.wording import Advice
from ssl_prob.app.sheets.exchange import hand_out
from ssl_prob.app.workspace.folder import MODEL, PREDICTIONS, REPORT, is_as_written, write_derived


def run_round(job: Job, progress: Progress) -> Advice:
    """Take in the answers, say how things stand, and hand out the next sheets."""
    with opened(job, progress) as (log, work):
        data = work.data
        files = {}
        outcome = memo.recall(work, log, up_to_date=True)
        if outcome is None:
            from ssl_prob.app.findings import Adviser  # advice that is known already is shown without importing JAX

            outcome, files[MODEL], history, _ = Adviser(work)(progress, log.history, job.n)
            log.commit(history.after(history.setting({"encoder": work.job.options.encoder})))
        progress(f"Writing {job.folder}")
        history = log.history
        if files or not is_as_written(log, PREDICTIONS):
            files[PREDICTIONS] = predictions_bytes(history, data, outcome)
        queries = queries_of(reviewed(outcome.findings["doubtful"], history, data))
        sheets, notes = hand_out(log, data, outcome.findings["batch"]["ids"], queries, work.sheets)
        failures = write_derived(log, files)
        if MODEL in files:
            memo.remember(work, history, outcome, "" if failures else log.digest)
        advice = advice_of(work, history, outcome, sheets, [*notes, *failures.values()])
        advice["warnings"] += write_derived(log, {REPORT: report_bytes(advice, history, data, outcome)}).values()
    return advice
