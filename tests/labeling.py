"""A person at the command line: a table of pets, and a sheet to fill in."""

import contextlib
import io
import json

import jax  # noqa: F401  (once it is loaded, the command line leaves the process and the user's cache alone)
import numpy as np
import pandas as pd
from typer.testing import CliRunner

from ssl_prob.app import opening
from ssl_prob.app.cli import app
from ssl_prob.app.options import Options
from ssl_prob.app.sheets.exchange import hand_out
from ssl_prob.app.sheets.tables import Query
from ssl_prob.app.workspace.following import answered_rows, file_label
from ssl_prob.app.workspace.log import Log
from ssl_prob.loop.events import Asked


def history_in(folder):
    with contextlib.closing(Log(folder)) as log:
        return log.history


def answers_in(history):
    """The labels in use, less those that are the file's."""
    rows = [id_ for id_ in answered_rows(history) if history.labels.get(id_) != file_label(history, id_)]
    return {id_: history.spelled(id_) for id_ in rows}


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


class Job:
    """Two Gaussian classes, `apart` standard deviations apart, of which the first rows are labeled."""

    def __init__(self, root, labeled=12, rows=120, apart=3.0, classes=("cat", "dog"), model="gaussian"):
        codes = np.arange(rows) % 2
        x = np.random.default_rng(0).normal(size=(rows, 2)) + np.outer(codes, [apart, 0])
        self.truth = {f"{i + 100:05}": classes[code] for i, code in enumerate(codes)}
        labels = [name if i < labeled else "" for i, name in enumerate(self.truth.values())]
        self.table = pd.DataFrame({"tag": list(self.truth), "size": x[:, 0], "mass": x[:, 1], "pet": labels})
        self.path, self.out = root / "pets.csv", root / "out"
        self.sheet = self.out / "to_label.csv"
        self.arguments = ["advise", self.path, "--label", "pet", "--id", "tag", "--out", self.out, "--model", model]

    def run(self, *options):
        self.table.to_csv(self.path, index=False)
        return run(*self.arguments, *options)

    def advise(self, n=4, *options):
        result = self.run("--next", n, "--json", *options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def answered(self):
        sheet = read_csv(self.sheet)
        return sheet.assign(pet=sheet["tag"].map(self.truth))

    def answer(self):
        self.answered().to_csv(self.sheet, index=False)

    def predicts_as_stored(self, *options):
        """Whether the saved model repeats predictions.csv, less the columns about these very rows and the withheld."""
        stored = read_csv(self.out / "predictions.csv").drop(columns=["your_label", "safe_to_accept"])
        shown = stored["prediction"] != ""
        printed = read_csv(io.StringIO(run("predict", self.out, self.path, *options).stdout))
        return shown.mean() > 0.8 and stored[shown].equals(printed[shown])

    def labels(self):
        return dict(read_csv(self.out / "labels.csv")[["tag", "pet"]].values)


class Project:
    """A work folder with no model in between: the test says which rows are asked for, and which are doubted."""

    def __init__(self, root, ids=None, labels=("cat", "dog")):
        self.path, self.out = root / "pets.csv", root / "out"
        self.sheet, self.labels = self.out / "to_label.csv", self.out / "labels.csv"
        self.second_look = self.out / "second_look.csv"
        ids = ids or [f"{i:05}" for i in range(8)]
        labels = [*labels, *[""] * (len(ids) - len(labels))]
        self.write(pd.DataFrame({"tag": ids, "x": [i + 0.5 for i in range(len(ids))], "pet": labels}))
        self.id = "tag"

    def write(self, frame):
        frame.to_csv(self.path, index=False)

    def round(self, ask=(), accept=False, meanwhile=lambda: None, doubt=(), by="", **options):
        job = opening.Job(self.path, self.out, Options("pet", self.id, **options), accept_changes=accept, by=by)
        with opening.opened(job, lambda step: None) as (log, work):
            meanwhile()
            log.commit(log.history.after([Asked(list(ask))] if ask else []))
            queries = [Query(id_, log.history.spelled(id_), "dog", "a reason") for id_ in doubt]
            _, warnings = hand_out(log, work.data, ask, queries, work.sheets)
        self.history, self.data = log.history, work.data
        self.notes = " ".join([*work.notes[len(work.data.notes) :], *warnings])
        return answers_in(log.history)

    def fill(self, *answers, sheet=None, **columns):
        filled = read_csv(sheet or self.sheet).assign(pet=answers, **columns)
        filled.to_csv(sheet or self.sheet, index=False)
        return filled

    def recorded(self):
        return dict(read_csv(self.labels).query("source != 'file'").iloc[:, :2].values)
