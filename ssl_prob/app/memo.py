"""The last fit's outcome, so that a run with nothing new to learn from fits nothing."""

import hashlib
import io
import json
from contextlib import suppress
from pathlib import Path

import pandas as pd

from ssl_prob.app.dataset.reading import version_of
from ssl_prob.app.encoders import is_function
from ssl_prob.app.opening import Work
from ssl_prob.app.report.outputs import Outcome
from ssl_prob.app.workspace.folder import LAST_ROUND, MODEL, is_as_written
from ssl_prob.app.workspace.log import Log
from ssl_prob.loop.history import History
from ssl_prob.runtime import cache
from ssl_prob.runtime.files import write_atomically


def remember(work: Work, history: History, outcome: Outcome, log_digest: str = "") -> None:
    """As a line with a checksum, a line of JSON, and the predictions. Without `log_digest` it is never up to date."""
    table = outcome.predictions
    header = {
        "basis": _basis(work, history),
        "run": [log_digest, work.job.n],
        "outcome": outcome[:2],
        "columns": None if table is None else list(table),
    }
    content = json.dumps(header).encode() + b"\n"
    if table is not None:
        content += table.set_axis(list(map(str, range(table.shape[1]))), axis=1).to_parquet(compression=None)
    with suppress(OSError):
        write_atomically(work.job.folder / LAST_ROUND, _checksum(content) + b"\n" + content)


def recall(work: Work, log: Log, up_to_date: bool) -> Outcome | None:
    """The outcome for these rows and options, if need be one that is `up_to_date` with the answers too."""
    job = work.job
    path = job.folder / LAST_ROUND
    runs_code = ":" in job.model or is_function(job.options.encoder or "")  # which may depend on anything
    if not path.is_file() or (up_to_date and runs_code):
        return None
    checksum, _, content = path.read_bytes().partition(b"\n")
    if checksum != _checksum(content):
        return None
    line, _, rest = content.partition(b"\n")
    header = json.loads(line)
    if header["basis"] != _basis(work, log.history) or (up_to_date and header["run"] != [log.digest, job.n]):
        return None
    findings, places = header["outcome"]
    if not rest:
        return Outcome(findings, places, None)
    table = pd.read_parquet(io.BytesIO(rest)).set_axis(header["columns"], axis=1)
    return Outcome(findings, places, table) if MODEL not in findings["files"] or is_as_written(log, MODEL) else None


def _basis(work: Work, history: History) -> str:
    """Changes with the rows, the options, the classes and the installed code."""
    X = work.data.X
    images = [version_of(Path(path)) for name in work.data.images if name in X for path in X[name] if path]
    options = history.options | {"encoder": work.job.options.encoder}
    groups = work.data.groups and [work.data.groups.names, _checksum(work.data.groups.codes.tobytes()).decode()]
    parts = [groups, work.job.model, options, history.classes, list(X), X.attrs, images, cache.stamp()]
    rows = pd.util.hash_pandas_object(X).to_numpy().tobytes()
    return _checksum(json.dumps(parts, sort_keys=True).encode() + rows).decode()


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
